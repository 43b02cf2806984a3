#include "trace/import/open_trace.h"

#include <absl/strings/ascii.h>
#include <absl/strings/numbers.h>
#include <fcntl.h>
#include <sys/resource.h>

#include <algorithm>
#include <charconv>
#include <map>
#include <mutex>

#include "base/scratch_file.h"
#include "base/text.h"
#include "trace/import/dump_import.h"
#include "trace/import/kineto_import.h"
#include "trace/import/nsight_import.h"
#include "trace/import/partial_traces.h"

namespace tracerd::importer {
namespace {

namespace fs = std::filesystem;

// torch ends a dump's name with the rank, and so do many files that are something else.
bool IsDump(const fs::path& path) {
  std::error_code ignored;
  if (!fs::is_regular_file(path, ignored)) return false;
  UniqueFd file(open(path.c_str(), O_RDONLY | O_CLOEXEC));
  return file.valid() && StartsLikeDump(Decompressor(std::move(file)).Peek(kBytesThatShowADump));
}

bool IsNamedLikeTrace(const fs::path& path) {
  fs::path name = absl::AsciiStrToLower(path.filename().string());
  if (name.extension() == ".gz" || name.extension() == ".zst") name = name.stem();
  const fs::path ending = name.extension();
  if (name.native().starts_with('.')) return false;
  if (ending == ".trd" || ending == ".json" || ending == ".sqlite") return true;
  return (absl::ascii_isdigit(name.native().back()) || ending == ".pkl" || ending == ".pickle") &&
         IsDump(path);
}

std::optional<int32_t> RankInName(const fs::path& path) {
  const std::string name = absl::AsciiStrToLower(path.filename().string());
  const size_t word = name.rfind("rank");
  if (word == std::string::npos) return std::nullopt;
  const size_t digits = std::min(name.find_first_not_of("-_=", word + 4), name.size());
  int32_t rank = 0;
  const auto result = std::from_chars(name.data() + digits, name.data() + name.size(), rank);
  return result.ec == std::errc() ? std::optional(rank) : std::nullopt;
}

// Only "TRD", so that a file that was mangled as text is still reported as a damaged trace.
bool StartsLikeTrd(std::string_view bytes) {
  return bytes.size() >= 4 && bytes.substr(1, 3) == store::trd::kMagic.substr(1, 3);
}

absl::Status Unpack(Decompressor& input, const fs::path& path, int scratch) {
  std::string piece(size_t{1} << 20, '\0');
  while (const size_t got = input.Read(piece.data(), piece.size())) {
    RETURN_IF_ERROR(AppendToScratch(scratch, {piece.data(), got}));
  }
  if (input.status().ok()) return absl::OkStatus();
  return absl::DataLossError("cannot read " + path.string() + ": " + MessageOf(input.status()) +
                             ".");
}

constexpr std::string_view kSqliteMagic = "SQLite format 3";

// SQLite reads only from a file that has a name.
absl::Status ImportPackedNsight(Decompressor& input, store::TraceWriter& writer,
                                const fs::path& path) {
  std::string unpacked;
  ASSIGN_OR_RETURN(const UniqueFd file, CreateNamedScratchFile(unpacked));
  absl::Status status = Unpack(input, path, file.get());
  if (status.ok()) status = ImportNsight(unpacked, writer, path.string());
  unlink(unpacked.c_str());
  return status;
}

}  // namespace

absl::StatusOr<store::Trace> OpenTrace(const fs::path& path, const Progress& progress) {
  UniqueFd file(open(path.c_str(), O_RDONLY | O_CLOEXEC));
  if (!file.valid()) {
    const int error = errno;
    return SystemError(error, "cannot open " + path.string(),
                       error == ENOENT ? "Check the path; `tracectl get` fetches a stored capture."
                       : error == EMFILE ? "Raise `ulimit -n`, or name fewer traces."
                                         : "Check the path and its permissions.");
  }
  if (StartsLikeTrd(ReadAt(file.get(), 0, 4)))
    return store::Trace::Open(std::move(file), path.string());
  ASSIGN_OR_RETURN(UniqueFd scratch, CreateScratchFile());
  const bool is_database = ReadAt(file.get(), 0, kSqliteMagic.size()) == kSqliteMagic;
  Decompressor input(std::move(file));
  const std::string start(input.Peek(kBytesThatShowADump));
  if (StartsLikeTrd(start)) {
    RETURN_IF_ERROR(Unpack(input, path, scratch.get()));
  } else {
    store::TraceWriter writer(scratch.get());
    RETURN_IF_ERROR(is_database                       ? ImportNsight(path, writer, path.string())
                    : start.starts_with(kSqliteMagic) ? ImportPackedNsight(input, writer, path)
                    : StartsLikeDump(start)
                        ? ImportDump(input, writer, path.string())
                        : kineto::Import(input, writer, {path.string(), progress}));
  }
  return store::Trace::Open(std::move(scratch), path.string());
}

namespace {

// Shorter names first, so that rank-2 comes before rank-10.
bool InRankOrder(const fs::path& a, const fs::path& b) {
  return std::pair(a.native().size(), a) < std::pair(b.native().size(), b);
}

struct Candidate {
  fs::path file;
  size_t argument;  // the index of the path that led to it
  bool is_in_directory;
  bool is_partial = false;
};

// The first release kept unfinished traces inside the output directory.
constexpr const char* kOldPartialDirPrefix = "tracerd-partial-";

absl::Status ListDirectory(const fs::path& dir, size_t argument, std::vector<Candidate>& found) {
  std::error_code error;
  std::vector<fs::path> files;
  for (const fs::directory_entry& entry : fs::directory_iterator(dir, error)) {
    if (!entry.is_directory(error)) {
      if (IsNamedLikeTrace(entry.path())) files.push_back(entry.path());
    } else if (entry.path().filename().native().starts_with(kOldPartialDirPrefix)) {
      for (const fs::path& file : fs::directory_iterator(entry.path(), error)) {
        if (IsNamedLikeTrace(file)) files.push_back(file);
      }
    }
  }
  if (error && files.empty()) {
    return SystemError(error.value(), "cannot list " + dir.string(), "Check its permissions.");
  }
  std::sort(files.begin(), files.end(), InRankOrder);
  for (fs::path& file : files) found.push_back({std::move(file), argument, true});
  for (const fs::path& partial : FindPartialDirs(dir)) {
    for (const fs::path& file : fs::directory_iterator(partial, error)) {
      if (IsNamedLikeTrace(file)) found.push_back({file, argument, true, true});
    }
  }
  return absl::OkStatus();
}

absl::StatusOr<std::vector<Candidate>> ListCandidates(const std::vector<std::string>& paths) {
  std::vector<Candidate> candidates;
  for (size_t i = 0; i < paths.size(); ++i) {
    if (std::error_code ignored; fs::is_directory(paths[i], ignored)) {
      RETURN_IF_ERROR(ListDirectory(paths[i], i, candidates));
    } else {
      candidates.push_back({paths[i], i, false});
    }
  }
  return candidates;
}

// Other JSON, such as an execution trace or a model's configuration, often lies beside traces.
bool IsToBeSkipped(const Candidate& candidate, const absl::Status& status) {
  return candidate.is_in_directory && absl::IsUnimplemented(status);
}

// What comes after the first failure may be left unopened.
std::vector<absl::StatusOr<store::Trace>> OpenAll(const std::vector<Candidate>& candidates,
                                                  const Progress& progress,
                                                  const ForEach& for_each) {
  constexpr uint64_t kSharesOfFile = 1000;
  std::vector<absl::StatusOr<store::Trace>> opened(candidates.size());
  std::mutex lock;
  uint64_t shares_done = 0;
  size_t first_failure = candidates.size();
  for_each(candidates.size(), [&](size_t index) {
    if (const std::lock_guard held(lock); index > first_failure) return;
    uint64_t own_shares = 0;
    const auto report = [&](uint64_t done, uint64_t total) {
      if (!progress || total == 0) return;
      const std::lock_guard held(lock);
      const uint64_t shares = std::min(done, total) * kSharesOfFile / total;
      shares_done += shares - std::exchange(own_shares, shares);
      progress(shares_done, candidates.size() * kSharesOfFile);
    };
    const Candidate& candidate = candidates[index];
    opened[index] = OpenTrace(candidate.file, report);
    const bool is_among_others = candidate.is_in_directory || candidates.size() > 1;
    const std::optional<int32_t> rank = RankInName(candidate.file);
    if (opened[index].ok() && is_among_others && rank) opened[index]->AssumeRank(*rank);
    report(1, 1);
    if (opened[index].ok() || IsToBeSkipped(candidate, opened[index].status())) return;
    const std::lock_guard held(lock);
    first_failure = std::min(first_failure, index);
  });
  return opened;
}

// Such as a file and its conversion, in one directory.
void WarnOfCopies(std::vector<store::Trace>& traces) {
  using Members = std::vector<std::pair<int64_t, std::optional<int32_t>>>;
  std::map<std::pair<uint64_t, Members>, const store::Trace*> seen;
  for (store::Trace& trace : traces) {
    Members members;
    for (const model::Process& each : trace.processes()) members.emplace_back(each.pid, each.rank);
    const auto [first, is_new] = seen.try_emplace({trace.CountEvents(), members}, &trace);
    if (is_new || trace.blocks().empty()) continue;
    const model::TraceInfo& a = first->second->info();
    const model::TraceInfo& b = trace.info();
    const bool is_one_capture = !a.id.empty() && a.id == b.id && a.start < b.end && b.start < a.end;
    if (a.host != b.host || (!is_one_capture && (a.start != b.start || a.end != b.end))) continue;
    trace.AddWarning("it holds the same recording as " + first->second->name() +
                     ", so totals count that twice. Name only one of them");
  }
}

}  // namespace

void AllowManyFiles() {
  rlimit limit{};
  if (getrlimit(RLIMIT_NOFILE, &limit) != 0) return;
  limit.rlim_cur = limit.rlim_max;
  setrlimit(RLIMIT_NOFILE, &limit);
}

absl::StatusOr<std::vector<fs::path>> ListTraceFiles(const std::vector<std::string>& paths) {
  ASSIGN_OR_RETURN(std::vector<Candidate> candidates, ListCandidates(paths));
  std::vector<fs::path> files;
  files.reserve(candidates.size());
  for (Candidate& candidate : candidates) files.push_back(std::move(candidate.file));
  return files;
}

absl::StatusOr<model::DebugInfo> ReadDebugInfo(const fs::path& path) {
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
  std::optional<model::DebugInfo> info = model::DebugInfoFromJson(ToValidUtf8(text));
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

absl::StatusOr<std::vector<store::Trace>> OpenTraces(const std::vector<std::string>& paths,
                                                     const Progress& progress,
                                                     const ForEach& for_each) {
  AllowManyFiles();
  ASSIGN_OR_RETURN(const std::vector<Candidate> candidates, ListCandidates(paths));
  std::vector<absl::StatusOr<store::Trace>> opened = OpenAll(candidates, progress, for_each);
  std::vector<store::Trace> traces;
  std::vector<bool> has_trace(paths.size());
  for (size_t i = 0; i < opened.size(); ++i) {
    if (IsToBeSkipped(candidates[i], opened[i].status())) continue;
    RETURN_IF_ERROR(opened[i].status());
    traces.push_back(*std::move(opened[i]));
    if (candidates[i].is_partial) {
      traces.back().AddWarning(
          "it is from a `tracectl run` that was killed or still runs. Delete it to leave it out");
    }
    has_trace[candidates[i].argument] = true;
  }
  for (size_t i = 0; i < paths.size(); ++i) {
    if (has_trace[i]) continue;
    return absl::NotFoundError(paths[i] +
                               " holds no trace. Name a .trd, .json, .json.gz or .sqlite file, a "
                               "dump, or their directory.");
  }
  WarnOfCopies(traces);
  return traces;
}

}  // namespace tracerd::importer
