// Any bytes as the memory of a Python process. A file stands in for /proc/PID/mem.
#include "base/text.h"
#include "probes/python_reader.h"
#include "tests/fuzz/fuzz_target.h"

namespace tracerd::fuzz {
namespace {

constexpr size_t kPage = 4096;
constexpr uint64_t kRuntime = kPage;  // where the input lies, since address 0 is never read

std::vector<probes::PythonThread> Sample(Input input) {
  const int minor = abi::kPythonOffsets[input.Take() % abi::kPythonOffsets.size()].minor;
  std::string memory = std::string(kRuntime, '\0').append(input.TakeBytes());
  memory.resize((memory.size() / kPage + 1) * kPage);
  const auto file = std::make_shared<UniqueFd>(MemoryFile(memory));
  probes::PythonReader reader =
      probes::PythonReader::For({0, file, kRuntime, static_cast<uint32_t>(minor)}).value();
  reader.ReadThreads();
  return reader.ReadThreads();  // with what it has remembered
}

// An interpreter with one thread, in a function that has called itself.
class FakeInterpreter {
 public:
  explicit FakeInterpreter(const abi::PythonOffsets& at) : at_(at) {
    const uint64_t interpreter = Allocate(128), thread = Allocate(192), code = AddCode();
    Set(kRuntime + at.runtime_interpreter, interpreter);
    const bool has_table = at.interpreter_threads == abi::kAbsent;
    if (has_table) Set(kRuntime + abi::kRuntimeThreadsOffset, 8);
    Set(interpreter + (has_table ? 8 : at.interpreter_threads), thread);
    Set(thread + at.thread_id, kRuntime);  // as good a tid as it is a pthread_t
    uint64_t frame = AddFrame(code, AddFrame(code, 0));
    if (at.cframe_frame != abi::kAbsent) {
      const uint64_t cframe = Allocate(16);
      Set(cframe + at.cframe_frame, std::exchange(frame, cframe));
    }
    Set(thread + at.thread_frame, frame);
  }

  const std::string& memory() const { return memory_; }

 private:
  uint64_t Allocate(size_t size) {
    memory_.append(size, '\0');
    return kRuntime + memory_.size() - size;
  }
  void SetBytes(uint64_t address, std::string_view bytes) {
    bytes.copy(&memory_[address - kRuntime], bytes.size());
  }
  void Set(uint64_t address, uint64_t value) { SetBytes(address, Pack(value)); }

  uint64_t AddSized(std::string_view bytes, int data_offset) {
    const uint64_t object = Allocate(data_offset + 16);
    Set(object + abi::kObjectSize, bytes.size());
    Set(object + abi::kTextState, 0x64);  // compact ASCII
    SetBytes(object + data_offset, bytes);
    return object;
  }

  uint64_t AddCode() {
    const uint64_t code = Allocate(216), type = Allocate(40);
    Set(code + abi::kObjectType, type);
    Set(code + abi::kObjectSize, 8);
    Set(type + abi::kTypeName, type + 32);
    SetBytes(type + 32, "code");
    Set(code + at_.code_first_line, 7);
    Set(code + at_.code_file, AddSized("job.py", at_.ascii_data));
    Set(code + at_.code_name, AddSized("train", at_.ascii_data));
    Set(code + at_.code_lines, AddSized("\xd8\x01\x02\xe9\x44\x01", abi::kBytesData));
    return code;
  }

  uint64_t AddFrame(uint64_t code, uint64_t caller) {
    const uint64_t frame = Allocate(104);
    Set(frame + at_.frame_code, code);
    Set(frame + at_.frame_caller, caller);
    Set(frame + at_.frame_instruction,
        at_.code_instructions != abi::kAbsent ? code + at_.code_instructions + 2 : 1);
    return frame;
  }

  abi::PythonOffsets at_;
  // _PyRuntime. 3.10 finds the tid in it, so it is not blank where nothing else lies.
  std::string memory_ = std::string(704, '\0') + std::string(64, '\1') + std::string(64, '\0');
};

}  // namespace

void FuzzOne(Input input) {
  const std::vector<probes::PythonThread> threads = Sample(input);
  REQUIRE(threads.size() <= 4096);
  for (const probes::PythonThread& thread : threads) {
    REQUIRE(thread.frames.size() <= 256);
    for (const probes::SampledFrame& frame : thread.frames) {
      REQUIRE(frame.function->name == ToValidUtf8(frame.function->name));
      REQUIRE(frame.function->name.size() <= 4 * 4096 && frame.function->file.size() <= 4 * 4096);
    }
  }
}

std::vector<std::string> Seeds() {
  std::vector<std::string> seeds;
  for (const abi::PythonOffsets& offsets : abi::kPythonOffsets) {
    seeds.push_back(static_cast<char>(seeds.size()) + FakeInterpreter(offsets).memory());
    const probes::PythonThread thread = Sample(Input(seeds.back())).at(0);
    REQUIRE(thread.frames.size() == 2 && thread.frames[1].function->name == "train");
  }
  return seeds;
}

}  // namespace tracerd::fuzz
