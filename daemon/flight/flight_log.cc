#include "daemon/flight/flight_log.h"

#include "daemon/capture/process_exit.h"

namespace tracerd::flight {
namespace {

constexpr int64_t kSecond = 1'000'000'000;
constexpr uint32_t kSampleRateHz = 10;
// Before its last progress, so that a long hang does not erase what led to it.
constexpr int64_t kLongestHistory = 600 * kSecond;
// A detailed step may turn out to hold an evaluation. It is given up after this many usual ones.
constexpr int64_t kDetailPatience = 5;

}  // namespace

FlightLog::FlightLog(agents::TracedProcess& process, const runtime::FlightSettings& settings,
                     const decode::HostClock& clock, int64_t epoch_offset, int64_t now)
    : settings_(settings),
      epoch_offset_(epoch_offset),
      attached_(now),
      identity_(process.identity()),
      exit_watch_(process.exit_watch()),
      history_(settings.is_on ? settings.memory_bytes : 0),
      vitals_(settings, process.identity().own_pid, attached_),
      pacer_(settings.overhead) {
  vitals_.AssumeSteps(process.step_rule());
  recording_.emplace(process, FlightWindow(settings), trace_, clock, epoch_offset, kSampleRateHz,
                     [this](const probes::Sampling& sampling) {
                       history_.AddSampling(sampling);
                       vitals_.AddSampling(sampling, epoch_offset_);
                     });
  if (agents::AgentRecording* part = recording_->agent_part()) detail_ = &part->AddDetailWindow();
}

void FlightLog::Advance(int64_t now) {
  if (!recording_) return;
  if (now - advanced_ >= kSecond) {
    advanced_ = now;
    CatchUp(now);
    PaceDetail(now);
  } else if (trace_.HasBlocks()) {
    TakeBlocks(now);
  }
}

void FlightLog::CatchUp(int64_t now) {
  if (!recording_) return;
  recording_->Flush();
  TakeBlocks(now);
  vitals_.AssumeSteps(recording_->process().step_rule());
}

void FlightLog::TakeBlocks(int64_t now) {
  model::Batch batch = trace_.TakeBatch();
  history_.AddDefinitions(batch);
  for (const model::EventBlock& block : batch.blocks) vitals_.AddBlock(block, history_, process());
  history_.AddBlocks(batch);
  const int64_t present = vitals_.ShouldBeMoving() ? vitals_.last_progress() : now;
  history_.Trim(present - kLongestHistory - epoch_offset_, epoch_offset_);
  history_.ClipCoverage(trace_.EditProcess(0));
}

void FlightLog::PaceDetail(int64_t now) {
  const int64_t usual = vitals_.UsualStep();
  if (detail_ == nullptr || !settings_.is_on || (settings_.sources & kSourceOps) != 0 || usual == 0)
    return;
  if (has_detail_request_) {
    const auto [opened, closed] = detail_->Times();
    const abi::Window& detail = detail_->window();
    if (detail.capture != 0) {
      const int64_t patience =
          std::max(kSecond, kDetailPatience * usual * static_cast<int64_t>(detail.steps));
      if (now - opened < patience) return;
      detail_->Withdraw();
    } else if (!is_following_up_) {
      pacer_.Learn(vitals_.TakeOpCount(), closed - opened, usual);
    }
  }
  vitals_.TakeOpCount();
  is_following_up_ = false;
  has_detail_request_ = settings_.overhead > 0;
  if (has_detail_request_) detail_->Request(pacer_.StepsToSkip(usual), 1);
}

void FlightLog::RecordNextSteps(uint64_t steps) {
  if (detail_ == nullptr || !vitals_.has_stepped() || (settings_.sources & kSourceOps) != 0) return;
  detail_->Request(0, steps);
  has_detail_request_ = is_following_up_ = true;
}

bool FlightLog::AskForHungWork() {
  awaits_hung_work_ = detail_ != nullptr && (settings_.sources & kDeviceSources) != 0;
  if (awaits_hung_work_) recording_->process().agent()->ReportHang();
  return awaits_hung_work_;
}

bool FlightLog::HasHungWork() {
  if (!awaits_hung_work_ || !recording_) return true;
  awaits_hung_work_ = !recording_->process().agent()->HasAppliedSchedule();
  return false;
}

void FlightLog::Detach(int64_t now) {
  if (!recording_) return;
  recording_->Finish();
  vitals_.AssumeSteps(recording_->process().step_rule());
  recording_->process().DescribeExit(trace_.EditProcess(0));
  identity_ = identity();
  detail_ = nullptr;
  recording_.reset();
  is_following_up_ = false;
  TakeBlocks(now);
}

void FlightLog::SetExit(const v1::ProcessExit& exit) {
  capture::ApplyExit(exit, trace_.EditProcess(0));
  is_exit_known_ = true;
}

}  // namespace tracerd::flight
