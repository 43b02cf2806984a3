#include "probes/python_reader.h"

#include <absl/container/flat_hash_set.h>

#include <bit>

#include "base/text.h"
#include "proto/utf8.h"
#include "trace/model/origin_text.h"

namespace tracerd::probes {
namespace {

constexpr size_t kMaxThreads = 4096;
constexpr size_t kMaxFrames = 256;  // the innermost are kept
constexpr size_t kMaxTextLength = 4096;
constexpr size_t kMaxLineTableBytes = 1U << 20;
constexpr size_t kMaxCodeBytes = 4U << 20;
constexpr int kTries = 12;
constexpr int kSightingsOfNewRoot = 8;
constexpr int kFrameState310 = 108;  // f_state
constexpr uint8_t kFrameIsExecuting = 0;

// Where glibc keeps the tid in what a pthread_t points to.
#ifdef __aarch64__
constexpr int kPthreadTid = 208;
#else
constexpr int kPthreadTid = 720;
#endif

}  // namespace

std::optional<PythonReader> PythonReader::For(const SampleTarget& target) {
  const abi::PythonOffsets* offsets = abi::FindPythonOffsets(target.python_minor);
  if (offsets == nullptr || target.python_runtime == 0 || !target.memory) return std::nullopt;
  return PythonReader(target, *offsets);
}

uint64_t PythonReader::FirstThreadState() {
  const uint64_t interpreter = memory_.Read(runtime_ + offsets_.runtime_interpreter);
  const uint64_t threads = offsets_.interpreter_threads != abi::kAbsent
                               ? offsets_.interpreter_threads
                               : memory_.Read(runtime_ + abi::kRuntimeThreadsOffset);
  return interpreter != 0 ? memory_.Read(interpreter + threads) : 0;
}

uint32_t PythonReader::TidOf(uint64_t state) {
  const uint64_t id = memory_.Read(state + offsets_.thread_id);
  return offsets_.minor == 10 && id != 0 ? memory_.Read<uint32_t>(id + kPthreadTid) : id;
}

bool PythonReader::HoldsGil(uint64_t state) {
  return offsets_.runtime_running != abi::kAbsent
             ? memory_.Read(runtime_ + offsets_.runtime_running) == state
             : (memory_.Read<uint32_t>(state + offsets_.thread_status) & abi::kThreadIsActive) != 0;
}

std::vector<PythonThread> PythonReader::ReadThreads() {
  if (code_bytes_ > kMaxCodeBytes) {
    code_.clear();
    code_bytes_ = 0;
  }
  if (roots_.size() > kMaxThreads) roots_.clear();
  std::vector<PythonThread> threads;
  memory_.Refresh();
  uint64_t state = FirstThreadState();
  // The list changes as it is read, and can seem to run in a circle.
  absl::flat_hash_set<uint64_t> seen;
  while (state != 0 && seen.size() < kMaxThreads && seen.insert(state).second) {
    memory_.Refresh();
    const uint64_t next = memory_.Read(state + abi::kThreadNext);
    PythonThread thread{TidOf(state), HoldsGil(state), false, {}, state};
    if (thread.tid != 0) {
      thread.is_torn = !ReadWholeStack(state, thread);
      threads.push_back(std::move(thread));
    }
    state = next;
  }
  return threads;
}

bool PythonReader::ReadWholeStack(uint64_t state, PythonThread& thread) {
  const SampledFunction*& known_root = roots_[thread.tid];
  const SampledFunction* new_root = nullptr;
  int sightings = 0;
  for (int failures = 0; failures < kTries; memory_.Refresh()) {
    if (!ReadFrames(state, thread.frames)) {
      ++failures;
      continue;
    }
    const bool has_root = !thread.frames.empty() && thread.frames.size() < kMaxFrames;
    if (!has_root) return true;
    const SampledFunction* root = thread.frames.front().function.get();
    if (std::exchange(new_root, root) != root && std::exchange(sightings, 0) != 0) ++failures;
    if (root != known_root && ++sightings < kSightingsOfNewRoot) continue;
    known_root = root;
    return true;
  }
  return false;
}

bool PythonReader::ReadFrames(uint64_t state, std::vector<SampledFrame>& frames) {
  uint64_t frame = memory_.Read(state + offsets_.thread_frame);
  if (frame != 0 && offsets_.cframe_frame != abi::kAbsent) {
    frame = memory_.Read(frame + offsets_.cframe_frame);
  }
  // The chain first, as it changes faster than the code objects do.
  std::vector<std::pair<uint64_t, uint64_t>> places;
  uint64_t landmark = 0;
  for (size_t steps = 0; frame != 0 && places.size() < kMaxFrames; ++steps) {
    // Frames that were reused between two reads can form a cycle, which Brent's method finds.
    if (frame == landmark || steps > 3 * kMaxFrames) return false;
    if (std::has_single_bit(steps)) landmark = frame;
    if (offsets_.frame_owner == abi::kAbsent ||
        memory_.Read<uint8_t>(frame + offsets_.frame_owner) < abi::kFirstInterpreterOwner) {
      places.emplace_back(memory_.Read(frame + offsets_.frame_code) & ~uint64_t{3},
                          memory_.Read(frame + offsets_.frame_instruction));
    }
    const uint64_t caller = memory_.Read(frame + offsets_.frame_caller);
    // In 3.10 a frame that has just returned has no caller, and so would pass for the outermost.
    if (caller == 0 && offsets_.minor == 10 &&
        memory_.Read<uint8_t>(frame + kFrameState310) != kFrameIsExecuting) {
      return false;
    }
    frame = caller;
  }
  frames.clear();
  for (auto place = places.rbegin(); place != places.rend(); ++place) {
    const auto [address, instruction] = *place;
    const Code* code = ReadCode(address);
    if (code == nullptr) return false;
    int64_t offset = int64_t{static_cast<int32_t>(instruction)} * 2;
    if (offsets_.code_instructions != abi::kAbsent) {
      offset = static_cast<int64_t>(instruction - address - offsets_.code_instructions);
      if (offset < -2 || offset / 2 > memory_.Read<int64_t>(address + abi::kObjectSize))
        return false;
    }
    // The file "__init__" is the interpreter's shim under a specialised constructor.
    if (code->function->file != "__init__")
      frames.push_back({code->function, code->lines.LineAt(offset)});
  }
  return !memory_.failed();
}

const PythonReader::Code* PythonReader::ReadCode(uint64_t address) {
  const uint64_t type = memory_.Read(address + abi::kObjectType);
  if (type != code_type_ || type == 0) {
    const std::string name = memory_.ReadBytes(memory_.Read(type + abi::kTypeName), sizeof("code"));
    if (name != std::string_view("code", sizeof("code"))) return nullptr;
    code_type_ = type;
  }
  const std::array<uint64_t, 4> identity = {
      memory_.Read(address + offsets_.code_file), memory_.Read(address + offsets_.code_name),
      memory_.Read(address + offsets_.code_lines),
      memory_.Read<uint32_t>(address + offsets_.code_first_line)};
  if (const auto known = code_.find(address);
      known != code_.end() && known->second.identity == identity) {
    return &known->second;
  }
  const auto [file_at, name_at, table_at, first_line] = identity;
  const std::optional<std::string> file = ReadText(file_at);
  const std::optional<std::string> name = ReadText(name_at);
  const uint64_t size = memory_.Read(table_at + abi::kObjectSize);
  if (!file || !name || code_bytes_ > 2 * kMaxCodeBytes) return nullptr;
  const std::string table =
      memory_.ReadBytes(table_at + abi::kBytesData, std::min(size, kMaxLineTableBytes));
  if (memory_.failed()) return nullptr;
  code_bytes_ += 256 + file->size() + name->size() + table.size();
  return &(code_[address] = {identity,
                             std::make_shared<SampledFunction>(
                                 SampledFunction{*file, *name, model::LooksLikeLibrary(*file)}),
                             LineTable(table, static_cast<int64_t>(first_line), offsets_.minor)});
}

std::optional<std::string> PythonReader::ReadText(uint64_t address) {
  const uint64_t length = std::min(memory_.Read(address + abi::kObjectSize), kMaxTextLength);
  const auto state = memory_.Read<uint32_t>(address + abi::kTextState);
  const uint32_t width = state >> 2 & 7;
  const bool is_compact = (state & 0x20) != 0;
  const bool is_ascii = (state & 0x40) != 0;
  if (width != 1 && width != 2 && width != 4) return std::nullopt;
  uint64_t data = address + (is_compact && is_ascii ? offsets_.ascii_data : offsets_.text_data);
  if (!is_compact) data = memory_.Read(data);  // as in a subclass of str
  const std::string units = memory_.ReadBytes(data, length * width);
  std::string text;
  for (size_t at = 0; at < units.size(); at += width) {
    uint32_t character = 0;
    std::memcpy(&character, &units[at], width);
    text += Utf8(character).text();
  }
  return ToValidUtf8(text);
}

}  // namespace tracerd::probes
