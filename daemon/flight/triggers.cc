#include "daemon/flight/triggers.h"

#include <fmt/format.h>

#include "base/text.h"

namespace tracerd::flight {
namespace {

constexpr int64_t kSecond = 1'000'000'000;
// For a parent to reap the dead, and for the peers to follow.
constexpr int64_t kExitPatience = kSecond;
constexpr int64_t kAftermath = 2 * kSecond;
constexpr int64_t kPauseAfterDeath = 60 * kSecond;
constexpr int64_t kShortestRest = 5 * kSecond;
constexpr uint64_t kFollowUpSteps = 3;
constexpr int64_t kFirstOutlierPause = 600 * kSecond;
constexpr int64_t kLongestOutlierPause = 86400 * kSecond;
// Times --hang-after, for a compilation, an evaluation or a checkpoint.
constexpr int64_t kSideWorkPatience = 10;

bool IsLauncher(const FlightLog& log, const JobTriggers::Logs& logs) {
  return !log.vitals().has_stepped() && !log.vitals().IsInCollective() &&
         std::ranges::any_of(logs, [&](const FlightLog& other) {
           return other.identity().DescendsFrom(log.process().pid) &&
                  (other.vitals().has_stepped() || other.process().rank != log.process().rank);
         });
}

}  // namespace

analysis::LastState LastStateOf(const FlightLog& log, const JobTriggers::Logs& logs) {
  const auto is_parent = [&](const FlightLog& other) {
    return log.identity().DescendsFrom(other.process().pid) &&
           log.process().rank == other.process().rank;
  };
  const Vitals& vitals = log.vitals();
  return {vitals.has_stepped(), vitals.WasInSpan(), vitals.has_exception(),
          std::ranges::any_of(logs, is_parent)};
}

void JobTriggers::CheckDeaths(Logs& logs, int64_t now, bool is_last_chance) {
  for (FlightLog& log : logs) {
    if (log.live() != nullptr) continue;
    const bool is_known = log.PollExit();
    if (HasJudged(log) || (!is_known && !is_last_chance && now - log.process().end < kExitPatience))
      continue;
    judged_.insert(&log);
    const analysis::LastState state = LastStateOf(log, logs);
    int64_t& ignored_until = state.IsHelper() ? helpers_ignored_until_ : deaths_ignored_until_;
    if (now < std::max(ignored_until, deaths_ignored_until_) ||
        !analysis::DiedAbnormally(log.process(), state))
      continue;
    ignored_until = now + kPauseAfterDeath;
    pending_ = {"death",
                fmt::format("{} ended {}", analysis::WhoItIs(log.process()),
                            analysis::HowItEnded(log.process())),
                now + kAftermath};
  }
}

// A death that follows soon takes the fault's place, and its snapshot has both.
void JobTriggers::CheckFaults(Logs& logs, int64_t now) {
  for (FlightLog& log : logs) {
    const std::string fault = log.vitals().TakeFault();
    if (fault.empty() || now < faults_ignored_until_ || (pending_ && pending_->trigger != "slow"))
      continue;
    faults_ignored_until_ = now + kPauseAfterDeath;
    pending_ = {"fault", fmt::format("in {}, {}", analysis::WhoItIs(log.process()), fault),
                now + kAftermath};
  }
}

void JobTriggers::CheckOutliers(Logs& logs, int64_t now) {
  for (FlightLog& log : logs) {
    const std::optional<Outlier> outlier = log.vitals().TakeOutlier();
    if (!outlier || (pending_ && pending_->trigger != "slow")) continue;
    const int64_t duration = outlier->end - outlier->start;
    // While one rank saves a checkpoint, the others wait for it.
    const auto has_excuse = [&](const FlightLog& other) {
      return other.vitals().has_stepped() && other.vitals().Excuses(*outlier);
    };
    const bool was_hang = reported_stall_ >= outlier->start && reported_stall_ <= outlier->end;
    // What comes round again and again is part of the job.
    const bool is_old_news = now < outliers_ignored_until_ && duration < 2 * worst_outlier_;
    if (was_hang || now < requests_ignored_until_ || is_old_news ||
        std::ranges::any_of(logs, has_excuse))
      continue;
    worst_outlier_ = duration;
    outlier_pause_ = std::clamp(2 * outlier_pause_, kFirstOutlierPause, kLongestOutlierPause);
    outliers_ignored_until_ = now + outlier_pause_;
    pending_ = {
        "slow",
        fmt::format("{} of {} took {}, against {} usually",
                    ToValidUtf8(outlier->name.substr(0, 200)), analysis::WhoItIs(log.process()),
                    FormatDuration(duration), FormatDuration(outlier->usual)),
        now + 2 * kAftermath + 2 * (int64_t{kFollowUpSteps} + 1) * outlier->usual};
    for (FlightLog& each : logs) each.RecordNextSteps(kFollowUpSteps);
  }
}

std::optional<int64_t> JobTriggers::FindStall(const Logs& logs, int64_t now) {
  int64_t last_progress = 0;
  int64_t usual_step = 0;
  bool should_move = false;
  bool is_at_side_work = false;
  for (const FlightLog& log : logs) {
    if (log.live() == nullptr || IsLauncher(log, logs)) continue;
    const int64_t progress = log.vitals().last_progress();
    // The stall was only a pause if the same process went on. A restarted one proves nothing.
    if (reported_stall_ != 0 && progress > reported_stall_ && log.attached() < reported_stall_ &&
        hang_patience_ == 0) {
      hang_patience_ = 2 * (progress - reported_stall_);
    }
    if (now - progress < settings_.hang_after) return std::nullopt;
    last_progress = std::max(last_progress, progress);
    usual_step = std::max(usual_step, log.vitals().UsualStep());
    should_move |= log.vitals().ShouldBeMoving();
    is_at_side_work |= log.vitals().IsAtSideWork();
  }
  const int64_t patience = std::max({settings_.hang_after, hang_patience_, 2 * usual_step});
  const bool is_overdue =
      (now - last_progress) / (is_at_side_work ? kSideWorkPatience : 1) >= patience;
  // When one of its processes exits, the rest seem to have stalled earlier.
  return should_move && is_overdue && last_progress > reported_stall_ ? std::optional(last_progress)
                                                                      : std::nullopt;
}

void JobTriggers::CheckHang(Logs& logs, int64_t now) {
  if (!FindStall(logs, now)) return;
  // Samples are up to date, but events may be a second behind.
  for (FlightLog& log : logs) log.CatchUp(now);
  const std::optional<int64_t> began = FindStall(logs, now);
  if (!began) return;
  reported_stall_ = *began;
  hang_noticed_ = now;
  hang_patience_ = 0;
  pending_ = {"hang", "the job made no progress for " + FormatDuration(now - *began), now};
  for (FlightLog& log : logs) {
    if (log.AskForHungWork()) pending_->due = now + kAftermath;
  }
}

// A server can be stuck though it is busy, as new requests still arrive.
void JobTriggers::CheckRequests(Logs& logs, int64_t now) {
  for (FlightLog& log : logs) {
    const auto find = [&] { return log.vitals().server().FindStall(now); };
    if (log.live() == nullptr || log.vitals().is_training() || !find()) continue;
    // While requests go on getting stuck, it is the same hang.
    const bool is_old_news = now < requests_ignored_until_;
    if (!is_old_news) log.CatchUp(now);
    const std::optional<Stall> stall = find();
    if (!stall) continue;
    requests_ignored_until_ = now + 2 * settings_.hang_after;
    reported_stall_ = std::max(reported_stall_, log.vitals().last_progress());
    if (is_old_news) continue;
    pending_ = {"hang",
                fmt::format("in {}, {} for {}", analysis::WhoItIs(log.process()), stall->what,
                            FormatDuration(now - stall->since)),
                now};
  }
}

std::optional<runtime::JobState> JobTriggers::StateOf(const Logs& logs, int64_t now) const {
  bool is_at_work = false;
  bool has_stuck_request = false;
  bool has_moved = false;  // since the last hang
  bool should_move = false;
  bool is_resting = true;
  for (const FlightLog& log : logs) {
    if (log.live() == nullptr || IsLauncher(log, logs)) continue;
    const Vitals& vitals = log.vitals();
    is_at_work |= vitals.has_stepped() || vitals.server().serves();
    has_stuck_request |=
        settings_.hang_after != 0 && !vitals.is_training() && vitals.server().FindStall(now);
    has_moved |= vitals.last_progress() > hang_noticed_;
    should_move |= vitals.ShouldBeMoving();
    is_resting &= now - vitals.last_progress() >= kShortestRest && !vitals.server().OldestOpen();
  }
  if (has_stuck_request || (should_move && !has_moved)) return runtime::JobState::kHung;
  if (!is_at_work) return std::nullopt;
  return is_resting && !should_move ? runtime::JobState::kIdle : runtime::JobState::kBusy;
}

bool JobTriggers::IsReady(Logs& logs, int64_t now) const {
  if (!pending_ || now >= pending_->due) return pending_.has_value();
  if (pending_->trigger == "slow")
    return std::ranges::none_of(logs, &FlightLog::IsRecordingNextSteps);
  if (pending_->trigger == "hang")
    return std::ranges::count_if(logs, &FlightLog::HasHungWork) == std::ssize(logs);
  return !has_supervisor_ &&
         std::ranges::all_of(logs, [&](const FlightLog& log) { return HasJudged(log); });
}

std::optional<Incident> JobTriggers::Check(Logs& logs, int64_t now) {
  CheckDeaths(logs, now, false);
  CheckFaults(logs, now);
  CheckOutliers(logs, now);
  const auto looks_for_hangs = [&] {
    return settings_.hang_after != 0 && (!pending_ || pending_->trigger == "slow");
  };
  if (looks_for_hangs()) CheckRequests(logs, now);
  if (looks_for_hangs()) CheckHang(logs, now);
  return IsReady(logs, now) ? std::exchange(pending_, std::nullopt) : std::nullopt;
}

std::optional<Incident> JobTriggers::Conclude(Logs& logs, int64_t now) {
  CheckDeaths(logs, now, true);
  CheckFaults(logs, now);
  CheckOutliers(logs, now);
  return std::exchange(pending_, std::nullopt);
}

}  // namespace tracerd::flight
