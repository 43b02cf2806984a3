#include "trace/explain/source_text.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_split.h>
#include <fcntl.h>
#include <sys/stat.h>

#include <set>

#include "base/file.h"
#include "base/text.h"
#include "trace/model/code_roles.h"

namespace tracerd::explain {
namespace {

constexpr int64_t kLargestFile = 4 << 20;
constexpr size_t kLongestLine = 160;
constexpr size_t kMostFiles = 256;
constexpr int64_t kNearLines = 2;
constexpr std::string_view kKeeping = "*.append(*|*.extend(*|*] = *|*.setdefault(*";
constexpr std::string_view kDefinition = "def ";
constexpr std::string_view kDocstring = R"(""")";

bool reads_sources = true;

std::vector<std::string> ReadLines(const store::Trace& trace, const std::string& path) {
  if (!reads_sources || !path.starts_with('/') || !model::IsPythonFile(path)) return {};
  // A trace can name anything, such as a device or a FIFO that must not be opened.
  struct stat about {};
  if (stat(path.c_str(), &about) != 0 || !S_ISREG(about.st_mode) || about.st_size > kLargestFile ||
      about.st_mtim.tv_sec * 1'000'000'000 + about.st_mtim.tv_nsec > trace.info().start) {
    return {};
  }
  const UniqueFd file(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  return absl::StrSplit(ReadAt(file.get(), 0, about.st_size), '\n');
}

}  // namespace

void StopReadingSources() { reads_sources = false; }

std::string SourceOf(const store::Trace& trace, const job::Place& place) {
  std::vector<std::string> lines = ReadLines(trace, place.file);
  if (place.line == 0 || place.line > lines.size()) return "";
  std::string& line = lines[place.line - 1];
  absl::StripAsciiWhitespace(&line);
  return ToValidUtf8(line.size() > kLongestLine ? line.substr(0, kLongestLine) + "…" : line);
}

bool SourceHas(const store::Trace& trace, const job::Place& place, std::string_view patterns) {
  return model::Matches(SourceOf(trace, place), patterns);
}

job::Place FindKeepingLine(const store::Trace& trace, std::span<const job::Place> ran) {
  std::map<std::string, std::vector<std::string>> files;
  std::string all_that_ran;
  for (const job::Place& place : ran) {
    if (model::IsInstalledFile(place.file)) continue;
    const auto [file, is_new] = files.try_emplace(place.file);
    if (is_new) file->second = ReadLines(trace, place.file);
    if (place.line == 0 || place.line > file->second.size()) continue;
    if (model::Matches(file->second[place.line - 1], kKeeping)) return place;
    all_that_ran += file->second[place.line - 1];
  }
  for (const auto& [path, lines] : files) {
    std::string function;
    for (uint32_t number = 1; number <= lines.size(); ++number) {
      const std::string& line = lines[number - 1];
      if (const size_t at = line.find(kDefinition); at != std::string::npos)
        function =
            line.substr(at + kDefinition.size(), line.find('(', at) - at - kDefinition.size());
      if (!model::Matches(line, kKeeping)) continue;
      const auto is_near = [&, &file = path](const job::Place& place) {
        return place.file == file && std::abs(int64_t{place.line} - number) <= kNearLines;
      };
      const bool is_called =
          !function.empty() && all_that_ran.find(function + '(') != std::string::npos;
      if (is_called || std::ranges::any_of(ran, is_near)) return {path, "", number};
    }
  }
  return {};
}

job::Place FindInSource(const store::Trace& trace, std::string_view text) {
  std::set<model::StringId> seen;
  for (const model::Frame& frame : trace.frames()) {
    const std::string& file = trace.strings()[frame.file];
    if (frame.role != model::FrameRole::kUser || model::IsInstalledFile(file) ||
        seen.size() == kMostFiles || !seen.insert(frame.file).second) {
      continue;
    }
    const std::vector<std::string> lines = ReadLines(trace, file);
    bool is_in_docstring = false;
    for (size_t i = 0; i < lines.size(); ++i) {
      const std::string& line = lines[i];
      const size_t at = line.find(text);
      if (!is_in_docstring && at < line.find_first_of("#\"'"))
        return {file, "", static_cast<uint32_t>(i + 1)};
      const size_t quotes = line.find(kDocstring);
      is_in_docstring ^= quotes != std::string::npos && quotes == line.rfind(kDocstring);
    }
  }
  return {};
}

}  // namespace tracerd::explain
