#include "client/fleet/fleet.h"

#include <fmt/format.h>

#include <algorithm>
#include <set>
#include <span>
#include <thread>

#include "base/host_name.h"
#include "base/parallel.h"
#include "base/text.h"
#include "base/usage.h"
#include "client/fleet/host_list.h"
#include "client/fleet/host_memo.h"
#include "client/fleet/slurm.h"
#include "client/output/terminal.h"
#include "trace/import/open_trace.h"

namespace tracerd::fleet {
namespace {

// Agents look for a new daemon at least once a second.
constexpr int64_t kAttachTimeUs = 1'200'000;
constexpr size_t kMostThreads = 1024;
constexpr size_t kMostNamed = 20;
constexpr const char* kUnnamedNodes = "(unnamed)";

bool IsThisHost(const std::string& name) {
  const std::string own = HostName();
  return name == kLocalHost || name == own || name == own.substr(0, own.find('.'));
}

std::filesystem::path TlsDir(const HostFlags& flags) {
  if (!flags.tls_dir.empty()) return flags.tls_dir;
  const char* chosen = std::getenv("TRACERD_TLS_DIR");
  if (chosen != nullptr && *chosen != '\0') return chosen;
  return UserDirectory("XDG_CONFIG_HOME", ".config") / "tls";
}

}  // namespace

absl::StatusOr<Fleet> Fleet::Reach(const Target& target, const std::string& id, Private allowed) {
  Fleet fleet;
  fleet.job_ = ToValidUtf8(target.job);
  ASSIGN_OR_RETURN(const uint64_t timeout, ParseTime("--timeout", target.hosts.timeout, 1000));
  if (timeout != 0) fleet.timeout_ = DaemonClient::Timeout(timeout);
  RETURN_IF_ERROR(fleet.FindHosts(target, id, allowed));
  fleet.is_left_behind_.resize(fleet.hosts_.size());
  RETURN_IF_ERROR(fleet.ForEachHost([&](size_t index) -> absl::Status {
    Host& host = fleet.hosts_[index];
    host.daemon.set_timeout(fleet.timeout_);
    ASSIGN_OR_RETURN(host.status, host.daemon.GetStatus());
    return absl::OkStatus();
  }));
  return fleet;
}

absl::Status Fleet::FindHosts(const Target& target, const std::string& id, Private allowed) {
  const HostFlags& flags = target.hosts;
  if (!flags.service.empty()) {
    ASSIGN_OR_RETURN(const std::vector<std::string> addresses, ResolveService(flags.service));
    return AddHosts(addresses, WithoutPort(flags.service), flags);
  }
  std::string list = fmt::to_string(fmt::join(flags.lists, ","));
  if (flags.lists.empty()) {
    if (const std::optional<HostMemo> memo = RecallHosts(id)) {
      needs_every_host_ = true;
      addresses_ = memo->addresses;
      return AddHosts(memo->hosts, memo->service, flags);
    }
    ASSIGN_OR_RETURN(const std::optional<SlurmJob> job, FindSlurmJob(job_, timeout_));
    needs_every_host_ = job && target.is_whole_job;
    if (job) {
      job_ = job->id;
      NoteAddresses(job->nodes);
    }
    if (job && job->may_lack_nodes) {
      missing_.push_back({kUnnamedNodes,
                          "Slurm names only the nodes on which the job is still completing. Try "
                          "again once it has ended, or name them all with --host."});
    }
    list = job ? job->nodes : kLocalHost;
  }
  ASSIGN_OR_RETURN(const std::vector<std::string> names, ExpandHostList(list));
  if (names.size() > 1 || !IsThisHost(AddressOf(names.front()))) return AddHosts(names, "", flags);
  absl::StatusOr<DaemonClient> own =
      allowed == Private::kYes ? DaemonClient::FindToLookAt() : DaemonClient::Find();
  if (!own.ok()) return names.front() == kLocalHost ? own.status() : AddHosts(names, "", flags);
  hosts_.push_back({"", *std::move(own), {}});
  return absl::OkStatus();
}

void Fleet::NoteAddresses(const std::string& nodes) {
  if (IsThisHost(nodes)) return;
  const std::map<std::string, SlurmNode> found = FindSlurmNodes(nodes, timeout_);
  for (const auto& [name, node] : found) {
    if (IsThisHost(name)) continue;
    // This host's own name leads to its Unix socket, which needs no certificate. The addresses of
    // several nodes are remembered, and so must also hold for another host.
    const bool is_only_here = found.size() == 1 && IsThisHost(node.host_name);
    const std::string& address = is_only_here ? node.host_name : node.address;
    if (!address.empty() && address != name) addresses_[name] = address;
  }
}

const std::string& Fleet::AddressOf(const std::string& name) const {
  const auto found = addresses_.find(name);
  return found != addresses_.end() ? found->second : name;
}

absl::Status Fleet::AddHosts(const std::vector<std::string>& names, const std::string& service,
                             const HostFlags& flags) {
  importer::AllowManyFiles();
  // gRPC would log, for each host, what its calls report anyway.
  setenv("GRPC_VERBOSITY", "NONE", 0);
  service_ = service;
  const absl::StatusOr<TlsFiles> tls = ReadTlsFiles(TlsDir(flags));
  std::set<std::string> seen;
  for (const std::string& name : names) {
    const absl::StatusOr<DaemonClient> own =
        IsThisHost(AddressOf(name)) ? DaemonClient::Find() : absl::NotFoundError("");
    if (!seen.insert(own.ok() ? kLocalHost : WithPort(name)).second) continue;
    if (own.ok()) {
      hosts_.push_back({name, *own, {}});
    } else if (name == kLocalHost) {
      missing_.push_back({name, MessageOf(own.status())});
    } else if (tls.ok()) {
      hosts_.push_back(
          {name,
           DaemonClient::Remote(WithPort(AddressOf(name)),
                                service.empty() ? WithoutPort(name) : service, *tls, timeout_),
           {}});
    } else {
      return absl::FailedPreconditionError(
          fmt::format("to reach {} you need a certificate: {}", name, MessageOf(tls.status())));
    }
  }
  return hosts_.empty() ? DaemonClient::Find().status() : absl::OkStatus();
}

void Fleet::WaitForAgents() const {
  int64_t uptime = kAttachTimeUs;
  for (size_t index = 0; index < hosts_.size(); ++index) {
    if (!is_left_behind_[index]) uptime = std::min(uptime, hosts_[index].status.uptime_us());
  }
  std::this_thread::sleep_for(
      std::chrono::microseconds(kAttachTimeUs - std::max<int64_t>(uptime, 0)));
}

absl::Status Fleet::ForEachHost(const std::function<absl::Status(size_t)>& task) {
  std::vector<size_t> asked;
  for (size_t index = 0; index < hosts_.size(); ++index) {
    if (!is_left_behind_[index]) asked.push_back(index);
  }
  std::vector<absl::Status> results(hosts_.size());
  RunInParallel(asked.size(), kMostThreads,
                [&](size_t at) { results[asked[at]] = task(asked[at]); });
  if (is_local()) return results.front();

  absl::Status first_failure;
  bool has_answer = false;
  for (const size_t index : asked) {
    const absl::Status& result = results[index];
    has_answer |= result.ok();
    if (result.ok()) continue;
    is_left_behind_[index] = true;
    first_failure.Update(result);
    if (needs_every_host_ || !absl::IsNotFound(result))
      missing_.push_back({hosts_[index].name, MessageOf(result)});
  }
  if (has_answer) return absl::OkStatus();
  if (IsUsageError(first_failure) || missing_.empty()) return first_failure;
  if (missing_.size() == 1 && hosts_.size() == 1)
    return absl::UnavailableError(missing_.front().name + ": " + missing_.front().error);
  Conclude();
  return absl::UnavailableError("no host could do it.");
}

void Fleet::Remember(const std::string& id) const {
  if (is_local()) return;
  // A start may be repeated for only the hosts that failed.
  HostMemo memo = RecallHosts(id).value_or(HostMemo{});
  memo.service = service_;
  for (const auto& [name, address] : addresses_) memo.addresses[name] = address;
  std::set<std::string> known(memo.hosts.begin(), memo.hosts.end());
  const auto add = [&](const std::string& name) {
    if (name != kUnnamedNodes && known.insert(name).second) memo.hosts.push_back(name);
  };
  for (size_t index = 0; index < hosts_.size(); ++index) {
    if (!is_left_behind_[index]) add(hosts_[index].name);
  }
  for (const output::MissingHost& host : missing_) add(host.name);
  RememberHosts(id, memo);
}

int Fleet::Conclude() const {
  for (const output::MissingHost& host :
       std::span(missing_).first(std::min(missing_.size(), kMostNamed)))
    output::Warn(fmt::format("{}{}: {}", model::kMissingHostPrefix, host.name, host.error));
  if (missing_.size() > kMostNamed) {
    std::vector<std::string> rest;
    for (const output::MissingHost& host : std::span(missing_).subspan(kMostNamed))
      rest.push_back(host.name);
    output::Warn(fmt::format("also missing: {}", fmt::join(rest, ",")));
  }
  return missing_.empty() ? 0 : kDoneInPart;
}

}  // namespace tracerd::fleet
