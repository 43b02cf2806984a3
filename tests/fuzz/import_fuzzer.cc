// Any text, compressed or not, as a JSON trace. It is refused with a reason or gives a sound trace.
#include <fcntl.h>
#include <zstd.h>

#include "tests/fuzz/fuzz_target.h"
#include "tests/fuzz/trace_checks.h"
#include "trace/import/kineto_import.h"

namespace tracerd::fuzz {

void FuzzOne(Input input) {
  Decompressor text(MemoryFile(input.TakeBytes()));
  UniqueFd file = MemoryFile("");
  store::TraceWriter writer(file.get());
  if (const absl::Status status = importer::kineto::Import(text, writer, {"fuzz", {}});
      !status.ok()) {
    return REQUIRE(MessageOf(status).starts_with("cannot read fuzz"));
  }
  absl::StatusOr<store::Trace> trace = store::Trace::Open(std::move(file), "fuzz");
  REQUIRE(trace.ok());
  RequireSound(*trace);
}

std::vector<std::string> Seeds() {
  const UniqueFd fixture(open(TRACERD_FIXTURES "/kineto.json", O_RDONLY | O_CLOEXEC));
  const std::string chrome = R"([{"ph":"B","name":"\u00e9\n","pid":"a","tid":1,"ts":"1e3"},
{"ph":"C","name":"n","ts":1001,"args":{"value":0.5}},{"ph":"s","cat":"c","id":1,"ts":1001},
{"ph":"M","name":"thread_name","tid":1,"args":{"name":"t"}},{"ph":"E","pid":"a","tid":1,"ts":2e3})";
  const std::string torch = R"json({"traceEvents":[
{"ph":"X","cat":"python_function","name":"a.py(3): f","ts":1,"dur":9,"args":{"Python id":1}},
{"ph":"X","cat":"python_function","name":"nn.Module: Net_0","ts":2,"dur":7,
 "args":{"Python id":2,"Python parent id":1,"Python module id":0}},
{"ph":"X","cat":"cpu_op","name":"aten::mm","ts":3,"dur":2,"args":{"Sequence number":4,
 "Fwd thread id":0,"Input Dims":[[2,3],[3,4]],"Call stack":"a.py(3): f;"}},
{"ph":"i","cat":"cpu_instant_event","name":"[memory]","ts":4,
 "args":{"Bytes":8,"Addr":64,"Total Allocated":8,"Device Type":0,"Device Id":-1}}],
"tracerd":{"info":{"start":1},"processes":[[0,{"pid":0,"losses":[{"events":1}]}]]}})json";
  std::string packed(ZSTD_compressBound(chrome.size()), '\0');
  packed.resize(ZSTD_compress(packed.data(), packed.size(), chrome.data(), chrome.size(), 1));
  // A gzip file of one stored block, without its checksum.
  const auto size = static_cast<uint16_t>(chrome.size());
  const std::string gzip = "\x1f\x8b\x08" + std::string(7, '\0') +
                           Pack('\1', size, static_cast<uint16_t>(~size)) + chrome;
  return {ReadAt(fixture.get(), 0, FileSize(fixture.get())), chrome, torch, packed, gzip};
}

}  // namespace tracerd::fuzz
