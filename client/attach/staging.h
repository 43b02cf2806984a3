// What `tracectl attach` puts in its targets' /tmp, which may be a container's.
//
// A target may own that folder, so no link in it is followed.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "client/attach/target.h"

namespace tracerd::attach {

// What one process is to run, and where it answers. agent/python/load_into_running_job.py has both.
struct Script {
  std::string opener;   // Python that runs it, on a thread that is none of the job's
  std::string starter;  // the path of a file that starts such a thread, as the target sees it
  std::string name;
  UniqueFd source;
  UniqueFd answer;
};

class Staging {
 public:
  static absl::StatusOr<std::unique_ptr<Staging>> In(const Target& target);

  Staging() = default;
  Staging(const Staging&) = delete;
  Staging& operator=(const Staging&) = delete;
  ~Staging();

  // For a private daemon, as we see it, for as long as we live.
  std::string runtime_dir() const;

  // Has the target's agent, now or later, connect to the daemon in that directory, or else in ours.
  // Errors here complete "because".
  absl::Status Invite(const Target& target, const std::string& runtime_dir);
  // The installation as the target sees it. It is copied if need be, and the copy stays.
  absl::StatusOr<std::string> PrefixFor(const Target& target);
  absl::StatusOr<Script> WriteScript(const Target& target, const std::string& adapter);
  // The target may still open it, so it stays, empty, lest anyone else take its name.
  void Abandon(const Script& script);

 private:
  UniqueFd tmp_;
  UniqueFd folder_;
  std::string name_;
  std::string copied_prefix_;
  std::vector<std::string> invitations_;
  std::vector<UniqueFd> locks_;
  std::vector<std::string> files_;
};

}  // namespace tracerd::attach
