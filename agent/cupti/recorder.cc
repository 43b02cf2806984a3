#include "agent/cupti/recorder.h"

#include <algorithm>
#include <cstdlib>

#include "agent/core/agent.h"
#include "agent/core/dictionary.h"
#include "agent/core/ring_writer.h"
#include "agent/core/switches.h"
#include "agent/cupti/subscription.h"

namespace tracerd::agent::cupti {
namespace {

using namespace std::chrono_literals;

constexpr Clock::time_point kNever = Clock::time_point::max();
constexpr Clock::duration kFlushPeriod = 100ms;
constexpr Clock::duration kFirstRetry = 100ms;
constexpr Clock::duration kLongestRetry = 10s;
constexpr uint32_t kVersionThatCanDeadlock = 130000;

constexpr const char* kStarting =
    "CUPTI has not finished starting, which can take a minute; a window waits that long for it";
constexpr const char* kStartedLate =
    "CUPTI took over a minute to start, so the recording began without it; record again";
constexpr const char* kYielded =
    "torch.profiler had CUPTI for a time, in which the GPU was not recorded";
constexpr const char* kSilent =
    "CUPTI has reported nothing since torch.profiler's Cuspy backend used it; if kernels ran, "
    "profile with Kineto instead";
constexpr const char* kKeptBuffers =
    "CUPTI kept some of its buffers, so device events are missing; another profiler in the job "
    "probably took it over";
constexpr const char* kHeldBack =
    "a capture ended while another went on and work still ran, so it lacks its last kernels";
constexpr const char* kRiskyVersion =
    "this is CUPTI 13.0.0, which can deadlock or crash as a capture ends; upgrade to 13.0 Update 1";

// Read as the agent loads, since the job may change its environment on another thread later.
const bool kDetaches = [] {
  const char* setting = std::getenv("TRACERD_CUPTI_DETACH");
  return setting != nullptr && std::string_view(setting) == "1";
}();

bool IsBusy(CUptiResult result) {
  return result == CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED ||
         result == CUPTI_ERROR_NOT_COMPATIBLE;
}

// For the captures that were open at some time since that stamp.
void WritePastNote(const std::string& text, uint64_t since) {
  const uint32_t name = dictionary::InternName(text);
  this_thread_ring.Write(3, IfDropped::kNotCounted, [&](abi::Word* record) {
    record[0] = abi::PackHead(abi::RecordType::kDeviceNote, 3, 0, name);
    record[1] = since;
    record[2] = Stamp();
  });
}

}  // namespace

Clock::time_point Recorder::Follow(const Wish& wish, DriverState driver) {
  const bool must_yield = wish.neighbours.running != 0 || Clock::now() < wish.neighbours.busy_until;
  if (wish.sources == 0 || must_yield || (!session_ && driver != DriverState::kReady)) {
    if (wish.sources != 0 && session_) Report(kYielded);
    if (session_) Stop(wish);
    if (must_yield || wish.is_exiting) subscription::Release();
    return Rest(wish, driver);
  }
  if (!session_ && Clock::now() >= retry_at_.value_or(Clock::time_point())) Start(wish);
  ready_ = kDeviceSources;
  return session_ ? Collect(wish) : retry_at_.value_or(kNever);
}

Clock::time_point Recorder::Rest(const Wish& wish, DriverState driver) {
  retry_at_.reset();
  const bool could_start = driver == DriverState::kReady && wish.neighbours.running == 0;
  // The next window waits for a new look at the driver, which the job may have started by then.
  const bool must_look = !wish.is_expected && driver != DriverState::kForked;
  ready_ = wish.sources == 0 && (could_start || must_look) ? 0 : kDeviceSources;
  if (wish.sources == 0) return kNever;
  // Starting CUPTI first might initialise CUDA, fixing the visible devices and ruling out fork.
  if (driver == DriverState::kNotInitialized) return kNever;
  Report(std::string(driver == DriverState::kAbsent   ? kNoDriverNote
                     : driver == DriverState::kForked ? kForkedNote
                                                      : kYielded));
  return could_start ? wish.neighbours.busy_until : kNever;
}

Clock::time_point Recorder::Collect(const Wish& wish) {
  const bool wants_calls = (wish.sources & kSourceGpu) != 0;
  if (!wants_calls) SwitchSources(kSourceGpu, false);
  const CUptiResult result = session_->RecordCalls(wants_calls);
  if (!wants_calls) ready_ = kSourceKernels;
  PublishCoverage();
  CatchUp(wish.urgency);
  PublishCoverage();
  Report(result != CUPTI_SUCCESS                                                  ? Explain(result)
         : proof_after_ == uint64_t{0} && wish.neighbours.may_have_silenced_cupti ? kSilent
         : library_.version == kVersionThatCanDeadlock                            ? kRiskyVersion
                                                                                  : "");
  if (has_assumed_clock_ && session_->forwarder().has_seen_foreign_clock()) {
    Stop(wish);
    clock_set_after_.reset();
    return Clock::now();
  }
  return Clock::now() + kFlushPeriod;
}

void Recorder::CatchUp(GpuBackend::Urgency urgency) {
  if (urgency == GpuBackend::Urgency::kCutWorkShort) {
    // What was cut short may yet end, and what is queued behind it run, unseen.
    if (session_->CutHungWorkShort()) proof_after_ = session_->forwarder().finished_work();
  } else if (urgency == GpuBackend::Urgency::kWaitForWork) {
    // The capture's window closed a moment ago, so the note has to reach back.
    if (!session_->CatchUp()) WritePastNote(kHeldBack, 0);
  } else {
    session_->Flush();
  }
}

void Recorder::ForwardFilled() {
  if (!session_) return;
  session_->ForwardFilled();
  PublishCoverage();
}

void Recorder::PublishCoverage() {
  if (proof_after_ < session_->forwarder().finished_work()) proof_after_.reset();
  SwitchSources(kSourceKernels, !proof_after_);
  SwitchSources(kSourceGpu, !proof_after_ && session_->records_calls());
}

void Recorder::Start(const Wish& wish) {
  const Clock::time_point began = Clock::now();
  const uint64_t began_stamp = Stamp();
  if (!retry_at_) Report(kStarting);
  on_start_();
  if (!has_library_) {
    other_copies_ = ListCopies(DriverMajor());
    const std::string failure = LoadNextCopy(other_copies_, library_);
    has_library_ = failure.empty();
    if (!has_library_) {
      retry_at_ = kNever;
      return Report(failure);
    }
  }
  CUptiResult result = Open(wish.neighbours);
  // That is how a copy says that it is too new for the driver.
  for (Library next;
       result == CUPTI_ERROR_NOT_INITIALIZED && LoadNextCopy(other_copies_, next).empty();) {
    library_ = next;
    result = Open(wish.neighbours);
  }
  if (result != CUPTI_SUCCESS) {
    retry_pause_ = retry_at_ ? std::min(2 * retry_pause_, kLongestRetry) : kFirstRetry;
    retry_at_ = IsBusy(result) ? Clock::now() + retry_pause_ : kNever;
    return Report(Explain(result));
  }
  other_copies_.clear();
  retry_at_.reset();
  proof_after_.reset();
  if (wish.neighbours.may_have_silenced_cupti) proof_after_ = 0;
  if (Clock::now() - began > kLongestStart) WritePastNote(kStartedLate, began_stamp);
}

CUptiResult Recorder::Open(const Neighbours& neighbours) {
  CUptiResult result = subscription::Take(library_);
  // The Activity API needs no subscription. Only the nodes of graphs do.
  const bool can_do_without = result == CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED &&
                              neighbours.may_idle_on_subscription;
  if (result == CUPTI_SUCCESS || can_do_without) {
    // Each registration has been reported to spoil a record of whoever profiles next.
    has_assumed_clock_ = clock_set_after_ == neighbours.runs;
    result = session_.emplace(library_, on_filled_).Start(!has_assumed_clock_);
    clock_set_after_ = neighbours.runs;
  }
  if (result == CUPTI_SUCCESS) return result;
  session_.reset();
  subscription::Release();
  clock_set_after_.reset();
  return result;
}

void Recorder::Stop(const Wish& wish) {
  SwitchSources(kDeviceSources, false);
  if (!session_->Stop()) WritePastNote(kKeptBuffers, 0);
  if (trouble_ == kSilent && session_->forwarder().finished_work() != 0) Report("");
  session_.reset();
  if (!kDetaches || wish.sources != 0 || wish.is_exiting) return subscription::Release();
  subscription::DetachAtNextCall();
  clock_set_after_.reset();
}

std::string Recorder::Explain(CUptiResult result) const {
  if (IsBusy(result)) {
    return "another profiler (Nsight, cuda-gdb, or a torch.profiler that ran before tracerd was "
           "imported) holds CUPTI in this process; run the job without it";
  }
  const char* text = "an unknown error";
  library_.result_string(result, &text);
  return std::string("CUPTI did not start (") + text +
         "); check that a GPU is visible and that the driver is as new as the job's CUDA";
}

// The shared memory has only the present note, so one that ends goes into the ring.
void Recorder::Report(const std::string& trouble) {
  if (trouble == trouble_ && trouble_since_ != 0) return;
  const bool cost_nothing =
      trouble_.empty() || trouble_ == kStarting || trouble_ == kSilent || trouble_ == kNoDriverNote;
  if (!cost_nothing) WritePastNote(trouble_, trouble_since_);
  trouble_ = trouble;
  trouble_since_ = Stamp();
  Note(kSourceKernels, trouble.empty() ? nullptr : trouble.c_str());
}

}  // namespace tracerd::agent::cupti
