#include "client/fleet/slurm.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_split.h>
#include <fmt/format.h>
#include <poll.h>

#include <algorithm>
#include <csignal>
#include <span>

#include "client/launch/subprocess.h"
#include "client/output/terminal.h"

namespace tracerd::fleet {
namespace {

using namespace std::chrono_literals;
using std::chrono::microseconds;
using Row = std::vector<std::string>;

constexpr size_t kMostFields = 4;
constexpr size_t kMostTasksNamed = 8;

// The user's own filters would hide the job or its nodes.
constexpr const char* kWithoutFilters =
    R"(unset SQUEUE_ACCOUNT SQUEUE_LICENSES SQUEUE_NAMES SQUEUE_PARTITION SQUEUE_QOS SQUEUE_USERS
unset SINFO_PARTITION
exec "$@" 2>&1)";

// These mean only that there is no such job to be found.
constexpr std::array<std::string_view, 2> kUsualRefusals = {"Invalid job id",
                                                            "accounting storage is disabled"};

struct Answer {
  std::vector<Row> rows;
  std::string error;  // empty unless the program failed for an unusual reason
};

// Rows have bars between their fields. Any other line is a message.
Answer Parse(const std::string& program, const std::string& output, bool has_failed) {
  Answer answer;
  std::vector<std::string> messages;
  for (const absl::string_view line : absl::StrSplit(output, '\n', absl::SkipWhitespace())) {
    if (has_failed) {
      messages.emplace_back(line);
    } else if (Row fields = absl::StrSplit(line, '|'); fields.size() > 1) {
      fields.resize(kMostFields);
      answer.rows.push_back(std::move(fields));
    }
  }
  const auto says = [&](std::string_view text) { return output.find(text) != std::string::npos; };
  if (has_failed && std::ranges::none_of(kUsualRefusals, says))
    answer.error = fmt::format("{} failed ({})", program, fmt::join(messages, "; "));
  return answer;
}

absl::StatusOr<Answer> Ask(std::vector<std::string> command, microseconds timeout) {
  const std::string program = command.front();
  if (!launch::FindProgram(program)) return Answer{};
  ASSIGN_OR_RETURN(launch::Pipe pipe, launch::MakePipe());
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
    if (got <= 0) return Parse(program, output, launch::WaitFor(child) != 0);
    output.append(piece.data(), got);
  }
  kill(child, SIGKILL);
  launch::WaitFor(child);
  return absl::DeadlineExceededError(
      program +
      " did not say in time where the job runs. Name its nodes with --host, or give --host local.");
}

bool AreNodes(const std::string& nodes) { return !nodes.empty() && !nodes.starts_with("None "); }

// Rows are ID, NODES, STATE and NAME. An array has one for each task. A heterogeneous job has one
// for each component, with names such as "93+1", and all of its tasks have the leader's id.
std::optional<SlurmJob> Choose(const std::vector<Row>& rows, const std::string& id) {
  const bool is_component = id.find('+') != std::string::npos;
  const std::string leader = id.substr(0, id.find('+'));
  std::optional<SlurmJob> job;
  for (const Row& fields : rows) {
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

// The id that sbatch prints for an array is also that of one of its tasks, usually the last.
absl::Status ExplainArray(const std::vector<Row>& rows, const std::string& id) {
  std::vector<std::string> started;
  std::string chosen;
  for (const Row& fields : rows) {
    if (!fields[3].starts_with(id + '_') || !AreNodes(fields[1])) continue;
    started.push_back(fields[3]);
    if (fields[0] == id) chosen = fields[3];
  }
  if (started.empty()) return absl::OkStatus();
  if (chosen.empty()) {
    return absl::FailedPreconditionError(fmt::format(
        "job {} is an array. Give --job one of its tasks that have started, such as {}.", id,
        fmt::join(std::span(started).first(std::min(started.size(), kMostTasksNamed)), ", ")));
  }
  output::Inform(
      fmt::format("job {0} is an array, and this is only its task {1}. Name another as {0}_INDEX.",
                  id, chosen));
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<std::optional<SlurmJob>> FindSlurmJob(const std::string& id, microseconds timeout) {
  if (id.empty() || !absl::ascii_isdigit(id.front()) ||
      id.find_first_not_of("0123456789_+") != std::string::npos)
    return std::nullopt;
  ASSIGN_OR_RETURN(
      Answer answer,
      Ask({"squeue", "--noheader", "--states=all", "--format=%A|%N|%T|%i", "--jobs", id}, timeout));
  std::optional<SlurmJob> job = Choose(answer.rows, id);
  if (!job || job->may_lack_nodes) {
    ASSIGN_OR_RETURN(Answer past, Ask({"sacct", "--noheader", "--allocations", "--parsable2",
                                       "--format=JobIDRaw,NodeList,State,JobID", "--jobs", id},
                                      timeout));
    if (std::optional<SlurmJob> accounted = Choose(past.rows, id)) {
      job = std::move(accounted);
      answer = std::move(past);
    } else if (answer.error.empty()) {
      answer.error = past.error;
    }
  }
  RETURN_IF_ERROR(ExplainArray(answer.rows, id));
  if (!job && !answer.error.empty()) {
    output::Warn(fmt::format(
        "{}, so only this host is asked. Name the nodes of job {} with --host.", answer.error, id));
  }
  if (job && !AreNodes(job->nodes)) {
    return absl::FailedPreconditionError("Slurm has not given job " + id +
                                         " any nodes. Try again once it runs.");
  }
  return job;
}

std::map<std::string, SlurmNode> FindSlurmNodes(const std::string& nodes, microseconds timeout) {
  const absl::StatusOr<Answer> answer = Ask(
      {"sinfo", "--noheader", "--all", "--Node", "--format=%N|%o|%n", "--nodes", nodes}, timeout);
  if (!answer.ok() || !answer->error.empty()) {
    output::Warn(fmt::format("{}, so the nodes' names are taken for their addresses.",
                             answer.ok() ? answer->error : "sinfo gave no answer"));
    return {};
  }
  std::map<std::string, SlurmNode> found;
  for (const Row& fields : answer->rows) {
    const bool is_ipv6 = fields[1].find(':') != std::string::npos;
    found[fields[0]] = {is_ipv6 ? '[' + fields[1] + ']' : fields[1], fields[2]};
  }
  return found;
}

}  // namespace tracerd::fleet
