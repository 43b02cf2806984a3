#include <bit>

#include "agent/core/attributes.h"
#include "agent/core/dictionary.h"
#include "agent/core/events.h"
#include "agent/include/tracerd.h"

#undef tracerd_begin
#undef tracerd_end

namespace tracerd::agent {
namespace {

// Keys are unique in the process, and never equal an address, which the torch adapter uses.
constexpr uint64_t kKeysPerLease = uint64_t{1} << 20;
std::atomic<uint64_t> next_lease{uint64_t{1} << 63};
constexpr int kOpBitInKey = 62;
TRACERD_THREAD_LOCAL uint64_t last_key = kKeysPerLease - 1;

// At half, so that a signal handler's spans cannot run past the lease between a check and a use.
bool IsLeaseSpent() { return (last_key & kKeysPerLease / 2) != 0; }

uint64_t NextKey(uint8_t flags) { return ++last_key | uint64_t{flags & 1U} << kOpBitInKey; }

static_assert(TRACERD_OP == abi::kBeginOp && TRACERD_ASYNC == abi::kBeginAsync);
static_assert(TRACERD_ROLE_POLL == abi::kDeclarableRoles.size());

uint8_t ScopeOf(uint8_t flags) {
  return (flags & abi::kBeginOp) != 0 ? kFunctionScope : kUserScope;
}

[[gnu::always_inline]] inline uint64_t BeginWith(uint32_t name, tracerd_kind kind, int64_t handle,
                                                 uint32_t stack, Attributes attributes) {
  const SourceSet sources = ActiveSources();
  if (sources == 0) return 0;
  const uint8_t flags = (kind & (abi::kBeginOp | abi::kBeginAsync)) |
                        (handle != -1 ? abi::kBeginHasHandle : 0) |
                        (stack != 0 ? abi::kBeginHasStack : 0);
  const uint32_t words = (handle != -1 ? 4 : 3) + (stack != 0 ? 1 : 0);
  const uint32_t lead = attributes.empty() ? 0 : WordsOfAttributes(attributes);
  if (IsLeaseSpent()) last_key = next_lease.fetch_add(kKeysPerLease, std::memory_order_relaxed);
  const uint64_t key = NextKey(flags);
  const bool watched = WatchForStep(sources, name, key);
  // One write for both records, so that a span is never kept without its attributes.
  const bool written =
      WantsSpan(sources, flags, ScopeOf(flags)) &&
      this_thread_ring.Write(lead + words, IfDropped::kCounted, [&](abi::Word* record) {
        if (lead != 0) FillAttributes({record, lead}, key, attributes);
        record += lead;
        record[0] = abi::PackHead(abi::RecordType::kBegin, words, flags, name, ScopeOf(flags));
        record[2] = key;
        if (handle != -1) record[3] = handle;
        if (stack != 0) record[words - 1] = stack;
        record[1] = Stamp();
      });
  return written || watched ? key : 0;
}

[[gnu::noinline]] uint64_t Begin(uint32_t name, tracerd_kind kind, int64_t handle,
                                 uint32_t stack = 0) {
  return BeginWith(name, kind, handle, stack, {});
}

uint32_t StackOfPythonSpan() { return WantsSpanStacks(ActiveSources()) ? PythonStack() : 0; }

// Begin's usual case.
template <tracerd_kind kKind>
uint64_t BeginPlain(uint32_t name) {
  uint64_t key = 0;
  const auto fill = [&](abi::Word* record) {
    record[0] = abi::PackHead(abi::RecordType::kBegin, 3, kKind, name, ScopeOf(kKind));
    record[2] = key = NextKey(kKind);
    record[1] = abi::ReadTsc();
  };
  const SourceSet plain = gate.plain_sources.load(std::memory_order_relaxed);
  if (WantsSpan(plain, kKind, ScopeOf(kKind)) && !IsLeaseSpent() &&
      this_thread_ring.TryWrite(3, fill)) [[likely]] {
    return key;
  }
  return Begin(name, kKind, -1);
}

}  // namespace
}  // namespace tracerd::agent

using namespace tracerd;         // NOLINT(google-build-using-namespace)
using namespace tracerd::agent;  // NOLINT(google-build-using-namespace)

int tracerd_armed = 0;

void tracerd_init() { Attach(); }

int tracerd_active() { return ActiveSources() != 0 ? 1 : 0; }

tracerd_name tracerd_intern(const char* text) {
  return dictionary::InternCString(text != nullptr ? text : "");
}

tracerd_name tracerd_intern_n(const char* text, size_t length) {
  return dictionary::InternName(text != nullptr ? std::string_view(text, length) : "");
}

tracerd_span tracerd_begin(tracerd_name name, tracerd_kind kind) {
  if (kind == TRACERD_SPAN) return BeginPlain<TRACERD_SPAN>(name);
  return kind == TRACERD_OP ? BeginPlain<TRACERD_OP>(name) : Begin(name, kind, -1);
}

tracerd_span tracerd_begin_with_handle(tracerd_name name, tracerd_kind kind, int64_t debug_handle) {
  return Begin(name, kind, debug_handle);
}

tracerd_span tracerd_begin_with_attributes(tracerd_name name, tracerd_kind kind,
                                           int64_t debug_handle,
                                           const tracerd_attribute* attributes, size_t count) {
  return BeginWith(name, kind, debug_handle, 0, {attributes, attributes != nullptr ? count : 0});
}

void tracerd_end(tracerd_span span) {
  if ((span >> kOpBitInKey & 1) != 0) {
    WriteEnd(span, abi::kBeginOp, kFunctionScope);
  } else if (span != 0) {
    WriteEnd(span, 0, kUserScope);
  }
}

// tracerd.span's.
extern "C" TRACERD_API tracerd_span tracerd_python_begin_span(tracerd_name name, tracerd_kind kind,
                                                              int64_t debug_handle) {
  return Begin(name, kind, debug_handle, StackOfPythonSpan());
}

extern "C" TRACERD_API tracerd_span tracerd_python_begin_span_with_attributes(
    tracerd_name name, tracerd_kind kind, int64_t debug_handle, const char* packed, size_t size) {
  AttributeBuffer buffer;
  return BeginWith(name, kind, debug_handle, StackOfPythonSpan(),
                   UnpackAttributes({packed, size}, buffer));
}

extern "C" TRACERD_API void tracerd_python_end_raised_span(tracerd_span span) {
  WriteEnd(span, abi::kEndRaised, kUserScope);
}

void tracerd_describe_handle(int64_t debug_handle, const char* module, const char* stack_trace) {
  dictionary::InternHandle({debug_handle, tracerd_intern(module), tracerd_intern(stack_trace)});
}

void tracerd_declare_role(tracerd_name name, tracerd_role role) {
  const size_t index = static_cast<size_t>(role) - TRACERD_ROLE_STEP;
  if (index >= abi::kDeclarableRoles.size()) return;
  dictionary::InternDeclaration({name, tracerd_intern(abi::kDeclarableRoles[index]), 0});
}

void tracerd_declare_unit(tracerd_name name, const char* unit) {
  dictionary::InternDeclaration({name, 0, tracerd_intern(unit)});
}

void tracerd_instant(tracerd_name name) {
  if ((ActiveSources() & kSourceSpans) == 0) return;
  this_thread_ring.Write(2, IfDropped::kCounted, [&](abi::Word* record) {
    record[0] = abi::PackHead(abi::RecordType::kInstant, 2, 0, name);
    record[1] = Stamp();
  });
}

void tracerd_counter(tracerd_name name, double value) {
  if ((ActiveSources() & kSourceSpans) == 0) return;
  this_thread_ring.Write(3, IfDropped::kCounted, [&](abi::Word* record) {
    record[0] = abi::PackHead(abi::RecordType::kCounter, 3, 0, name);
    record[1] = Stamp();
    record[2] = std::bit_cast<abi::Word>(value);
  });
}

void tracerd_step() { Step(StepRule::kExplicit); }
