#include "trace/explain/serving/roots.h"

#include <numeric>

#include "trace/explain/busy_lines.h"
#include "trace/explain/wording.h"

namespace tracerd::explain {
namespace {

using job::State;

// After a root for each state come these.
constexpr std::array kSharedFaults = {Fault::kGarbageCollection, Fault::kCompile, Fault::kMachine,
                                      Fault::kSize, Fault::kLoad};

size_t IndexOfShared(Fault fault) {
  return job::kStateNames.size() +
         (std::ranges::find(kSharedFaults, fault) - kSharedFaults.begin());
}

int64_t LongTimeOf(const job::Activity& activity) {
  return std::accumulate(activity.long_times.begin(), activity.long_times.end(), int64_t{0});
}

Fault FaultOf(const job::Activity& activity) {
  switch (activity.state) {
    case State::kGarbageCollection:
      return Fault::kGarbageCollection;
    case State::kCompile:
      return Fault::kCompile;
    case State::kCoreWait:
      return Fault::kMachine;
    default:
      break;
  }
  // Every server has lines that take a millisecond. The GIL is taken away in slices of 5 ms.
  const bool is_long =
      activity.state == State::kGil
          ? activity.time >= 10 * job::kLongActivity
          : !activity.long_times.empty() && LongTimeOf(activity) >= activity.time / 3;
  if (activity.is_model || activity.place.empty() || !is_long) return Fault::kNone;
  return activity.state == State::kQueue ? Fault::kIdleQueue : Fault::kLine;
}

bool IsWaitBehindOthers(State state) {
  return state == State::kQueue || state == State::kPool || state == State::kLoop ||
         state == State::kBacklog;
}

}  // namespace

Roots::Roots(const job::Server& server) : server_(server), by_activity_(server.activities.size()) {
  for (size_t i = 0; i < job::kStateNames.size(); ++i) roots_.emplace_back().state = State(i);
  for (const Fault fault : kSharedFaults) roots_.emplace_back().fault = fault;
  std::map<std::tuple<Fault, std::string, uint32_t>, size_t> lines;
  for (uint32_t index = 0; index < server.activities.size(); ++index) {
    const job::Activity& activity = server.activities[index];
    const Fault fault = FaultOf(activity);
    if (fault == Fault::kNone) continue;
    size_t& own = by_activity_[index];
    if (fault == Fault::kLine || fault == Fault::kIdleQueue) {
      own = lines.try_emplace({fault, activity.place.file, activity.place.line}, roots_.size())
                .first->second;
      if (own == roots_.size()) roots_.emplace_back().fault = fault;
    } else {
      own = IndexOfShared(fault);
    }
    Root& root = roots_[own];
    // Others' waits for the GIL say little of what its holder does.
    const auto weight = [](const job::Activity& each) {
      return std::pair(each.state != State::kGil, each.time);
    };
    if (activity.state != State::kGil)
      std::ranges::copy(activity.long_times, std::back_inserter(root.long_times));
    if (root.activity != 0 && weight(activity) <= weight(server.activities[root.activity]))
      continue;
    root.activity = index;
    if (fault != Fault::kMachine) root.place = activity.place;
  }
  // A line's short waits for the GIL, and its time in another state, go with its long times.
  for (uint32_t index = 0; index < server.activities.size(); ++index) {
    const job::Activity& activity = server.activities[index];
    const auto line = lines.find({Fault::kLine, activity.place.file, activity.place.line});
    if (by_activity_[index] == 0 && !activity.is_model && activity.state != State::kQueue &&
        line != lines.end()) {
      by_activity_[index] = line->second;
    }
  }
}

size_t Roots::IndexOf(const job::Part& part) const {
  if (part.is_for_size) return IndexOfShared(Fault::kSize);
  if (by_activity_[part.activity] != 0) return by_activity_[part.activity];
  const bool is_behind_nothing = server_.activities[part.activity].state == State::kQueue;
  return (IsWaitBehindOthers(part.state) && !is_behind_nothing) || part.state == State::kGil
             ? IndexOfShared(Fault::kLoad)
             : static_cast<size_t>(part.state);
}

std::vector<int64_t> Roots::MeanOf(std::span<const uint32_t> requests) const {
  std::vector<int64_t> times(roots_.size());
  for (const uint32_t request : requests) {
    for (const job::Part& part : server_.requests[request].parts) times[IndexOf(part)] += part.time;
  }
  for (int64_t& time : times) time /= std::max<int64_t>(std::ssize(requests), 1);
  return times;
}

std::string Roots::Describe(const Root& root) const {
  switch (root.fault) {
    case Fault::kLine:
      return fmt::format("{} in {}", DescribeActivity(server_.activities[root.activity]),
                         job::FunctionAndPlace(root.place));
    case Fault::kGarbageCollection:
    case Fault::kCompile:
    case Fault::kMachine:
      return DescribeActivity(server_.activities[root.activity]);
    case Fault::kSize:
      return "the model's work on larger requests";
    case Fault::kLoad:
      return "waiting behind other requests";
    case Fault::kIdleQueue:
      return "waiting for a batch to begin, at " + job::ShortPlace(root.place);
    default:
      return std::string(job::NameOf(root.state).text);
  }
}

std::span<const uint32_t> TailOf(const job::Server& server, const job::Route& route) {
  constexpr int64_t kShortestExcess = 2'000'000;
  const int64_t median = server.LatencyAt(route, 0.5);
  std::span<const uint32_t> tail =
      std::span(route.requests).last((route.requests.size() + 19) / 20);
  while (!tail.empty() &&
         server.requests[tail.front()].length() - median < std::max(median / 2, kShortestExcess)) {
    tail = tail.subspan(1);
  }
  return tail;
}

std::span<const uint32_t> FasterHalfOf(const job::Route& route) {
  return std::span(route.requests).first((route.requests.size() + 1) / 2);
}

std::string DescribeActivity(const job::Activity& activity) {
  switch (activity.state) {
    case State::kBlocked:
      return std::string(DescribeWait(activity.wait));
    case State::kAwait:
      return activity.wait == model::Wait::kSleep    ? "awaiting a sleep"
             : activity.wait == model::Wait::kSocket ? "awaiting a socket"
             : activity.wait == model::Wait::kLock   ? "awaiting a lock"
                                                     : "awaiting";
    case State::kPython:
    case State::kOps:
      return activity.is_model        ? "running the model"
             : activity.sets_model_up ? "setting a model up"
                                      : "computing";
    case State::kGil:
      return "holding the GIL";
    case State::kQueue:
      return "waiting for a batch to begin";
    default:
      return std::string(job::NameOf(activity.state).text);
  }
}

std::string DescribePart(const job::Server& server, const job::ServedRequest& request,
                         const job::Part& part) {
  const job::Activity& activity = server.activities[part.activity];
  std::string state(job::NameOf(part.state).text);
  if (part.activity == 0) return state;
  const bool has_place = !activity.place.empty() && activity.state != State::kCoreWait;
  std::string what = DescribeActivity(activity) +
                     (has_place ? " in " + job::FunctionAndPlace(activity.place) : "");
  const job::ServedRequest* culprit =
      part.culprit != job::kNoIndex ? &server.requests[part.culprit] : nullptr;
  if (part.is_for_size)
    what +=
        culprit == &request ? ", longer than usual" : ", for the larger " + server.NameOf(*culprit);
  if (activity.state == part.state && part.state != State::kGil) return what;
  if (culprit != nullptr && !part.is_for_size)
    return fmt::format("{}, behind {} {}", state, server.NameOf(*culprit), what);
  return fmt::format("{}{} {}", state,
                     part.state == State::kBatch ? ":" : ", behind other work:", what);
}

}  // namespace tracerd::explain
