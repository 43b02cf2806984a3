#include "probes/native_reader.h"

#include <elfutils/libdwfl.h>
#include <fcntl.h>

#include <algorithm>
#include <chrono>
#include <map>

#include "base/demangle.h"
#include "base/text.h"
#include "probes/thread_state.h"
#include "trace/model/code_roles.h"

namespace tracerd::probes {
namespace {

using Clock = std::chrono::steady_clock;
using Function = std::shared_ptr<const SampledFunction>;

constexpr size_t kMaxFrames = 256;
constexpr size_t kMaxNameBytes = 512;
constexpr std::chrono::seconds kRescanPeriod(1);

// Without the parameters, which are most of its length.
std::string FunctionName(const char* symbol) {
  std::string name = Demangle(symbol);
  int depth = 0;
  for (size_t at = name.rfind(')') + 1; at-- > 0;) {
    depth += name[at] == ')' ? 1 : name[at] == '(' ? -1 : 0;
    if (depth != 0) continue;
    name.resize(at);
    break;
  }
  return ToValidUtf8(name.substr(0, std::min(name.find('@'), kMaxNameBytes)));
}

std::string FileOf(Dwfl_Module* module) {
  const char* name =
      dwfl_module_info(module, nullptr, nullptr, nullptr, nullptr, nullptr, nullptr, nullptr);
  return name != nullptr ? ToValidUtf8(name) : "";
}

// Calls `visit(name, address, symbol)` for each that the module defines.
template <typename Visit>
void ForEachSymbol(Dwfl_Module* module, Visit visit) {
  for (int index = dwfl_module_getsymtab(module); index-- > 1;) {
    GElf_Sym symbol;
    GElf_Addr address = 0;
    const char* name =
        dwfl_module_getsym_info(module, index, &symbol, &address, nullptr, nullptr, nullptr);
    if (name != nullptr && symbol.st_shndx != SHN_UNDEF) visit(name, address, symbol);
  }
}

// libdw's own look-up goes through every symbol, and libtorch has half a million.
class SymbolIndex {
 public:
  explicit SymbolIndex(Dwfl_Module* module) : file_(FileOf(module)) {
    ForEachSymbol(module, [&](const char* name, uint64_t address, const GElf_Sym& symbol) {
      if (GELF_ST_TYPE(symbol.st_info) == STT_FUNC)
        entries_.push_back({address, symbol.st_size, name});
    });
    std::ranges::sort(entries_, {}, &Entry::address);
  }

  const Function& At(uint64_t address) {
    const auto after = std::ranges::upper_bound(entries_, address, {}, &Entry::address);
    const bool is_inside =
        after != entries_.begin() && address - after[-1].address < after[-1].size;
    const char* name = is_inside ? after[-1].name : "";
    Function& function = functions_[name];
    if (!function) {
      function = std::make_shared<SampledFunction>(
          SampledFunction{file_, is_inside ? FunctionName(name) : "(no symbol)", true});
    }
    return function;
  }

 private:
  struct Entry {
    uint64_t address;
    uint64_t size;
    const char* name;
  };

  std::string file_;
  std::vector<Entry> entries_;
  std::map<const char*, Function> functions_;
};

}  // namespace

class NativeReader::Session {
 public:
  explicit Session(SampleTarget target) : target_(std::move(target)) { Rescan(); }

  absl::StatusOr<std::vector<SampledFrame>> ReadStack(uint32_t tid, bool above_python) {
    ASSIGN_OR_RETURN(state_, ReadThreadState(target_, tid));
    if (dwfl_pid(dwfl_.get()) < 0 &&
        !dwfl_attach_state(dwfl_.get(), nullptr, target_.pid, &kThreadCallbacks, this)) {
      return ExplainDenial(target_.pid);
    }
    frames_.clear();
    stops_at_python_ = above_python;
    dwfl_getthread_frames(dwfl_.get(), static_cast<pid_t>(tid), OnFrame, this);
    if (std::exchange(has_unknown_code_, false) && Clock::now() - scanned_ > kRescanPeriod)
      Rescan();
    return std::vector(frames_.rbegin(), frames_.rend());
  }

  template <typename Predicate>
  std::optional<Symbol> FindSymbol(std::string_view wanted, const Predicate& is_in_file) const {
    std::optional<Symbol> found;
    for (Dwfl_Module* module : modules_) {
      const std::string file = FileOf(module);
      if (found || !is_in_file(file)) continue;
      ForEachSymbol(module, [&](std::string_view name, uint64_t address, const GElf_Sym& symbol) {
        if (name.substr(0, name.find('@')) == wanted) found = {address, symbol.st_size, file};
      });
    }
    return found;
  }

  std::string Executable() const {
    std::error_code ignored;
    return std::filesystem::read_symlink(ProcPath("/exe"), ignored);
  }

 private:
  std::string ProcPath(const std::string& rest) const {
    return "/proc/" + std::to_string(target_.pid) + rest;
  }

  // Modules that are still there keep what libdw has read of them.
  void Rescan() {
    scanned_ = Clock::now();
    dwfl_report_begin(dwfl_.get());
    dwfl_linux_proc_report(dwfl_.get(), target_.pid);
    dwfl_report_end(
        dwfl_.get(),
        [](Dwfl_Module* module, void* /*data*/, const char* /*name*/, Dwarf_Addr /*base*/,
           void* session) {
          static_cast<Session*>(session)->symbols_.erase(module);
          return int{DWARF_CB_OK};
        },
        this);
    modules_.clear();
    dwfl_getmodules(
        dwfl_.get(),
        [](Dwfl_Module* module, void** data, const char* /*name*/, Dwarf_Addr /*base*/,
           void* session) {
          static_cast<Session*>(*data = session)->modules_.push_back(module);
          return int{DWARF_CB_OK};
        },
        this, 0);
  }

  // Through the process's own root, for one in a container. It may have mapped a device.
  static int FindElf(Dwfl_Module* module, void** data, const char* name, Dwarf_Addr base,
                     char** file, Elf** elf) {
    if (name[0] != '/' || *data == nullptr || std::string_view(name).ends_with(" (deleted)")) {
      return dwfl_linux_proc_find_elf(module, data, name, base, file, elf);
    }
    const std::string path = static_cast<Session*>(*data)->ProcPath("/root") + name;
    std::error_code ignored;
    return std::filesystem::is_regular_file(path, ignored)
               ? open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK)
               : -1;
  }

  static bool ReadWord(Dwfl* /*dwfl*/, Dwarf_Addr address, Dwarf_Word* word, void* session) {
    const Session& self = *static_cast<Session*>(session);
    const uint64_t offset = address - self.StackPointer();
    if (offset < self.state_.stack.size() && self.state_.stack.size() - offset >= sizeof(*word)) {
      std::memcpy(word, &self.state_.stack[offset], sizeof(*word));
      return true;
    }
    return pread(self.target_.memory->get(), word, sizeof(*word), static_cast<off_t>(address)) ==
           sizeof(*word);
  }

  uint64_t StackPointer() const { return state_.registers[ThreadState::kStackPointer].value_or(0); }

  // /proc does not give it. Code that keeps one has a pointer up the stack, and then a return
  // address, where it points. Other code does not ask for it.
  uint64_t GuessFramePointer() const {
    std::array<uint64_t, 2> pair{};
    for (size_t at = 0; at + sizeof(pair) <= state_.stack.size(); at += sizeof(uint64_t)) {
      std::memcpy(pair.data(), &state_.stack[at], sizeof(pair));
      const uint64_t here = StackPointer() + at;
      if (here % 16 == 0 && pair[0] > here && pair[0] - here < state_.stack.size() &&
          ModuleAt(pair[1]) != nullptr)
        return here;
    }
    return 0;
  }

  Dwfl_Module* ModuleAt(uint64_t address) const {
    Dwfl_Module* module = dwfl_addrmodule(dwfl_.get(), address);
    Dwarf_Addr end = 0;
    dwfl_module_info(module, nullptr, nullptr, &end, nullptr, nullptr, nullptr, nullptr);
    return address < end ? module : nullptr;
  }

  static bool SetRegisters(Dwfl_Thread* thread, void* session) {
    Session& self = *static_cast<Session*>(session);
    auto& registers = self.state_.registers;
    if (!registers[ThreadState::kFramePointer])
      registers[ThreadState::kFramePointer] = self.GuessFramePointer();
    for (int number = 0; number < std::ssize(registers); ++number) {
      const Dwarf_Word value = registers[number].value_or(0);
      dwfl_thread_state_registers(thread, number, 1, &value);
    }
    return true;
  }

  static int OnFrame(Dwfl_Frame* frame, void* session) {
    Session& self = *static_cast<Session*>(session);
    Dwarf_Addr address = 0;
    bool is_innermost = false;
    if (!dwfl_frame_pc(frame, &address, &is_innermost)) return DWARF_CB_ABORT;
    if (!is_innermost) --address;  // into the call, from its return address
    Dwfl_Module* module = self.ModuleAt(address);
    self.has_unknown_code_ = module == nullptr;
    if (module == nullptr) return DWARF_CB_ABORT;
    const Function& function = self.symbols_.try_emplace(module, module).first->second.At(address);
    if (self.stops_at_python_ && function->name.starts_with("_PyEval_EvalFrameDefault"))
      return DWARF_CB_ABORT;
    self.frames_.push_back({function, 0});
    return self.frames_.size() < kMaxFrames ? DWARF_CB_OK : DWARF_CB_ABORT;
  }

  // Debug files are looked for by build id alone: libdw's usual search can go to the network.
  static constexpr Dwfl_Callbacks kFileCallbacks = {FindElf, dwfl_build_id_find_debuginfo, nullptr,
                                                    nullptr};
  static constexpr Dwfl_Thread_Callbacks kThreadCallbacks = {
      [](Dwfl* /*dwfl*/, void* /*session*/, void** /*thread*/) { return 0; },
      [](Dwfl* /*dwfl*/, pid_t /*tid*/, void* session, void** thread) {
        return (*thread = session) != nullptr;
      },
      ReadWord,
      SetRegisters,
      nullptr,
      nullptr};

  SampleTarget target_;
  std::unique_ptr<Dwfl, void (*)(Dwfl*)> dwfl_{dwfl_begin(&kFileCallbacks), dwfl_end};
  std::vector<Dwfl_Module*> modules_;
  std::map<Dwfl_Module*, SymbolIndex> symbols_;
  Clock::time_point scanned_;

  // Of the stack that is being read.
  ThreadState state_;
  std::vector<SampledFrame> frames_;  // innermost first
  bool stops_at_python_ = false;
  bool has_unknown_code_ = false;
};

NativeReader::NativeReader(SampleTarget target)
    : session_(std::make_unique<Session>(std::move(target))) {}

NativeReader::~NativeReader() = default;

absl::StatusOr<std::vector<SampledFrame>> NativeReader::ReadStack(uint32_t tid, bool above_python) {
  return session_->ReadStack(tid, above_python);
}

std::optional<NativeReader::Symbol> NativeReader::FindPythonSymbol(const char* name) {
  return session_->FindSymbol(name, [executable = session_->Executable()](const std::string& file) {
    return file == executable || file.find("/libpython") != std::string::npos;
  });
}

std::optional<NativeReader::Symbol> NativeReader::FindLibcSymbol(const char* name) {
  return session_->FindSymbol(
      name, [](const std::string& file) { return model::Matches(file, kLibcFiles); });
}

}  // namespace tracerd::probes
