// What --json prints. Scripts rely on it: keys may be added, and are never renamed.
#pragma once

#include <nlohmann/json.hpp>

#include <cstdio>
#include <string>
#include <vector>

#include "client/output/missing_host.h"

namespace tracerd::output {

using Json = nlohmann::ordered_json;

inline void Print(const Json& json, int indent = 2) {
  const std::string text = json.dump(indent, ' ', true, Json::error_handler_t::replace) + '\n';
  std::fwrite(text.data(), 1, text.size(), stdout);
}

template <typename Items, typename Convert>
Json ArrayOf(const Items& items, Convert convert) {
  Json array = Json::array();
  for (const auto& item : items) array.push_back(convert(item));
  return array;
}

template <typename Strings>
Json ArrayOf(const Strings& strings) {
  return std::vector<std::string>(strings.begin(), strings.end());
}

inline void PrintFromHosts(Json json, const MissingHosts& missing, int indent = 2) {
  json["missing_hosts"] = ArrayOf(missing, [](const MissingHost& host) {
    return Json{{"host", host.name}, {"error", host.error}};
  });
  Print(json, indent);
}

}  // namespace tracerd::output
