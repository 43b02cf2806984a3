#include "daemon/agents/refusals.h"

#include <fmt/format.h>

#include <algorithm>
#include <csignal>

namespace tracerd::agents {
namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

constexpr ptrdiff_t kMostOfOneUser = 256;
constexpr size_t kMostInAll = 4096;
constexpr ptrdiff_t kMostNamedInTrace = 32;
// Without a new attempt for this long, the process has ended or found another daemon.
constexpr auto kLongestSilence = 10s;
constexpr std::string_view kIsNotRecorded = " is not recorded: ";

bool HasEnded(const Refusal& refusal) {
  return Clock::now() - refusal.time > kLongestSilence ||
         (refusal.visible_pid != 0 && kill(refusal.visible_pid, 0) != 0 && errno == ESRCH);
}

}  // namespace

std::string Refusal::Warning() const {
  const model::Process& who = identity.description;
  return fmt::format("process {}{}{}{}", who.pid,
                     who.rank ? fmt::format(" (rank {})", *who.rank) : "", kIsNotRecorded, reason);
}

void Refusals::Add(Refusal refusal) {
  Forget(refusal.identity);
  const auto is_theirs = [&](const Refusal& other) {
    return other.identity.uid == refusal.identity.uid;
  };
  if (std::ranges::count_if(refusals_, is_theirs) >= kMostOfOneUser)
    refusals_.erase(std::ranges::find_if(refusals_, is_theirs));
  if (refusals_.size() >= kMostInAll) refusals_.pop_front();
  refusals_.push_back(std::move(refusal));
}

void Refusals::Forget(const ProcessIdentity& process) {
  refusals_.remove_if([&](const Refusal& refusal) {
    return refusal.identity.uid == process.uid &&
           refusal.identity.description.pid == process.description.pid;
  });
}

std::vector<const Refusal*> Refusals::OfLastMinute() const {
  std::vector<const Refusal*> found;
  for (const Refusal& refusal : refusals_) {
    if (Clock::now() - refusal.time <= 1min) found.push_back(&refusal);
  }
  std::ranges::sort(found, {}, [](const Refusal* each) { return each->identity.description.pid; });
  return found;
}

std::vector<const Refusal*> Refusals::OfRunningProcesses() const {
  std::vector<const Refusal*> found = OfLastMinute();
  std::erase_if(found, [](const Refusal* refusal) { return HasEnded(*refusal); });
  return found;
}

std::optional<std::string> NewWarning(const Refusal& refusal,
                                      const std::vector<std::string>& warnings) {
  const auto is_new = [&](const std::string& text) {
    return std::ranges::find(warnings, text) == warnings.end();
  };
  const auto names_one = [](const std::string& text) {
    return text.find(kIsNotRecorded) != std::string::npos;
  };
  std::string warning = refusal.Warning();
  if (is_new(warning) && std::ranges::count_if(warnings, names_one) >= kMostNamedInTrace)
    warning = "the daemon refused more processes than are named here; `tracectl ps` lists them";
  return is_new(warning) ? std::optional(std::move(warning)) : std::nullopt;
}

}  // namespace tracerd::agents
