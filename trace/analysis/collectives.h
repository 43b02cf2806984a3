// The one index of a process's collectives: each call, and the transfer that it led to.
//
// On a GPU the transfer is a kernel, which the call launched. With gloo it is a span, which begins
// inside the call or, in newer versions of torch, on a worker thread.
#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "trace/correlate/correlator.h"
#include "trace/model/args.h"
#include "trace/store/trace.h"

namespace tracerd::analysis {

// What is sent, and among whom. Many collectives share one of these.
struct Message {
  model::CollectiveKind kind = model::CollectiveKind::kUnknown;
  model::Backend backend = model::Backend::kUnknown;
  std::string group;
  std::optional<int64_t> group_size;
  std::optional<int64_t> elements;
  std::string dtype;

  std::optional<int64_t> Bytes() const;
  auto operator<=>(const Message&) const = default;
};

// A call, a backend's span or a kernel.
struct CollectivePart : model::Interval {
  int64_t sequence = -1;  // in its group, if known
  uint32_t message = 0;   // in Collectives::messages
  uint32_t track = 0;
  model::StringId name = 0;
  model::FrameId stack = 0;
};

// The agent's span, torch's ops and the backend's span lie one inside another, and are one call.
struct CollectiveCall : CollectivePart {
  model::KeyRange ids;        // of those
  bool is_described = false;  // one of them has the group and the size
  bool is_own = false;        // one of them is the agent's
  bool is_complete = false;
};

struct Transfer : CollectivePart {
  std::optional<int64_t> called;  // a kernel's launch, or the start of a span's call
  model::StringId label = 0;      // the backend's span around a kernel's launch, or else `name`
  bool is_kernel = false;
  bool has_ended = true;
};

// One process's part in one group.
struct GroupProgress {
  int64_t pid = 0;
  std::string group;
  uint64_t enqueued = 0;
  uint64_t completed = 0;
  // Sequence numbers, where they are known.
  std::optional<int64_t> last_enqueued;
  std::optional<int64_t> last_completed;
};

// Each list is in order of start.
struct Collectives {
  std::vector<Message> messages;
  std::vector<CollectiveCall> calls;
  std::vector<CollectivePart> launches;  // the spans in which a backend launches its kernels
  std::vector<Transfer> transfers;

  // The sum of the kernels' times.
  int64_t DeviceTime() const;
  std::vector<GroupProgress> ProgressByGroup(int64_t pid) const;
};

// For a reader that passes over a process's blocks anyway.
class CollectiveIndexer {
 public:
  CollectiveIndexer(const store::Trace& trace, correlate::Correlator& correlator)
      : trace_(trace), correlator_(correlator) {}

  // The blocks of each thread must come in order. Other tracks than threads and streams are
  // ignored.
  void Add(const model::EventBlock& block);
  Collectives Finish();

 private:
  struct Thread {
    std::vector<CollectiveCall> calls;
    int64_t inner_end = 0;  // of the last span that joined the last call
  };
  // What a transfer's call can be found by.
  struct Origin {
    uint32_t track = 0;
    uint64_t op = 0;
  };

  void AddThread(const model::EventBlock& block);
  void AddStream(const model::EventBlock& block);
  void AddCall(uint32_t track, const model::Event& span, model::Args args);
  CollectivePart PartOf(uint32_t track, const model::Event& event, model::Args args);
  // Gives the part what it lacks, and the other has.
  void Complete(CollectivePart& part, const CollectivePart& other);
  void Join(Transfer& transfer, CollectiveCall& call);
  uint32_t Intern(Message message);
  CollectiveCall* CallAt(uint32_t track, int64_t time);
  CollectiveCall* CallWithOp(Origin origin);
  void JoinWorkersSpans(std::vector<Transfer*> spans, const std::set<CollectiveCall*>& joined);

  const store::Trace& trace_;
  correlate::Correlator& correlator_;
  Collectives index_;
  std::map<Message, uint32_t> message_ids_;
  std::map<std::string, Thread> threads_;  // by tid
  std::vector<Origin> origins_;            // one for each transfer
};

Collectives IndexCollectives(store::Trace& trace, correlate::Correlator& correlator,
                             uint32_t process);

}  // namespace tracerd::analysis
