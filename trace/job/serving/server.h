// What is known about a server's requests. Every moment of each has one state, and names the work
// that it did or waited behind. docs/reference/serving.md has the rules.
#pragma once

#include <array>
#include <deque>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "trace/analysis/serving/records.h"
#include "trace/job/job.h"

namespace tracerd::job {

using analysis::kNoIndex;

enum class State : uint8_t {
  // In its own turns.
  kPython,
  kOps,
  kGpu,
  kBlocked,
  kGarbageCollection,
  kCompile,
  kCoreWait,
  kGil,
  // Outside them.
  kBatch,
  kQueue,
  kPool,
  kLoop,
  kBacklog,
  kAwait,
  kUnrecorded,
};
inline constexpr std::array<CauseName, static_cast<size_t>(State::kUnrecorded) + 1> kStateNames = {{
    {"python", "its own Python"},
    {"ops", "its own operators"},
    {"gpu", "waiting for the GPU"},
    {"blocked", "its own blocking calls"},
    {"gc", "garbage collection"},
    {"compile", "compilation"},
    {"core_wait", "waiting for a core"},
    {"gil", "waiting for the GIL"},
    {"batch", "its batch"},
    {"queue", "waiting in a queue"},
    {"pool", "waiting for a pool's thread"},
    {"loop", "waiting for the event loop"},
    {"backlog", "waiting to be read"},
    {"await", "awaiting"},
    {"unrecorded", "not recorded"},
}};
constexpr const CauseName& NameOf(State state) { return kStateNames[static_cast<size_t>(state)]; }
using TimeByState = TimesBy<State, kStateNames.size()>;

// What a thread did at one place, or what a task awaited there.
struct Activity {
  State state = State::kPython;  // one of a turn's, kAwait, or kQueue for a wait behind nothing
  model::Wait wait = model::Wait::kNone;
  bool is_model = false;
  bool is_on_loop = false;
  bool sets_model_up = false;
  Place place;
  // Each time that it took kLongActivity or more of one request, or of one turn of other work.
  std::vector<int64_t> long_times;
  int64_t time = 0;  // of all times, long or short
};
inline constexpr int64_t kLongActivity = 10'000'000;

struct Part {
  State state = State::kPython;
  // The model took this much longer than usual, on an input that was larger.
  bool is_for_size = false;
  uint32_t activity = 0;        // 0 if nothing is known of it
  uint32_t culprit = kNoIndex;  // the request whose work it is, if that was long
  int64_t time = 0;
};

// What an LLM engine says of a request.
struct Generation {
  std::string id;
  int64_t prompt_tokens = 0;
  int64_t output_tokens = 0;
  int64_t preemptions = 0;
  // Both from when the engine got it, which is `lead` after the request's start.
  int64_t lead = 0;
  int64_t queued = 0;
  std::optional<int64_t> first_token;
  int64_t median_gap = 0;
  int64_t longest_gap = 0;
};

struct ServedRequest : Interval {
  uint32_t process = 0;  // in Server::processes
  const analysis::RequestRecord* record = nullptr;
  uint32_t route = 0;
  std::optional<Generation> generation;
  std::vector<Part> parts;  // the largest first; they add up to its length
  // It is whole and no warm-up, and so enters the figures.
  bool is_judged = true;
  bool is_warm_up = false;

  bool is_unfinished() const { return (record->flags & model::Event::kUnfinished) != 0; }
  bool has_failed() const {
    return (record->flags & model::Event::kRaised) != 0 || record->facts.status >= 500;
  }
  // The tokens of its prompt, or else the bytes of its body.
  int64_t size() const { return generation ? generation->prompt_tokens : record->facts.size; }
  std::string Label() const;
  TimeByState States() const;
};

struct Route {
  std::string name;
  std::vector<uint32_t> requests;  // those that are judged, the fastest first
  uint64_t count = 0;              // of all
  uint64_t failed = 0;
  uint64_t unfinished = 0;
  int64_t time = 0;
  int64_t usual_size = 0;
};

struct ServingProcess {
  Reader* reader = nullptr;
  uint32_t index = 0;
  analysis::ServingRecords records;

  const model::Process& description() const;
};

// The thread or the engine that was at work for the largest share of the traffic's time.
struct Bottleneck {
  std::string name;  // such as "the event loop"
  double share = 0;
  int64_t usual_work = 0;  // a turn's or a batch's length
  bool is_loop = false;
};

struct EngineSteps {
  bool has_scheduler = false;  // unlike calls of `generate`
  uint64_t count = 0;
  uint64_t with_prefill = 0;
  int64_t prefill_tokens = 0;
  int64_t decode_tokens = 0;
  int64_t time = 0;
};

struct Server {
  std::deque<ServingProcess> processes;
  std::vector<ServedRequest> requests;
  std::vector<Route> routes;  // the one with the most time first
  std::vector<Activity> activities = {Activity{}};
  Bottleneck bottleneck;
  EngineSteps engine;
  bool has_rule_batches = false;  // that no one told of

  // Its `id` attribute, or else "PID-KEY".
  std::string IdOf(const ServedRequest& request) const;
  // Its label, with its id if that alone tells it from the others of its route.
  std::string NameOf(const ServedRequest& request) const;
  // The judged request at that quantile of its route's latencies. The route must have one.
  const ServedRequest& At(const Route& route, double quantile) const;
  int64_t LatencyAt(const Route& route, double quantile) const {
    return route.requests.empty() ? 0 : At(route, quantile).length();
  }
  // The main route's requests a second, from the first one's start to the last one's.
  double Rate() const;
};

enum class SpanRequests : bool { kOnlyInTasks, kAll };

// `profiles` are those that FindRanks gave for the readers. A process that has no requests, and
// does not train, has its outermost spans taken for them.
Server ReadServer(std::deque<Reader>& readers, std::span<const RankProfile> profiles,
                  SpanRequests spans);

// Whether the job is to be judged by its requests, and not by its steps.
bool IsServer(const Server& server, std::span<const RankProfile> profiles);

}  // namespace tracerd::job
