#include "daemon/agents/job_id.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_split.h>

#include "base/text.h"

namespace tracerd::agents {
namespace {

// All pods of a job have the same master. Kubeflow Trainer and Indexed Jobs call it
// "NAME-….NAME", and any other address is the name as a whole. Loopback names no job.
std::string NameFromMaster(const std::string& master) {
  if (master == "localhost" || master == "::1" || master.starts_with("127.")) return "";
  const std::vector<std::string> labels = absl::StrSplit(master, '.');
  return labels.size() > 1 && labels[0].starts_with(labels[1] + '-') ? labels[1] : master;
}

}  // namespace

std::string JobIdOf(const abi::Hello& hello) {
  // What follows `size` may mean anything in another major version.
  if (hello.version.major != abi::kAbiVersion.major || abi::TextOf(hello.pod).empty())
    return ToValidUtf8(abi::TextOf(hello.job));
  std::string name = NameFromMaster(std::string(abi::TextOf(hello.master)));
  if (name.empty()) name = abi::TextOf(hello.job);
  std::string space(abi::TextOf(hello.pod_namespace));
  absl::StripAsciiWhitespace(&space);
  return ToValidUtf8(space.empty() || name.empty() ? name : space + '/' + name);
}

std::vector<std::string> JobNamesOf(const model::Process& process) {
  if (process.job.empty()) return {};
  if (process.pod.empty()) return {process.job};
  return {process.job, process.job.substr(process.job.find('/') + 1), process.pod};
}

}  // namespace tracerd::agents
