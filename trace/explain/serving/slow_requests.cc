// What makes a server's requests slow: each root that has much of their time, or of their tail's.
#include <fmt/format.h>

#include "base/statistics.h"
#include "trace/explain/finders.h"
#include "trace/explain/serving/roots.h"
#include "trace/explain/wording.h"
#include "trace/job/reader.h"

namespace tracerd::explain {
namespace {

using job::State;

constexpr double kShareOfTheTail = 0.25;
constexpr int64_t kShortestFelt = 3'000'000;
constexpr double kBusy = 0.7;
constexpr size_t kNamed = 4;
constexpr size_t kMostFindings = 6;

// A request's time of one root.
struct Share {
  uint32_t request = 0;
  int64_t time = 0;
};

struct Tally {
  int64_t time = 0;
  int64_t in_tail = 0;  // beyond what usual requests have of it
  // The largest first. Culprits spend the time themselves, and victims wait for them.
  std::vector<Share> culprits;
  std::vector<Share> victims;
  job::TimeByState waits;  // the victims'
};

class ServerFinder {
 public:
  explicit ServerFinder(const job::Server& server)
      : server_(server), roots_(server), tallies_(roots_.all().size()) {
    for (const job::Route& route : server.routes) {
      for (const uint32_t request : route.requests) Add(request);
      const std::span<const uint32_t> tail = TailOf(server, route);
      tail_count_ += std::ssize(tail);
      const std::vector<int64_t> slow = roots_.MeanOf(tail);
      const std::vector<int64_t> usual = roots_.MeanOf(FasterHalfOf(route));
      for (size_t i = 0; i < tallies_.size(); ++i) {
        const int64_t more = std::max<int64_t>(slow[i] - usual[i], 0) * std::ssize(tail);
        tallies_[i].in_tail += more;
        tail_time_ += more;
      }
    }
  }

  Findings Find() {
    Findings findings;
    for (size_t i = 0; i < tallies_.size(); ++i) {
      Tally& tally = tallies_[i];
      const Root& root = roots_.all()[i];
      const bool makes_tail = Ratio(tally.in_tail, tail_time_) >= kShareOfTheTail;
      const bool is_felt = tally.time / std::max<int64_t>(count_, 1) >= kShortestFelt ||
                           tally.in_tail / std::max<int64_t>(tail_count_, 1) >= job::kLongActivity;
      if (root.fault == Fault::kNone || !is_felt ||
          (Ratio(tally.time, all_) < kLargeShare && !makes_tail)) {
        continue;
      }
      for (std::vector<Share>* shares : {&tally.culprits, &tally.victims})
        std::ranges::stable_sort(*shares, std::greater(), &Share::time);
      Finding& finding = findings.emplace_back(Describe(root, tally));
      if (makes_tail) {
        finding.evidence.push_back(
            fmt::format("it is {} of what the slowest requests take beyond the usual ones",
                        Percent(tally.in_tail, tail_time_)));
      }
      if (finding.doubt.empty() && finding.each < job::kLongActivity)
        finding.doubt = "that is little for each request, and healthy servers have it too";
      if (!finding.doubt.empty()) finding.urgency = Urgency::kMinor;
    }
    std::ranges::stable_sort(findings, std::greater(), &Finding::cost);
    findings.resize(std::min(findings.size(), kMostFindings));
    return findings;
  }

 private:
  void Add(uint32_t index) {
    const job::ServedRequest& request = server_.requests[index];
    all_ += request.length();
    ++count_;
    for (const job::Part& part : request.parts) {
      Tally& tally = tallies_[roots_.IndexOf(part)];
      const bool is_own =
          part.is_for_size
              ? part.culprit == index
              : server_.activities[part.activity].state == part.state && part.state != State::kGil;
      std::vector<Share>& shares = is_own ? tally.culprits : tally.victims;
      if (shares.empty() || shares.back().request != index) shares.push_back({index});
      shares.back().time += part.time;
      tally.time += part.time;
      if (!is_own) tally.waits[part.state] += part.time;
    }
  }

  const job::ServedRequest& RequestOf(const Share& share) const {
    return server_.requests[share.request];
  }

  // Those that have much of it.
  static std::span<const Share> Notable(const std::vector<Share>& shares) {
    return {shares.begin(), std::ranges::partition_point(shares, [](const Share& each) {
              return each.time >= job::kLongActivity;
            })};
  }

  std::string List(std::span<const Share> shares) const {
    std::vector<std::string> names;
    for (const Share& share : shares.first(std::min(shares.size(), kNamed))) {
      names.push_back(
          fmt::format("{} ({})", server_.NameOf(RequestOf(share)), FormatDuration(share.time)));
    }
    return fmt::format("{}{}", fmt::join(names, ", "), shares.size() > kNamed ? " and more" : "");
  }

  // Such as "POST /embed/25 took 381.7 ms (p50 9.1 ms)".
  std::string Took(const job::ServedRequest& request) const {
    return fmt::format("{} took {} (p50 {})", server_.NameOf(request),
                       FormatDuration(request.length()),
                       FormatDuration(server_.LatencyAt(server_.routes[request.route], 0.5)));
  }

  // Empty unless it is much larger than usual.
  std::string DescribeSize(const job::ServedRequest& request) const {
    const int64_t usual = server_.routes[request.route].usual_size;
    if (request.size() <= 2 * usual) return "";
    return request.generation ? fmt::format("a long prompt, of {} against the usual {}",
                                            Plural(request.size(), "token"), FormatCount(usual))
                              : fmt::format("a large body, of {} against the usual {}",
                                            FormatBytes(request.size()), FormatBytes(usual));
  }

  bool AreAllEarly(std::span<const Share> shares) const {
    constexpr uint64_t kFirstRequests = 10;
    return std::ranges::all_of(shares, [&](const Share& each) {
      return RequestOf(each).record->facts.key <= kFirstRequests;
    });
  }

  static State MainWaitOf(const Tally& tally) {
    return static_cast<State>(std::ranges::max_element(tally.waits.times) -
                              tally.waits.times.begin());
  }

  Finding Describe(const Root& root, const Tally& tally) const {
    Finding finding;
    finding.cost = tally.time;
    finding.whole = all_;
    finding.is_of_requests = true;
    finding.place = root.place;
    const std::span<const Share> culprits = Notable(tally.culprits);
    const std::span<const Share> victims = Notable(tally.victims);
    const Share& worst =
        !culprits.empty() || tally.victims.empty() ? tally.culprits.front() : tally.victims.front();
    finding.pid = server_.processes[RequestOf(worst).process].description().pid;
    finding.count = root.long_times.empty() ? std::max(culprits.size(), victims.size())
                                            : root.long_times.size();
    finding.each = root.long_times.empty() ? worst.time : Median(root.long_times);
    if (root.fault == Fault::kLoad) {
      finding.each = tally.time / count_;
      DescribeLoad(tally, finding);
      return finding;
    }
    if (root.fault == Fault::kSize) {
      DescribeOversize(tally, finding);
    } else {
      DescribeWork(root, tally, worst, finding);
    }
    if (culprits.size() > 1 && std::ssize(culprits) * 2 < count_) {
      finding.evidence.push_back(fmt::format("{} spent that time: {}",
                                             Plural(culprits.size(), "request"), List(culprits)));
    }
    if (!victims.empty()) {
      const State wait = MainWaitOf(tally);
      int64_t lost = 0;
      for (const Share& victim : victims) lost += victim.time;
      const bool is_mutual = std::ssize(culprits) * 2 >= count_;
      finding.evidence.push_back(fmt::format(
          "{} lost {} in all {}, mostly {}: {}",
          Plural(victims.size(), culprits.empty() || is_mutual ? "request" : "other request"),
          FormatDuration(lost),
          is_mutual             ? "to it in others"
          : victims.size() == 1 ? "through no fault of its own"
                                : "through no fault of their own",
          wait == State::kBatch ? "in the same batch" : job::NameOf(wait).text, List(victims)));
    }
    return finding;
  }

  void DescribeWork(const Root& root, const Tally& tally, const Share& worst,
                    Finding& finding) const {
    const job::Activity& activity = server_.activities[root.activity];
    const std::span<const Share> culprits = Notable(tally.culprits);
    const bool blocks_loop =
        root.fault == Fault::kLine && activity.is_on_loop && activity.state != State::kGil;
    const std::string what =
        roots_.Describe(root) + (root.fault == Fault::kLine || root.fault == Fault::kIdleQueue
                                     ? ""
                                     : Clause("started at", root.place));
    const auto affected = std::ssize(culprits.empty() ? Notable(tally.victims) : culprits);
    if (affected * 2 >= count_ || affected == 0) {
      finding.text =
          fmt::format("a request loses {} to {}", FormatDuration(tally.time / count_), what);
    } else {
      finding.text = fmt::format("{}: {} {} {}", Took(RequestOf(worst)), FormatDuration(worst.time),
                                 culprits.empty() ? "went to other work," : "went to", what);
    }
    if (blocks_loop) finding.text += ", which blocks the event loop";
    if (const std::string size = DescribeSize(RequestOf(worst)); !size.empty() && !culprits.empty())
      finding.evidence.push_back(fmt::format("{} has {}", server_.NameOf(RequestOf(worst)), size));
    switch (root.fault) {
      case Fault::kGarbageCollection:
        finding.kind = "gc";
        finding.advice =
            "call gc.freeze() after start-up, so that collections skip what lives for ever";
        if (AreAllEarly(culprits) && AreAllEarly(Notable(tally.victims)))
          finding.doubt =
              "only the first requests had it, and a start often leaves a collection due";
        return;
      case Fault::kCompile:
        finding.kind = "recompilation";
        finding.advice =
            "compile for every shape before taking requests, or pad inputs to a few shapes";
        return;
      case Fault::kMachine:
        finding.kind = "busy_cores";
        finding.each = tally.time / count_;
        finding.advice =
            "look for other work on the server's cores, for a CPU quota, and for more threads than "
            "cores";
        return;
      case Fault::kIdleQueue:
        finding.kind = "batch_delay";
        finding.advice = "shorten the time for which the batcher waits to fill a batch";
        return;
      default:
        finding.kind = blocks_loop                     ? "blocked_loop"
                       : activity.state == State::kGil ? "gil"
                                                       : "slow_request";
        finding.advice = AdviceFor(activity, blocks_loop, !finding.evidence.empty());
    }
    constexpr int64_t kLongerThanChance = 50'000'000;
    if (finding.count < 3 && finding.each < kLongerThanChance)
      finding.doubt = "it was brief and rare, and may be the machine's doing";
  }

  static const char* AdviceFor(const job::Activity& activity, bool blocks_loop, bool is_large) {
    if (activity.sets_model_up) return "build and load the model once, when the server starts";
    if (activity.state == State::kPython && model::IsInstalledFile(activity.place.file))
      return "that is a library's work on a request or its response: give it less, or a faster one";
    if (blocks_loop && activity.state == State::kPython)
      return "make that line faster, or run it with asyncio.to_thread or in another process";
    if (blocks_loop)
      return "await an asynchronous form of that call, or run it with asyncio.to_thread";
    if (activity.state == State::kGil)
      return "move that thread's work to another process, or make it do less in Python";
    if (is_large) return "limit or cut the input before that line gets it";
    if (activity.state == State::kPython) return "make that line faster, or cache its result";
    return "make what that line waits for faster, cache it, or do it after the response";
  }

  void DescribeOversize(const Tally& tally, Finding& finding) const {
    finding.kind = "large_request";
    const Share& worst = tally.culprits.empty() ? tally.victims.front() : tally.culprits.front();
    const job::ServedRequest& request = RequestOf(worst);
    const auto part = std::ranges::find(request.parts, true, &job::Part::is_for_size);
    const job::ServedRequest& culprit = server_.requests[part->culprit];
    const job::Place& place = server_.activities[part->activity].place;
    if (!model::IsInstalledFile(place.file)) finding.place = place;
    finding.count = std::max<size_t>(Notable(tally.culprits).size(), 1);
    finding.each = worst.time;
    const std::string size = DescribeSize(culprit);
    finding.text = size.empty()
                       ? fmt::format("{}: the model ran {} longer than usual{}", Took(culprit),
                                     FormatDuration(worst.time), Clause("from", finding.place))
                       : fmt::format("{}: it has {}, for which the model ran {} longer",
                                     Took(culprit), size, FormatDuration(worst.time));
    if (const size_t victims = Notable(tally.victims).size(); victims != 0)
      finding.text += fmt::format("; such requests held up {}", Plural(victims, "other"));
    if (size.empty()) finding.doubt = "its input may have been larger, or the machine slower";
    finding.advice =
        culprit.generation && server_.engine.has_scheduler
            ? "lower the tokens allowed in a step, so that a long prompt is read in chunks"
        : size.empty() ? "compare the inputs with --record shapes"
                       : "limit the size of a request, or serve large ones apart from small ones";
  }

  // Null unless one with a place has most of that fault's time.
  const job::Activity* MainActivityOf(Fault fault) const {
    std::vector<int64_t> times(server_.activities.size());
    int64_t all = 0;
    for (const job::ServedRequest& request : server_.requests) {
      for (const job::Part& part : request.parts) {
        if (!request.is_judged || roots_.all()[roots_.IndexOf(part)].fault != fault) continue;
        times[part.activity] += part.time;
        all += part.time;
      }
    }
    const auto most = std::ranges::max_element(times);
    const job::Activity& activity = server_.activities[most - times.begin()];
    return *most > all / 2 && !activity.place.empty() ? &activity : nullptr;
  }

  void DescribeLoad(const Tally& tally, Finding& finding) const {
    const job::Bottleneck& busiest = server_.bottleneck;
    const bool is_overloaded = busiest.share >= kBusy && Ratio(tally.time, all_) >= 1.0 / 3;
    finding.kind = is_overloaded ? "overload" : "queueing";
    finding.text =
        fmt::format("{}a request spends {} of its {} {}, behind the usual work of others",
                    is_overloaded ? "the server is overloaded: " : "", FormatDuration(finding.each),
                    FormatDuration(all_ / count_), job::NameOf(MainWaitOf(tally)).text);
    finding.evidence.push_back(fmt::format(
        "{} was busy {:.0f}% of the time, for {} at a time, while {:.1f} requests a second arrived",
        busiest.name, 100 * busiest.share, FormatDuration(busiest.usual_work), server_.Rate()));
    if (const job::Activity* usual = MainActivityOf(Fault::kLoad)) {
      finding.evidence.push_back(fmt::format("most of that work is {} in {}",
                                             DescribeActivity(*usual),
                                             job::FunctionAndPlace(usual->place)));
      if (!model::IsInstalledFile(usual->place.file)) finding.place = usual->place;
    }
    if (!is_overloaded && Ratio(tally.time, all_) < 0.5)
      finding.doubt = "requests that arrive together queue in any server";
    finding.advice =
        busiest.is_loop && busiest.usual_work >= job::kLongActivity
            ? "run the model in a thread, so that the loop stays free, and add workers"
            : "make that work cheaper, add workers or replicas, or refuse requests past a limit";
  }

  const job::Server& server_;
  Roots roots_;
  std::vector<Tally> tallies_;
  int64_t all_ = 0;
  int64_t count_ = 0;
  int64_t tail_time_ = 0;
  int64_t tail_count_ = 0;
};

}  // namespace

void FindServerFaults(const job::Job& job, Findings& findings) {
  if (!job.server) return;
  Findings found = ServerFinder(*job.server).Find();
  if (job.trigger == "slow" && !found.empty() && found.front().doubt.empty())
    found.front().urgency = Urgency::kTrigger;
  std::ranges::move(found, std::back_inserter(findings));
}

}  // namespace tracerd::explain
