#include "daemon/recording.h"

#include <bit>

#include "trace/base/text.h"

namespace tracerd {
namespace {

constexpr std::array<const char*, static_cast<size_t>(abi::Loss::kCount)> kLossCauses = {
    "no ring was free for the thread",
    "a signal handler interrupted another event",
    "CUPTI had no free buffer",
    "CUPTI gave no usable times",
    "too many allocations were alive at once",
};

}  // namespace

Recording::Recording(TracedProcess& process, const abi::Window& window, TraceBuilder& trace,
                     const HostClock& clock, int64_t epoch_offset)
    : process_(process),
      window_(window),
      context_{trace,
               trace.AddProcess(process.description()),
               window.sources,
               window.step_on[0] != '\0',
               IdTranslator(process.dictionary(), trace),
               StampConverter(clock, process.clock(), process.untrusted_hello().epoch_offset_ns,
                              epoch_offset)},
      decoder_(context_),
      // A process that was born with the window may have run well ahead of its hello.
      steps_at_join_(FindSlot() != nullptr ? 0 : process.steps()) {
  process.AddRecording(this);
}

const abi::WindowSlot* Recording::FindSlot() const {
  for (const abi::WindowSlot& slot : process_.untrusted_header().windows) {
    if (slot.capture.load() == window_.capture) return &slot;
  }
  return nullptr;
}

bool Recording::HasStepped() const {
  return process_.steps() != steps_at_join_ &&
         (!context_.has_named_steps || process_.step_rule() >= StepRule::kNamed);
}

void Recording::OpenNow() {
  if (std::exchange(window_.open_now, 1) == 0) process_.MarkScheduleStale();
}

void Recording::Close() {
  if (has_closed()) return;
  context_.clock.Refresh();
  context_.closed = context_.clock.Now();
  process_.MarkScheduleStale();
}

void Recording::BeginPass() {
  // A slot is only ever reused for a window that the daemon has closed.
  if (const abi::WindowSlot* slot = FindSlot(); slot != nullptr && counts_drops_) {
    const uint64_t opened = slot->opened.load();
    const uint64_t closed = slot->closed.load();
    if (opened != 0 && opened <= context_.closed && !has_opened()) context_.opened = opened;
    if (closed != 0 && closed < context_.closed) {
      context_.closed = closed;
      process_.MarkScheduleStale();
    }
  }
  context_.clock.Refresh();
  if (counts_drops_) decoder_.UpdateWindow();
}

void Recording::AddRecords(const RingOwner& owner, std::span<const abi::Word> words) {
  if (has_opened() && !decoder_.Decode(owner, words)) NoteCorruption();
}

void Recording::AddDropped(const RingOwner& owner, uint64_t events) {
  if (!has_opened() || !counts_drops_) return;
  context_.AddLoss("the daemon fell behind and the ring was full", std::to_string(owner.tid),
                   events);
}

void Recording::AddLoss(abi::Loss cause, uint64_t events) {
  const bool is_device = cause == abi::Loss::kDeviceDropped || cause == abi::Loss::kDeviceUntimed;
  // CUPTI reports late, so its losses count until the end.
  const bool counts = is_device ? (window_.sources & kSourceGpu) != 0 : counts_drops_;
  if (has_opened() && counts) context_.AddLoss(kLossCauses[static_cast<size_t>(cause)], "", events);
}

void Recording::EndPass() {
  decoder_.MatchEndsAcrossThreads();
  if (has_opened() && !has_closed()) decoder_.device().PollCounters();
  if (has_closed()) counts_drops_ = false;
}

// The job may describe a handle before or after it uses it.
void Recording::CopyDebugHandles() {
  const DictionaryCopy& dictionary = process_.dictionary();
  absl::erase_if(context_.undescribed_handles, [&](int64_t handle) {
    const abi::HandleEntry* entry = dictionary.FindHandle(handle);
    if (entry == nullptr) return false;
    const OriginText origin{ToValidUtf8(dictionary.Name(entry->modules)),
                            ToValidUtf8(dictionary.Name(entry->stack))};
    const std::string key = std::to_string(handle);
    if (!context_.trace.processes()[context_.process].debug_handles.contains(key)) {
      context_.trace.EditProcess(context_.process).debug_handles[key] = origin;
    }
    return true;
  });
}

void Recording::CopyThreadNames() {
  constexpr size_t kMaxNames = 4096;
  std::map<std::string, std::string> names;
  for (const auto& [tid, name] : process_.dictionary().thread_names()) {
    if (names.size() == kMaxNames) break;
    names[std::to_string(tid)] = ToValidUtf8(process_.dictionary().Name(name).substr(0, 256));
  }
  if (names != context_.trace.processes()[context_.process].thread_names) {
    context_.trace.EditProcess(context_.process).thread_names = std::move(names);
  }
}

void Recording::CopyNotes() {
  const abi::Header& header = process_.untrusted_header();
  std::map<std::string, std::string> notes;
  for (const SourceInfo& source : kSources) {
    const uint32_t note = header.source_notes[std::countr_zero(source.bit)].load();
    if (note == 0 || (window_.sources & source.bit) == 0) continue;
    notes[std::string(source.name)] = ToValidUtf8(process_.dictionary().Name(note));
  }
  if (header.names_refused.load() != 0) {
    notes["names"] =
        "the process has used up its 8 MiB for names and stacks, so new ones are \"(unnamed)\"; "
        "keep ids and counts out of span names";
  }
  if (is_corrupt_) notes["events"] = "the process overwrote its shared memory, so some are missing";
  if (std::string trouble = decoder_.device().CounterTrouble(); !trouble.empty())
    notes["nvml"] = std::move(trouble);
  CopyDebugHandles();
  CopyThreadNames();
  if (notes != context_.trace.processes()[context_.process].notes) {
    context_.trace.EditProcess(context_.process).notes = std::move(notes);
  }
}

void Recording::Flush() {
  decoder_.Flush();
  CopyNotes();
}

void Recording::Finish() {
  Close();
  decoder_.Finish();
  CopyNotes();
  context_.trace.EditProcess(context_.process).end = context_.clock.ToTime(context_.closed);
}

}  // namespace tracerd
