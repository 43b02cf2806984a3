#include "probes/family.h"

#include <algorithm>
#include <filesystem>
#include <set>

#include "probes/proc_files.h"

namespace tracerd::probes {

bool Family::IsMember(int32_t pid) {
  std::vector<int32_t> line;
  bool is_member = false;
  for (; pid > 0 && !is_member; pid = static_cast<int32_t>(proc::ParentOf(pid))) {
    const auto [known, is_new] = known_.try_emplace(pid, false);
    is_member = is_new ? std::ranges::count(roots_, pid) != 0 : known->second;
    if (!is_new) break;
    line.push_back(pid);
  }
  for (const int32_t each : line) known_[each] = is_member;
  return is_member;
}

std::vector<int32_t> Family::List() {
  std::set<int32_t> alive;
  std::error_code error;
  for (std::filesystem::directory_iterator entry("/proc", error), end; entry != end;
       entry.increment(error)) {
    if (const int pid = std::atoi(entry->path().filename().c_str()); pid > 0) alive.insert(pid);
  }
  const auto is_gone = [&](int32_t pid) { return !alive.contains(pid); };
  std::erase_if(known_, [&](const auto& each) { return is_gone(each.first); });
  std::erase_if(roots_, is_gone);
  std::vector<int32_t> members;
  std::ranges::copy_if(alive, std::back_inserter(members),
                       [&](int32_t pid) { return IsMember(pid); });
  return members;
}

}  // namespace tracerd::probes
