#include "daemon/agents/detail_window.h"

namespace tracerd::agents {
namespace {

constexpr SourceSet kDetailSources = kSourceSpans | kSourceOps | kSourceStacks | kSkipViews;

}  // namespace

DetailWindow::DetailWindow(AgentConnection& agent, decode::DecodeContext& context)
    : agent_(agent), context_(context) {
  // A recording that has ops of its own keeps all of them.
  const bool has_ops = context_.Wants(kSourceOps);
  if (!has_ops) context_.ops_from = UINT64_MAX;
  context_.sources |= has_ops ? kDetailSources & ~kSkipViews : kDetailSources;
}

void DetailWindow::Request(uint64_t skip_steps, uint64_t steps) {
  // A slot of an earlier daemon's may still be there, so the clock makes the number new.
  const uint64_t capture = context_.clock.Now() * 2 + abi::kFlightWindow;
  window_ = {
      .capture = capture, .sources = kDetailSources, .skip_steps = skip_steps, .steps = steps};
  context_.ops_from = context_.ops_to = UINT64_MAX;
  agent_.MarkScheduleStale();
}

void DetailWindow::Withdraw() {
  window_ = {};
  context_.ops_to = std::min(context_.ops_to, context_.clock.Now());
  agent_.MarkScheduleStale();
}

void DetailWindow::Follow() {
  const abi::WindowSlot* slot = window_.capture != 0 ? agent_.FindSlot(window_.capture) : nullptr;
  if (slot == nullptr) return;
  const uint64_t closed = slot->closed.load();
  if (const uint64_t opened = slot->opened.load(); opened != 0) context_.ops_from = opened;
  if (closed == 0) return;
  context_.ops_to = closed;
  window_ = {};  // the agent hears of it with the next request
}

model::Interval DetailWindow::Times() const {
  return {context_.TimeOrNever(context_.ops_from), context_.TimeOrNever(context_.ops_to)};
}

}  // namespace tracerd::agents
