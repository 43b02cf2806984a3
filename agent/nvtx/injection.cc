// Records NVTX ranges, marks and thread names. NVTX loads the agent through NVTX_INJECTION64_PATH,
// and calls InitializeInjectionNvtx2 once for each library that uses it.
#define NVTX_NO_IMPL
#include <nvtx3/nvToolsExt.h>
#include <pthread.h>

#include <algorithm>
#include <atomic>
#include <string>
#include <vector>

#include "agent/core/dictionary.h"
#include "agent/include/tracerd.h"
#include "proto/utf8.h"

namespace tracerd::agent::nvtx {
namespace {

// A domain's handle is the address of its name, and a registered string's its interned name.
using Domain = nvtxDomainHandle_t;

struct PushedRange {
  Domain domain;
  tracerd_span span;
};

// On the heap, as the agent's thread-local storage must stay small.
std::vector<PushedRange>& PushedRanges() {
  using Ranges = std::vector<PushedRange>;
  static const pthread_key_t kKey = [] {
    pthread_key_t key{};
    pthread_key_create(&key, [](void* ranges) { delete static_cast<Ranges*>(ranges); });
    return key;
  }();
  if (pthread_getspecific(kKey) == nullptr) pthread_setspecific(kKey, new Ranges);
  return *static_cast<Ranges*>(pthread_getspecific(kKey));
}

std::string Text(const char* text) { return text != nullptr ? text : ""; }

std::string Text(const wchar_t* text) {
  std::string utf8;
  for (; text != nullptr && *text != 0; ++text) utf8 += Utf8(*text).text();
  return utf8;
}

template <typename Character>
tracerd_name NameOf(Domain domain, const Character* text) {
  const auto* prefix = reinterpret_cast<const std::string*>(domain);
  if constexpr (std::is_same_v<Character, char>) {
    if (prefix == nullptr) return tracerd_intern(text);
  }
  return dictionary::InternName(prefix != nullptr ? *prefix + ": " + Text(text) : Text(text));
}

tracerd_name NameOf(Domain domain, const nvtxEventAttributes_t* event) {
  switch (event != nullptr ? event->messageType : NVTX_MESSAGE_UNKNOWN) {
    case NVTX_MESSAGE_TYPE_ASCII:
      return NameOf(domain, event->message.ascii);
    case NVTX_MESSAGE_TYPE_UNICODE:
      return NameOf(domain, event->message.unicode);
    case NVTX_MESSAGE_TYPE_REGISTERED:
      return reinterpret_cast<uintptr_t>(event->message.registered);
    default:
      return NameOf(domain, "(unnamed range)");
  }
}

template <typename Message>
void Mark(Domain domain, const Message* message) {
  if (tracerd_active() != 0) tracerd_instant(NameOf(domain, message));
}

template <typename Message>
nvtxRangeId_t Start(Domain domain, const Message* message) {
  return tracerd_active() != 0 ? tracerd_begin(NameOf(domain, message), TRACERD_ASYNC) : 0;
}

void End(Domain /*domain*/, nvtxRangeId_t range) { tracerd_end(range); }

int DepthIn(Domain domain, const std::vector<PushedRange>& ranges) {
  return static_cast<int>(std::ranges::count(ranges, domain, &PushedRange::domain));
}

// Kept even while nothing is recorded, so that a pop never ends another's range.
template <typename Message>
int Push(Domain domain, const Message* message) {
  std::vector<PushedRange>& ranges = PushedRanges();
  const int depth = DepthIn(domain, ranges);
  ranges.push_back(
      {domain, tracerd_active() != 0 ? tracerd_begin(NameOf(domain, message), TRACERD_SPAN) : 0});
  return depth;
}

int Pop(Domain domain) {
  std::vector<PushedRange>& ranges = PushedRanges();
  const auto newest = std::find_if(ranges.rbegin(), ranges.rend(), [&](const PushedRange& range) {
    return range.domain == domain;
  });
  if (newest == ranges.rend()) return -1;
  tracerd_end(newest->span);
  ranges.erase(std::next(newest).base());
  return DepthIn(domain, ranges);
}

template <typename Character>
nvtxStringHandle_t Register(Domain domain, const Character* text) {
  // NOLINTNEXTLINE(performance-no-int-to-ptr): never dereferenced
  return reinterpret_cast<nvtxStringHandle_t>(uintptr_t{NameOf(domain, text)});
}

// A list without a lock, so that a fork cannot catch it held. Domains are few, and never freed.
Domain FindOrAddDomain(std::string name) {
  struct Known {
    std::string name;
    Known* next;
  };
  static std::atomic<Known*> domains;
  for (Known* known = domains; known != nullptr; known = known->next) {
    if (known->name == name) return reinterpret_cast<Domain>(&known->name);
  }
  auto* added = new Known{std::move(name), domains};
  while (!domains.compare_exchange_weak(added->next, added)) {
  }
  return reinterpret_cast<Domain>(&added->name);
}

template <typename Character>
Domain CreateDomain(const Character* text) {
  std::string name = Text(text);
  return name.empty() ? nullptr : FindOrAddDomain(std::move(name));
}

template <typename Character>
void NameThread(uint32_t tid, const Character* name) {
  dictionary::InternThreadName({tid, NameOf(nullptr, name)});
}

// The older calls are those of the default domain.
template <auto kFunction>
struct InDefaultDomain;
template <typename Result, typename... Arguments, Result (*kFunction)(Domain, Arguments...)>
struct InDefaultDomain<kFunction> {
  static Result Call(Arguments... arguments) { return kFunction(nullptr, arguments...); }
};

class Table {
 public:
  Table(const NvtxExportTableCallbacks& callbacks, NvtxCallbackModule module) {
    if (callbacks.GetModuleFunctionTable(module, &slots_, &size_) == 0) size_ = 0;
  }

  template <typename Function>
  void Set(unsigned int id, Function* function) const {
    if (id < size_ && slots_[id] != nullptr)
      *slots_[id] = reinterpret_cast<NvtxFunctionPointer>(function);
  }

 private:
  NvtxFunctionTable slots_ = nullptr;
  unsigned int size_ = 0;
};

void Fill(const NvtxExportTableCallbacks& callbacks) {
  using Event = nvtxEventAttributes_t;
  const Table core(callbacks, NVTX_CB_MODULE_CORE);
  core.Set(NVTX_CBID_CORE_MarkEx, InDefaultDomain<Mark<Event>>::Call);
  core.Set(NVTX_CBID_CORE_MarkA, InDefaultDomain<Mark<char>>::Call);
  core.Set(NVTX_CBID_CORE_MarkW, InDefaultDomain<Mark<wchar_t>>::Call);
  core.Set(NVTX_CBID_CORE_RangeStartEx, InDefaultDomain<Start<Event>>::Call);
  core.Set(NVTX_CBID_CORE_RangeStartA, InDefaultDomain<Start<char>>::Call);
  core.Set(NVTX_CBID_CORE_RangeStartW, InDefaultDomain<Start<wchar_t>>::Call);
  core.Set(NVTX_CBID_CORE_RangeEnd, InDefaultDomain<End>::Call);
  core.Set(NVTX_CBID_CORE_RangePushEx, InDefaultDomain<Push<Event>>::Call);
  core.Set(NVTX_CBID_CORE_RangePushA, InDefaultDomain<Push<char>>::Call);
  core.Set(NVTX_CBID_CORE_RangePushW, InDefaultDomain<Push<wchar_t>>::Call);
  core.Set(NVTX_CBID_CORE_RangePop, InDefaultDomain<Pop>::Call);
  core.Set(NVTX_CBID_CORE_NameOsThreadA, NameThread<char>);
  core.Set(NVTX_CBID_CORE_NameOsThreadW, NameThread<wchar_t>);

  const Table domains(callbacks, NVTX_CB_MODULE_CORE2);
  domains.Set(NVTX_CBID_CORE2_DomainMarkEx, Mark<Event>);
  domains.Set(NVTX_CBID_CORE2_DomainRangeStartEx, Start<Event>);
  domains.Set(NVTX_CBID_CORE2_DomainRangeEnd, End);
  domains.Set(NVTX_CBID_CORE2_DomainRangePushEx, Push<Event>);
  domains.Set(NVTX_CBID_CORE2_DomainRangePop, Pop);
  domains.Set(NVTX_CBID_CORE2_DomainRegisterStringA, Register<char>);
  domains.Set(NVTX_CBID_CORE2_DomainRegisterStringW, Register<wchar_t>);
  domains.Set(NVTX_CBID_CORE2_DomainCreateA, CreateDomain<char>);
  domains.Set(NVTX_CBID_CORE2_DomainCreateW, CreateDomain<wchar_t>);
}

}  // namespace

extern "C" TRACERD_API int InitializeInjectionNvtx2(NvtxGetExportTableFunc_t get_table) {
  const auto* callbacks =
      static_cast<const NvtxExportTableCallbacks*>(get_table(NVTX_ETID_CALLBACKS));
  if (callbacks == nullptr) return 0;
  Fill(*callbacks);
  return 1;
}

}  // namespace tracerd::agent::nvtx
