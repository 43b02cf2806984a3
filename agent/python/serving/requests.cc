#include "agent/python/serving/requests.h"

#include <netinet/in.h>
#include <netinet/tcp.h>

#include <algorithm>
#include <charconv>
#include <cstring>

#include "agent/core/attributes.h"
#include "agent/core/dictionary.h"
#include "agent/core/events.h"
#include "agent/core/guest.h"
#include "agent/python/interpreter.h"
#include "agent/python/serving/turns.h"

namespace tracerd::agent::python {
namespace {

uint64_t last_key = 0;  // with the GIL

// Empty for anything but bytes and a str that is valid Unicode.
std::string_view TextOf(void* object) {
  if (object == api.none) return {};
  ssize_t size = 0;
  char* bytes = nullptr;
  const char* data = IsA(object, api.text_type)                 ? api.utf8_of(object, &size)
                     : api.bytes_of(object, &bytes, &size) == 0 ? bytes
                                                                : nullptr;
  if (data == nullptr) api.clear_error();
  return data != nullptr ? std::string_view(data, size) : std::string_view();
}

uint64_t NumberOf(void* object) {
  const uint64_t number = api.to_unsigned(object);
  if (number != UINT64_MAX) return number;
  api.clear_error();
  return 0;
}

uint32_t NameOf(void* object) {
  const std::string_view text = TextOf(object).substr(0, abi::kMaxAttributeTextBytes);
  return text.empty() ? 0 : dictionary::InternName(text);
}

bool ReadHex(std::string_view digits, std::span<uint8_t> bytes) {
  for (size_t i = 0; i < bytes.size(); ++i) {
    const char* first = digits.data() + 2 * i;
    if (std::from_chars(first, first + 2, bytes[i], 16).ptr != first + 2) return false;
  }
  return std::ranges::any_of(bytes, [](uint8_t byte) { return byte != 0; });
}

// W3C Trace Context: "VERSION-TRACE-PARENT-FLAGS". A later version may append fields.
void ReadTraceParent(std::string_view text, abi::RequestRecord& request) {
  constexpr size_t kLength = 55;
  const bool is_valid = text.size() >= kLength && text[2] == '-' && text[35] == '-' &&
                        text[52] == '-' && !text.starts_with("ff") &&
                        ReadHex(text.substr(3), request.trace_id) &&
                        ReadHex(text.substr(36), request.parent_id);
  if (is_valid) return;
  request.trace_id = {};
  request.parent_id = {};
}

// Takes the kind, name, path, packed attributes, traceparent, size and the time waited so far.
void* BeginRequest(void* /*self*/, void* const* arguments, ssize_t count) {
  if (count != 7) return api.from_unsigned(0);
  static const uint32_t path_key = dictionary::InternName("path");
  abi::RequestRecord request{0, ++last_key, NumberOf(arguments[6]), NumberOf(arguments[5]), {}, {}};
  ReadTraceParent(TextOf(arguments[4]), request);
  AttributeBuffer buffer;
  Attributes attributes = UnpackAttributes(TextOf(arguments[3]), buffer);
  if (const std::string_view path = TextOf(arguments[2]); !path.empty()) {
    buffer[0] = {path_key, TRACERD_TYPE_TEXT, 0, 0, path.data(), path.size()};
    attributes = std::span(buffer).first(1);
  }
  constexpr uint32_t kWords = 1 + abi::WordsFor(sizeof(request));
  const abi::Word head = abi::PackHead(abi::RecordType::kRequest, kWords, NumberOf(arguments[0]),
                                       NameOf(arguments[1]));
  const uint32_t lead = WordsOfAttributes(attributes);
  const bool is_written =
      this_thread_ring.Write(lead + kWords, IfDropped::kCounted, [&](abi::Word* record) {
        if (lead != 0) FillAttributes({record, lead}, request.key, attributes);
        request.stamp = Stamp();
        record[lead] = head;
        std::memcpy(record + lead + 1, &request, sizeof(request));
      });
  return api.from_unsigned(is_written ? request.key : 0);
}

// Takes the key, the news, the status and the route.
void* TellNews(void* /*self*/, void* const* arguments, ssize_t count) {
  if (count != 4 || ActiveSources() == 0) return NewNone();
  const std::array<abi::Word, 4> words = {
      abi::PackHead(abi::RecordType::kRequestNews, 4, NumberOf(arguments[1]), NameOf(arguments[3])),
      Stamp(), NumberOf(arguments[0]), NumberOf(arguments[2])};
  this_thread_ring.Write(words.size(), IfDropped::kCounted,
                         [&](abi::Word* record) { std::ranges::copy(words, record); });
  return NewNone();
}

// Takes the name, the stamp of its start, and a list of members.
void* EndBatch(void* /*self*/, void* const* arguments, ssize_t count) {
  if (count != 3 || ActiveSources() == 0) return NewNone();
  const uint32_t members =
      std::clamp<ssize_t>(api.list_size(arguments[2]), 0, abi::kMaxRecordWords - 3);
  const abi::Word head =
      abi::PackHead(abi::RecordType::kBatch, 3 + members, 0, NameOf(arguments[0]));
  this_thread_ring.Write(3 + members, IfDropped::kCounted, [&](abi::Word* record) {
    record[0] = head;
    record[1] = NumberOf(arguments[1]);
    record[2] = Stamp();
    for (uint32_t i = 0; i < members; ++i) record[3 + i] = NumberOf(api.list_item(arguments[2], i));
  });
  return NewNone();
}

void* ReadStamp(void* /*self*/, void* const* /*arguments*/, ssize_t /*count*/) {
  return api.from_unsigned(Stamp());
}

void* TellIfLoopWasBusy(void* /*self*/, void* const* /*arguments*/, ssize_t /*count*/) {
  return api.from_unsigned(WasLoopBusy() ? 1 : 0);
}

// The kernel knows when a connection last got data, to a tick of its clock.
void* TimeInSocket(void* /*self*/, void* descriptor) {
  const ErrnoSaver saver;
  tcp_info info{};
  socklen_t size = sizeof(info);
  getsockopt(static_cast<int>(NumberOf(descriptor)), IPPROTO_TCP, TCP_INFO, &info, &size);
  timespec tick{};
  clock_getres(CLOCK_MONOTONIC_COARSE, &tick);
  const int64_t waited = int64_t{info.tcpi_last_data_recv} * 1'000'000;
  return api.from_unsigned(waited > tick.tv_nsec ? waited : 0);
}

}  // namespace

void* MakeRequestFunctions() {
  using Definition = MethodDefinition;
  static std::array definitions = {
      Definition("begin", BeginRequest, Definition::kTakesArray),
      Definition("tell", TellNews, Definition::kTakesArray),
      Definition("end_batch", EndBatch, Definition::kTakesArray),
      Definition("stamp", ReadStamp, Definition::kTakesArray),
      Definition("was_loop_busy", TellIfLoopWasBusy, Definition::kTakesArray),
      Definition("time_in_socket", TimeInSocket, Definition::kTakesOne),
  };
  return MakeFunctions(definitions);
}

}  // namespace tracerd::agent::python
