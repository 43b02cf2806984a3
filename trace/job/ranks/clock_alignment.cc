#include "trace/job/ranks/clock_alignment.h"

#include <map>
#include <set>

#include "base/statistics.h"
#include "trace/job/ranks/digest.h"

namespace tracerd::job {
namespace {

constexpr int kMaxRounds = 64;
// Hosts that are further apart than this ran different jobs.
constexpr int64_t kLargestOffset = int64_t{3600} * 1'000'000'000;

// When one collective had begun on all of some ranks, and when it first ended on one.
struct Overlap {
  int64_t last_start = -model::kMaxTime;
  int64_t first_end = model::kMaxTime;

  bool is_known() const { return first_end != model::kMaxTime; }
  void Add(const Overlap& other, int64_t shift) {
    last_start = std::max(last_start, other.last_start + shift);
    first_end = std::min(first_end, other.first_end + shift);
  }
};

struct Host {
  std::map<size_t, Overlap> collectives;  // by their index among all hosts'
  int64_t shift = 0;
  bool is_placed = false;
};

struct Hosts {
  std::map<std::string, Host> by_clock;
  size_t collectives = 0;

  // Of the hosts that are placed.
  std::vector<Overlap> Combine() const {
    std::vector<Overlap> all(collectives);
    for (const auto& [clock, host] : by_clock) {
      if (!host.is_placed) continue;
      for (const auto& [index, overlap] : host.collectives) all[index].Add(overlap, host.shift);
    }
    return all;
  }
};

// Empty if a rank ran on two hosts: those are two runs, and have no collective in common.
Hosts Gather(std::span<store::Trace> traces, std::span<const std::string> clocks,
             const ForEach& for_each) {
  Hosts hosts;
  std::map<std::tuple<std::string, uint32_t, int64_t>, size_t> indexes;
  std::map<std::pair<std::string, int32_t>, std::string> clock_of_rank;
  std::deque<Reader> readers(traces.begin(), traces.end());
  for (const RankProfile& profile : Digest(readers, for_each)) {
    const auto i = static_cast<size_t>(&profile.reader->trace() - traces.data());
    const std::string& job = traces[i].processes()[profile.process].job;
    if (clock_of_rank.try_emplace({job, profile.rank.value_or(0)}, clocks[i]).first->second !=
        clocks[i])
      return {};
    // One call may launch several kernels, and lasts as long as they do.
    std::map<size_t, Overlap> own;
    for (const Collective& part : profile.collectives) {
      if (part.sequence < 0 || !model::NeedsEveryRank(part.kind)) continue;
      const size_t index =
          indexes.try_emplace({job, part.group, part.sequence}, indexes.size()).first->second;
      Overlap& whole = own.try_emplace(index, Overlap{part.began, part.end}).first->second;
      whole.first_end = std::max(whole.first_end, part.end);
    }
    for (const auto& [index, whole] : own)
      hosts.by_clock[clocks[i]].collectives[index].Add(whole, 0);
  }
  hosts.collectives = indexes.size();
  return hosts;
}

void SetAllPlaced(Hosts& hosts, bool is_placed) {
  for (auto& [clock, host] : hosts.by_clock) host.is_placed = is_placed;
}

bool IsConsistent(const Hosts& hosts) {
  return std::ranges::all_of(hosts.Combine(),
                             [](const Overlap& each) { return each.last_start <= each.first_end; });
}

// All ranks finish at about the same time, so each host is placed where its ends meet the others'.
void Estimate(Hosts& hosts) {
  SetAllPlaced(hosts, false);
  std::vector<Overlap> placed(hosts.collectives);
  for (bool has_progress = true, is_first = true; has_progress;) {
    has_progress = false;
    for (auto& [clock, host] : hosts.by_clock) {
      if (host.is_placed) continue;
      std::vector<int64_t> differences;
      for (const auto& [index, own] : host.collectives) {
        if (placed[index].is_known())
          differences.push_back(placed[index].first_end - own.first_end);
      }
      if (differences.empty() && !std::exchange(is_first, false)) continue;
      host.shift = Median(std::move(differences));
      if (std::abs(host.shift) > kLargestOffset) continue;
      host.is_placed = has_progress = true;
      for (const auto& [index, own] : host.collectives) {
        if (!placed[index].is_known()) placed[index].Add(own, host.shift);
      }
    }
  }
}

// Moves hosts later until none ends a collective too early. That settles unless clocks drift.
bool Settle(Hosts& hosts) {
  for (int round = 0; round < kMaxRounds; ++round) {
    const std::vector<Overlap> all = hosts.Combine();
    bool has_moved = false;
    for (auto& [clock, host] : hosts.by_clock) {
      for (const auto& [index, own] : host.collectives) {
        if (!host.is_placed || all[index].last_start <= own.first_end + host.shift) continue;
        host.shift = all[index].last_start - own.first_end;
        has_moved = true;
      }
    }
    if (!has_moved) return true;
  }
  return false;
}

// How far the host could be moved against the reference without contradicting a collective.
std::optional<int64_t> SlackOf(const Host& host, const Host& reference) {
  if (&host == &reference) return 0;
  int64_t earlier = model::kMaxTime;
  int64_t later = model::kMaxTime;
  const int64_t shift = host.shift - reference.shift;
  for (const auto& [index, own] : host.collectives) {
    const auto theirs = reference.collectives.find(index);
    if (theirs == reference.collectives.end()) continue;
    earlier = std::min(earlier, own.first_end + shift - theirs->second.last_start);
    later = std::min(later, theirs->second.first_end - own.last_start - shift);
  }
  return earlier != model::kMaxTime ? std::optional(std::max(earlier, later)) : std::nullopt;
}

}  // namespace

std::string AlignByCollectives(std::span<store::Trace> traces, std::span<const std::string> clocks,
                               const ForEach& for_each) {
  if (std::set(clocks.begin(), clocks.end()).size() < 2) return {};
  Hosts hosts = Gather(traces, clocks, for_each);
  SetAllPlaced(hosts, true);
  if (hosts.by_clock.size() < 2 || IsConsistent(hosts)) return {};
  Estimate(hosts);
  const Hosts estimated = hosts;
  const bool has_settled = Settle(hosts);
  if (!has_settled) hosts = estimated;

  const Host& reference = hosts.by_clock.begin()->second;
  for (size_t i = 0; i < traces.size(); ++i) {
    const auto host = hosts.by_clock.find(clocks[i]);
    if (host == hosts.by_clock.end() || !host->second.is_placed) continue;
    traces[i].MoveInTime({"collectives", host->second.shift - reference.shift,
                          has_settled ? SlackOf(host->second, reference) : std::nullopt});
  }
  return has_settled
             ? ""
             : "no one offset for each host agrees with every collective, so the clocks "
               "are aligned only on average. They may have drifted; a shorter capture helps";
}

}  // namespace tracerd::job
