#include <fmt/format.h>

#include <filesystem>

#include "base/scratch_file.h"
#include "base/text.h"
#include "client/commands/commands.h"
#include "client/commands/open_traces.h"
#include "client/output/terminal.h"
#include "client/report/viewer_server.h"
#include "trace/export/perfetto_export.h"

namespace tracerd::commands {
namespace {

struct Flags {
  flags::TraceFlags traces;
  std::string port;
  std::string ui = "https://ui.perfetto.dev";
  bool no_browser = false;
};

absl::Status OpenInViewer(const Flags& flags) {
  ASSIGN_OR_RETURN(const std::optional<int64_t> port, ParseNumber("--port", flags.port));
  if (port.value_or(0) > UINT16_MAX) return UsageError("--port must be at most 65535.");
  if (!flags.ui.starts_with("https://") && !flags.ui.starts_with("http://")) {
    return UsageError("--ui must be an address such as https://ui.perfetto.dev.");
  }
  ASSIGN_OR_RETURN(
      report::ViewerServer server,
      report::ViewerServer::Listen(flags.ui, port.value_or(report::ViewerServer::kUsualPort)));
  ASSIGN_OR_RETURN(const UniqueFd scratch, CreateScratchFile());
  ASSIGN_OR_RETURN(std::vector<store::Trace> traces, OpenAndSelect(flags.traces));
  RETURN_IF_ERROR(exporter::perfetto::Export(
      traces, [&](std::string_view bytes) { return AppendToScratch(scratch.get(), bytes); },
      {{}, output::ProgressLine("converting").callback()}));
  constexpr uint64_t kComfortableBytes = uint64_t{500} << 20;
  if (const uint64_t size = FileSize(scratch.get()); size > kComfortableBytes) {
    output::Warn(
        fmt::format("a browser may not hold {}. Cut the trace down with --step, --from or --rank",
                    FormatBytes(size)));
  }
  const std::string name =
      std::filesystem::path(traces.front().name()).stem().string() + ".pftrace";
  traces.clear();
  return server.Serve(scratch.get(), name, !flags.no_browser);
}

}  // namespace

void AddOpenCommand(flags::CommandLine& line) {
  constexpr flags::CommandHelp kHelp = {
      .group = flags::kOnFiles,
      .name = "open",
      .purpose = "Show traces in the Perfetto UI",
      .examples =
          "  tracectl open t.trd --step 3\n"
          "  ssh -t -L 9001:127.0.0.1:9001 HOST tracectl open t.trd"};
  auto [command, flags] = line.Add(kHelp, OpenInViewer);
  flags::AddTraces(command, flags.traces);
  command.AddText("--port", "N", flags.port, "On 127.0.0.1; 0 for any free one (default: 9001)");
  command.AddText("--ui", "URL", flags.ui, "Your own copy of https://ui.perfetto.dev");
  command.AddSwitch("--no-browser", flags.no_browser, "Only print the link");
  flags::AddFilters(command, flags.traces);
}

}  // namespace tracerd::commands
