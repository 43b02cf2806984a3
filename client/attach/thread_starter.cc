#include "client/attach/thread_starter.h"

#include <elf.h>
#include <fmt/format.h>
#include <sys/syscall.h>

#include "probes/proc_files.h"
#include "probes/remote_memory.h"
#include "trace/model/code_roles.h"

#ifdef __x86_64__
// It is only ever copied. The addresses of kLibcFunctions and kPythonFunctions follow it, and then
// the Python source. It is entered like a function whose caller's red zone lies above its return
// address, and keeps every register and errno.
asm(R"(
  .pushsection .rodata
  .intel_syntax noprefix
tracerd_starter_begin:
  pushfq
  .irp saved, rax, rcx, rdx, rsi, rdi, r8, r9, r10, r11, rbx, r12, rbp
  push \saved
  .endr
  cld
  mov rbp, rsp
  sub rsp, 3072             # x87, SSE, AVX and AVX-512 take 2,688 bytes
  and rsp, -64
  lea rdi, [rsp + 512]      # xrstor wants a clean header
  mov ecx, 64
  xor eax, eax
  rep stosb
  mov eax, 0xe7
  xor edx, edx
  xsave64 [rsp]
  call [rip + 2f]           # __errno_location
  mov rbx, rax
  mov r12d, [rax]
  lea rdi, [rsp + 3000]
  xor esi, esi
  lea rdx, [rip + 1f]
  xor ecx, ecx
  call [rip + 2f + 8]       # pthread_create
  mov [rbx], r12d
  mov eax, 0xe7
  xor edx, edx
  xrstor64 [rsp]
  mov rsp, rbp
  .irp saved, rbp, r12, rbx, r11, r10, r9, r8, rdi, rsi, rdx, rcx, rax
  pop \saved
  .endr
  popfq
  ret 128

1:                          # the new thread
  mov rax, 0xfffffffe7fffffff  # it blocks every signal but glibc's own two
  push rax
  mov eax, 14               # rt_sigprocmask
  xor edi, edi
  mov rsi, rsp
  xor edx, edx
  mov r10d, 8
  syscall
  call [rip + 2f + 16]      # pthread_self
  mov rdi, rax
  call [rip + 2f + 24]      # pthread_detach
  call [rip + 2f + 32]      # Py_IsInitialized
  test eax, eax
  jz 3f
  call [rip + 2f + 40]      # PyGILState_Ensure
  mov [rsp], eax
  lea rdi, [rip + 2f + 64]
  xor esi, esi
  call [rip + 2f + 48]      # PyRun_SimpleStringFlags
  mov edi, [rsp]
  call [rip + 2f + 56]      # PyGILState_Release
3:
  pop rcx
  ret
2:
tracerd_starter_end:
  .att_syntax
  .popsection
)");
// NOLINTBEGIN(*-avoid-c-arrays, readability-identifier-naming)
extern "C" [[gnu::visibility("hidden")]] const char tracerd_starter_begin[];
extern "C" [[gnu::visibility("hidden")]] const char tracerd_starter_end[];
// NOLINTEND(*-avoid-c-arrays, readability-identifier-naming)

namespace tracerd::attach {
namespace {

constexpr std::array kLibcFunctions = {"__errno_location", "pthread_create", "pthread_self",
                                       "pthread_detach"};
constexpr std::array kPythonFunctions = {"Py_IsInitialized", "PyGILState_Ensure",
                                         "PyRun_SimpleStringFlags", "PyGILState_Release"};
constexpr uint64_t kRedZone = 128;
constexpr uint64_t kSyscallBytes = 2;
// What the kernel leaves in rax when it means to make a call again.
constexpr int64_t kRestartCall = -512, kRestartCallUnlessHandled = -514, kRestartFromBlock = -516;

// Between the end of a file's code and the end of that page, where nothing runs. These files are
// never unloaded.
std::optional<uint64_t> FindPadding(const Target& target, size_t size) {
  constexpr std::string_view kFiles =
      "*/libc.so.6|*/libc-2.*|*/libm.so.6|*/libm-2.*|*/ld-*|*/libpython*|*/bin/"
      "python*|*.cpython-3*";
  probes::RemoteMemory memory(target.sampled.memory->get());
  for (const Mapping& first : target.mappings) {
    if (first.offset != 0 || !model::Matches(first.file, kFiles)) continue;
    memory.Refresh();
    const auto header = memory.Read<Elf64_Ehdr>(first.start);
    for (size_t i = 0; i < header.e_phnum && std::memcmp(header.e_ident, ELFMAG, SELFMAG) == 0;
         ++i) {
      const auto part =
          memory.Read<Elf64_Phdr>(first.start + header.e_phoff + i * sizeof(Elf64_Phdr));
      if (part.p_type != PT_LOAD || (part.p_flags & PF_X) == 0) continue;
      const uint64_t end =
          (header.e_type == ET_DYN ? first.start : 0) + part.p_vaddr + part.p_memsz;
      const auto has_room = [&](const Mapping& each) {
        return each.is_code && each.Holds(end - 1) && each.end - end >= size;
      };
      if (std::ranges::any_of(target.mappings, has_room)) return end;
    }
  }
  return std::nullopt;
}

bool Write(int memory, uint64_t address, std::string_view bytes) {
  return pwrite(memory, bytes.data(), bytes.size(), static_cast<off_t>(address)) ==
         std::ssize(bytes);
}

std::string_view BytesOf(const uint64_t& word) {
  return {reinterpret_cast<const char*>(&word), sizeof(word)};
}

bool WillRestart(const user_regs_struct& registers) {
  const auto result = static_cast<int64_t>(registers.rax);
  return static_cast<int64_t>(registers.orig_rax) >= 0 &&
         (result == kRestartFromBlock ||
          (result >= kRestartCallUnlessHandled && result <= kRestartCall));
}

}  // namespace

Place PlaceOf(const user_regs_struct& registers) {
  const auto call = static_cast<int64_t>(registers.orig_rax);
  const bool was_blocked =
      WillRestart(registers) || (call >= 0 && static_cast<int64_t>(registers.rax) == -EINTR);
  return {registers.rip, was_blocked ? std::optional(call) : std::nullopt, registers.rsi,
          registers.rsp};
}

user_regs_struct WithInterruptedCall(user_regs_struct registers) {
  registers.rax = -EINTR;
  return registers;
}

absl::StatusOr<ThreadStarter> ThreadStarter::Prepare(const Target& target,
                                                     probes::NativeReader& symbols,
                                                     const std::string& source) {
  if (probes::proc::ReadFile(target.pid, "status").find("features:\tshstk") != std::string::npos)
    return absl::FailedPreconditionError("it has a shadow stack");
  ThreadStarter starter;
  starter.code_.assign(tracerd_starter_begin, tracerd_starter_end);
  for (const char* name : kLibcFunctions) {
    const auto symbol = symbols.FindLibcSymbol(name);
    if (!symbol) return absl::FailedPreconditionError("it is static, or does not use glibc");
    starter.code_ += BytesOf(symbol->address);
  }
  for (const char* name : kPythonFunctions) {
    const auto symbol = symbols.FindPythonSymbol(name);
    if (!symbol) return absl::FailedPreconditionError(fmt::format("its Python lacks {}", name));
    starter.code_ += BytesOf(symbol->address);
  }
  starter.code_ += source;
  starter.code_ += '\0';
  const std::optional<uint64_t> padding = FindPadding(target, starter.code_.size());
  if (!padding) return absl::FailedPreconditionError("its libraries leave no room for a loader");
  starter.address_ = *padding;
  return starter;
}

bool ThreadStarter::Start(int memory, const SafePoint& point) const {
  user_regs_struct registers = point.registers;
  if (registers.rip - address_ < code_.size()) return false;  // an earlier start has not returned
  if (WillRestart(registers) && point.retries_call) {
    // Or it would sleep through a signal that comes meanwhile.
    registers = WithInterruptedCall(registers);
  } else if (WillRestart(registers)) {
    // The kernel would have made the call again, and now the way back does.
    const bool has_block = static_cast<int64_t>(registers.rax) == kRestartFromBlock;
    registers.rax = has_block ? SYS_restart_syscall : registers.orig_rax;
    registers.rip -= kSyscallBytes;
  }
  registers.orig_rax = -1;
  const uint64_t way_back = std::exchange(registers.rip, address_);
  registers.rsp -= kRedZone + sizeof(way_back);
  return Write(memory, address_, code_) && Write(memory, registers.rsp, BytesOf(way_back)) &&
         point.thread.WriteRegisters(registers);
}

}  // namespace tracerd::attach
#else
namespace tracerd::attach {

Place PlaceOf(const user_regs_struct& /*registers*/) { return {}; }

user_regs_struct WithInterruptedCall(user_regs_struct registers) { return registers; }

absl::StatusOr<ThreadStarter> ThreadStarter::Prepare(const Target& /*target*/,
                                                     probes::NativeReader& /*symbols*/,
                                                     const std::string& /*source*/) {
  return absl::FailedPreconditionError("before Python 3.14, that needs x86-64");
}

bool ThreadStarter::Start(int /*memory*/, const SafePoint& /*point*/) const { return false; }

}  // namespace tracerd::attach
#endif
