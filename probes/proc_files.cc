#include "probes/proc_files.h"

#include <fcntl.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <filesystem>

namespace tracerd::probes::proc {
namespace {

// Of a line such as "rchar: 12", or its last if it has several.
std::optional<uint64_t> NumberAfter(const std::string& text, const char* label) {
  const size_t line = text.find(label);
  if (line == std::string::npos) return std::nullopt;
  const size_t last = text.find_last_of(" \t", text.find('\n', line + 1));
  return std::strtoull(text.c_str() + last + 1, nullptr, 10);
}

}  // namespace

std::string ReadFile(int64_t pid, const std::string& name) {
  const UniqueFd file(
      open(("/proc/" + std::to_string(pid) + "/" + name).c_str(), O_RDONLY | O_CLOEXEC));
  std::array<char, 4096> buffer;
  const ssize_t size = file.valid() ? read(file.get(), buffer.data(), buffer.size()) : 0;
  return {buffer.data(), size > 0 ? static_cast<size_t>(size) : 0};
}

// "pid (name) S ppid ...", where the name may hold anything.
std::string ReadCommand(int64_t pid) {
  std::string command = ReadFile(pid, "cmdline");
  command.erase(command.find_last_not_of('\0') + 1);
  std::ranges::replace(command, '\0', ' ');
  return command;
}

Stat::Stat(std::string text) : text_(std::move(text)), name_end_(text_.rfind(')')) {}

std::string Stat::name() const {
  const size_t start = text_.find('(') + 1;
  return state() != 0 ? text_.substr(start, name_end_ - start) : "";
}

char Stat::state() const {
  return name_end_ != std::string::npos && name_end_ + 2 < text_.size() ? text_[name_end_ + 2]
                                                                        : '\0';
}

int64_t Stat::field(int number) const {
  size_t at = name_end_;
  for (int skipped = 2; skipped < number && at != std::string::npos; ++skipped)
    at = text_.find(' ', at + 1);
  return at != std::string::npos ? std::strtoll(text_.c_str() + at, nullptr, 10) : 0;
}

std::map<uint32_t, uint32_t> ListThreads(int32_t pid) {
  const bool is_nested =
      NumberAfter(ReadFile(pid, "status"), "\nNSpid:").value_or(pid) != static_cast<uint64_t>(pid);
  std::map<uint32_t, uint32_t> threads;
  std::error_code error;
  for (std::filesystem::directory_iterator entry("/proc/" + std::to_string(pid) + "/task", error),
       end;
       entry != end; entry.increment(error)) {
    const std::string name = entry->path().filename();
    const uint32_t ours = std::strtoul(name.c_str(), nullptr, 10);
    const std::string status = is_nested ? ReadFile(pid, "task/" + name + "/status") : "";
    threads[NumberAfter(status, "\nNSpid:").value_or(ours)] = ours;
  }
  return threads;
}

std::optional<Usage> ReadUsage(int32_t pid) {
  const Stat stat(ReadFile(pid, "stat"));
  if (stat.state() == 0 || stat.state() == 'Z') return std::nullopt;
  const std::string io = ReadFile(pid, "io");
  return Usage{(stat.field(14) + stat.field(15)) * (1'000'000'000 / sysconf(_SC_CLK_TCK)),
               static_cast<uint64_t>(stat.field(24) * sysconf(_SC_PAGESIZE)),
               NumberAfter(io, "rchar:"), NumberAfter(io, "wchar:")};
}

}  // namespace tracerd::probes::proc
