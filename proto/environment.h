// What a process's environment says of its place in a job.
#pragma once

#include <charconv>
#include <initializer_list>

#include "proto/handshake.h"

namespace tracerd::abi {

// `get` works like getenv.
template <typename Get>
void DescribeEnvironment(Get get, Hello& hello) {
  const auto first = [&](std::initializer_list<const char*> names) -> std::string_view {
    for (const char* name : names) {
      const char* value = get(name);
      // torchrun's run id is "none" unless the user gave one.
      if (value != nullptr && *value != '\0' && std::string_view(value) != "none") return value;
    }
    return {};
  };
  const auto number_or_minus_one = [](std::string_view text) {
    int32_t number = -1;
    const auto [end, error] = std::from_chars(text.begin(), text.end(), number);
    return error == std::errc() && end == text.end() && number >= 0 ? number : -1;
  };
  hello.rank = number_or_minus_one(
      first({"RANK", "OMPI_COMM_WORLD_RANK", "SLURM_PROCID", "JOB_COMPLETION_INDEX"}));
  hello.world_size =
      number_or_minus_one(first({"WORLD_SIZE", "OMPI_COMM_WORLD_SIZE", "SLURM_NTASKS"}));

  // In a pod the host name is the pod's name, unless it uses the host's network.
  std::string_view pod = first({"TRACERD_POD"});
  if (pod.empty() && !first({"KUBERNETES_SERVICE_HOST"}).empty()) pod = first({"HOSTNAME"});
  SetText(hello.pod, pod);
  const std::string_view job =
      first({"TRACERD_JOB", "SLURM_JOB_ID", "TORCHELASTIC_RUN_ID", "PMIX_NAMESPACE"});
  SetText(hello.job, job.empty() ? pod : job);
  if (pod.empty()) return;
  SetText(hello.pod_namespace, first({"TRACERD_NAMESPACE"}));
  if (job.empty()) SetText(hello.master, first({"PET_MASTER_ADDR"}));
}

}  // namespace tracerd::abi
