#include "daemon/agents/agent_recording.h"

#include <fmt/format.h>

#include "base/text.h"
#include "trace/model/notes.h"

namespace tracerd::agents {
namespace {

// Many handles can share one long text in the dictionary, and each gets a copy.
constexpr size_t kMaxHandleBytes = size_t{16} << 20;
// A process's description is stored whole at each change.
constexpr size_t kMaxDeclarations = 1024;
constexpr size_t kMaxDeclaredBytes = size_t{256} << 10;
constexpr size_t kMaxRoleOrUnitBytes = 64;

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

AgentRecording::AgentRecording(AgentConnection& agent, const abi::Window& window,
                               model::TraceBuilder& trace, uint32_t process,
                               const decode::HostClock& clock, int64_t epoch_offset)
    : agent_(agent),
      window_(window),
      context_{trace,
               process,
               window.sources,
               window.step_on[0] != '\0',
               decode::IdTranslator(agent.dictionary(), trace),
               decode::StampConverter(clock, agent.clock(), agent.untrusted_hello().epoch_offset_ns,
                                      epoch_offset)},
      decoder_(context_),
      coverage_(agent, context_),
      // A process that was born with the window may have run well ahead of its hello.
      steps_at_join_(agent.FindSlot(window.capture) != nullptr ? 0 : agent.steps()) {
  agent.AddRecording(this);
}

bool AgentRecording::HasStepped() const {
  return agent_.steps() != steps_at_join_ &&
         (!context_.has_named_steps || agent_.step_rule() >= StepRule::kNamed);
}

bool AgentRecording::IsWaitingToOpen() const {
  return !has_opened() && agent_.FindSlot(window_.capture) != nullptr;
}

std::vector<abi::Window> AgentRecording::WantedWindows() const {
  if (has_closed()) return {};
  if (detail_ && detail_->window().capture != 0) return {window_, detail_->window()};
  return {window_};
}

void AgentRecording::Close() {
  if (has_closed()) return;
  context_.clock.Refresh();
  context_.closed = context_.clock.Now();
  agent_.MarkScheduleStale();
}

void AgentRecording::Describe(probes::Request& request) {
  // A stamp's time moves by nanoseconds as the clock learns more, so the start is converted once.
  if (request.window.start == model::kMaxTime)
    request.window.start = context_.TimeOrNever(context_.opened);
  request.window.end = std::min(request.window.end, context_.TimeOrNever(context_.closed));
  for (const uint32_t index : decoder_.device().used_devices()) {
    if (const abi::DeviceEntry* device = agent_.dictionary().FindDevice(index))
      request.gpus[index] = device->uuid;
  }
}

void AgentRecording::BeginPass() {
  // A slot is only ever reused for a window that the daemon has closed.
  if (const abi::WindowSlot* slot = agent_.FindSlot(window_.capture);
      slot != nullptr && counts_drops_) {
    const uint64_t opened = slot->opened.load();
    const uint64_t closed = slot->closed.load();
    if (opened != 0 && opened <= context_.closed) {
      if (!has_opened()) context_.opened = opened;
      coverage_.SetOpened(opened);
    }
    if (closed != 0 && closed < context_.closed) {
      context_.closed = closed;
      agent_.MarkScheduleStale();
    }
  }
  context_.clock.Refresh();
  if (detail_) detail_->Follow();
  if (counts_drops_) decoder_.UpdateWindow();
}

void AgentRecording::AddRecords(const decode::RingOwner& owner, std::span<const abi::Word> words) {
  if (has_opened() && !decoder_.Decode(owner, words)) NoteCorruption();
}

void AgentRecording::AddDropped(const decode::RingOwner& owner, uint64_t events) {
  if (!has_opened() || !counts_drops_) return;
  context_.AddLoss("the daemon fell behind and the ring was full", std::to_string(owner.tid),
                   events);
}

void AgentRecording::AddLoss(abi::Loss cause, uint64_t events) {
  const bool is_device = cause == abi::Loss::kDeviceDropped || cause == abi::Loss::kDeviceUntimed;
  // CUPTI reports late, so its losses count until the end.
  const bool counts = is_device ? (window_.sources & kDeviceSources) != 0 : counts_drops_;
  if (has_opened() && counts) context_.AddLoss(kLossCauses[static_cast<size_t>(cause)], "", events);
}

void AgentRecording::EndPass() {
  decoder_.MatchEndsAcrossThreads();
  coverage_.Update();
  if (has_closed()) counts_drops_ = false;
}

// The job may describe a handle before or after it uses it.
void AgentRecording::CopyDebugHandles() {
  const decode::DictionaryCopy& dictionary = agent_.dictionary();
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

void AgentRecording::CopyThreadNames() {
  constexpr size_t kMaxNames = 4096;
  std::map<std::string, std::string> names;
  for (const auto& [tid, name] : agent_.dictionary().thread_names()) {
    if (names.size() == kMaxNames) break;
    names[std::to_string(tid)] = ToValidUtf8(agent_.dictionary().Name(name).substr(0, 256));
  }
  if (names != context_.trace.processes()[context_.process].thread_names) {
    context_.trace.EditProcess(context_.process).thread_names = std::move(names);
  }
}

void AgentRecording::CopyDeclarations() {
  const decode::DictionaryCopy& dictionary = agent_.dictionary();
  const auto text = [&](uint32_t id, size_t most) {
    return ToValidUtf8(dictionary.Find(id, abi::EntryKind::kName).value_or("").substr(0, most));
  };
  while (declarations_read_ < dictionary.declarations().size() && !has_left_out_declarations_) {
    const abi::DeclarationEntry entry = dictionary.declarations()[declarations_read_++];
    const std::string name = text(entry.name, abi::kMaxNameBytes);
    const model::Declaration stated{text(entry.role, kMaxRoleOrUnitBytes),
                                    text(entry.unit, kMaxRoleOrUnitBytes)};
    if (name.empty() || stated == model::Declaration{}) continue;
    auto& declared = context_.trace.EditProcess(context_.process).declared;
    if (!declared.contains(name)) {
      declared_bytes_ += name.size();
      has_left_out_declarations_ =
          declared.size() >= kMaxDeclarations || declared_bytes_ > kMaxDeclaredBytes;
      if (has_left_out_declarations_) return;
    }
    model::Declaration& kept = declared[name];
    if (kept.role.empty()) kept.role = stated.role;
    if (kept.unit.empty()) kept.unit = stated.unit;
  }
}

std::string AgentRecording::NoteOnDevice() const {
  if (!context_.Wants(kDeviceSources)) return {};
  if (!context_.Wants(kSourceGpu) && agent_.untrusted_hello().version.minor == 0)
    return "the process's agent is too old for this source; record gpu, or upgrade it";
  std::string all;
  for (const SourceSet source : {kSourceKernels, kSourceGpu}) {
    if (const uint32_t note = agent_.NoteOn(source); note != 0)
      model::AddNote(all, ToValidUtf8(agent_.dictionary().Name(note)));
  }
  for (const std::string& note : decoder_.device().notes()) model::AddNote(all, note);
  return all;
}

std::map<std::string, std::string> AgentRecording::Notes() const {
  std::map<std::string, std::string> notes;
  for (const SourceInfo& source : kSources) {
    const uint32_t note = agent_.NoteOn(source.bit);
    if (note == 0 || (window_.sources & source.bit & ~kDeviceSources) == 0) continue;
    notes[std::string(source.name)] = ToValidUtf8(agent_.dictionary().Name(note));
  }
  if (std::string note = NoteOnDevice(); !note.empty())
    notes[context_.Wants(kSourceGpu) ? "gpu" : "kernels"] = std::move(note);
  if (agent_.untrusted_header().names_refused.load() != 0) {
    notes["names"] =
        "the process has used up its 8 MiB for names and stacks, so new ones are \"(unnamed)\"; "
        "give a span its ids and counts as attributes, as in span(\"request\", id=17), and not in "
        "its name";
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
  if (context_.has_cut_attributes) {
    notes["attributes"] =
        "some are left out or cut short; give a span at most 16, with keys of up to 64 bytes, and "
        "numbers, bools or texts of up to 256 bytes as values";
  }
  if (has_left_out_declarations_) {
    notes["declarations"] =
        "there are more than 1,024 or their names take more than 256 KiB, so the later ones are "
        "left out; declare only the names that the job uses";
  }
  if (handle_bytes_ > kMaxHandleBytes) {
    notes["debug handles"] =
        "their descriptions take more than 16 MiB, so some are left out; pass them with "
        "--debug-info";
  }
  if (const uint64_t entries = agent_.dictionary().unknown_entries();
      entries != 0 || context_.unknown_records != 0) {
    notes["protocol"] =
        DescribeSkipped(context_.unknown_records, entries, agent_.untrusted_hello().version);
  }
  if (context_.clock.is_unreliable()) {
    notes["clock"] =
        "the process stamps events with the TSC, which the kernel no longer trusts, so times may "
        "be wrong; restart the job, which then takes the kernel's clock";
  }
  if (is_corrupt_) notes["events"] = "the process overwrote its shared memory, so some are missing";
  return notes;
}

void AgentRecording::CopyDescriptions() {
  CopyDebugHandles();
  CopyThreadNames();
  CopyDeclarations();
}

void AgentRecording::Flush() {
  decoder_.Flush();
  CopyDescriptions();
}

void AgentRecording::Finish() {
  decoder_.Finish();
  CopyDescriptions();
}

}  // namespace tracerd::agents
