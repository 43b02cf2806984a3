#include "base/text.h"
#include "base/usage.h"
#include "client/commands/commands.h"
#include "client/flags/selector_flags.h"
#include "client/fleet/fleet.h"
#include "client/output/jobs_output.h"
#include "ranking/ranking.h"

namespace tracerd::commands {
namespace {

struct Flags {
  fleet::Target target;
  std::string since;
  std::string user;
  bool json = false;
};

absl::StatusOr<int> ListJobs(const Flags& flags) {
  const bool is_of_one = !flags.target.job.empty();
  const std::string since = flags.since.empty() && !is_of_one ? "7d" : flags.since;
  ASSIGN_OR_RETURN(const uint64_t since_us, ParseTime("--since", since, 1));
  ASSIGN_OR_RETURN(fleet::Fleet fleet, fleet::Fleet::Reach(flags.target));
  fleet.WaitForAgents();
  v1::ListJobsRequest request;
  request.set_since_us(since_us);
  request.mutable_selector()->set_job(ToValidUtf8(fleet.job()));
  request.mutable_selector()->set_user(ToValidUtf8(flags.user));
  ASSIGN_OR_RETURN(auto answers, fleet.AskAll([&](const fleet::Host& host) {
    return host.daemon.ListJobs(request);
  }));
  std::vector<v1::Job> parts;
  for (auto& [host, jobs] : answers) {
    for (v1::Job& job : jobs) {
      for (v1::RankTotals& rank : *job.mutable_ranks()) fleet::NameHost(rank, *host);
      for (v1::Incident& incident : *job.mutable_incidents()) fleet::NameHost(incident, *host);
      parts.push_back(std::move(job));
    }
  }
  const std::vector<v1::Job> jobs = ranking::Rank(std::move(parts));
  if (jobs.empty() && is_of_one && fleet.missing().empty()) {
    return absl::NotFoundError(
        "the history has no job \"" + flags.target.job +
        "\". `tracectl jobs` lists those that it has, and --host names other hosts to ask.");
  }
  if (flags.json) {
    output::PrintJobsAsJson(jobs, fleet.missing());
  } else {
    is_of_one ? output::PrintJobsInFull(jobs) : output::PrintJobs(jobs);
  }
  return fleet.Conclude();
}

}  // namespace

void AddJobsCommand(flags::CommandLine& line) {
  constexpr flags::CommandHelp kHelp = {
      .group = flags::kWhileRunning,
      .name = "jobs",
      .purpose = "Rank running and past jobs by the time that they lost",
      .examples =
          "  tracectl jobs --since 30d --host gpu[01-64]\n"
          "  tracectl jobs --job 8812"};
  auto [command, flags] = line.Add(kHelp, ListJobs);
  command.AddText("--since", "TIME", flags.since,
                  "How far back to look (default: 7d, and all with --job)");
  flags::AddJob(command, flags.target, "Show this job's course, and the ranks and hosts that lag");
  command.AddText("--user", "USER", flags.user, "For an operator: only this user's");
  command.AddJson(flags.json);
}

}  // namespace tracerd::commands
