#include "daemon/capture/capture.h"

#include <fmt/format.h>

#include <algorithm>

#include "base/host_name.h"
#include "base/text.h"
#include "daemon/capture/process_exit.h"
#include "daemon/capture/selector.h"
#include "proto/clock.h"
#include "trace/model/notes.h"
#include "trace/model/source_names.h"

namespace tracerd::capture {
namespace {

using namespace std::chrono_literals;
using std::chrono::microseconds;

// A dead daemon costs a trace this much.
constexpr auto kFlushPeriod = 500ms;
constexpr auto kAgentPatience = 3s;
constexpr std::chrono::seconds kGpuPatience(kLongestGpuStartSeconds);
constexpr auto kExitPatienceAtStop = 300ms;
constexpr auto kExitPatience = 30s;
constexpr auto kStepPatience = 10s;
constexpr uint32_t kDefaultSampleRateHz = 100;
constexpr size_t kMaxQueuedBlocks = 64;

}  // namespace

Capture::Capture(v1::StartCaptureRequest request, SourceSet sources, CaptureStore::NewFile file,
                 DiskLimits disk, const runtime::Limits& limits, decode::HostClock& clock)
    : request_(std::move(request)),
      origin_(std::move(file)),
      limits_(limits),
      window_{.capture = origin_.token,
              .sources = sources,
              .skip_steps = request_.skip_steps(),
              .steps = request_.steps(),
              .first_step = request_.first_step()},
      clock_(clock),
      epoch_offset_(clock.epoch_offset()),
      writer_(std::move(origin_.file), std::move(disk)) {
  abi::SetText(window_.step_on, request_.step_on());
  model::TraceInfo& info = trace_.EditInfo();
  info.id = origin_.id;
  info.host = HostName();
  info.sources = model::SourceNames(sources);
  info.start = info.end = TraceTimeNow();
  writer_.Submit(trace_.TakeBatch());
}

int64_t Capture::TraceTimeNow() const { return abi::ReadClockNs(CLOCK_MONOTONIC) + epoch_offset_; }

std::string Capture::RunVariable() const {
  return abi::FormatRun(request_.delay_us() == 0 ? window_ : abi::Window{.capture = token()});
}

v1::Capture Capture::Describe() const {
  const model::TraceInfo& info = trace_.info();
  const CaptureWriter::State written = writer_.state();
  v1::Capture capture;
  capture.set_id(info.id);
  origin_.Label(capture);
  capture.set_clock_step_ns(clock_.epoch_offset() - epoch_offset_);
  if (phase_ == Phase::kDone) {
    capture.set_state(written.is_complete ? v1::Capture::STATE_FINISHED
                                          : v1::Capture::STATE_INCOMPLETE);
  } else if (phase_ > Phase::kRunning) {
    capture.set_state(v1::Capture::STATE_FINISHING);
  } else {
    capture.set_state(first_opened_ ? v1::Capture::STATE_RECORDING : v1::Capture::STATE_WAITING);
  }
  capture.mutable_sources()->Add(info.sources.begin(), info.sources.end());
  capture.set_start_us(info.start / 1000);
  capture.set_duration_us(((phase_ > Phase::kRunning ? info.end : TraceTimeNow()) - info.start) /
                          1000);
  capture.set_processes(trace_.processes().size());
  NameJob(capture, trace_.processes(), request_.selector().job());
  capture.set_events(written.events);
  capture.set_lost(written.lost);
  capture.set_bytes(written.bytes);
  capture.set_end_reason(written.stop_reason.empty() ? info.end_reason : written.stop_reason);
  capture.mutable_warnings()->Add(info.warnings.begin(), info.warnings.end());
  if (phase_ == Phase::kRunning && Clock::now() - phase_began_ > kStepPatience && !has_seen_step_ &&
      !StepWarning().empty()) {
    capture.add_warnings(
        fmt::format("no step has arrived in {} s. Unless the job is still starting, {}",
                    kStepPatience.count(), StepAdvice()));
  }
  for (const model::Process& process : trace_.processes()) {
    capture.set_lost(capture.lost() + process.LostEvents());
    for (const auto& [source, note] : process.notes) {
      model::AddNote((*capture.mutable_source_notes())[source], note);
    }
  }
  return capture;
}

bool Capture::IsBackedUp() const { return writer_.state().queued_blocks > kMaxQueuedBlocks; }

bool Capture::BeginIfDue() {
  if (phase_ != Phase::kDelayed) return false;
  has_started_ = request_.delay_us() != 0;
  if (Clock::now() - phase_began_ < microseconds(request_.delay_us())) return false;
  phase_ = Phase::kRunning;
  phase_began_ = Clock::now();
  trace_.EditInfo().start = TraceTimeNow();
  return true;
}

void Capture::Offer(agents::TracedProcess& process) {
  if (phase_ != Phase::kRunning || !Matches(request_.selector(), token(), process.identity()))
    return;
  const uint32_t rate =
      request_.sample_rate_hz() != 0 ? request_.sample_rate_hz() : kDefaultSampleRateHz;
  recordings_.emplace_back(process, window_, trace_, clock_, epoch_offset_, rate);
  if (window_.first_step != 0 && process.steps() >= window_.first_step) {
    trace_.EditInfo().warnings.push_back(fmt::format(
        "process {} was in step {} already, so it records from its next one and not from step {}",
        process.description().pid, process.steps(), window_.first_step));
  }
}

std::list<agents::Recording>::iterator Capture::RecordingOf(const agents::TracedProcess& process) {
  return std::ranges::find_if(
      recordings_, [&](const agents::Recording& each) { return &each.process() == &process; });
}

void Capture::Reconsider(agents::TracedProcess& process) {
  if (phase_ != Phase::kRunning) return;
  const auto recording = RecordingOf(process);
  if (recording == recordings_.end()) return Offer(process);
  if (Matches(request_.selector(), token(), process.identity())) return;
  process.Drain(clock_);
  recording->Finish();
  recordings_.erase(recording);
}

void Capture::OnRefused(const agents::Refusal& refusal) {
  if (!Matches(request_.selector(), token(), refusal.identity)) return;
  if (const auto warning = agents::NewWarning(refusal, trace_.info().warnings)) WarnOnce(*warning);
}

void Capture::OnProcessGone(agents::TracedProcess& process) {
  const auto recording = RecordingOf(process);
  if (recording == recordings_.end()) return;
  Observe(*recording);
  recording->Finish();
  process.DescribeExit(trace_.EditProcess(recording->index_in_trace()));
  // A process that has called exit() is watched too, as it can still crash on its way out.
  pending_exits_.push_back({recording->index_in_trace(), process.exit_watch(), Clock::now()});
  recordings_.erase(recording);
}

void Capture::WarnOnce(const std::string& warning) {
  if (phase_ == Phase::kRunning && std::ranges::count(trace_.info().warnings, warning) == 0)
    trace_.EditInfo().warnings.push_back(warning);
}

void Capture::SetExit(const v1::ProcessExit& exit) {
  if (phase_ > Phase::kClosing) return;
  // After an exec there are several with that pid, and the last one exited.
  for (uint32_t index = trace_.processes().size(); index-- > 0;) {
    if (trace_.processes()[index].pid != exit.pid()) continue;
    return ApplyExit(exit, trace_.EditProcess(index));
  }
}

void Capture::PollExits(Clock::time_point now) {
  std::erase_if(pending_exits_, [&](const PendingExit& pending) {
    return pending.watch->Poll(trace_.EditProcess(pending.process)) ||
           now - pending.since > (phase_ == Phase::kRunning ? kExitPatience : kExitPatienceAtStop);
  });
}

void Capture::Advance() {
  const Clock::time_point now = Clock::now();
  if (phase_ == Phase::kRunning) AdvanceRunning(now);
  if (phase_ == Phase::kClosing) AdvanceClosing(now);
  if (phase_ == Phase::kWriting && writer_.state().is_done) phase_ = Phase::kDone;
}

void Capture::Observe(const agents::Recording& recording) {
  if (recording.has_opened() && !first_opened_) first_opened_ = Clock::now();
  has_seen_step_ |= recording.HasStepped();
  if (phase_ == Phase::kRunning && recording.has_closed()) {
    closing_rule_ = trace_.processes()[recording.index_in_trace()].step_rule;
  }
}

void Capture::AdvanceRunning(Clock::time_point now) {
  for (const agents::Recording& recording : recordings_) Observe(recording);
  // A duration counts from when the last process's CUPTI is ready.
  if (first_opened_ && !CountsSteps() && now - phase_began_ < kGpuPatience &&
      std::ranges::any_of(recordings_, &agents::Recording::IsWaitingToOpen)) {
    first_opened_ = now;
  }
  PollExits(now);
  if (!has_started_ && (AllHaveApplied() || now - phase_began_ > kAgentPatience)) {
    has_started_ = true;
    WarnOfSilentProcesses("its recording began late");
    Flush();
  }
  if (now - last_flush_ >= kFlushPeriod) Flush();
  if (trace_.HasBlocks()) writer_.Submit(trace_.TakeBatch());

  if (const std::string reason = writer_.state().stop_reason; !reason.empty()) Stop(reason);
  if (CountsSteps()) FollowSteps();
  StopIfDue(now);
  // One that called exec, or closed its socket, still lives and is about to attach again.
  const auto is_gone = [&](const PendingExit& e) { return trace_.processes()[e.process].is_gone; };
  if (recordings_.empty() && !request_.selector().pids().empty() &&
      std::ranges::all_of(pending_exits_, is_gone) &&
      (!request_.wait_for_processes() || !trace_.processes().empty()))
    Stop("its processes exited");
}

void Capture::StopIfDue(Clock::time_point now) {
  const auto has_passed = [&](uint64_t limit, Clock::time_point since) {
    return limit != 0 && now - since >= microseconds(limit);
  };
  const auto reached = [](const char* setting, uint64_t limit) {
    return fmt::format("it reached the daemon's {} of {}", setting,
                       FormatDuration(static_cast<int64_t>(limit) * 1000));
  };
  if (!first_opened_) {
    if (has_passed(limits_.max_wait, phase_began_)) Stop(reached("max-wait", limits_.max_wait));
  } else if (has_passed(request_.duration_us(), *first_opened_)) {
    Stop("its duration was over");
  } else if (has_passed(limits_.max_duration, *first_opened_)) {
    Stop(reached("max-duration", limits_.max_duration));
  }
}

// A DataLoader worker or the like: it takes no steps, and its parent's are the ones that count.
bool Capture::IsWorker(const agents::Recording& recording) const {
  const agents::TracedProcess& process = recording.process();
  return process.steps() == 0 &&
         std::any_of(recordings_.begin(), recordings_.end(), [&](const agents::Recording& other) {
           return other.HasStepped() && other.has_opened() &&
                  process.DescendsFrom(other.process().description().pid);
         });
}

void Capture::FollowSteps() {
  bool is_any_unfinished = false;
  for (agents::Recording& recording : recordings_) {
    if (recording.has_closed()) continue;
    if (IsWorker(recording)) {
      if (!recording.has_opened()) recording.OpenNow();
      continue;
    }
    // A rank that is slow to start is worth waiting for; its launcher is not.
    const model::Process& who = recording.process().description();
    const auto is_child = [&](const agents::Recording& r) {
      return r.process().DescendsFrom(who.pid);
    };
    is_any_unfinished |=
        recording.HasStepped() || (who.rank && recording.agent_part() != nullptr &&
                                   std::none_of(recordings_.begin(), recordings_.end(), is_child));
  }
  if (closing_rule_ && !is_any_unfinished) {
    Stop(fmt::format("it had recorded {} ({})", Plural(window_.steps, "step"), *closing_rule_));
  }
}

void Capture::Stop(const std::string& reason) {
  if (phase_ > Phase::kRunning) return;
  for (const agents::Recording& recording : recordings_) Observe(recording);
  phase_ = Phase::kClosing;
  phase_began_ = Clock::now();
  has_started_ = true;
  for (agents::Recording& recording : recordings_) recording.Close();
  model::TraceInfo& info = trace_.EditInfo();
  info.end = TraceTimeNow();
  info.end_reason = reason;
}

void Capture::AdvanceClosing(Clock::time_point now) {
  PollExits(now);
  if (trace_.HasBlocks()) writer_.Submit(trace_.TakeBatch());
  if ((!AllHaveApplied() || !pending_exits_.empty()) && now - phase_began_ < kAgentPatience) return;
  WarnOfSilentProcesses("its last GPU events may be missing");
  for (agents::Recording& recording : recordings_) {
    recording.process().Drain(clock_);
    Observe(recording);
    recording.Finish();
  }
  recordings_.clear();
  model::TraceInfo& info = trace_.EditInfo();
  if (std::string warning = StepWarning(); !warning.empty()) info.warnings.push_back(warning);
  writer_.SubmitLast(trace_.TakeBatch());
  phase_ = Phase::kWriting;
}

bool Capture::AllHaveApplied() const {
  return std::all_of(recordings_.begin(), recordings_.end(),
                     [](const agents::Recording& r) { return r.process().HasAppliedSchedule(); });
}

void Capture::WarnOfSilentProcesses(const char* consequence) {
  for (const agents::Recording& recording : recordings_) {
    if (recording.process().HasAppliedSchedule()) continue;
    trace_.EditInfo().warnings.push_back(
        fmt::format("process {} did not answer in {} s and may be stopped, so {}",
                    recording.process().description().pid, kAgentPatience.count(), consequence));
  }
}

std::string Capture::StepAdvice() const {
  return request_.step_on().empty()
             ? "call tracerd.step() in the job's loop, or name a span with --step-on"
             : "check the name after --step-on against `tracectl summary`";
}

std::string Capture::StepWarning() const {
  if ((!CountsSteps() && request_.step_on().empty()) || trace_.processes().empty()) return {};
  if (!has_seen_step_) return "no step arrived. To count steps, " + StepAdvice();
  if (first_opened_) return {};
  return window_.first_step != 0
             ? fmt::format("nothing was recorded, as the job did not reach step {}",
                           window_.first_step)
             : "nothing was recorded, as fewer steps arrived than --skip-steps";
}

void Capture::Flush() {
  last_flush_ = Clock::now();
  for (agents::Recording& recording : recordings_) recording.Flush();
  trace_.EditInfo().end = TraceTimeNow();
  writer_.Submit(trace_.TakeBatch());
}

}  // namespace tracerd::capture
