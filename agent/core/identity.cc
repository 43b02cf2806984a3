#include "agent/core/identity.h"

#include <unistd.h>

#include <algorithm>
#include <charconv>
#include <initializer_list>

#include "agent/core/read_file.h"

namespace tracerd::agent {
namespace {

std::string_view FirstVariable(std::initializer_list<const char*> names) {
  for (const char* name : names) {
    const char* value = std::getenv(name);
    // torchrun's run id is "none" unless the user gave one.
    if (value != nullptr && *value != '\0' && std::string_view(value) != "none") return value;
  }
  return {};
}

int32_t NumberOrMinusOne(std::string_view text) {
  int32_t number = -1;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), number);
  return error == std::errc() && end == text.end() && number >= 0 ? number : -1;
}

}  // namespace

abi::Hello DescribeProcess() {
  abi::Hello hello;
  hello.pid = getpid();
  hello.parent_pid = getppid();
  hello.rank = NumberOrMinusOne(
      FirstVariable({"RANK", "OMPI_COMM_WORLD_RANK", "SLURM_PROCID", "JOB_COMPLETION_INDEX"}));
  hello.world_size =
      NumberOrMinusOne(FirstVariable({"WORLD_SIZE", "OMPI_COMM_WORLD_SIZE", "SLURM_NTASKS"}));
  hello.run = abi::ParseRun(std::getenv(abi::kRunVariable)).capture;

  // In a pod the host name is the pod's name, unless it uses the host's network.
  std::string_view pod = FirstVariable({"TRACERD_POD"});
  if (pod.empty() && !FirstVariable({"KUBERNETES_SERVICE_HOST"}).empty()) {
    pod = FirstVariable({"HOSTNAME"});
  }
  abi::SetText(hello.pod, pod);
  const std::string_view job =
      FirstVariable({"TRACERD_JOB", "SLURM_JOB_ID", "TORCHELASTIC_RUN_ID", "PMIX_NAMESPACE"});
  abi::SetText(hello.job, job.empty() ? pod : job);

  std::string command = ReadFileStart("/proc/self/cmdline");
  command.erase(command.find_last_not_of('\0') + 1);
  std::replace(command.begin(), command.end(), '\0', ' ');
  abi::SetText(hello.command, command);
  return hello;
}

}  // namespace tracerd::agent
