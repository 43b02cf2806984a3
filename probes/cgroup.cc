#include "probes/cgroup.h"

#include <absl/strings/str_split.h>

#include <algorithm>
#include <cstdlib>
#include <string>

#include "probes/proc_files.h"

namespace tracerd::probes {
namespace {

// Version 1 writes "no limit" as the largest number of pages.
constexpr uint64_t kNoMemoryLimit = uint64_t{1} << 62;

std::vector<std::string> Split(std::string_view text, char separator) {
  return absl::StrSplit(std::string(text), separator);
}

bool Lists(std::string_view commas, std::string_view name) {
  return std::ranges::count(Split(commas, ','), name) != 0;
}

// Nothing for "max" and -1.
std::optional<double> PositiveNumber(const std::string& text) {
  const double number = std::strtod(text.c_str(), nullptr);
  return number > 0 ? std::optional(number) : std::nullopt;
}

std::optional<double> ReadCores(const std::filesystem::path& folder, bool is_unified) {
  const std::string text = proc::ReadPath(folder / (is_unified ? "cpu.max" : "cpu.cfs_quota_us"));
  const std::optional<double> quota = PositiveNumber(text);
  if (!quota) return std::nullopt;
  const std::optional<double> period = PositiveNumber(
      is_unified ? text.substr(text.find(' ') + 1) : proc::ReadPath(folder / "cpu.cfs_period_us"));
  return period ? std::optional(*quota / *period) : std::nullopt;
}

}  // namespace

Cgroups::Cgroups(std::string_view mounts, std::string_view memberships)
    : cpu_(Find("cpu", mounts, memberships)), memory_(Find("memory", mounts, memberships)) {}

Cgroups::Hierarchy Cgroups::Find(std::string_view controller, std::string_view mounts,
                                 std::string_view memberships) {
  // Each is "id:controllers:path". A controller that version 1 has is not in version 2.
  std::filesystem::path group;
  Hierarchy hierarchy{.folders = {}, .is_unified = true};
  for (const std::string& line : Split(memberships, '\n')) {
    const std::vector<std::string> parts = absl::StrSplit(line, absl::MaxSplits(':', 2));
    if (parts.size() != 3 || !hierarchy.is_unified) continue;
    hierarchy.is_unified = !Lists(parts[1], controller);
    if (parts[1].empty() || !hierarchy.is_unified) group = parts[2];
  }
  // Each is "id parent device root folder options... - type source options".
  for (const std::string& line : Split(mounts, '\n')) {
    const std::vector<std::string> fields = Split(line, ' ');
    if (fields.size() < 10) continue;
    const std::string& type = fields[fields.size() - 3];
    if (hierarchy.is_unified ? type != "cgroup2"
                             : type != "cgroup" || !Lists(fields.back(), controller)) {
      continue;
    }
    const std::filesystem::path below = group.lexically_relative(fields[3]);
    if (below.empty() || std::ranges::count(below, "..") != 0) continue;
    hierarchy.folders.emplace_back(fields[4]);
    for (const std::filesystem::path& part : below) {
      if (part != ".") hierarchy.folders.push_back(hierarchy.folders.back() / part);
    }
    break;
  }
  return hierarchy;
}

std::optional<CpuQuota> Cgroups::ReadCpuQuota() const {
  std::optional<CpuQuota> tightest;
  for (const std::filesystem::path& folder : cpu_.folders) {
    const std::optional<double> cores = ReadCores(folder, cpu_.is_unified);
    if (!cores || (tightest && tightest->cores <= *cores)) continue;
    const std::string counts = proc::ReadPath(folder / "cpu.stat");
    tightest = {*cores, proc::NumberAfter(counts, "nr_periods").value_or(0),
                proc::NumberAfter(counts, "nr_throttled").value_or(0)};
  }
  return tightest;
}

std::optional<uint64_t> Cgroups::ReadMemoryLimit() const {
  double tightest = kNoMemoryLimit;
  for (const std::filesystem::path& folder : memory_.folders) {
    const std::string text =
        proc::ReadPath(folder / (memory_.is_unified ? "memory.max" : "memory.limit_in_bytes"));
    tightest = std::min(tightest, PositiveNumber(text).value_or(tightest));
  }
  return tightest < kNoMemoryLimit ? std::optional(static_cast<uint64_t>(tightest)) : std::nullopt;
}

}  // namespace tracerd::probes
