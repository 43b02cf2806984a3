#include "trace/model/serving.h"

#include <absl/strings/ascii.h>

#include "trace/model/event.h"

namespace tracerd::model {
namespace {

using enum Key;

int64_t CountOf(Value value) {
  return std::clamp<int64_t>(value.integer().value_or(0), 0, kMaxTime >> 8);
}

template <typename Enum>
Enum KindOf(Value value, Enum last) {
  return static_cast<Enum>(std::min(CountOf(value), static_cast<int64_t>(last)));
}

// "v1" and "gpt2" are words. A number, a UUID, a hash or a random token is an id.
bool IsId(std::string_view segment) {
  constexpr size_t kLongestWord = 32;
  const size_t digits = std::ranges::count_if(segment, absl::ascii_isdigit);
  const bool is_hex = segment.find_first_not_of("0123456789abcdefABCDEF-") == std::string::npos;
  return (digits != 0 && (digits == segment.size() || (is_hex && segment.size() >= 8))) ||
         digits >= 4 || segment.size() > kLongestWord || segment.find('@') != std::string::npos;
}

// Shorter runs of hexadecimal digits can be words, such as "add" or "face".
constexpr size_t kShortestHexId = 8;

// The length of the id that the text starts with, or 0.
size_t LengthOfId(std::string_view text, bool starts_word) {
  std::string_view hex = text.substr(0, text.find_first_not_of("0123456789abcdefABCDEF-"));
  hex = hex.substr(0, hex.find_last_not_of('-') + 1);
  const bool is_word = starts_word && !hex.starts_with('-') &&
                       (hex.size() == text.size() || !absl::ascii_isalnum(text[hex.size()]));
  if (is_word && hex.size() >= kShortestHexId) return hex.size();
  return std::ranges::find_if_not(text, absl::ascii_isdigit) - text.begin();
}

}  // namespace

void RequestFacts::AddTo(ArgsBuilder& args) const {
  args.Add(kRequest, key).Add(kRequestKind, static_cast<int>(kind));
  for (const auto& [name, number] : {std::pair(kRequestSize, size),
                                     {kStatus, status},
                                     {kFirstByte, first_byte},
                                     {kPreemptions, preemptions}}) {
    if (number != 0) args.Add(name, number);
  }
  if (!trace_id.empty()) args.Add(kTraceId, trace_id).Add(kParentId, parent_id);
}

RequestFacts RequestFacts::Of(Args args) {
  return {static_cast<uint64_t>(CountOf(args[kRequest])),
          KindOf(args[kRequestKind], RequestKind::kGeneration),
          CountOf(args[kRequestSize]),
          CountOf(args[kStatus]),
          CountOf(args[kFirstByte]),
          CountOf(args[kPreemptions]),
          std::string(args[kTraceId].text()),
          std::string(args[kParentId].text())};
}

void TurnFacts::AddTo(ArgsBuilder& args) const {
  args.Add(kTurnKind, static_cast<int>(kind)).Add(kTask, task).Add(kReadyFor, ready_for);
  if (waker != 0) args.Add(kWaker, waker);
  if (request != 0) args.Add(kRequest, request);
  if (is_last) args.Add(kIsLast, true);
  if (!error.empty()) args.Add(kError, error);
}

TurnFacts TurnFacts::Of(Args args) {
  const auto id = [&](Key key) { return static_cast<uint64_t>(args[key].integer().value_or(0)); };
  return {KindOf(args[kTurnKind], TurnKind::kThread),
          id(kTask),
          id(kWaker),
          id(kRequest),
          CountOf(args[kReadyFor]),
          args[kIsLast].boolean().value_or(false),
          std::string(args[kError].text())};
}

void AddMembers(const std::vector<BatchMember>& members, ArgsBuilder& args) {
  args.Begin(kMembers).PutList([&] {
    for (const BatchMember& member : members) {
      args.PutList([&] {
        args.Put(member.request).Put(member.tokens).Put(member.prefills).Put(member.gets_token);
      });
    }
  });
}

std::vector<BatchMember> MembersOf(Args args) {
  constexpr int64_t kMostTokens = int64_t{1} << 32;
  std::vector<BatchMember> members;
  for (const Value& member : args[kMembers].items()) {
    members.push_back({static_cast<uint64_t>(CountOf(member[0])),
                       std::min(CountOf(member[1]), kMostTokens),
                       member[2].boolean().value_or(false), member[3].boolean().value_or(false)});
  }
  return members;
}

std::string RequestFamily(std::string_view name) {
  constexpr size_t kLongestId = 128;
  std::string family;
  for (size_t at = 0; at < name.size();) {
    const size_t id =
        LengthOfId(name.substr(at, kLongestId), at == 0 || !absl::ascii_isalnum(name[at - 1]));
    family += id != 0 ? 'N' : name[at];
    at += std::max<size_t>(id, 1);
  }
  return family;
}

std::string_view MethodOfRoute(std::string_view route) {
  const size_t space = route.find(" /");
  return route.substr(0, space != std::string_view::npos ? space : 0);
}

std::string RouteOfPath(std::string_view path, std::string_view pattern) {
  // Such a parameter takes any number of segments.
  if (pattern.find(":path}") != std::string::npos || pattern.find("<path:") != std::string::npos)
    return std::string(pattern);
  for (auto left = std::ranges::count(pattern, '/'); left > 0 && !path.empty(); --left)
    path = path.substr(0, path.rfind('/') != std::string::npos ? path.rfind('/') : 0);
  std::string route;
  while (!path.empty()) {
    const std::string_view segment = path.substr(0, path.find('/'));
    route += IsId(segment) ? "{id}" : segment;
    if (segment.size() < path.size()) route += '/';
    path.remove_prefix(std::min(segment.size() + 1, path.size()));
  }
  return route.append(pattern);
}

}  // namespace tracerd::model
