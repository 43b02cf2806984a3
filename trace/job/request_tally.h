// Keeps, of any number of requests, the usual one and the slowest ones of each kind.
#pragma once

#include <absl/container/flat_hash_map.h>

#include <map>
#include <string>
#include <vector>

#include "base/statistics.h"
#include "trace/job/job.h"

namespace tracerd::job {

class RequestTally {
 public:
  explicit RequestTally(const store::Trace& trace) : trace_(trace) {}

  void Add(const model::EventBlock& thread);
  // With `needs_ids`, spans that all have the same name, and no `id`, are not requests.
  std::vector<RequestKind> Finish(bool needs_ids);

 private:
  struct Seen {
    int64_t length = 0;
    int64_t start = 0;
    model::StringId name = 0;
    uint32_t track = 0;
    std::string id;  // its attribute of that name, as the store codes it

    bool operator<(const Seen& other) const { return length < other.length; }
  };
  struct Family {
    Reservoir<Seen, 4096> sample;
    std::vector<Seen> slowest;
    int64_t first_end = model::kMaxTime;
    bool names_differ = false;
  };

  // Null if there are too many.
  Family* FamilyOf(model::StringId name);
  Request Describe(const Seen& seen) const;
  static void KeepSlowest(std::vector<Seen>& seen);

  const store::Trace& trace_;
  std::map<std::string, Family> families_;
  absl::flat_hash_map<model::StringId, Family*> by_name_;
};

}  // namespace tracerd::job
