#include "daemon/flight/vitals.h"

#include <fmt/format.h>

#include "base/text.h"
#include "trace/model/failures/gpu_faults.h"

namespace tracerd::flight {
namespace {

constexpr int64_t kSecond = 1'000'000'000;
constexpr size_t kMaxRequestNames = 64;
constexpr size_t kMaxOpenSpans = 32;
// A loop that polls or spins visits no more places than this. It may be caught at another now and
// then, so it takes two new ones close together to show progress.
constexpr size_t kPlacesOfAWait = 4;
constexpr int64_t kCloseTogether = 2 * kSecond;
constexpr uint64_t kBytesOfProgress = uint64_t{1} << 20;
constexpr int64_t kRateWindow = 5 * kSecond;

analysis::Activity ActivityOf(const std::vector<probes::SampledFrame>& stack) {
  analysis::Activity activity;
  for (const probes::SampledFrame& frame : stack) {
    const auto& [file, name, is_library] = *frame.function;
    if (frame.line != 0) activity.AddFrame(file, name, is_library);
  }
  return activity;
}

}  // namespace

void Vitals::AddBlock(const model::EventBlock& block, const FlightHistory& names,
                      const model::Process& process) {
  const std::string& rule = process.step_rule;
  meanings_.Declare(process.declared);
  const model::Track& track = names.track(block.track);
  if (track.owner == model::Owner::kDevice) AddFaults(block, track.tid);
  server_.AddBlock(block, names);
  if (track.kind != model::TrackKind::kThread) return;
  std::vector<OpenSpan> open;
  int64_t latest = 0;
  int64_t inside_until = 0;
  for (const model::Event& event : block.events) {
    const std::string& name = names.text(event.name);
    if (event.kind == model::EventKind::kCounter) continue;
    latest = std::max(latest, event.Has(model::Event::kContinues) ? event.start : event.end);
    if (event.kind == model::EventKind::kOp && !event.Has(model::Event::kContinues)) ++ops_;
    if (event.kind == model::EventKind::kStep && name == rule) AddStep(event, rule, track.tid);
    has_exception_ |= event.kind == model::EventKind::kInstant && event.stack != 0 &&
                      meanings_.Of(event.kind, event.name, name).role == model::Role::kException;
    if (event.kind != model::EventKind::kSpan) continue;
    const bool is_outermost = event.start >= inside_until;
    if (!event.Has(model::Event::kAsync)) inside_until = std::max(inside_until, event.end);
    if (!event.Has(model::Event::kContinues)) {
      AddSpan(event, name, model::Args(block.args[event.args]), is_outermost);
    } else if (open.size() < kMaxOpenSpans) {
      open.push_back({name, meanings_.Of(event.kind, event.name, name)});
    }
  }
  // Another thread of a training job may go on logging while that hangs.
  if (!is_training_ || track.tid == LeadTid()) last_progress_ = std::max(last_progress_, latest);
  open_spans_.erase(track.tid);
  if (!open.empty()) open_spans_[track.tid] = std::move(open);
}

void Vitals::AddFaults(const model::EventBlock& block, const std::string& gpu) {
  for (const model::Event& event : block.events) {
    if (event.kind != model::EventKind::kInstant || !fault_.empty()) continue;
    const auto fault = model::GpuFault::Of(model::Args(block.args[event.args]));
    if (fault.blame() != model::GpuFault::Blame::kHarmless)
      fault_ = fmt::format("{} reported {}", gpu, fault.Describe());
  }
}

void Vitals::AddStep(const model::Event& step, const std::string& rule, const std::string& tid) {
  lead_tid_ = tid;
  has_stepped_ = true;
  has_just_raised_ = false;
  if (rule != rule_) {
    rule_ = rule;
    is_training_ = rule != kStepRuleNames[static_cast<size_t>(StepRule::kModule)];
    step_durations_ = {};
    if (is_training_) idle_ = {};  // it was no server after all
    last_step_ = 0;
  }
  if (last_step_ != 0 && step.start > last_step_) {
    // A server's requests say more than the gaps between them.
    if (is_training_ || (requests_.empty() && !server_.serves())) {
      if (Outlier* outlier = Judge(step_durations_, {last_step_, step.start}, false))
        outlier->name = fmt::format("step {}", step.value);
    } else {
      step_durations_.Add(step.start - last_step_);
    }
    if (steps_.size() == kRememberedSteps) steps_.pop_front();
    steps_.push_back({last_step_, step.start, data_wait_});
  }
  data_wait_ = 0;
  last_step_ = std::max(last_step_, step.start);
}

void Vitals::AddSpan(const model::Event& span, const std::string& name, model::Args args,
                     bool is_outermost) {
  if (is_outermost) has_just_raised_ = span.Has(model::Event::kRaised);
  const model::Meaning meaning = meanings_.Of(span.kind, span.name, name);
  if (meaning.role == model::Role::kLoaderWait) data_wait_ += span.end - span.start;
  const bool is_long = span.end - span.start >= settings_.slow_min / 2;
  if (is_long && meaning.Has(model::Meaning::kSideWork)) side_work_.Add({span.start, span.end});
  if (is_training_ || server_.serves() || !is_outermost || span.Has(model::Event::kCut) ||
      !analysis::IsUserSpan(span, meaning)) {
    return;
  }
  const std::string family = model::RequestFamily(name);
  if (requests_.size() == kMaxRequestNames && !requests_.contains(family)) return;
  if (Outlier* outlier = Judge(requests_[family], {span.start, span.end}, true))
    outlier->name = analysis::RequestName(name, args.Named("id").coded());
}

// The settings choose which of the job model's outliers are worth a snapshot.
Outlier* Vitals::Judge(RecentDurations& recent, Stretch stretch, bool is_request) {
  const int64_t duration = stretch.to - stretch.from;
  const Outlier outlier{"", stretch.from, stretch.to, recent.AddAndJudge(duration, settings_),
                        is_request};
  const bool is_worst = !outlier_ || duration > outlier_->end - outlier_->start;
  return outlier.usual != 0 && is_worst && !Excuses(outlier) ? &outlier_.emplace(outlier) : nullptr;
}

void Vitals::AddSampling(const probes::Sampling& sampling, int64_t epoch_offset) {
  const Stretch stretch{sampling.since + epoch_offset, sampling.time + epoch_offset};
  const uint32_t lead_tid = std::strtoul(LeadTid().c_str(), nullptr, 10);
  for (const uint32_t tid : {lead_tid, main_tid_}) {
    const auto lead = std::ranges::find(sampling.threads, tid, &probes::ThreadSample::tid);
    if (lead != sampling.threads.end()) FollowLeadThread(*lead, stretch);
    if (lead != sampling.threads.end() || std::ranges::count(sampling.torn, tid) != 0) break;
    // The interpreter is shutting down, which can take long and shows no stack.
    if (!lead_ || tid != main_tid_) continue;
    activity_ = {};
    is_shutting_down_ = true;
  }
  if (!sampling.usage) return;
  const auto moved = [](const probes::Usage& usage) {
    return usage.read_bytes.value_or(0) + usage.written_bytes.value_or(0);
  };
  if (usage_time_ != 0) {
    if (moved(*sampling.usage) - moved(usage_) >= kBytesOfProgress)
      last_progress_ = std::max(last_progress_, stretch.to);
    cpu_percent_ = 100.0 * static_cast<double>(sampling.usage->cpu_ns - usage_.cpu_ns) /
                   static_cast<double>(stretch.to - usage_time_);
  }
  usage_ = *sampling.usage;
  usage_time_ = stretch.to;
}

void Vitals::FollowLeadThread(const probes::ThreadSample& lead, Stretch stretch) {
  const bool was_excused = IsExcused() || IsIdle();
  if (std::exchange(is_shutting_down_, false)) activity_ = ActivityOf(*lead.stack);
  if (!lead_ || !probes::AreEqual(lead_->stack, lead.stack)) {
    const bool was_in_model = activity_.is_in_model();
    activity_ = ActivityOf(*lead.stack);
    const auto is_here = [&](const probes::SampledStack& place) {
      return probes::AreEqual(place, lead.stack);
    };
    const bool is_new = std::erase_if(recent_places_, is_here) == 0;
    recent_places_.push_back(lead.stack);
    if (recent_places_.size() > kPlacesOfAWait) recent_places_.pop_front();
    if (is_new || activity_.is_in_model() || was_in_model) {
      if (stretch.to - std::exchange(last_new_place_, stretch.to) < kCloseTogether) {
        last_progress_ = std::max(last_progress_, stretch.to);
      }
    }
  }
  lead_ = lead;
  if (activity_.is_side_work()) side_work_.Add(stretch);
  if (IsIdle()) idle_.Add(stretch);
  // The end of an excuse counts as progress, or all the excused time would now be a stall.
  if (was_excused && !activity_.is_side_work() && !IsIdle())
    last_progress_ = std::max(last_progress_, stretch.to);
}

bool Vitals::Excuses(const Outlier& outlier) const {
  const Stretch whole{outlier.start, outlier.end};
  // One thread goes on waiting for requests while another serves a slow one.
  return 2 * (side_work_.TimeIn(whole) + (outlier.is_request ? 0 : idle_.TimeIn(whole))) >=
         outlier.end - outlier.start;
}

bool Vitals::IsIdle() const {
  if (!lead_ || lead_->is_running) return false;
  // Without steps of its own loop, any wait outside torch and outside a span may be for a request.
  return activity_.WaitsForRequests() ||
         (!is_training_ && !activity_.is_in_torch() && open_spans_.empty());
}

bool Vitals::IsInCollective() const {
  const auto is_collective = [](const OpenSpan& span) {
    using enum model::Role;
    return span.meaning.Is(kCollective, kCollectiveCall, kCollectiveWait);
  };
  return activity_.is_in_collective() || std::ranges::any_of(open_spans_, [&](const auto& thread) {
           return std::ranges::any_of(thread.second, is_collective);
         });
}

bool Vitals::IsAtSideWork() const {
  const auto spans = open_spans_.find(LeadTid());
  const auto is_side_work = [](const OpenSpan& span) {
    return span.meaning.Has(model::Meaning::kSideWork);
  };
  return IsExcused() ||
         (spans != open_spans_.end() && std::ranges::any_of(spans->second, is_side_work));
}

std::optional<Outlier> Vitals::TakeOutlier() {
  std::optional<Outlier> request = server_.TakeOutlier();
  std::optional<Outlier> own = std::exchange(outlier_, std::nullopt);
  return own || is_training_ ? own : request;
}

bool Vitals::ShouldBeMoving() const {
  if (IsInCollective()) return true;
  const bool is_busy_elsewhere =
      !is_training_ && open_spans_.size() > open_spans_.count(std::to_string(main_tid_));
  return is_busy_elsewhere ||
         (!IsIdle() && (is_training_ || activity_.is_in_model() || !open_spans_.empty()));
}

void Vitals::Describe(int64_t now, v1::ProcessActivity& out) const {
  if (!steps_.empty()) {
    const int64_t usual = UsualStep();
    int64_t count = 0;
    int64_t waited = 0;
    int64_t since = last_step_;
    for (auto step = steps_.rbegin(); step != steps_.rend() && last_step_ - since < kRateWindow;
         ++step) {
      ++count;
      waited += step->data_wait;
      since = step->start;
    }
    const auto length = static_cast<double>(last_step_ - since);
    const bool has_stopped = now - last_step_ > std::max(kRateWindow, 2 * usual);
    out.set_steps_per_second(has_stopped ? 0 : static_cast<double>(count) * 1e9 / length);
    out.set_step_us(static_cast<double>(usual) / 1000);
    out.set_data_wait_share(std::min(static_cast<double>(waited) / length, 1.0));
  }
  if (cpu_percent_) out.set_cpu_percent(*cpu_percent_);
  out.set_resident_bytes(usage_.resident_bytes);
  out.set_stalled_us(std::max<int64_t>(now - last_progress_, 0) / 1000);
  if (const auto spans = open_spans_.find(LeadTid()); spans != open_spans_.end()) {
    for (const OpenSpan& span : spans->second)
      out.add_open_spans(ToValidUtf8(span.name.substr(0, 256)));
  }
  if (!lead_) return;
  const std::vector<probes::SampledFrame>& stack = *lead_->stack;
  const auto own =
      std::find_if(stack.rbegin(), stack.rend(),
                   [](const probes::SampledFrame& frame) { return !frame.function->is_library; });
  const probes::SampledFrame& frame = own != stack.rend() ? *own : stack.back();
  out.mutable_frame()->set_function(frame.function->name);
  out.mutable_frame()->set_file(frame.function->file);
  out.mutable_frame()->set_line(frame.line);
}

}  // namespace tracerd::flight
