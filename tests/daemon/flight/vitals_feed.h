// Tells a Vitals what a process did and when, so that a test needs no process and no clock.
#pragma once

#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "daemon/flight/vitals.h"
#include "trace/model/trace_builder.h"

namespace tracerd::flight {

inline constexpr int64_t kMs = 1'000'000;
inline constexpr int64_t kSec = 1000 * kMs;
inline constexpr int64_t kMinute = 60 * kSec;
inline constexpr int64_t kStart = 1000 * kSec;

// The daemon's defaults.
inline runtime::FlightSettings DefaultSettings() {
  runtime::FlightSettings settings;
  settings.is_on = true;
  settings.sources = kSourceSpans | kSourceSamples;
  settings.memory_bytes = 8 << 20;
  settings.overhead = 0.01;
  settings.hang_after = 5 * kMinute;
  settings.slow_factor = 5;
  settings.slow_min = 100 * kMs;
  return settings;
}

using Stack = std::vector<probes::SampledFrame>;  // outermost first

inline probes::SampledFrame UserFrame(const std::string& function, uint32_t line = 1) {
  return {std::make_shared<probes::SampledFunction>(
              probes::SampledFunction{"train.py", function, false}),
          line};
}

inline probes::SampledFrame LibraryFrame(const std::string& file, const std::string& function) {
  return {std::make_shared<probes::SampledFunction>(
              probes::SampledFunction{"/lib/" + file, function, true}),
          1};
}

inline Stack InSelect() { return {UserFrame("serve"), LibraryFrame("selectors.py", "select")}; }

inline Stack InAllReduce() {
  return {UserFrame("train"), LibraryFrame("torch/distributed/distributed_c10d.py", "all_reduce")};
}

struct Span {
  std::string name;
  int64_t start = 0;
  int64_t end = 0;
  uint8_t flags = 0;
};

class VitalsFeed {
 public:
  VitalsFeed(Vitals& vitals, uint32_t main_tid) : vitals_(vitals), tid_(main_tid) {}

  // These two hold for all that follows.
  void UseThread(uint32_t tid) { tid_ = tid; }
  void UseRule(StepRule rule) { rule_ = kStepRuleNames[static_cast<size_t>(rule)]; }

  // Ends the next step. They are numbered from 0.
  void StepAt(int64_t time) {
    Add({{.start = time,
          .end = time,
          .value = steps_++,
          .name = trace_.Intern(rule_),
          .kind = model::EventKind::kStep}});
  }

  // Ends one step at `from`, and then `count` whole ones. Returns when the last ended.
  int64_t Train(int64_t from, int count, int64_t each) {
    for (int i = 0; i <= count; ++i) StepAt(from + i * each);
    return from + count * each;
  }

  // Returns when the last request ended.
  int64_t Serve(int64_t from, int count, int64_t each, const std::string& name = "request") {
    for (int i = 0; i < count; ++i)
      AddSpans({{name + " " + std::to_string(i), from + i * each, from + (i + 1) * each}});
    return from + count * each;
  }

  // In one block, parents first.
  void AddSpans(const std::vector<Span>& spans) {
    std::vector<model::Event> events;
    events.reserve(spans.size());
    for (const Span& span : spans) {
      events.push_back({.start = span.start,
                        .end = span.end,
                        .name = trace_.Intern(span.name),
                        .kind = model::EventKind::kSpan,
                        .flags = span.flags});
    }
    Add(std::move(events));
  }

  // It stays open until the thread's next block.
  void OpenSpan(const std::string& name, int64_t start) {
    AddSpans({{name, start, start + kMinute, model::Event::kContinues}});
  }

  void AddEvent(model::EventKind kind, const std::string& name, int64_t time,
                model::FrameId stack = 0) {
    Add({{.start = time, .end = time, .name = trace_.Intern(name), .stack = stack, .kind = kind}});
  }

  void Waits(const Stack& stack, int64_t from, int64_t to) { Sample(stack, from, to, false); }
  void Runs(const Stack& stack, int64_t from, int64_t to) { Sample(stack, from, to, true); }

 private:
  void Add(std::vector<model::Event> events) {
    model::Batch batch = trace_.TakeBatch();
    model::Track& track = batch.metadata.tracks.emplace_back();
    track.tid = std::to_string(tid_);
    names_.AddDefinitions(batch);
    model::Process process;
    process.step_rule = rule_;
    vitals_.AddBlock({.track = tracks_++, .events = std::move(events)}, names_, process);
  }

  void Sample(const Stack& stack, int64_t from, int64_t to, bool is_running) {
    probes::Sampling sampling;
    sampling.since = from;
    sampling.time = to;
    sampling.threads.push_back({tid_, "", std::make_shared<Stack>(stack), is_running});
    vitals_.AddSampling(sampling, 0);
  }

  Vitals& vitals_;
  uint32_t tid_;
  std::string rule_ = "step()";
  uint64_t steps_ = 0;
  uint32_t tracks_ = 0;
  model::TraceBuilder trace_;
  FlightHistory names_{0};
};

}  // namespace tracerd::flight
