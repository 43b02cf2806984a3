// A program that uses attributes and declarations in the ways that test_attributes.py names.
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "tracerd.hpp"

namespace {

using tracerd::Name;

void EveryType() {
  {
    const std::string route = "/chat";
    const tracerd::Span span(Name("request"), {{Name("id"), -17},
                                               {Name("hash"), UINT64_MAX},
                                               {Name("share"), 0.25F},
                                               {Name("cached"), true},
                                               {Name("route"), route},
                                               {Name("model"), "small"}});
  }
  // An op that follows others takes the decoder's quick path, which must not lose its attributes.
  { const tracerd::Span plain(Name("my::plain"), TRACERD_OP); }
  const tracerd::Span op(Name("my::op"), {{Name("rows"), size_t{8}}}, TRACERD_OP, 5);
}

void Begin(const char* name, const tracerd_attribute* attributes, size_t count) {
  tracerd_end(tracerd_begin_with_attributes(Name(name).id(), TRACERD_SPAN, -1, attributes, count));
}

void Misuse() {
  const tracerd_name key = Name("key").id();
  std::vector<tracerd_attribute> odd = {
      tracerd_int(Name("unknown").id(), 1), tracerd_text(Name("null").id(), nullptr, 99),
      tracerd_text(Name("bytes").id(), "a\xff", 2), tracerd_int(key, 1), tracerd_int(key, 2)};
  odd.front().type = 99;
  Begin("odd", odd.data(), odd.size());
  Begin("none", nullptr, 3);
}

void Declare() {
  tracerd::DeclareRole(Name("fetch"), TRACERD_ROLE_LOADER_WAIT);
  tracerd::DeclareRole(Name("fetch"), TRACERD_ROLE_POLL);
  tracerd::DeclareRole(Name("nothing"), static_cast<tracerd_role>(0));
  tracerd::DeclareUnit(Name("nothing"), nullptr);
  tracerd::DeclareUnit(Name("queue"), "requests");
  tracerd::Counter(Name("queue"), 3);
}

}  // namespace

int main(int argc, char** argv) {  // NOLINT(bugprone-exception-escape)
  const std::string_view scenario = argc > 1 ? argv[1] : "";
  if (scenario == "types") EveryType();
  if (scenario == "misuse") Misuse();
  if (scenario == "declare") Declare();
  return 0;
}
