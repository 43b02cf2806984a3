// Writes JSON as it goes, without building a tree. It is safe inside an HTML script element.
#pragma once

#include <fmt/format.h>

#include <cmath>
#include <optional>
#include <string>
#include <string_view>
#include <type_traits>

#include "base/text.h"

namespace tracerd {

class JsonWriter {
 public:
  JsonWriter() = default;
  // Longer texts are cut, and Objects writes no more items.
  JsonWriter(size_t max_text_bytes, size_t max_items)
      : max_text_bytes_(max_text_bytes), max_items_(max_items) {}

  size_t max_items() const { return max_items_; }

  // The next value is a member with this key, which needs no escapes.
  JsonWriter& Key(std::string_view key) {
    Separate();
    text_.append("\"").append(key).append("\":");
    return *this;
  }

  template <typename Value>
  JsonWriter& Add(const Value& value) {
    if constexpr (std::is_convertible_v<Value, std::string_view>) {
      return AddText(value);
    } else if constexpr (std::is_floating_point_v<Value>) {
      return Raw(std::isfinite(value) ? fmt::to_string(value) : "null");
    } else {
      return Raw(fmt::to_string(value));
    }
  }
  template <typename Value>
  JsonWriter& Add(const std::optional<Value>& value) {
    return value ? Add(*value) : Null();
  }
  JsonWriter& Null() { return Raw("null"); }
  // Nanoseconds, written as microseconds.
  JsonWriter& Time(int64_t time) { return Add(static_cast<double>(time) / 1000); }
  JsonWriter& TextOrNull(std::string_view text) { return text.empty() ? Null() : AddText(text); }
  JsonWriter& Raw(std::string_view json) {
    Separate();
    text_ += json;
    return *this;
  }

  template <typename Fill>
  JsonWriter& Object(Fill fill) {
    Raw("{");
    fill();
    text_ += '}';
    return *this;
  }
  template <typename Fill>
  JsonWriter& Array(Fill fill) {
    Raw("[");
    fill();
    text_ += ']';
    return *this;
  }
  // An array with an object for each item.
  template <typename Items, typename Fill>
  JsonWriter& Objects(const Items& items, Fill fill) {
    return Array([&] {
      size_t written = 0;
      for (const auto& item : items) {
        if (written++ == max_items_) break;
        Object([&] { fill(item); });
      }
    });
  }
  template <typename Items>
  JsonWriter& Values(const Items& items) {
    return Array([&] {
      for (const auto& item : items) Add(item);
    });
  }

  std::string Take() { return std::move(text_); }

 private:
  void Separate() {
    if (!text_.empty() && std::string_view(":[{").find(text_.back()) == std::string_view::npos) {
      text_ += ',';
    }
  }

  // Markup cannot end the script, and control characters cannot drive a terminal.
  JsonWriter& AddText(std::string_view text) {
    std::string quoted;
    AppendJsonString(quoted, ToValidUtf8(text.substr(0, max_text_bytes_)) +
                                 (text.size() > max_text_bytes_ ? "…" : ""));
    Separate();
    for (size_t i = 0; i < quoted.size(); ++i) {
      const bool is_c1 = quoted[i] == '\xc2' && static_cast<uint8_t>(quoted[i + 1]) < 0xa0;
      if (is_c1) ++i;
      if (is_c1 || quoted[i] == '<' || quoted[i] == '\x7f') {
        text_ += fmt::format("\\u{:04x}", static_cast<uint8_t>(quoted[i]));
      } else {
        text_ += quoted[i];
      }
    }
    return *this;
  }

  size_t max_text_bytes_ = SIZE_MAX;
  size_t max_items_ = SIZE_MAX;
  std::string text_;
};

}  // namespace tracerd
