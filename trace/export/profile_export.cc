#include "trace/export/profile_export.h"

#include <fmt/format.h>

#include <algorithm>
#include <protozero/pbf_writer.hpp>

#include "base/text.h"
#include "trace/export/stack_profile.h"

namespace tracerd::exporter {
namespace {

using Message = protozero::pbf_writer;
using Field = protozero::pbf_tag_type;

// The numbers in pprof's profile.proto.
constexpr Field kSampleType = 1, kSample = 2, kLocation = 4, kFunction = 5, kStringTable = 6,
                kTimeNanos = 9, kDurationNanos = 10, kDefaultSampleType = 14;
constexpr Field kTypeName = 1, kTypeUnit = 2;
constexpr Field kSampleLocations = 1, kSampleValues = 2, kSampleLabel = 3;
constexpr Field kLabelKey = 1, kLabelText = 2;
constexpr Field kId = 1, kLocationLine = 4, kLineFunction = 1, kLineNumber = 2;
constexpr Field kFunctionName = 2, kFunctionFile = 4;

constexpr std::array<std::string_view, kWeightNames.size()> kUnits = {"nanoseconds", "nanoseconds",
                                                                      "bytes", "count", "count"};

class StringTable {
 public:
  int64_t operator()(std::string_view text) {
    const auto [known, is_new] = indexes_.try_emplace(std::string(text), indexes_.size());
    if (is_new) Message(encoded_).add_string(kStringTable, known->first);
    return known->second;
  }
  const std::string& encoded() const { return encoded_; }

 private:
  absl::flat_hash_map<std::string, int64_t> indexes_;
  std::string encoded_;
};

absl::StatusOr<StackProfile> ProfileAndWarn(std::span<store::Trace> traces,
                                            const ExportOptions& options) {
  ASSIGN_OR_RETURN(StackProfile profile, ProfileStacks(traces, options.progress));
  if (profile.has_cut_stacks && options.warnings != nullptr) {
    options.warnings->insert(fmt::format(
        "stacks deeper than {} frames have \"{}\" before their innermost. Export to .pftrace to "
        "see them whole",
        FormatCount(kMaxStackDepth), kFramesLeftOut));
  }
  return profile;
}

// Innermost first.
std::vector<uint32_t> StackOf(const StackProfile& profile, uint32_t node) {
  std::vector<uint32_t> locations;
  for (; node != 0; node = profile.nodes[node].parent) {
    locations.push_back(profile.nodes[node].location);
  }
  return locations;
}

void WriteSample(const StackProfile& profile, uint32_t index, StringTable& text, Message& out) {
  const StackProfile::Node& node = profile.nodes[index];
  if (node.weights == decltype(node.weights){}) return;
  std::vector<uint32_t> ids = StackOf(profile, index);
  for (uint32_t& id : ids) ++id;
  Message sample(out, kSample);
  sample.add_packed_uint64(kSampleLocations, ids.begin(), ids.end());
  sample.add_packed_int64(kSampleValues, node.weights.begin(), node.weights.end());
  if (!node.rank) return;
  Message label(sample, kSampleLabel);
  label.add_int64(kLabelKey, text("rank"));
  label.add_int64(kLabelText, text(std::to_string(*node.rank)));
}

void WriteLocation(const StackProfile::Location& place, uint64_t id, StringTable& text,
                   Message& out) {
  {
    Message function(out, kFunction);
    function.add_uint64(kId, id);
    function.add_int64(kFunctionName, text(place.name));
    function.add_int64(kFunctionFile, text(place.file));
  }
  Message location(out, kLocation);
  location.add_uint64(kId, id);
  Message line(location, kLocationLine);
  line.add_uint64(kLineFunction, id);
  line.add_int64(kLineNumber, place.line);
}

// The format has no escapes, so its two separators become other characters.
std::string FoldedName(const StackProfile::Location& place) {
  std::string name = place.file.empty()
                         ? place.name
                         : fmt::format("{} ({}:{})", place.name, place.file, place.line);
  std::replace(name.begin(), name.end(), ';', ':');
  std::replace_if(
      name.begin(), name.end(), [](char c) { return c == '\n' || c == '\r'; }, ' ');
  return name.empty() ? "(unnamed)" : name;
}

}  // namespace

absl::Status ExportPprof(std::span<store::Trace> traces, const ByteSink& sink,
                         const ExportOptions& options) {
  ASSIGN_OR_RETURN(const StackProfile profile, ProfileAndWarn(traces, options));
  StringTable text;
  text("");
  std::string encoded;
  Message out(encoded);
  for (size_t i = 0; i < kWeightNames.size(); ++i) {
    Message type(out, kSampleType);
    type.add_int64(kTypeName, text(kWeightNames[i]));
    type.add_int64(kTypeUnit, text(kUnits[i]));
  }
  out.add_int64(kDefaultSampleType, text(kWeightNames[static_cast<size_t>(options.weight)]));
  for (uint32_t node = 1; node < profile.nodes.size(); ++node)
    WriteSample(profile, node, text, out);
  for (size_t i = 0; i < profile.locations.size(); ++i) {
    WriteLocation(profile.locations[i], i + 1, text, out);
  }
  int64_t start = traces.front().info().start;
  int64_t end = start;
  for (const store::Trace& trace : traces) {
    start = std::min(start, trace.info().start);
    end = std::max(end, trace.info().end);
  }
  out.add_int64(kTimeNanos, start);
  out.add_int64(kDurationNanos, end - start);
  return sink(encoded + text.encoded());
}

absl::Status ExportFolded(std::span<store::Trace> traces, const ByteSink& sink,
                          const ExportOptions& options) {
  ASSIGN_OR_RETURN(StackProfile profile, ProfileAndWarn(traces, options));
  std::vector<std::string> names(profile.locations.size());
  std::transform(profile.locations.begin(), profile.locations.end(), names.begin(), FoldedName);
  const bool has_ranks =
      std::any_of(profile.nodes.begin() + 1, profile.nodes.end(),
                  [&](const auto& node) { return node.rank != profile.nodes[1].rank; });
  for (uint32_t index = 1; index < profile.nodes.size(); ++index) {
    StackProfile::Node& node = profile.nodes[index];
    if (node[options.weight] <= 0) continue;
    std::string line = has_ranks && node.rank ? fmt::format("rank {};", *node.rank) : "";
    const std::vector<uint32_t> stack = StackOf(profile, index);
    for (auto location = stack.rbegin(); location != stack.rend(); ++location) {
      line.append(names[*location]).append(";");
    }
    line.back() = ' ';
    RETURN_IF_ERROR(sink(fmt::format("{}{}\n", line, node[options.weight])));
  }
  return absl::OkStatus();
}

}  // namespace tracerd::exporter
