#include "agent/core/identity.h"

#include <unistd.h>

#include <algorithm>

#include "agent/core/read_file.h"
#include "proto/environment.h"

namespace tracerd::agent {

abi::Hello DescribeProcess() {
  abi::Hello hello;
  hello.pid = getpid();
  hello.parent_pid = getppid();
  abi::DescribeEnvironment(std::getenv, hello);
  if (hello.pod[0] != '\0' && hello.pod_namespace[0] == '\0') {
    abi::SetText(hello.pod_namespace,
                 ReadFileStart("/var/run/secrets/kubernetes.io/serviceaccount/namespace"));
  }
  hello.run = abi::ParseRun(std::getenv(abi::kRunVariable)).capture;

  std::string command = ReadFileStart("/proc/self/cmdline");
  command.erase(command.find_last_not_of('\0') + 1);
  std::replace(command.begin(), command.end(), '\0', ' ');
  abi::SetText(hello.command, command);
  return hello;
}

}  // namespace tracerd::agent
