// How one process is getting on, kept up from its events and samples. Times are the trace's.
//
// Its lead thread is the one that takes the steps, or else the main one. It makes progress when
// that thread records an event or is seen at new places, or when it reads or writes a lot.
#pragma once

#include <deque>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "daemon/flight/history.h"
#include "daemon/flight/request_watch.h"
#include "daemon/runtime/settings.h"
#include "proto/tracerd.pb.h"
#include "trace/analysis/activity.h"
#include "trace/analysis/outliers.h"
#include "trace/model/args.h"

namespace tracerd::flight {

class Vitals {
 public:
  Vitals(const runtime::FlightSettings& settings, uint32_t main_tid, int64_t now)
      : settings_(settings), main_tid_(main_tid), last_progress_(now) {}

  // For a process whose steps all came before it began to record.
  void AssumeSteps(StepRule rule) {
    if (!rule_.empty()) return;
    has_stepped_ = rule != StepRule::kNone;
    is_training_ = rule > StepRule::kModule;
  }
  void AddBlock(const model::EventBlock& block, const FlightHistory& names,
                const model::Process& process);
  void AddSampling(const probes::Sampling& sampling, int64_t epoch_offset);

  std::string LeadTid() const { return lead_tid_.empty() ? std::to_string(main_tid_) : lead_tid_; }
  int64_t last_progress() const { return last_progress_; }
  bool has_stepped() const { return has_stepped_; }
  bool has_exception() const { return has_exception_; }
  bool WasInSpan() const { return !open_spans_.empty() || has_just_raised_; }
  bool IsInCollective() const;
  bool IsAtSideWork() const;
  // If not, standing still is no fault: it may be a server with no requests.
  bool ShouldBeMoving() const;
  // Whether half of that time went to side work or to waiting for requests.
  bool Excuses(const Outlier& outlier) const;
  int64_t UsualStep() const { return step_durations_.Usual().median; }

  RequestWatch& server() { return server_; }
  const RequestWatch& server() const { return server_; }
  bool is_training() const { return is_training_; }

  std::optional<Outlier> TakeOutlier();
  // Such as "GPU 0 reported Xid 79", of the first fault since the last call that can stop a job.
  std::string TakeFault() { return std::exchange(fault_, {}); }
  uint64_t TakeOpCount() { return std::exchange(ops_, 0); }
  void Describe(int64_t now, v1::ProcessActivity& out) const;

 private:
  struct Step {
    int64_t start;
    int64_t end;
    int64_t data_wait;
  };

  struct OpenSpan {
    std::string name;
    model::Meaning meaning;
  };

  void AddFaults(const model::EventBlock& block, const std::string& gpu);
  void AddStep(const model::Event& step, const std::string& rule, const std::string& tid);
  void AddSpan(const model::Event& span, const std::string& name, model::Args args,
               bool is_outermost);
  // Returns it, without a name, if it is the worst outlier so far.
  Outlier* Judge(RecentDurations& recent, Stretch stretch, bool is_request);
  void FollowLeadThread(const probes::ThreadSample& lead, Stretch stretch);
  bool IsIdle() const;
  bool IsExcused() const { return activity_.is_side_work() || is_shutting_down_; }

  const runtime::FlightSettings& settings_;
  uint32_t main_tid_;
  std::string lead_tid_;
  int64_t last_progress_;

  RequestWatch server_{settings_};
  model::Meanings meanings_;
  std::string rule_;
  bool has_stepped_ = false;
  bool is_training_ = false;  // its steps come from its own loop, not from requests
  int64_t last_step_ = 0;
  int64_t data_wait_ = 0;  // since then
  std::deque<Step> steps_;
  RecentDurations step_durations_;
  std::map<std::string, RecentDurations> requests_;  // by family
  std::optional<Outlier> outlier_;
  std::string fault_;
  uint64_t ops_ = 0;

  std::map<std::string, std::vector<OpenSpan>> open_spans_;  // by tid
  bool has_exception_ = false;
  bool has_just_raised_ = false;

  std::optional<probes::ThreadSample> lead_;
  analysis::Activity activity_;
  bool is_shutting_down_ = false;
  std::deque<probes::SampledStack> recent_places_;
  int64_t last_new_place_ = 0;
  RecentStretches side_work_;
  RecentStretches idle_;
  probes::Usage usage_;
  int64_t usage_time_ = 0;
  std::optional<double> cpu_percent_;
};

}  // namespace tracerd::flight
