// Any bytes as a dump of torch's flight recorder. It is refused with a reason, or gives a sound
// trace that can be explained.
#include "tests/fuzz/fuzz_target.h"
#include "tests/fuzz/trace_checks.h"
#include "trace/explain/explain.h"
#include "trace/import/dump_import.h"

namespace tracerd::fuzz {

void FuzzOne(Input input) {
  Decompressor bytes(MemoryFile(input.TakeBytes()));
  UniqueFd file = MemoryFile("");
  store::TraceWriter writer(file.get());
  if (const absl::Status status = importer::ImportDump(bytes, writer, "fuzz_1"); !status.ok())
    return REQUIRE(MessageOf(status).starts_with("cannot read fuzz"));
  absl::StatusOr<store::Trace> trace = store::Trace::Open(std::move(file), "fuzz");
  REQUIRE(trace.ok());
  RequireSound(*trace);
  REQUIRE(explain::Explain({&*trace, 1}, {}).ok());
}

std::vector<std::string> Seeds() {
  using namespace std::string_literals;
  const auto text = [](const std::string& value) {
    return "\x8c"s + static_cast<char>(value.size()) + value;
  };
  const std::string entry =
      "}(" + text("process_group") + text("0") + text("default") + "\x86" + text("profiling_name") +
      text("nccl:all_reduce") + text("collective_seq_id") + "M\x01\x02" + text("time_created_ns") +
      "\x8a\x05\x01\x02\x03\x04\x05" + text("input_sizes") + "](](K\x02K\x03" + "ee" +
      text("retired") + "\x89" + text("duration_ms") + "G@@@@@@@@u\x94";
  const std::string pickle = "\x80\x04}(" + text("pg_config") + "}" + text("0") + "}" +
                             text("ranks") + text("[0, 1]") + "ss" + text("entries") + "](" +
                             entry + "h\0"s + "eu.";
  const std::string json = R"({"pg_status":{"0":{"last_completed_collective":"1"}},"entries":[
{"process_group":["0",""],"pg_id":0,"profiling_name":"nccl:send 0->1","is_p2p":true,
 "frames":[{"name":"f","filename":"a.py","line":3}],"input_dtypes":["Float"],"state":"started"}]})";
  return {pickle, json};
}

}  // namespace tracerd::fuzz
