#include "daemon/agents/recording.h"

#include <fmt/format.h>

#include <bit>

#include "base/text.h"

namespace tracerd::agents {
namespace {

constexpr SourceSet kDetailSources = kSourceSpans | kSourceOps | kSourceStacks;
// Many handles can share one long text in the dictionary, and each gets a copy.
constexpr size_t kMaxHandleBytes = size_t{16} << 20;

constexpr std::array<const char*, static_cast<size_t>(abi::Loss::kCount)> kLossCauses = {
    "no ring was free for the thread",
    "a signal handler interrupted another event",
    "CUPTI had no free buffer",
    "CUPTI gave no usable times",
    "too many allocations were alive at once",
};

std::string DescribeSkipped(uint64_t records, uint64_t entries, abi::Version agent) {
  const abi::Version daemon = abi::kAbiVersion;
  const std::string cause =
      agent.minor > daemon.minor
          ? fmt::format(
                "the agent speaks version {}.{} and the daemon {}.{}, so upgrade tracerd "
                "on the host to record them",
                agent.major, agent.minor, daemon.major, daemon.minor)
          : "the agent's version has no such kinds, so look for stray writes in the process";
  return fmt::format("skipped {} and {} dictionary {} of unknown kinds; {}",
                     Plural(records, "record"), FormatCount(entries),
                     entries == 1 ? "entry" : "entries", cause);
}

}  // namespace

Recording::Recording(TracedProcess& process, const abi::Window& window, model::TraceBuilder& trace,
                     const decode::HostClock& clock, int64_t epoch_offset, uint32_t sample_rate_hz)
    : process_(process),
      window_(window),
      context_{trace,
               trace.AddProcess(process.description()),
               window.sources,
               window.step_on[0] != '\0',
               decode::IdTranslator(process.dictionary(), trace),
               decode::StampConverter(clock, process.clock(),
                                      process.untrusted_hello().epoch_offset_ns, epoch_offset)},
      decoder_(context_),
      // A process that was born with the window may have run well ahead of its hello.
      steps_at_join_(FindSlot(window.capture) != nullptr ? 0 : process.steps()),
      epoch_offset_(epoch_offset),
      sample_rate_hz_(sample_rate_hz),
      samples_(trace, context_.process, epoch_offset) {
  process.AddRecording(this);
}

const abi::WindowSlot* Recording::FindSlot(uint64_t capture) const {
  for (const abi::WindowSlot& slot : process_.untrusted_header().windows) {
    if (slot.capture.load() == capture) return &slot;
  }
  return nullptr;
}

bool Recording::HasStepped() const {
  return process_.steps() != steps_at_join_ &&
         (!context_.has_named_steps || process_.step_rule() >= StepRule::kNamed);
}

Recording::~Recording() { process_.RemoveRecording(this); }

void Recording::OpenNow() {
  if (std::exchange(window_.open_now, 1) == 0) process_.MarkScheduleStale();
}

void Recording::Close() {
  if (has_closed()) return;
  context_.clock.Refresh();
  context_.closed = context_.clock.Now();
  process_.MarkScheduleStale();
}

void Recording::CopyIdentity() {
  const model::Process& who = process_.description();
  model::Process& recorded = context_.trace.EditProcess(context_.process);
  recorded.rank = who.rank;
  recorded.world_size = who.world_size;
  recorded.worker = who.worker;
}

uint32_t Recording::SampleRate() const {
  return (window_.sources & kSourceSamples) != 0 && has_opened() && !has_closed() ? sample_rate_hz_
                                                                                  : 0;
}

void Recording::MakeFlightRecording(std::function<void(const probes::Sampling&)> on_sampling) {
  on_sampling_ = std::move(on_sampling);
  if (!context_.Wants(kSourceOps)) context_.ops_from = UINT64_MAX;
  context_.sources |= kDetailSources;
}

void Recording::RequestDetail(uint64_t skip_steps, uint64_t steps) {
  // A slot of an earlier daemon's may still be there, so the clock makes the number new.
  const uint64_t capture = context_.clock.Now() * 2 + abi::kFlightWindow;
  detail_ = {
      .capture = capture, .sources = kDetailSources, .skip_steps = skip_steps, .steps = steps};
  context_.ops_from = context_.ops_to = UINT64_MAX;
  process_.MarkScheduleStale();
}

void Recording::WithdrawDetail() {
  detail_ = {};
  context_.ops_to = std::min(context_.ops_to, context_.clock.Now());
  process_.MarkScheduleStale();
}

void Recording::FollowDetail() {
  const abi::WindowSlot* slot = detail_.capture != 0 ? FindSlot(detail_.capture) : nullptr;
  if (slot == nullptr) return;
  const uint64_t closed = slot->closed.load();
  if (const uint64_t opened = slot->opened.load(); opened != 0) context_.ops_from = opened;
  if (closed == 0) return;
  context_.ops_to = closed;
  detail_ = {};  // the agent hears of it with the next request
}

std::pair<int64_t, int64_t> Recording::DetailTimes() {
  const auto time = [&](uint64_t stamp) {
    return stamp != UINT64_MAX ? context_.clock.ToTime(stamp) : model::kMaxTime;
  };
  return {time(context_.ops_from), time(context_.ops_to)};
}

void Recording::AddSampling(const probes::Sampling& sampling) {
  const int64_t time = sampling.time + epoch_offset_;
  if ((window_.sources & kSourceSamples) == 0 || !has_opened() ||
      time < context_.clock.ToTime(context_.opened) ||
      (has_closed() && time > context_.clock.ToTime(context_.closed))) {
    return;
  }
  model::Process& process = context_.trace.EditProcess(context_.process);
  process.samples += sampling.threads.size();
  process.torn_samples += sampling.torn.size();
  if (sampling.usage) samples_.AddUsage(sampling.time, *sampling.usage);
  if (on_sampling_) return on_sampling_(sampling);
  runs_.Add(sampling, [&](const probes::SampleRun& run) { samples_.AddRun(run); });
}

void Recording::BeginPass() {
  // A slot is only ever reused for a window that the daemon has closed.
  if (const abi::WindowSlot* slot = FindSlot(window_.capture); slot != nullptr && counts_drops_) {
    const uint64_t opened = slot->opened.load();
    const uint64_t closed = slot->closed.load();
    if (opened != 0 && opened <= context_.closed && !has_opened()) context_.opened = opened;
    if (closed != 0 && closed < context_.closed) {
      context_.closed = closed;
      process_.MarkScheduleStale();
    }
  }
  context_.clock.Refresh();
  FollowDetail();
  if (counts_drops_) decoder_.UpdateWindow();
}

void Recording::AddRecords(const decode::RingOwner& owner, std::span<const abi::Word> words) {
  if (has_opened() && !decoder_.Decode(owner, words)) NoteCorruption();
}

void Recording::AddDropped(const decode::RingOwner& owner, uint64_t events) {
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
  const decode::DictionaryCopy& dictionary = process_.dictionary();
  absl::erase_if(context_.undescribed_handles, [&](int64_t handle) {
    const abi::HandleEntry* entry = dictionary.FindHandle(handle);
    if (entry == nullptr) return false;
    if (handle_bytes_ > kMaxHandleBytes) return true;
    const model::OriginText origin{ToValidUtf8(dictionary.Name(entry->modules)),
                                   ToValidUtf8(dictionary.Name(entry->stack))};
    const std::string key = std::to_string(handle);
    if (!context_.trace.processes()[context_.process].debug_handles.contains(key)) {
      context_.trace.EditProcess(context_.process).debug_handles[key] = origin;
      handle_bytes_ += origin.module.size() + origin.stack_trace.size();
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
  if (context_.has_cut_open_spans) {
    notes["open spans"] =
        "too many were open to match their ends, so they are marked as cut; end each span that "
        "is begun";
  }
  if (context_.has_left_out_args) {
    notes["arguments"] =
        "they came to more text than any op's should, so some are left out; record without shapes "
        "and graph";
  }
  CopyDebugHandles();
  if (handle_bytes_ > kMaxHandleBytes) {
    notes["debug handles"] =
        "their descriptions take more than 16 MiB, so some are left out; pass them with "
        "--debug-info";
  }
  if (const uint64_t entries = process_.dictionary().unknown_entries();
      entries != 0 || context_.unknown_records != 0) {
    notes["protocol"] =
        DescribeSkipped(context_.unknown_records, entries, process_.untrusted_hello().version);
  }
  if (is_corrupt_) notes["events"] = "the process overwrote its shared memory, so some are missing";
  if (std::string trouble = decoder_.device().CounterTrouble(); !trouble.empty())
    notes["nvml"] = std::move(trouble);
  if ((window_.sources & kSourceSamples) != 0 && !process_.sample_target().memory) {
    notes["samples"] = "the process cannot open /proc/self/mem; mount /proc, and leave it dumpable";
  }
  if ((window_.sources & kSourceNative) != 0 && !process_.native_trouble().empty()) {
    notes["native"] = process_.native_trouble();
  }
  CopyThreadNames();
  if (notes != context_.trace.processes()[context_.process].notes) {
    context_.trace.EditProcess(context_.process).notes = std::move(notes);
  }
}

void Recording::FlushSamples() {
  for (const auto& [tid, run] : runs_.open()) samples_.AddRun(run);
  runs_.Clear();
  samples_.Flush();
}

void Recording::Flush() {
  decoder_.Flush();
  FlushSamples();
  CopyNotes();
}

void Recording::Finish() {
  Close();
  decoder_.Finish();
  FlushSamples();
  CopyNotes();
  context_.trace.EditProcess(context_.process).end = context_.clock.ToTime(context_.closed);
}

}  // namespace tracerd::agents
