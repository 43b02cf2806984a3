#include "client/fleet/host_list.h"

#include <absl/strings/ascii.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_split.h>
#include <fmt/format.h>
#include <netdb.h>

#include <algorithm>
#include <set>

#include "base/usage.h"
#include "proto/handshake.h"

namespace tracerd::fleet {
namespace {

using Names = std::vector<std::string>;

constexpr size_t kMaxHosts = 16384;

// "01-03,7" gives 01, 02, 03 and 7. Nothing if it is malformed; past the limit it stops.
Names ExpandRanges(const std::string& ranges) {
  Names numbers;
  for (const absl::string_view range : absl::StrSplit(ranges, ',')) {
    const absl::string_view low = range.substr(0, range.find('-'));
    uint32_t first = 0;
    uint32_t last = 0;
    if (!absl::SimpleAtoi(low, &first) ||
        !absl::SimpleAtoi(range.substr(range.find('-') + 1), &last) || last < first)
      return {};
    for (uint64_t n = first; n <= last && numbers.size() <= kMaxHosts; ++n)
      numbers.push_back(fmt::format("{:0{}}", n, low.size()));
  }
  return numbers;
}

Names Product(const Names& heads, const Names& tails) {
  Names all;
  for (const std::string& head : heads) {
    for (const std::string& tail : tails) {
      if (all.size() <= kMaxHosts) all.push_back(head + tail);
    }
  }
  return all;
}

bool IsAddress(const std::string& host) {
  const std::string name = WithoutPort(host);
  const bool is_ipv6 = name.starts_with('[') && name.ends_with(']');
  const auto is_allowed = [&](char c) {
    return absl::ascii_isalnum(c) ||
           std::string_view(is_ipv6 ? "[]:." : "._-").find(c) != std::string_view::npos;
  };
  uint32_t port = 0;
  return !name.empty() && std::ranges::all_of(name, is_allowed) &&
         absl::SimpleAtoi(WithPort(host).substr(name.size() + 1), &port) && port != 0 &&
         port <= UINT16_MAX;
}

}  // namespace

absl::StatusOr<Names> ExpandHostList(const std::string& list) {
  absl::Status malformed = UsageError(fmt::format(
      "\"{:.200}\" is no list of hosts. Write it like gpu[01-04,7],login:7461 or [::1].", list));
  Names hosts;
  Names names = {""};
  for (size_t at = 0; at <= list.size() && hosts.size() <= kMaxHosts;) {
    const size_t end = std::min(list.find_first_of("[, \t\r\n", at), list.size());
    names = Product(names, {list.substr(at, end - at)});
    at = end + 1;
    if (end == list.size() || list[end] != '[') {
      if (names != Names{""}) hosts.insert(hosts.end(), names.begin(), names.end());
      names = {""};
      continue;
    }
    const size_t close = list.find(']', at);
    if (close == std::string::npos) return malformed;
    const std::string inside = list.substr(at, close - at);
    names = Product(names, inside.find(':') != std::string::npos ? Names{'[' + inside + ']'}
                                                                 : ExpandRanges(inside));
    if (names.empty()) return malformed;
    at = close + 1;
  }
  if (hosts.size() > kMaxHosts)
    return UsageError(fmt::format("a list may have {} hosts at most. Name fewer.", kMaxHosts));
  if (hosts.empty() || !std::ranges::all_of(hosts, IsAddress)) return malformed;
  return hosts;
}

std::string WithoutPort(const std::string& host) {
  return host.ends_with(']') ? host : host.substr(0, host.rfind(':'));
}

std::string WithPort(const std::string& host) {
  return WithoutPort(host) == host ? fmt::format("{}:{}", host, abi::kDefaultPort) : host;
}

absl::StatusOr<Names> ResolveService(const std::string& service) {
  if (!IsAddress(service))
    return UsageError(
        "--service needs one DNS name, and perhaps a port, as in tracerd.tracerd.svc:7461.");
  const std::string name = WithoutPort(service);
  addrinfo wanted{};
  wanted.ai_socktype = SOCK_STREAM;
  addrinfo* found = nullptr;
  if (const int error = getaddrinfo(name.c_str(), nullptr, &wanted, &found); error != 0) {
    return absl::NotFoundError(
        fmt::format("cannot resolve {}: {}. A service's name is only known inside its cluster.",
                    name, gai_strerror(error)));
  }
  std::set<std::string> addresses;
  for (const addrinfo* each = found; each != nullptr; each = each->ai_next) {
    std::array<char, NI_MAXHOST> text{};
    // With both families, each daemon would be asked twice.
    if (each->ai_family != found->ai_family ||
        getnameinfo(each->ai_addr, each->ai_addrlen, text.data(), text.size(), nullptr, 0,
                    NI_NUMERICHOST) != 0)
      continue;
    const std::string host =
        each->ai_family == AF_INET6 ? fmt::format("[{}]", text.data()) : text.data();
    addresses.insert(host + WithPort(service).substr(name.size()));
  }
  freeaddrinfo(found);
  return Names(addresses.begin(), addresses.end());
}

}  // namespace tracerd::fleet
