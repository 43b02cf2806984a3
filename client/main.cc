#include <malloc.h>

#include "client/commands/commands.h"

namespace tracerd {
namespace {

int Main(int argc, char** argv) {
  flags::CommandLine line(
      "Traces PyTorch and CUDA jobs, and says where their time goes.",
      "Examples:\n"
      "  tracectl run -o t.trd -- python train.py\n"
      "  tracectl explain t.trd\n"
      "  tracectl summary t.trd --by line\n"
      "  tracectl export t.trd -o t.json\n\n"
      "`tracectl COMMAND --help` has more. Exit codes: 0 done, 1 failed, 2 wrong usage, 3 done "
      "in part.");
  // In the order of --help.
  commands::AddRunCommand(line);
  commands::AddAttachCommand(line);
  commands::AddStartCommand(line);
  commands::AddStopCommand(line);
  commands::AddServePythonCaptureCommand(line);
  commands::AddSnapshotCommand(line);
  commands::AddStacksCommand(line);
  commands::AddTopCommand(line);
  commands::AddPsCommand(line);
  commands::AddStatusCommand(line);
  commands::AddJobsCommand(line);
  commands::AddListCommand(line);
  commands::AddGetCommand(line);
  commands::AddRmCommand(line);
  commands::AddDoctorCommand(line);
  commands::AddInfoCommand(line);
  commands::AddSummaryCommand(line);
  commands::AddExplainCommand(line);
  commands::AddRequestsCommand(line);
  commands::AddDiffCommand(line);
  commands::AddReportCommand(line);
  commands::AddTreeCommand(line);
  commands::AddQueryCommand(line);
  commands::AddExportCommand(line);
  commands::AddOpenCommand(line);
  return line.Execute(argc, argv);
}

}  // namespace
}  // namespace tracerd

int main(int argc, char** argv) {  // NOLINT(*-exception-escape)
  // Readers make and free a block's megabyte at a time. By default each would be mapped afresh.
  mallopt(M_MMAP_THRESHOLD, 8 << 20);
  mallopt(M_TRIM_THRESHOLD, 16 << 20);
  mallopt(M_MXFAST, 0);
  return tracerd::Main(argc, argv);
}
