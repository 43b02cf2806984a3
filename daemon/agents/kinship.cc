#include "daemon/agents/kinship.h"

#include <map>
#include <set>
#include <utility>

namespace tracerd::agents {
namespace {

// With the uid, so that no user can relabel another's processes.
using Key = std::pair<uint32_t, int64_t>;

struct Ranks {
  std::map<Key, const TracedProcess*> announced;
  std::set<Key> ancestors;  // of those
};

std::optional<Place> PlaceOf(const TracedProcess& process, const Ranks& ranks) {
  if (process.announced().place) return process.announced().place;
  const ProcessIdentity& identity = process.identity();
  for (const int64_t pid : identity.ancestors) {
    const auto ancestor = ranks.announced.find({identity.uid, pid});
    if (ancestor == ranks.announced.end()) continue;
    // A child that was started with another rank in its environment keeps that one.
    if (ancestor->second->identity().first_rank != identity.first_rank) break;
    return ancestor->second->announced().place;
  }
  if (process.steps() == 0 && ranks.ancestors.contains({identity.uid, process.description().pid}))
    return std::nullopt;
  // What it has stays, even once the relative that gave it has gone.
  return process.place();
}

}  // namespace

std::vector<TracedProcess*> RelabelByKinship(std::span<TracedProcess* const> processes) {
  Ranks ranks;
  for (const TracedProcess* process : processes) {
    if (!process->announced().place) continue;
    const ProcessIdentity& identity = process->identity();
    ranks.announced[{identity.uid, identity.description.pid}] = process;
    for (const int64_t pid : identity.ancestors) ranks.ancestors.emplace(identity.uid, pid);
  }
  std::vector<TracedProcess*> changed;
  for (TracedProcess* process : processes) {
    if (process->Relabel(PlaceOf(*process, ranks))) changed.push_back(process);
  }
  return changed;
}

}  // namespace tracerd::agents
