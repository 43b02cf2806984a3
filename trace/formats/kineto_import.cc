#include "trace/formats/kineto_import.h"

#include <fmt/format.h>

#include "trace/base/text.h"
#include "trace/formats/json_splitter.h"
#include "trace/formats/kineto_assembler.h"
#include "trace/formats/kineto_names.h"

namespace tracerd::kineto {
namespace {

using namespace std::string_view_literals;

constexpr const char* kAdvice =
    "tracectl reads .trd files, and the JSON of torch.profiler's export_chrome_trace()";

class Importer {
 public:
  Importer(UniqueFd file, const Progress& progress)
      : size_(FileSize(file.get())), splitter_(std::move(file)), progress_(progress) {}

  absl::Status Run(const std::string& name, TraceWriter& writer) {
    absl::Status status = CheckStart();
    if (!status.ok()) {
      return absl::InvalidArgumentError(
          fmt::format("cannot read {}: {}.", name, MessageOf(status)));
    }
    status = splitter_.Peek() == '[' ? ReadEvents() : ReadTopLevel();
    if (status.ok() && splitter_.Peek() != JsonSplitter::kEnd) {
      status = Unexpected("the end of the file");
    }
    if (!splitter_.read_error().empty()) {
      return absl::DataLossError(fmt::format("cannot read {}: {}. Copy or export it again.", name,
                                             splitter_.read_error()));
    }
    if (absl::IsOutOfRange(status) && events_ > 0) {
      facts_.info.warnings.push_back(
          fmt::format("the file is cut short; read its first {}", Plural(events_, "whole event")));
    } else if (!status.ok()) {
      return absl::InvalidArgumentError(
          fmt::format("cannot read {} at byte {} of its text: {}. Copy or export it again.", name,
                      FormatCount(value_offset_), MessageOf(status)));
    } else if (!has_events_key_) {
      return absl::UnimplementedError(fmt::format(
          "cannot read {}: it is JSON, but has no \"traceEvents\". {}.", name, kAdvice));
    }
    status = assembler_.Finish(std::move(facts_), writer);
    if (status.ok()) return status;
    return {status.code(), fmt::format("cannot read {}: {}", name, MessageOf(status))};
  }

 private:
  absl::Status CheckStart() {
    const auto refuse = [](const std::string& why) { return absl::InvalidArgumentError(why); };
    splitter_.AcceptBytes("\xef\xbb\xbf");
    if (splitter_.AcceptBytes("\xff\xfe") || splitter_.AcceptBytes("\xfe\xff") ||
        splitter_.AcceptBytes("{\0"sv) || splitter_.AcceptBytes("\0{"sv)) {
      return refuse("it is UTF-16. Save it as UTF-8");
    }
    if (splitter_.AcceptBytes(trd::kMagic)) return refuse("it is a gzipped .trd file. Unpack it");
    if (splitter_.AcceptBytes("PK\3\4") || splitter_.AcceptBytes("\x28\xb5\x2f\xfd")) {
      return refuse("it is a zip or zstd archive. Unpack it");
    }
    const int first = splitter_.Peek();
    if (!splitter_.read_error().empty()) return refuse(splitter_.read_error() + ". Copy it again");
    if (first == JsonSplitter::kEnd) return refuse("it is empty. Copy or record it again");
    if (first != '{' && first != '[') return refuse(fmt::format("it is not a trace. {}", kAdvice));
    return absl::OkStatus();
  }

  absl::Status Unexpected(const char* wanted) {
    const bool has_ended = splitter_.Peek() == JsonSplitter::kEnd;
    value_offset_ = splitter_.offset();
    if (has_ended) return absl::OutOfRangeError("it ends too soon");
    return absl::InvalidArgumentError(fmt::format("expected {}", wanted));
  }

  absl::StatusOr<std::string_view> NextValue() {
    splitter_.Peek();
    value_offset_ = splitter_.offset();
    return splitter_.NextValue();
  }

  absl::Status ReadTopLevel() {
    splitter_.Accept('{');
    while (!splitter_.Accept('}')) {
      if (splitter_.Peek() != '"') return Unexpected("a key in quotes");
      ASSIGN_OR_RETURN(const std::string_view quoted, NextValue());
      ASSIGN_OR_RETURN(const std::string strict, parser_.Normalize(quoted));
      if (!splitter_.Accept(':')) return Unexpected("':'");
      const std::string key = strict.substr(1, strict.size() - 2);
      RETURN_IF_ERROR(key == "traceEvents" ? ReadEvents() : ReadOtherKey(key));
      if (!splitter_.Accept(',') && splitter_.Peek() != '}') return Unexpected("',' or '}'");
    }
    return absl::OkStatus();
  }

  absl::Status ReadEvents() {
    has_events_key_ = true;
    if (!splitter_.Accept('[')) return Unexpected("a list of events");
    RawEvent event;
    while (!splitter_.Accept(']')) {
      ASSIGN_OR_RETURN(const std::string_view json, NextValue());
      RETURN_IF_ERROR(parser_.Parse(json, event));
      RETURN_IF_ERROR(assembler_.Add(event));
      if (++events_ % 4096 == 0 && progress_) progress_(splitter_.file_offset(), size_);
      if (!splitter_.Accept(',') && splitter_.Peek() != ']') return Unexpected("',' or ']'");
    }
    return absl::OkStatus();
  }

  absl::Status ReadOtherKey(const std::string& key) {
    ASSIGN_OR_RETURN(const std::string_view raw, NextValue());
    ASSIGN_OR_RETURN(std::string json, parser_.Normalize(raw));
    if (key == "baseTimeNanoseconds") {
      const auto base = parser_.FindInteger("{\"base\":" + json + "}", "base");
      if (!base || *base < 0) return absl::InvalidArgumentError(key + " is not a whole number");
      facts_.base_time = *base;
    } else if (key == kMetadataKey) {
      return ReadOwnMetadata(json);
    } else {
      if (key == "distributedInfo") {
        facts_.rank = parser_.FindInteger(json, "rank");
        facts_.world_size = parser_.FindInteger(json, "world_size");
      }
      facts_.info.imported_keys[key] = std::move(json);
    }
    return absl::OkStatus();
  }

  absl::Status ReadOwnMetadata(const std::string& json) {
    std::optional<MetadataUpdate> update = MetadataUpdateFromJson(json);
    Metadata metadata;
    if (!update || !Apply(std::move(*update), metadata)) {
      return absl::InvalidArgumentError("its \"tracerd\" key is damaged");
    }
    metadata.info.imported_keys = std::move(facts_.info.imported_keys);
    facts_.info = std::move(metadata.info);
    facts_.processes = std::move(metadata.processes);
    return absl::OkStatus();
  }

  uint64_t size_;
  JsonSplitter splitter_;
  const Progress& progress_;
  EventParser parser_;
  Assembler assembler_;
  FileFacts facts_;
  uint64_t events_ = 0;
  uint64_t value_offset_ = 0;
  bool has_events_key_ = false;
};

}  // namespace

absl::Status Import(UniqueFd file, const std::string& name, TraceWriter& writer,
                    const Progress& progress) {
  return Importer(std::move(file), progress).Run(name, writer);
}

}  // namespace tracerd::kineto
