#include "trace/formats/open_trace.h"

#include <absl/strings/ascii.h>
#include <absl/strings/numbers.h>
#include <fcntl.h>

#include <algorithm>

#include "trace/base/text.h"
#include "trace/formats/kineto_import.h"

namespace tracerd {
namespace {

namespace fs = std::filesystem;

bool IsNamedLikeTrace(const fs::path& path) {
  const std::string name = absl::AsciiStrToLower(path.filename().string());
  return !name.starts_with('.') &&
         (name.ends_with(".trd") || name.ends_with(".json") || name.ends_with(".json.gz"));
}

// Shorter names first, so that rank-2 comes before rank-10.
bool InRankOrder(const fs::path& a, const fs::path& b) {
  return std::pair(a.native().size(), a) < std::pair(b.native().size(), b);
}

absl::Status OpenDirectory(const fs::path& dir, const Progress& progress,
                           std::vector<Trace>& traces) {
  std::error_code error;
  std::vector<fs::path> files;
  for (const fs::directory_entry& entry : fs::directory_iterator(dir, error)) {
    if (!entry.is_directory(error) && IsNamedLikeTrace(entry.path())) files.push_back(entry.path());
  }
  if (error && files.empty()) {
    return SystemError(error.value(), "cannot list " + dir.string(), "Check its permissions.");
  }
  std::sort(files.begin(), files.end(), InRankOrder);
  const size_t before = traces.size();
  for (const fs::path& file : files) {
    absl::StatusOr<Trace> trace = OpenTrace(file, progress);
    // Other JSON, such as an execution trace or a model's configuration, often lies beside traces.
    if (absl::IsUnimplemented(trace.status())) continue;
    RETURN_IF_ERROR(trace.status());
    traces.push_back(*std::move(trace));
  }
  if (traces.size() > before) return absl::OkStatus();
  return absl::NotFoundError(
      dir.string() + " holds no trace. Name a .trd, .json or .json.gz file, or their directory.");
}

}  // namespace

absl::StatusOr<Trace> OpenTrace(const fs::path& path, const Progress& progress) {
  UniqueFd file(open(path.c_str(), O_RDONLY | O_CLOEXEC));
  if (!file.valid()) {
    const int error = errno;
    return SystemError(error, "cannot open " + path.string(),
                       error == ENOENT ? "Check the path; `tracectl get` fetches a stored capture."
                                       : "Check the path and its permissions.");
  }
  // Only "TRD", so that a file that was mangled as text is still reported as a damaged trace.
  if (ReadAt(file.get(), 1, 3) == trd::kMagic.substr(1, 3)) {
    return Trace::Open(std::move(file), path.string());
  }
  ASSIGN_OR_RETURN(UniqueFd scratch, CreateScratchFile());
  TraceWriter writer(scratch.get());
  RETURN_IF_ERROR(kineto::Import(std::move(file), path.string(), writer, progress));
  return Trace::Open(std::move(scratch), path.string());
}

absl::StatusOr<DebugInfo> ReadDebugInfo(const fs::path& path) {
  constexpr size_t kMaxBytes = size_t{256} << 20;
  const UniqueFd file(open(path.c_str(), O_RDONLY | O_CLOEXEC));
  if (!file.valid()) {
    return SystemError(errno, "cannot open " + path.string(),
                       "Check the path and its permissions.");
  }
  const auto refuse = [&](const char* why) {
    return absl::InvalidArgumentError("cannot read " + path.string() + ": " + why +
                                      ". tracerd.save_debug_info() writes such a file.");
  };
  if (FileSize(file.get()) > kMaxBytes) return refuse("it is larger than 256 MiB");
  const std::string text = ReadAt(file.get(), 0, FileSize(file.get()));
  if (text.find('\0') < 4) return refuse("it is UTF-16 or binary, and must be JSON in UTF-8");
  std::optional<DebugInfo> info = DebugInfoFromJson(ToValidUtf8(text));
  if (!info || (info->handles.empty() && info->nodes.empty())) {
    return refuse(R"(it is not a whole JSON object with entries under "handles" or "nodes")");
  }
  for (const auto& [digits, origin] : info->handles) {
    if (int64_t handle = 0; !absl::SimpleAtoi(digits, &handle)) {
      return refuse(R"(a key under "handles" is not a 64-bit integer)");
    }
  }
  return *std::move(info);
}

absl::StatusOr<std::vector<Trace>> OpenTraces(const std::vector<std::string>& paths,
                                              const Progress& progress) {
  std::vector<Trace> traces;
  for (const std::string& path : paths) {
    if (std::error_code ignored; fs::is_directory(path, ignored)) {
      RETURN_IF_ERROR(OpenDirectory(path, progress, traces));
    } else {
      ASSIGN_OR_RETURN(Trace trace, OpenTrace(path, progress));
      traces.push_back(std::move(trace));
    }
  }
  return traces;
}

}  // namespace tracerd
