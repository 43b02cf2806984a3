// The C++ wrapper of tracerd.h. Define TRACERD_DISABLE to compile TRACERD_SCOPE away.
//
//   void Load() {
//     TRACERD_SCOPE("load");
//     ...
//   }
#pragma once

#include <initializer_list>
#include <string_view>
#include <type_traits>

#include "tracerd.h"

namespace tracerd {

class Name {
 public:
  explicit Name(std::string_view text) : id_(tracerd_intern_n(text.data(), text.size())) {}
  tracerd_name id() const { return id_; }

 private:
  tracerd_name id_;
};

// A key with a number, a bool or a text, which must stay until the span has been constructed.
class Attribute : public tracerd_attribute {
 public:
  template <typename Number, std::enable_if_t<std::is_arithmetic_v<Number>, int> = 0>
  Attribute(Name name, Number value) : tracerd_attribute(Of(name.id(), value)) {}
  Attribute(Name name, std::string_view value)
      : tracerd_attribute(tracerd_text(name.id(), value.data(), value.size())) {}
  Attribute(Name name, const char* value)
      : Attribute(name, std::string_view(value != nullptr ? value : "")) {}

 private:
  template <typename Number>
  static tracerd_attribute Of(tracerd_name name, Number value) {
    if constexpr (std::is_same_v<Number, bool>) {
      return tracerd_bool(name, value ? 1 : 0);
    } else if constexpr (std::is_floating_point_v<Number>) {
      return tracerd_double(name, static_cast<double>(value));
    } else if constexpr (std::is_signed_v<Number>) {
      return tracerd_int(name, value);
    } else {
      return tracerd_uint(name, value);
    }
  }
};
static_assert(sizeof(Attribute) == sizeof(tracerd_attribute));

// A span from construction to destruction.
class Span {
 public:
  explicit Span(Name name, tracerd_kind kind = TRACERD_SPAN)
      : span_(tracerd_begin(name.id(), kind)) {}
  Span(Name name, tracerd_kind kind, int64_t debug_handle)
      : span_(TRACERD_IS_ARMED() ? tracerd_begin_with_handle(name.id(), kind, debug_handle) : 0) {}
  // Such as Span(request, {{id, 17}, {route, "/chat"}}).
  Span(Name name, std::initializer_list<Attribute> attributes, tracerd_kind kind = TRACERD_SPAN,
       int64_t debug_handle = -1)
      : span_(TRACERD_IS_ARMED()
                  ? tracerd_begin_with_attributes(name.id(), kind, debug_handle, attributes.begin(),
                                                  attributes.size())
                  : 0) {}
  // `name_of` is called only if the span may be recorded.
  explicit Span(Name (*name_of)())
      : span_(TRACERD_IS_ARMED() ? (tracerd_begin)(name_of().id(), TRACERD_SPAN) : 0) {}
  ~Span() { tracerd_end(span_); }
  Span(const Span&) = delete;
  Span& operator=(const Span&) = delete;

 private:
  tracerd_span span_;
};

inline void Instant(Name name) { tracerd_instant(name.id()); }
inline void Counter(Name name, double value) { tracerd_counter(name.id(), value); }
inline void Step() { tracerd_step(); }
inline void DeclareRole(Name name, tracerd_role role) { tracerd_declare_role(name.id(), role); }
inline void DeclareUnit(Name name, const char* unit) { tracerd_declare_unit(name.id(), unit); }

}  // namespace tracerd

#ifdef TRACERD_DISABLE
#define TRACERD_SCOPE(literal) static_cast<void>(0)
#else
#define TRACERD_JOIN_EXPANDED(a, b) a##b
#define TRACERD_JOIN(a, b) TRACERD_JOIN_EXPANDED(a, b)
// The name is interned once, so only a string literal is accepted.
#define TRACERD_SCOPE(literal)                                      \
  const ::tracerd::Span TRACERD_JOIN(tracerd_span_, __LINE__)(+[] { \
    static const ::tracerd::Name tracerd_scope_name("" literal);    \
    return tracerd_scope_name;                                      \
  })
#endif
