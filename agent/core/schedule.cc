#include "agent/core/schedule.h"

#include <algorithm>
#include <bit>
#include <optional>

#include "agent/core/plugin.h"

namespace tracerd::agent {
namespace {

bool NamesSteps(const abi::Window& window) { return window.step_on[0] != '\0'; }

// While views are skipped, the adapter hears only the scopes of eager code and TorchScript.
bool NamesRareScope(const abi::Window& window) {
  constexpr uint8_t kTorchScriptScope = 2;
  constexpr SourceSet kRare =
      kSkipAllScopes & ~(SkipScope(kFunctionScope) | SkipScope(kBackwardScope) |
                         SkipScope(kTorchScriptScope) | SkipScope(kUserScope));
  return (window.sources & kSkipAllScopes) != 0 && (window.sources & kRare) != kRare;
}

bool CountsSteps(const abi::Window& window) {
  return (window.steps | window.skip_steps | window.first_step) != 0;
}

}  // namespace

Schedule::Slot* Schedule::Find(uint64_t capture) {
  for (Slot& slot : slots_) {
    if (slot.window.capture == capture) return &slot;
  }
  return nullptr;
}

bool Schedule::IsHeld(const Slot& slot) const {
  return (slot.window.sources & kDeviceSources & ~ready_) != 0;
}

void Schedule::OpenIfDue(Slot& slot, uint64_t now) const {
  const bool is_due = slot.lead + slot.delay == 0 || slot.window.open_now != 0;
  if (slot.InUse() && slot.opened == 0 && is_due && !IsHeld(slot)) slot.opened = now;
}

void Schedule::OpenOrPutOff(Slot& slot, uint64_t now) const {
  if (slot.opened != 0 || slot.seen < slot.lead + slot.delay) return;
  if (!IsHeld(slot)) {
    slot.opened = now;
    slot.delay = slot.seen - slot.lead;
  } else if (CountsSteps(slot.window)) {
    slot.delay = slot.seen + 1 - slot.lead;
    // Ranks cannot confer, but with a coarse choice they mostly land on the same step.
    if (slot.window.first_step != 0) slot.delay = std::bit_ceil(slot.delay);
  }
}

bool Schedule::OpenReleased(uint64_t now) {
  bool has_opened = false;
  for (Slot& slot : slots_) {
    if (slot.opened != 0) continue;
    OpenIfDue(slot, now);
    has_opened |= slot.opened != 0;
  }
  return has_opened;
}

bool Schedule::Update(std::span<const abi::Window> wanted, StepRule highest_rule, uint64_t now,
                      uint64_t steps_taken) {
  is_empty_ = wanted.empty();
  bool has_ended_device_window = false;
  for (Slot& slot : slots_) {
    const auto same = [&](const abi::Window& w) { return w.capture == slot.window.capture; };
    if (std::any_of(wanted.begin(), wanted.end(), same)) continue;
    has_ended_device_window |= slot.opened != 0 && (slot.window.sources & kDeviceSources) != 0;
    slot = {};
  }
  for (const abi::Window& window : wanted) {
    if (window.capture == 0 || window.sources == 0) continue;
    Slot* slot = Find(window.capture);
    if (slot == nullptr) {
      slot = Find(0);
      if (slot == nullptr) continue;
      // A job that is already stepping is in the middle of a step, which does not count.
      const bool mid_step =
          highest_rule != StepRule::kNone && (window.steps != 0 || window.skip_steps != 0);
      *slot = {.window = window, .lead = window.skip_steps + (mid_step ? 1 : 0)};
      if (window.first_step != 0) {
        *slot = {.window = window,
                 .lead = std::max(window.first_step, steps_taken + 1),
                 .seen = steps_taken,
                 .rule = highest_rule};
      }
    }
    slot->window.open_now = window.open_now;
    OpenIfDue(*slot, now);
  }
  return has_ended_device_window;
}

bool Schedule::OnStep(StepRule rule, StepRule highest_rule, uint64_t now) {
  bool changed = false;
  for (Slot& slot : slots_) {
    if (!slot.InUse() || slot.closed != 0) continue;
    const bool counts = NamesSteps(slot.window) ? rule == std::max(StepRule::kNamed, highest_rule)
                                                : rule == highest_rule;
    if (!counts) continue;
    // A better rule that fires for the first time marks the same step again.
    if (rule != slot.rule && slot.opened == 0) slot.delay = 0;
    slot.seen = rule == slot.rule ? slot.seen + 1 : 1;
    slot.rule = rule;
    OpenOrPutOff(slot, now);
    if (slot.window.steps != 0 && slot.seen >= slot.lead + slot.delay + slot.window.steps)
      slot.closed = now;
    changed |= slot.opened == now || slot.closed == now || slot.seen + 1 == slot.lead;
  }
  return changed;
}

void Schedule::RestartInChild(uint64_t now) {
  ready_ = kDeviceSources;
  for (Slot& slot : slots_) {
    if (!slot.InUse() || slot.closed != 0) {
      slot = {};
    } else if (slot.opened != 0 || !CountsSteps(slot.window)) {
      slot = {.window = slot.window, .opened = now};
    } else {
      slot = {.window = slot.window,
              .lead = std::max({slot.window.skip_steps, slot.window.first_step, uint64_t{1}})};
    }
  }
}

void Schedule::PublishTo(abi::Header& header) const {
  for (size_t i = 0; i < slots_.size(); ++i) {
    const Slot& slot = slots_[i];
    abi::WindowSlot& shared = header.windows[i];
    // A withdrawn window stays readable until its slot is needed, for the daemon's last drain.
    if (!slot.InUse()) continue;
    if (shared.capture != slot.window.capture) shared.capture = 0;
    shared.opened = slot.opened;
    shared.closed = slot.closed;
    shared.capture = slot.window.capture;
  }
}

SourceSet Schedule::Recording() const {
  SourceSet sources = WindowWithNamedSteps() != nullptr ? kWatchSteps : 0;
  std::optional<SourceSet> skips;
  bool wants_views = false;
  for (const Slot& slot : slots_) {
    if (slot.opened == 0 || slot.closed != 0) continue;
    sources |= slot.window.sources & kAllSources;
    // Which op is outermost depends on the scopes, so captures that differ are filtered later.
    const SourceSet its = slot.window.sources & kAllSkips;
    skips = skips.value_or(its) == its ? its : skips.value_or(its) & its & kSkipAllScopes;
    wants_views |= (slot.window.sources & (kSourceOps | kSkipViews)) == kSourceOps ||
                   NamesRareScope(slot.window);
  }
  if ((sources & kSourceOps) != 0 && !wants_views) sources |= kSkipViews;
  return sources | skips.value_or(0);
}

SourceSet Schedule::Prepared() const {
  SourceSet sources = Recording();
  for (const Slot& slot : slots_) {
    if (slot.opened != 0 || slot.window.open_now != 0 || slot.seen + 1 >= slot.lead)
      sources |= slot.window.sources & kDeviceSources;
  }
  return sources;
}

bool Schedule::HasOnlyFlightRecorder() const {
  return !is_empty_ && std::ranges::all_of(slots_, [](const Slot& slot) {
    return slot.window.capture % abi::kFlightWindow == 0;
  });
}

bool Schedule::AwaitsDevice() const {
  return std::ranges::any_of(slots_, [](const Slot& slot) {
    return slot.opened == 0 && (slot.window.sources & kDeviceSources) != 0;
  });
}

bool Schedule::WantsDevice() const {
  return std::ranges::any_of(
      slots_, [](const Slot& slot) { return (slot.window.sources & kDeviceSources) != 0; });
}

const abi::Window* Schedule::WindowWithNamedSteps() const {
  for (const Slot& slot : slots_) {
    if (NamesSteps(slot.window) && slot.closed == 0) return &slot.window;
  }
  return nullptr;
}

}  // namespace tracerd::agent
