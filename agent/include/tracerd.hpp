// The C++ wrapper of tracerd.h. Define TRACERD_DISABLE to compile TRACERD_SCOPE away.
//
//   void Load() {
//     TRACERD_SCOPE("load");
//     ...
//   }
#pragma once

#include <string_view>

#include "tracerd.h"

namespace tracerd {

class Name {
 public:
  explicit Name(std::string_view text) : id_(tracerd_intern_n(text.data(), text.size())) {}
  tracerd_name id() const { return id_; }

 private:
  tracerd_name id_;
};

// A span from construction to destruction.
class Span {
 public:
  explicit Span(Name name, tracerd_kind kind = TRACERD_SPAN)
      : span_(tracerd_begin(name.id(), kind)) {}
  Span(Name name, tracerd_kind kind, int64_t debug_handle)
      : span_(TRACERD_IS_ARMED() ? tracerd_begin_with_handle(name.id(), kind, debug_handle) : 0) {}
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
