#include "tests/fuzz/trace_checks.h"

#include <nlohmann/json.hpp>

#include "base/text.h"
#include "tests/fuzz/fuzz_target.h"
#include "trace/analysis/summary.h"
#include "trace/model/args_json.h"

namespace tracerd::fuzz {
namespace {

// JSON allows numbers that no double holds, though nlohmann calls them errors.
struct Validator : nlohmann::detail::json_sax_acceptor<nlohmann::json> {
  // NOLINTNEXTLINE(readability-identifier-naming): nlohmann's name
  static bool parse_error(size_t /*offset*/, const std::string& /*token*/,
                          const nlohmann::json::exception& error) {
    constexpr int kNumberOverflow = 406;
    return error.id == kNumberOverflow;
  }
};

bool IsJsonObject(const std::string& members) {
  Validator validator;
  return members.empty() || nlohmann::json::sax_parse('{' + members + '}', &validator);
}

}  // namespace

void RequireSound(store::Trace& trace) {
  REQUIRE(trace.is_complete());
  for (const std::string& text : trace.strings()) REQUIRE(text == ToValidUtf8(text));
  for (size_t i = 0; i < trace.blocks().size(); ++i) {
    for (const std::string& args : trace.ReadEvents(i).args)
      REQUIRE(IsJsonObject(model::ToJsonMembers(model::Args(args))));
  }
  REQUIRE(trace.status().ok());
  const absl::StatusOr<analysis::Summary> summary =
      analysis::Summarize({&trace, 1}, analysis::GroupBy::kOp);
  REQUIRE(summary.ok() && summary->events == trace.CountEvents());
}

}  // namespace tracerd::fuzz
