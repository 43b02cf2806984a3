// The daemons that a command talks to: this host's, or many at once. A host that fails is left
// behind and named, and the command goes on with the rest.
#pragma once

#include <functional>
#include <map>
#include <optional>
#include <tuple>
#include <type_traits>

#include "client/fleet/daemon_client.h"
#include "client/fleet/target.h"
#include "client/output/missing_host.h"

namespace tracerd::fleet {

inline constexpr int kDoneInPart = 3;

struct Host {
  std::string name;  // as it was given; empty if none was
  DaemonClient daemon;
  v1::GetStatusResponse status;
};

template <typename Value>
struct Answer {
  const Host* host;
  Value value;
};

class Fleet {
 public:
  // Whether a private daemon of `tracectl run --flight-recorder` will do, if there is no other.
  enum class Private { kNo, kYes };

  // From --host or --service; else from where `start` made the capture `id`; else from where Slurm
  // runs --job; else this host's. Each has answered once.
  static absl::StatusOr<Fleet> Reach(const Target& target, const std::string& id = "",
                                     Private allowed = Private::kNo);

  // No host was named, so there is one, and its errors are the command's.
  bool is_local() const { return hosts_.front().name.empty(); }
  const std::vector<Host>& hosts() const { return hosts_; }
  const output::MissingHosts& missing() const { return missing_; }
  // --job, as the job's processes know it.
  const std::string& job() const { return job_; }
  // Waits if a daemon has only just started, so that the command sees the jobs that are older.
  void WaitForAgents() const;

  // Calls `ask` for all hosts at once. One that fails is asked nothing more. It is an error only if
  // all do.
  template <typename Ask,
            typename Value = typename std::invoke_result_t<Ask, const Host&>::value_type>
  absl::StatusOr<std::vector<Answer<Value>>> AskAll(Ask ask) {
    std::vector<std::optional<Value>> values(hosts_.size());
    RETURN_IF_ERROR(ForEachHost([&](size_t index) -> absl::Status {
      ASSIGN_OR_RETURN(values[index], ask(hosts_[index]));
      return absl::OkStatus();
    }));
    std::vector<Answer<Value>> answers;
    for (size_t index = 0; index < values.size(); ++index) {
      if (values[index]) answers.push_back({&hosts_[index], *std::move(values[index])});
    }
    return answers;
  }
  size_t IndexOf(const Host& host) const { return &host - hosts_.data(); }

  // Lets `stop ID` and the like find the hosts again: those that answered, and those that are
  // missing.
  void Remember(const std::string& id) const;

  // Names the missing hosts on stderr, and returns the exit code.
  int Conclude() const;

 private:
  absl::Status FindHosts(const Target& target, const std::string& id, Private allowed);
  void NoteAddresses(const std::string& nodes);
  const std::string& AddressOf(const std::string& name) const;
  absl::Status AddHosts(const std::vector<std::string>& names, const std::string& service,
                        const HostFlags& flags);
  absl::Status ForEachHost(const std::function<absl::Status(size_t)>& task);

  std::vector<Host> hosts_;
  std::vector<bool> is_left_behind_;
  output::MissingHosts missing_;
  std::string job_;
  std::string service_;
  // By name, where Slurm has another address. The host's certificate is still for the name.
  std::map<std::string, std::string> addresses_;
  DaemonClient::Timeout timeout_ = DaemonClient::kDefaultTimeout;
  // Each host is known to have a part, so NOT_FOUND from one is a loss.
  bool needs_every_host_ = false;
};

// Sorts a list of processes: ranks first, each before its workers.
inline auto OrderOf(const v1::Process& process) {
  return std::tuple(process.job(), !process.has_rank(), process.rank(), !process.worker().empty(),
                    process.host(), process.pid());
}

// In a list from many hosts, each is called what the user calls it.
template <typename Message>
void NameHost(Message& message, const Host& host) {
  if (!host.name.empty()) message.set_host(host.name);
}

}  // namespace tracerd::fleet
