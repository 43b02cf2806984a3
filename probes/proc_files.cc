#include "probes/proc_files.h"

#include <absl/strings/str_split.h>
#include <fcntl.h>
#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cstdlib>
#include <filesystem>

#include "trace/model/code_roles.h"

namespace tracerd::probes::proc {

std::optional<uint64_t> NumberAfter(const std::string& text, const char* label) {
  const size_t line = text.find(label);
  if (line == std::string::npos) return std::nullopt;
  const size_t last = text.find_last_of(" \t", text.find('\n', line + 1));
  return std::strtoull(text.c_str() + last + 1, nullptr, 10);
}

uint64_t MaskAfter(const std::string& text, std::string_view label) {
  const size_t line = text.find(label);
  return line != std::string::npos ? std::strtoull(&text[line + label.size()], nullptr, 16) : 0;
}

std::string ReadPath(const std::string& path, size_t most) {
  const UniqueFd file(open(path.c_str(), O_RDONLY | O_CLOEXEC));
  std::array<char, 4096> buffer;
  std::string text;
  // Most fit in one read, and a second would only find the end.
  for (ssize_t size = 1; file.valid() && size > 0;) {
    size = read(file.get(), buffer.data(), buffer.size());
    if (size > 0) text.append(buffer.data(), size);
    if (most <= buffer.size() || text.size() >= most) break;
  }
  return text;
}

std::string ReadFile(int64_t pid, const std::string& name) {
  return ReadPath("/proc/" + std::to_string(pid) + "/" + name);
}

static constexpr int kMostKeptFiles = 192;
static std::atomic<int> kept_files = 0;

KeptFile::~KeptFile() { kept_files -= file_.valid() ? 1 : 0; }

std::string KeptFile::Read(int32_t pid, uint32_t tid, const char* name) {
  if (!file_.valid()) {
    const std::string path = fmt::format("/proc/{}/task/{}/{}", pid, tid, name);
    if (kept_files >= kMostKeptFiles) return ReadPath(path);
    file_ = UniqueFd(open(path.c_str(), O_RDONLY | O_CLOEXEC));
    if (!file_.valid()) return "";
    ++kept_files;
  }
  std::array<char, 1024> text{};
  const ssize_t size = pread(file_.get(), text.data(), text.size(), 0);
  return {text.data(), static_cast<size_t>(std::max<ssize_t>(size, 0))};
}

std::string ReadCommand(int64_t pid) {
  std::string command = ReadFile(pid, "cmdline");
  command.erase(command.find_last_not_of('\0') + 1);
  std::ranges::replace(command, '\0', ' ');
  return command;
}

// "pid (name) S ppid ...", where the name may hold anything.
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

int64_t ParentOf(int64_t pid) { return Stat(ReadFile(pid, "stat")).field(4); }

std::map<std::string, std::string> ReadEnvironment(int64_t pid) {
  constexpr size_t kMostBytes = size_t{4} << 20;
  const std::string text = ReadPath(fmt::format("/proc/{}/environ", pid), kMostBytes);
  std::map<std::string, std::string> variables;
  for (const absl::string_view entry : absl::StrSplit(text, '\0', absl::SkipEmpty()))
    variables.insert(absl::StrSplit(entry, absl::MaxSplits('=', 1)));
  return variables;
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

SchedulerCounts ParseSchedulerCounts(std::string schedstat) {
  char* next = schedstat.data();
  SchedulerCounts counts;
  for (int64_t* count : {&counts.run_time, &counts.core_wait, &counts.turns})
    *count = std::strtoll(next, &next, 10);
  return counts;
}

model::Wait WaitIn(char state, std::string_view function) {
  using enum model::Wait;
  constexpr std::array<std::pair<std::string_view, model::Wait>, 7> kFunctions = {{
      {"*futex*", kLock},
      {"*nanosleep*", kSleep},
      {"*poll*|*select*", kPoll},
      {"*pipe*", kPipe},
      {"sk_*|*skb*|sock_*|unix_*|inet_*|tcp_*|wait_woken", kSocket},
      {"do_wait*|*kernel_wait*|*vfork*|kernel_clone", kChild},
      {"*folio*|*page*|io_schedule*|*fuse*|request_wait_answer|rpc_wait*|nfs*|*flock*|*setlk*|"
       "locks_*|*jbd2*|*ext4*|*xfs*|*xlog*|*btrfs*|*bio*|*blk*|*rq_qos*|*buffer*|*sync*|*"
       "writeback*",
       kFile},
  }};
  if (state == 'R') return kNone;
  if (state == 'T' || state == 't') return kStopped;
  for (const auto& [patterns, wait] : kFunctions) {
    if (model::Matches(function, patterns)) return wait;
  }
  return kUnknown;
}

std::optional<Usage> ReadUsage(int32_t pid) {
  const Stat stat(ReadFile(pid, "stat"));
  if (stat.state() == 0 || stat.state() == 'Z') return std::nullopt;
  const std::string io = ReadFile(pid, "io");
  return Usage{(stat.field(14) + stat.field(15)) * (1'000'000'000 / sysconf(_SC_CLK_TCK)),
               static_cast<uint64_t>(stat.field(24) * sysconf(_SC_PAGESIZE)),
               NumberAfter(io, "rchar:"), NumberAfter(io, "wchar:"),
               static_cast<uint64_t>(stat.field(12))};
}

}  // namespace tracerd::probes::proc
