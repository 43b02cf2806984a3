#include "daemon/agents/agent_coverage.h"

#include <bit>

#include "trace/model/coverage.h"

namespace tracerd::agents {

void AgentCoverage::SetOpened(uint64_t stamp) {
  const uint64_t earlier = std::exchange(opened_, stamp);
  if (earlier == stamp || earlier == UINT64_MAX) return;
  // The slot was left over from an earlier connection, and only now has the agent applied ours.
  written_ = {};
  for (const SourceInfo& source : kSources) {
    if (context_.Wants(source.bit & kAgentSources))
      context_.trace.EditProcess(context_.process).coverage[std::string(source.name)].clear();
  }
}

AgentCoverage::Stretch AgentCoverage::SwitchOf(SourceSet source) const {
  constexpr Stretch kAlways{0, UINT64_MAX};
  if ((source & abi::kSwitchedSources) == 0) return kAlways;
  // An agent of version 3.0 has no switches, and tells only what is wrong.
  if (agent_.untrusted_hello().version.minor == 0) {
    if (source == kSourceKernels) {
      if (!context_.Wants(kSourceGpu)) return {};
      source = kSourceGpu;
    }
    const bool is_proven = source == kSourceOps && context_.has_ops;
    return is_proven || agent_.NoteOn(source) == 0 ? kAlways : Stretch{};
  }
  const abi::SourceSwitch& shared = agent_.untrusted_header().switches[std::countr_zero(source)];
  const uint64_t on = shared.on.load();
  const uint64_t off = shared.off.load();
  return on != 0 ? Stretch{on, off >= on ? off : UINT64_MAX} : Stretch{};
}

AgentCoverage::Stretch AgentCoverage::StretchOf(const SourceInfo& source) const {
  Stretch stretch{opened_, context_.closed};
  if (((source.bit | source.implies) & kSourceOps) != 0) {
    stretch = stretch.Within({context_.ops_from, context_.ops_to});
    if (source.bit == kSourceOps && has_own_ops_) return stretch;
    stretch = stretch.Within(SwitchOf(kSourceOps));
  }
  return stretch.Within(SwitchOf(source.bit));
}

void AgentCoverage::Update() {
  // With a note, the process has a torch whose ops are missing, whatever others it has.
  has_own_ops_ |=
      context_.has_ops && SwitchOf(kSourceOps) == Stretch{} && agent_.NoteOn(kSourceOps) == 0;
  const auto time = [&](uint64_t stamp) {
    return std::max(context_.clock.ToTime(stamp), context_.trace.info().start);
  };
  for (size_t i = 0; i < kSources.size(); ++i) {
    if (!context_.Wants(kSources[i].bit & kAgentSources)) continue;
    const Stretch now = StretchOf(kSources[i]);
    const Stretch before = std::exchange(written_[i], now);
    if (now == before) continue;
    model::Process& process = context_.trace.EditProcess(context_.process);
    const std::string name(kSources[i].name);
    if (now.from != before.from) {
      // If the one before has no end yet, it had one at some time since the last look.
      model::EndCoverage(process, name, time(last_update_));
      if (now.from != UINT64_MAX) model::BeginCoverage(process, name, time(now.from));
    }
    if (now.to != UINT64_MAX) model::EndCoverage(process, name, time(now.to));
  }
  last_update_ = context_.clock.Now();
}

}  // namespace tracerd::agents
