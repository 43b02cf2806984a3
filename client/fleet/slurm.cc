#include "client/fleet/slurm.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_split.h>
#include <poll.h>

#include <csignal>

#include "client/launch/subprocess.h"

namespace tracerd::fleet {
namespace {

using namespace std::chrono_literals;
using std::chrono::microseconds;

constexpr const char* kWithoutFilters =
    R"(unset SQUEUE_ACCOUNT SQUEUE_LICENSES SQUEUE_NAMES SQUEUE_PARTITION SQUEUE_QOS SQUEUE_USERS
exec "$@" 2>/dev/null)";

// Empty if it fails, as it does for a job that it does not know.
absl::StatusOr<std::string> OutputOf(std::vector<std::string> command, microseconds timeout) {
  const std::string program = command.front();
  if (!launch::FindProgram(program)) return "";
  ASSIGN_OR_RETURN(launch::Pipe pipe, launch::MakePipe());
  // The user's own filters, such as SQUEUE_USERS, would hide the job.
  command.insert(command.begin(), {"/bin/sh", "-c", kWithoutFilters, "sh"});
  ASSIGN_OR_RETURN(
      const pid_t child,
      launch::Spawn({.command = command, .environment = {}, .output = pipe.write.get()}));
  pipe.write = UniqueFd();
  const auto deadline = std::chrono::steady_clock::now() + timeout;
  std::string output;
  for (std::array<char, 4096> piece{};;) {
    pollfd watched{pipe.read.get(), POLLIN, 0};
    const int64_t left = (deadline - std::chrono::steady_clock::now()) / 1ms;
    if (left <= 0 || poll(&watched, 1, static_cast<int>(std::min<int64_t>(left, INT32_MAX))) == 0)
      break;
    const ssize_t got = read(watched.fd, piece.data(), piece.size());
    if (got <= 0) return launch::WaitFor(child) == 0 ? output : "";
    output.append(piece.data(), got);
  }
  kill(child, SIGKILL);
  launch::WaitFor(child);
  return absl::DeadlineExceededError(
      program +
      " did not say in time where the job runs. Name its nodes with --host, or give --host local.");
}

// Lines are "ID|NODES|STATE|NAME". An array has one for each task. A heterogeneous job has one for
// each component, with names such as "93+1", and all of its tasks have the leader's id.
std::optional<SlurmJob> Choose(const std::string& lines, const std::string& id) {
  const bool is_component = id.find('+') != std::string::npos;
  const std::string leader = id.substr(0, id.find('+'));
  std::optional<SlurmJob> job;
  for (const absl::string_view line : absl::StrSplit(lines, '\n', absl::SkipWhitespace())) {
    std::vector<std::string> fields = absl::StrSplit(line, '|');
    fields.resize(4);
    const bool is_completing = fields[2] == "COMPLETING";
    if (fields[3].starts_with(leader + '+')) {
      if (is_component && fields[3] != id) continue;
      if (!job) job.emplace().id = leader;
      if (!fields[1].empty()) job->nodes += (job->nodes.empty() ? "" : ",") + fields[1];
      job->may_lack_nodes |= is_completing;
    } else if (fields[0] == id || id.find('_') != std::string::npos) {
      return SlurmJob{fields[0], fields[1], is_completing};
    }
  }
  return job;
}

}  // namespace

absl::StatusOr<std::optional<SlurmJob>> FindSlurmJob(const std::string& id, microseconds timeout) {
  if (id.empty() || !absl::ascii_isdigit(id.front()) ||
      id.find_first_not_of("0123456789_+") != std::string::npos)
    return std::nullopt;
  ASSIGN_OR_RETURN(const std::string queued, OutputOf({"squeue", "--noheader", "--states=all",
                                                       "--format=%A|%N|%T|%i", "--jobs", id},
                                                      timeout));
  std::optional<SlurmJob> job = Choose(queued, id);
  if (!job || job->may_lack_nodes) {
    ASSIGN_OR_RETURN(const std::string past,
                     OutputOf({"sacct", "--noheader", "--allocations", "--parsable2",
                               "--format=JobIDRaw,NodeList,State,JobID", "--jobs", id},
                              timeout));
    if (std::optional<SlurmJob> accounted = Choose(past, id)) job = std::move(accounted);
  }
  if (job && (job->nodes.empty() || job->nodes.starts_with("None "))) {
    return absl::FailedPreconditionError("Slurm has not given job " + id +
                                         " any nodes. Try again once it runs.");
  }
  return job;
}

}  // namespace tracerd::fleet
