#include <malloc.h>

#include "client/commands/commands.h"

namespace tracerd {
namespace {

int Main(int argc, char** argv) {
  CommandLine line(
      "Traces PyTorch and CUDA jobs, and says where their time goes.",
      "Examples:\n"
      "  tracectl run -o t.trd -- python train.py\n"
      "  tracectl explain t.trd\n"
      "  tracectl summary t.trd --by line\n"
      "  tracectl export t.trd -o t.json\n\n"
      "`tracectl COMMAND --help` has more. Exit codes: 0 done, 1 failed, 2 wrong usage, 3 done "
      "in part.");
  // In the order of --help.
  AddRunCommand(line);
  AddStartCommand(line);
  AddStopCommand(line);
  AddServePythonCaptureCommand(line);
  AddSnapshotCommand(line);
  AddStacksCommand(line);
  AddTopCommand(line);
  AddPsCommand(line);
  AddStatusCommand(line);
  AddListCommand(line);
  AddGetCommand(line);
  AddRmCommand(line);
  AddDoctorCommand(line);
  AddInfoCommand(line);
  AddSummaryCommand(line);
  AddExplainCommand(line);
  AddDiffCommand(line);
  AddReportCommand(line);
  AddTreeCommand(line);
  AddQueryCommand(line);
  AddExportCommand(line);
  AddOpenCommand(line);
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
