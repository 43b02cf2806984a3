#include "trace/export/export.h"

#include <absl/strings/ascii.h>
#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <map>

#include "base/compressor.h"
#include "base/scratch_file.h"
#include "trace/edit/selection.h"
#include "trace/export/chakra_export.h"
#include "trace/export/kineto_export.h"
#include "trace/export/otlp_export.h"
#include "trace/export/perfetto_export.h"
#include "trace/export/profile_export.h"
#include "trace/query/database.h"

namespace tracerd::exporter {
namespace {

namespace fs = std::filesystem;

constexpr size_t kPieceBytes = size_t{1} << 20;

absl::Status ExportTrd(std::span<store::Trace> traces, const ByteSink& sink,
                       const ExportOptions& options) {
  if (traces.size() == 1) return CopyFile(traces.front().fd(), sink, options.progress);
  ASSIGN_OR_RETURN(const store::Trace merged, edit::Merge(traces, {}, options.progress));
  return CopyFile(merged.fd(), sink);
}

absl::Status ExportSqlite(std::span<store::Trace> traces, const ByteSink& sink,
                          const ExportOptions& options) {
  return query::WriteDatabase(traces, sink, options.progress);
}

struct Format {
  std::string_view name;
  absl::Status (*write)(std::span<store::Trace>, const ByteSink&, const ExportOptions&);
  std::string_view rank_ending;  // in a directory
  // None if only --format picks it.
  std::array<std::string_view, 3> endings;
  Compression compression = Compression::kNone;
};

constexpr std::array kFormats = {
    Format{"kineto", kineto::Export, ".json.gz", {".json"}},
    Format{"perfetto", perfetto::Export, ".pftrace", {".pftrace", ".perfetto-trace", ".perfetto"}},
    Format{"pprof", ExportPprof, ".pprof", {".pprof", ".pb.gz"}, Compression::kGzip},
    Format{"folded", ExportFolded, ".folded", {".folded", ".collapsed"}},
    Format{"chakra", chakra::Export, ".json", {}},
    Format{"otlp", ExportOtlp, ".otlp", {".otlp"}},
    Format{"sqlite", ExportSqlite, ".sqlite", {".sqlite", ".sqlite3", ".db"}},
    Format{"trd", ExportTrd, ".trd", {".trd"}},
};

absl::StatusOr<const Format*> FindFormat(std::string_view name) {
  for (const Format& format : kFormats) {
    if (format.name == name) return &format;
  }
  return absl::InvalidArgumentError("there is no format called " + std::string(name));
}

bool EndsWith(const fs::path& path, std::string_view ending) {
  return absl::AsciiStrToLower(path.string()).ends_with(ending);
}

Compression CompressionOf(const fs::path& path, Compression otherwise) {
  if (EndsWith(path, ".gz")) return Compression::kGzip;
  return EndsWith(path, ".zst") ? Compression::kZstd : otherwise;
}

// Gathers small writes.
absl::Status WriteInPieces(const Format& format, std::span<store::Trace> traces,
                           const ByteSink& sink, const ExportOptions& options) {
  std::string piece;
  const ByteSink gather = [&](std::string_view bytes) {
    if (piece.empty() && bytes.size() >= kPieceBytes) return sink(bytes);
    piece += bytes;
    return piece.size() < kPieceBytes ? absl::OkStatus() : sink(std::exchange(piece, {}));
  };
  RETURN_IF_ERROR(format.write(traces, gather, options));
  return sink(piece);
}

absl::StatusOr<std::map<int32_t, std::vector<store::Trace>>> SplitByRank(
    std::vector<store::Trace> traces) {
  std::optional<int32_t> lowest;
  for (const store::Trace& trace : traces) {
    for (const model::Process& process : trace.processes()) {
      if (process.rank) lowest = std::min(*process.rank, lowest.value_or(INT32_MAX));
    }
  }
  std::map<int32_t, std::vector<store::Trace>> split;
  for (store::Trace& trace : traces) {
    const int32_t fallback = lowest.value_or(static_cast<int32_t>(split.size()));
    std::map<int32_t, edit::Selection> parts;
    for (const model::Process& process : trace.processes()) {
      parts[process.rank.value_or(fallback)].ranks.insert(process.rank);
    }
    if (parts.size() < 2) {
      split[parts.empty() ? fallback : parts.begin()->first].push_back(std::move(trace));
      continue;
    }
    for (const auto& [rank, selection] : parts) {
      ASSIGN_OR_RETURN(store::Trace part, edit::Merge({&trace, 1}, selection));
      split[rank].push_back(std::move(part));
    }
  }
  return split;
}

}  // namespace

std::vector<std::string> ExportFormatNames() {
  std::vector<std::string> names;
  names.reserve(kFormats.size());
  for (const Format& format : kFormats) names.emplace_back(format.name);
  return names;
}

std::string ExportEndings() {
  std::string text;
  for (const Format& format : kFormats) {
    if (format.endings[0].empty()) continue;
    text.append(text.empty() ? "" : &format == &kFormats.back() ? " or " : ", ");
    text.append(format.endings[0]);
  }
  return text;
}

std::string ExportFormatOf(const fs::path& path) {
  const bool is_compressed = CompressionOf(path, Compression::kNone) != Compression::kNone;
  for (const Format& format : kFormats) {
    for (const std::string_view ending : format.endings) {
      if (!ending.empty() &&
          (EndsWith(path, ending) || (is_compressed && EndsWith(path.stem(), ending)))) {
        return std::string(format.name);
      }
    }
  }
  return {};
}

absl::Status ExportTraces(std::span<store::Trace> traces, std::string_view format,
                          OutputFile& output, const ExportOptions& options) {
  ASSIGN_OR_RETURN(const Format* known, FindFormat(format));
  RETURN_IF_ERROR(Compress(
      CompressionOf(output.path(), known->compression),
      [&](std::string_view bytes) { return output.Write(bytes); },
      [&](const ByteSink& sink) { return WriteInPieces(*known, traces, sink, options); }));
  return output.Commit();
}

bool IsNamedForRank(const fs::path& path, std::string_view format) {
  const absl::StatusOr<const Format*> known = FindFormat(format);
  const std::string name = path.filename();
  return known.ok() && name.starts_with("rank-") && name.ends_with((*known)->rank_ending);
}

absl::StatusOr<std::vector<fs::path>> ExportByRank(std::vector<store::Trace> traces,
                                                   std::string_view format,
                                                   const fs::path& directory,
                                                   ExportOptions options) {
  ASSIGN_OR_RETURN(const Format* known, FindFormat(format));
  ASSIGN_OR_RETURN(auto ranks, SplitByRank(std::move(traces)));
  const Progress overall = std::exchange(options.progress, {});
  std::vector<fs::path> paths;
  for (auto& [rank, parts] : ranks) {
    paths.push_back(directory / fmt::format("rank-{}{}", rank, known->rank_ending));
    ASSIGN_OR_RETURN(OutputFile output, OutputFile::Create(paths.back()));
    options.file_rank = rank;
    RETURN_IF_ERROR(ExportTraces(parts, format, output, options));
    if (overall) overall(paths.size(), ranks.size());
  }
  return paths;
}

}  // namespace tracerd::exporter
