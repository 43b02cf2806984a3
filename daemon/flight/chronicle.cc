#include "daemon/flight/chronicle.h"

#include <fmt/format.h>

#include "base/host_name.h"
#include "base/text.h"
#include "probes/proc_files.h"

namespace tracerd::flight {
namespace {

constexpr int64_t kSecond = 1'000'000'000;
constexpr int64_t kShortestStall = 10 * kSecond;
constexpr size_t kLongestCommand = 500;
constexpr int kStartTimeField = 22;

bool IsAtWork(const FlightLog& log) {
  return log.vitals().has_stepped() || log.vitals().server().serves();
}

// A DataLoader's worker may call a module, which looks like a step.
bool Counts(const FlightLog& log, const Chronicle::Logs& logs) {
  const auto leads = [](const FlightLog& each) {
    return IsAtWork(each) && each.process().worker.empty();
  };
  return leads(log) || (IsAtWork(log) && std::ranges::none_of(logs, leads));
}

}  // namespace

// Processes attach in any order after a restart of the daemon, and the name must be the same.
void Chronicle::OnAttached(const FlightLog& log) {
  const model::Process& who = log.identity().description;
  digested_[&log] = log.attached();
  has_ended_ = false;
  if (is_named_ || (lowest_pid_ != 0 && lowest_pid_ <= who.pid)) return;
  lowest_pid_ = who.pid;
  name_ = {log.identity().uid, who.job, "", ToValidUtf8(who.command.substr(0, kLongestCommand))};
  if (!who.job.empty()) return;
  const probes::proc::Stat stat(probes::proc::ReadFile(static_cast<pid_t>(who.pid), "stat"));
  name_.id = fmt::format("pid {}", who.pid);
  name_.run = fmt::format("{}/{}", HostName(), stat.field(kStartTimeField));
}

const JobName& Chronicle::Name() {
  is_named_ = true;
  return name_;
}

bool Chronicle::Awaits(const FlightLog& log, const Logs& logs) const {
  return log.live() == nullptr && digested_.at(&log) < log.process().end && Counts(log, logs);
}

std::optional<int64_t> Chronicle::FindDue(const Logs& logs, int64_t now) {
  if (now - last_cut_ < kSecond) return std::nullopt;
  if (std::ranges::any_of(logs, [&](const FlightLog& log) { return Awaits(log, logs); }))
    return last_cut_ = now;
  // The last events of a minute take a moment to arrive.
  const int64_t minute = (now - kSecond) / digest::kMinute * digest::kMinute;
  if (last_cut_ - kSecond >= minute) return std::nullopt;
  last_cut_ = now;
  return minute;
}

std::vector<digest::Subject> Chronicle::SubjectsOf(const Logs& logs, int64_t until,
                                                   int64_t now) const {
  std::vector<digest::Subject> subjects;
  uint32_t next = 0;
  for (const FlightLog& log : logs) {
    const uint32_t index = next++;
    const int64_t last_seen = log.live() != nullptr ? now : log.process().end;
    const model::Interval window{digested_.at(&log), std::min(until, last_seen)};
    if (window.length() <= 0 || !Counts(log, logs)) continue;
    const Vitals& vitals = log.vitals();
    const bool is_stalled =
        vitals.ShouldBeMoving() && !vitals.IsAtSideWork() &&
        last_seen - vitals.last_progress() > std::max(kShortestStall, 2 * vitals.UsualStep());
    subjects.push_back(
        {.process = index,
         .window = window,
         .tid = vitals.LeadTid(),
         .trains = vitals.is_training(),
         .serves = vitals.server().serves() && !vitals.is_training(),
         .stalled_since = is_stalled ? std::optional(vitals.last_progress()) : std::nullopt,
         .is_in_collective = vitals.IsInCollective()});
  }
  return subjects;
}

void Chronicle::MarkDigested(const Logs& logs, std::span<const digest::Subject> subjects) {
  for (const digest::Subject& subject : subjects)
    digested_[&*std::next(logs.begin(), subject.process)] = subject.window.end;
}

bool Chronicle::MayPreview(const Logs& logs, int64_t now) {
  const auto is_news = [&](const FlightLog& log) {
    return Awaits(log, logs) && log.process().end > last_preview_;
  };
  if (now - last_preview_ < kSecond && std::ranges::none_of(logs, is_news)) return false;
  last_preview_ = now;
  return true;
}

std::optional<JobEnd> Chronicle::TakeEnd(const Logs& logs, const JobTriggers& triggers) {
  const auto is_over = [&](const FlightLog& log) { return triggers.HasJudged(log); };
  if (has_ended_ || !is_named_ || logs.empty() || !std::ranges::all_of(logs, is_over))
    return std::nullopt;
  has_ended_ = true;
  // The first abnormal death says why, or else the end of the last process that counts.
  const auto weight = [&](const FlightLog& log) {
    const bool died = analysis::DiedAbnormally(log.process(), LastStateOf(log, logs));
    return std::tuple(died, Counts(log, logs), died ? -log.process().end : log.process().end);
  };
  const model::Process& telling = std::ranges::max_element(logs, {}, weight)->process();
  const auto end_of = [](const FlightLog& log) { return log.process().end; };
  return JobEnd{
      name_, end_of(*std::ranges::max_element(logs, {}, end_of)),
      fmt::format("{} ended {}", analysis::WhoItIs(telling), analysis::HowItEnded(telling))};
}

}  // namespace tracerd::flight
