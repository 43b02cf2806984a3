// Any `.trd` file. The input lists blocks without compression or checksums, which would otherwise
// stop nearly every mutation at the door; the framing itself is damaged afterwards.
#include <fcntl.h>

#include "tests/fuzz/fuzz_target.h"
#include "trace/analysis/summary.h"
#include "trace/import/open_trace.h"

namespace tracerd::fuzz {
namespace {

std::string ToFile(Input& input) {
  static store::trd::BlockEncoder encoder;
  const auto damage_at = input.Take<uint16_t>();
  const auto damage = input.Take<char>();
  std::string file(input.TakeBytes(sizeof(store::trd::FileHeader)));
  while (!input.empty()) {
    const store::trd::BlockKind kind{input.Take()};
    const std::string_view head = input.TakeBytes(input.Take());
    file += encoder.Encode(kind, head, input.TakeBytes(input.Take<uint16_t>()));
  }
  if (damage_at < file.size()) file[damage_at] ^= damage;
  return file;
}

std::string ToInput(const store::Trace& trace) {
  std::string input =
      Pack(uint16_t{0}, '\0') + ReadAt(trace.fd(), 0, sizeof(store::trd::FileHeader));
  store::trd::BlockDecoder decoder(trace.fd());
  for (uint64_t offset = sizeof(store::trd::FileHeader); const auto block = decoder.Read(offset);
       offset += block->bytes.size()) {
    const std::string payload = decoder.Payload(*block).value();
    input +=
        Pack(static_cast<uint8_t>(block->header.kind), static_cast<uint8_t>(block->head().size()));
    input.append(block->head()).append(Pack(static_cast<uint16_t>(payload.size()))).append(payload);
  }
  return input;
}

}  // namespace

void FuzzOne(Input input) {
  const auto group_by =
      static_cast<analysis::GroupBy>(input.Take() % analysis::kGroupByNames.size());
  absl::StatusOr<store::Trace> trace = store::Trace::Open(MemoryFile(ToFile(input)), "fuzz");
  if (!trace.ok()) return;
  REQUIRE(trace->is_complete() || !trace->info().warnings.empty());
  for (size_t i = 0; i < trace->blocks().size(); ++i) {
    const model::EventBlock block = trace->ReadEvents(i);
    REQUIRE(block.track < trace->tracks().size());
    for (const model::Event& event : block.events) {
      REQUIRE(event.start <= event.end && event.name < trace->strings().size());
      REQUIRE(event.stack < trace->frames().size() && event.args < block.args.size());
    }
    for (const model::Link& link : trace->ReadLinks(i))
      REQUIRE(link.op_name < trace->strings().size());
  }
  // A figure is never made from a block that could not be read.
  const bool is_readable = trace->status().ok();
  REQUIRE(analysis::Summarize({&*trace, 1}, group_by).ok() == is_readable);
}

std::vector<std::string> Seeds() {
  std::vector<std::string> seeds;
  for (const char* fixture :
       {TRACERD_FIXTURES "/v1.trd", TRACERD_FIXTURES "/v2.trd", TRACERD_FIXTURES "/kineto.json"}) {
    seeds.push_back('\0' + ToInput(importer::OpenTrace(fixture).value()));
  }
  return seeds;
}

}  // namespace tracerd::fuzz
