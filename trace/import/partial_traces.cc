#include "trace/import/partial_traces.h"

#include <fmt/format.h>
#include <sys/stat.h>
#include <unistd.h>
#include <xxhash.h>

#include <algorithm>
#include <cstdlib>

namespace tracerd::importer {
namespace {

namespace fs = std::filesystem;

fs::path Resolved(const fs::path& dir) {
  std::error_code ignored;
  return fs::canonical(dir.empty() ? "." : dir, ignored);
}

struct stat StatusOf(const fs::path& path) {
  struct stat status {};
  lstat(path.c_str(), &status);
  return status;
}

// Each is a directory of the runs that write to `output_dir`. The best comes first: the nearest on
// the same volume, and then those that are only on this host.
std::vector<fs::path> PlacesFor(const fs::path& output_dir) {
  std::vector<fs::path> parents;
  const dev_t volume = StatusOf(output_dir).st_dev;
  for (fs::path dir = output_dir; dir.has_relative_path();) {
    dir = dir.parent_path();
    if (StatusOf(dir).st_dev != volume) break;
    parents.push_back(dir);
  }
  std::error_code ignored;
  for (const fs::path& local : {fs::path("/var/tmp"), fs::temp_directory_path(ignored)}) {
    const fs::path dir = local.empty() ? local : Resolved(local);
    if (!dir.empty() && std::ranges::count(parents, dir) == 0) parents.push_back(dir);
  }
  for (fs::path& parent : parents) {
    // The path is relative because other hosts may mount the volume elsewhere.
    const std::string path = output_dir.lexically_relative(parent);
    parent /= fmt::format(".tracerd-partial-{:016x}", XXH64(path.data(), path.size(), 0));
  }
  return parents;
}

// Where anyone can write, anyone can also take the name first.
bool IsTrusted(const fs::path& place, const fs::path& output_dir) {
  const struct stat status = StatusOf(place);
  return S_ISDIR(status.st_mode) &&
         ((StatusOf(place.parent_path()).st_mode & S_IWOTH) == 0 || status.st_uid == geteuid() ||
          status.st_uid == StatusOf(output_dir).st_uid);
}

}  // namespace

absl::StatusOr<fs::path> MakePartialDir(const fs::path& output_dir) {
  constexpr int kTries = 3;  // another run that ends may remove the place meanwhile
  const fs::path resolved = Resolved(output_dir);
  int error = ENOENT;
  for (const fs::path& place : PlacesFor(resolved)) {
    for (int tries = 0; tries < kTries; ++tries) {
      error = mkdir(place.c_str(), 0755) == 0 ? 0 : errno;
      if (!IsTrusted(place, resolved)) continue;
      std::string dir = place / "XXXXXX";
      if (mkdtemp(dir.data()) != nullptr) return dir;
      error = errno;
      rmdir(place.c_str());
    }
  }
  return SystemError(error, "cannot make a directory for the unfinished trace",
                     "Set TMPDIR to a directory that you can write to.");
}

void RemovePartialDir(const fs::path& dir) {
  if (rmdir(dir.c_str()) == 0) rmdir(dir.parent_path().c_str());
}

std::vector<fs::path> FindPartialDirs(const fs::path& output_dir) {
  const fs::path resolved = Resolved(output_dir);
  std::vector<fs::path> dirs;
  for (const fs::path& place : PlacesFor(resolved)) {
    if (!IsTrusted(place, resolved)) continue;
    std::error_code error;
    for (fs::directory_iterator entry(place, error), end; entry != end; entry.increment(error))
      dirs.push_back(entry->path());
  }
  return dirs;
}

}  // namespace tracerd::importer
