// One process's probes, and the requests that they serve.
#pragma once

#include <memory>
#include <vector>

#include "probes/probe.h"

namespace tracerd::probes {

class ProbeSet {
 public:
  ProbeSet() {
    probes_.reserve(kProbes.size());
    for (const auto make : kProbes) probes_.push_back(make());
  }

  // `request` must stay where it is until it is removed.
  void Add(Request& request) { requests_.push_back(&request); }
  void Remove(const Request& request) {
    std::erase(requests_, &request);
    for (const auto& probe : probes_) probe->Forget(request);
  }

  void Poll(const Subject& subject) {
    for (const auto& probe : probes_) probe->Poll(subject, requests_);
  }
  void Flush(const Request& request) {
    for (const auto& probe : probes_) probe->Flush(request);
  }

 private:
  std::vector<std::unique_ptr<Probe>> probes_;
  std::vector<Request*> requests_;
};

}  // namespace tracerd::probes
