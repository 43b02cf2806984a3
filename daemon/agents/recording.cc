#include "daemon/agents/recording.h"

#include "proto/clock.h"
#include "trace/model/coverage.h"
#include "trace/model/source_names.h"

namespace tracerd::agents {

Recording::Recording(TracedProcess& process, const abi::Window& window, model::TraceBuilder& trace,
                     const decode::HostClock& clock, int64_t epoch_offset, uint32_t sample_rate_hz,
                     std::function<void(const probes::Sampling&)> on_sampling)
    : process_(process), window_(window), request_{trace,
                                                   trace.AddProcess(process.description()),
                                                   window.sources,
                                                   epoch_offset,
                                                   sample_rate_hz,
                                                   std::move(on_sampling)} {
  // A source without intervals was asked for, and never recorded.
  for (const std::string& source : model::SourceNames(window.sources | kSourceSpans))
    EditRecorded().coverage.try_emplace(source);
  if (AgentConnection* agent = process.agent()) {
    agent_part_.emplace(*agent, window_, trace, request_.process, clock, epoch_offset);
  } else if ((window.skip_steps | window.first_step) == 0) {
    OpenNow();
  }
  process.AddRecording(this);
  process.probe_set().Add(request_);
}

Recording::~Recording() {
  process_.probe_set().Remove(request_);
  process_.RemoveRecording(this);
}

int64_t Recording::Now() const { return abi::ReadClockNs(CLOCK_MONOTONIC) + request_.epoch_offset; }

void Recording::OpenNow() {
  if (std::exchange(window_.open_now, 1) != 0 || has_closed()) return;
  if (agent_part_) return process_.agent()->MarkScheduleStale();
  request_.window.start = Now();
}

void Recording::Close() {
  if (has_closed()) return;
  if (agent_part_) {
    agent_part_->Close();
    FollowAgent();
  } else {
    request_.window.end = Now();
  }
  EndCoverageIfClosed();
}

void Recording::CopyIdentity() {
  const model::Process& who = process_.description();
  model::Process& copy = EditRecorded();
  copy.rank = who.rank;
  copy.world_size = who.world_size;
  copy.worker = who.worker;
}

void Recording::FollowAgent() {
  if (agent_part_) agent_part_->Describe(request_);
}

void Recording::EndCoverageIfClosed() {
  const auto runs_past = [&](const auto& source) {
    return !source.second.empty() && source.second.back().end > request_.window.end;
  };
  if (std::ranges::any_of(recorded().coverage, runs_past))
    model::ClipCoverage(EditRecorded(), {-model::kMaxTime, request_.window.end});
}

void Recording::FlushProbesAndNotes() {
  process_.probe_set().Flush(request_);
  std::map<std::string, std::string> notes = request_.notes;
  if (agent_part_) {
    notes.merge(agent_part_->Notes());
  } else if ((window_.sources & kAgentSources & ~kSourceSpans) != 0) {
    notes["agent"] = "the process has none, so only its samples are recorded";
  }
  if (notes != recorded().notes) EditRecorded().notes = std::move(notes);
}

void Recording::Flush() {
  if (agent_part_) agent_part_->Flush();
  FlushProbesAndNotes();
}

void Recording::Finish() {
  Close();
  if (agent_part_) agent_part_->Finish();
  FlushProbesAndNotes();
  EditRecorded().end = request_.window.end;
}

}  // namespace tracerd::agents
