#include "trace/job/ranks/collective_matching.h"

#include <set>
#include <tuple>

#include "trace/job/reader.h"

namespace tracerd::job {
namespace {

constexpr size_t kMaxCollectives = size_t{1} << 17;

// The group, then its sequence number; or else the step, the name and the place among their like.
using Key = std::tuple<uint32_t, int64_t, std::string_view, uint32_t>;
using Parts = std::vector<Collective*>;

void AddParts(RankProfile& profile, std::map<Key, Parts>& by_key) {
  std::map<Key, Parts> unnumbered;
  for (Collective& part : profile.collectives) {
    const std::string_view name = profile.reader->NameOf(part.name);
    const Step* step = profile.StepAt(part.called);
    if (model::IsPointToPoint(part.kind)) continue;
    if (part.sequence >= 0) {
      Parts& parts = by_key[{part.group, part.sequence, "", 0}];
      // One call may launch several kernels.
      const bool is_repeat = !parts.empty() &&
                             !std::less()(parts.back(), &profile.collectives[0]) &&
                             std::less()(parts.back(), &part);
      if (!is_repeat) parts.push_back(&part);
    } else if (step != nullptr) {
      unnumbered[{part.group, step->number, name, 0}].push_back(&part);
    }
  }
  // Ranks that saw different numbers of them in a step cannot be paired, so the count is in the
  // key.
  for (const auto& [key, parts] : unnumbered) {
    for (uint32_t i = 0; i < parts.size(); ++i) {
      Key own = key;
      std::get<3>(own) = parts.size() << 16 | i;
      by_key[own].push_back(parts[i]);
    }
  }
}

// All parts end together, so the shortest is the last rank's, whatever the hosts' clocks say. On a
// busy CPU the ends are ragged, and the starts are better if the clocks can be believed.
void SplitWaiting(const Parts& parts, bool must_overlap) {
  int64_t last_start = -model::kMaxTime;
  int64_t first_end = model::kMaxTime;
  int64_t shortest = INT64_MAX;
  for (const Collective* part : parts) {
    last_start = std::max(last_start, part->start);
    first_end = std::min(first_end, part->end);
    shortest = std::min(shortest, part->length());
  }
  if (must_overlap && last_start > first_end) return;
  const bool by_start = !parts.front()->is_kernel && last_start <= first_end;
  for (Collective* part : parts) {
    part->is_matched = true;
    part->wait = by_start ? last_start - part->start : part->length() - shortest;
  }
}

}  // namespace

void ListCollectives(const Reader& reader, const analysis::Collectives& index, Communication& out) {
  for (const analysis::Transfer& transfer : index.transfers) {
    if (!transfer.has_ended) continue;
    out.has_more_collectives = out.collectives.size() == kMaxCollectives;
    if (out.has_more_collectives) break;
    const analysis::Message& message = index.messages[transfer.message];
    Collective& collective = out.collectives.emplace_back();
    collective.called =
        transfer.called.value_or(transfer.is_kernel ? -model::kMaxTime : transfer.start);
    collective.start = transfer.is_kernel ? transfer.start : collective.called;
    collective.began = transfer.start;
    collective.end = transfer.end;
    collective.sequence = transfer.sequence;
    collective.bytes = message.Bytes().value_or(0);
    collective.group_size = message.group_size.value_or(0);
    collective.group = std::hash<std::string>()(message.group);
    collective.name = transfer.label;
    collective.line = reader.LineOf(transfer.stack);
    collective.kind = message.kind;
    collective.is_kernel = transfer.is_kernel;
  }
  std::ranges::stable_sort(out.collectives, {}, &Collective::start);
}

CollectiveTotals MatchCollectives(std::span<RankProfile> profiles) {
  // Two traces of one rank are two runs, and have no collective in common.
  std::set<std::optional<int32_t>> ranks;
  std::map<Key, Parts> by_key;
  for (RankProfile& profile : profiles) {
    if (profile.collectives.empty()) continue;
    if (ranks.insert(profile.rank).second || !profile.rank) AddParts(profile, by_key);
  }
  const bool has_one_clock = std::ranges::all_of(profiles, [&](const RankProfile& profile) {
    return profile.reader == profiles.front().reader && !profile.rank;
  });
  for (const auto& [key, parts] : by_key) {
    if (parts.size() > 1) SplitWaiting(parts, has_one_clock && parts.front()->sequence < 0);
  }
  CollectiveTotals totals;
  for (RankProfile& profile : profiles) {
    std::set<uint32_t> groups;
    for (Collective& part : profile.collectives) {
      if (!part.is_matched) continue;
      part.is_first = groups.insert(part.group).second;
      totals.time += part.length();
      totals.wait += part.wait;
      totals.first_wait += part.is_first ? part.wait : 0;
    }
  }
  return totals;
}

}  // namespace tracerd::job
