#include "trace/import/kineto_import.h"

#include <fmt/format.h>

#include <algorithm>

#include "base/json_repair.h"
#include "base/json_splitter.h"
#include "base/text.h"
#include "trace/import/kineto_assembler.h"
#include "trace/import/other_formats.h"
#include "trace/import/span_pairer.h"
#include "trace/model/args_json.h"
#include "trace/model/kineto_names.h"
#include "trace/model/kineto_numbers.h"

namespace tracerd::importer::kineto {
namespace {

using namespace std::string_view_literals;

constexpr size_t kShownBytes = 40;
// Of top-level keys and events without a time, which stay in memory.
constexpr size_t kMaxKeptBytes = size_t{64} << 20;

// These only repeat what correlation ids and sequence numbers say, and an export draws them again.
bool IsTorchArrow(const RawEvent& event) {
  if (event.phase != 's' && event.phase != 'f') return false;
  return std::find(model::kineto::kArrowCategories.begin(), model::kineto::kArrowCategories.end(),
                   event.category) != model::kineto::kArrowCategories.end() ||
         (event.category == "async" && event.name == "launch");
}

// A third or more of a GPU trace is launch arrows. Those in Kineto's own layout need no parsing:
// this is the length of the one that `text` starts with, or 0.
size_t LengthOfLaunchArrow(std::string_view text) {
  constexpr size_t kLongestBytes = 256;
  std::string_view members = text.substr(1, kLongestBytes);
  while (!members.empty() && static_cast<uint8_t>(members.front()) <= ' ') members.remove_prefix(1);
  if (!members.starts_with(R"("ph": "f")") && !members.starts_with(R"("ph": "s")")) return 0;
  const size_t close = members.find('}');
  if (close == std::string_view::npos) return 0;
  const size_t length = members.data() + close + 1 - text.data();
  members = members.substr(0, members.rfind('"', close) + 1);
  constexpr std::string_view kBinding = R"(, "bp": "e")";
  if (members.ends_with(kBinding)) members.remove_suffix(kBinding.size());
  const bool is_arrow = members.ends_with(R"( "cat": "ac2g", "name": "ac2g")");
  return is_arrow && members.find('{') == std::string_view::npos ? length : 0;
}

class Importer {
 public:
  Importer(Decompressor& input, const ImportOptions& options)
      : input_(input), splitter_(input), options_(options) {}

  absl::Status Run(store::TraceWriter& writer) {
    RETURN_IF_ERROR(CheckStart());
    RETURN_IF_ERROR(Judge(ReadDocument()));
    absl::Status status = pairer_.Finish();
    CompleteFacts();
    if (status.ok()) status = assembler_.Finish(std::move(facts_), writer);
    if (status.ok()) return status;
    return {status.code(), fmt::format("cannot read {}: {}", options_.name, MessageOf(status))};
  }

 private:
  absl::Status Refuse(std::string_view why,
                      absl::StatusCode code = absl::StatusCode::kInvalidArgument) const {
    return {code, fmt::format("cannot read {}: {}.", options_.name, why)};
  }

  absl::Status CheckStart() {
    if (const char* refusal = RefusalByContent(input_.Peek(kBytesThatShowAFormat)))
      return Refuse(refusal);
    splitter_.AcceptBytes("\xef\xbb\xbf");
    const int first = splitter_.Peek();
    if (!input_.status().ok()) return Refuse(MessageOf(input_.status()));
    if (first == JsonSplitter::kEnd) return Refuse("it is empty. Copy or record it again");
    if (first == '{' || first == '[') return absl::OkStatus();
    const char* refusal = RefusalByName(options_.name);
    return Refuse(refusal != nullptr ? refusal : fmt::format("it is not a trace. {}", kWhatIsRead));
  }

  absl::Status Judge(const absl::Status& read) {
    if (!input_.status().ok()) return Refuse(MessageOf(input_.status()));
    if (read.ok() ? input_.is_cut_short() : absl::IsOutOfRange(read) && events_ > 0) {
      facts_.info.warnings.push_back(
          fmt::format("the file is cut short; read its first {}", Plural(events_, "whole event")));
      return absl::OkStatus();
    }
    if (absl::IsUnimplemented(read)) {
      return Refuse(fmt::format("it is JSON, but {}. {}", MessageOf(read), kWhatIsRead),
                    read.code());
    }
    if (!absl::IsInvalidArgument(read) && !absl::IsOutOfRange(read)) return read;
    return absl::InvalidArgumentError(fmt::format(
        "cannot read {} at byte {} of its text, on line {}: {}. Copy or export it again.",
        options_.name, FormatCount(value_offset_), FormatCount(splitter_.LineAt(value_offset_)),
        MessageOf(read)));
  }

  void CompleteFacts() {
    model::TraceInfo& info = facts_.info;
    info.imported_keys[model::kineto::kBaseTimeKey] = std::to_string(facts_.base_time);
    if (!untimed_.empty()) info.imported_keys[model::kineto::kEventsKey] = '[' + untimed_ + ']';
    if (pairer_.lone_ends() != 0) {
      info.warnings.push_back(fmt::format(R"(left out {} with no "B" before it)",
                                          Plural(pairer_.lone_ends(), R"("E" event)")));
    }
    if (repaired_ != 0) {
      info.warnings.push_back(
          fmt::format("{} had bare quotes or backslashes in a string, which were read as text",
                      Plural(repaired_, "value")));
    }
    if (long_names_ != 0) {
      info.warnings.push_back(fmt::format("cut {} to {}", Plural(long_names_, "name"),
                                          FormatBytes(RawEvent::kMaxNameBytes)));
    }
  }

  absl::Status Unexpected(const char* wanted) {
    const bool has_ended = splitter_.Peek() == JsonSplitter::kEnd;
    value_offset_ = splitter_.offset();
    if (has_ended) return absl::OutOfRangeError("it ends too soon");
    return absl::InvalidArgumentError(fmt::format("expected {}", wanted));
  }

  // The next value with its strings escaped, if that is all that keeps it from being JSON.
  std::optional<std::string_view> NextRepaired() {
    constexpr size_t kLongestRepair = size_t{256} << 10;
    const std::string_view text = splitter_.Ahead(kLongestRepair).substr(0, kLongestRepair);
    std::optional<RepairedJson> repaired = RepairStrings(text);
    if (!repaired || !parser_.Normalize(repaired->text).ok()) return std::nullopt;
    const absl::StatusOr<size_t> as_written = parser_.LengthOfValue(text);
    if (as_written.ok() && text.front() != '"') return std::nullopt;
    // A string also seems whole if it stops at a quote inside it.
    if (as_written.ok() && *as_written == repaired->length) return std::nullopt;
    ++repaired_;
    splitter_.Skip(repaired->length);
    return repaired_text_ = std::move(repaired->text);
  }

  absl::StatusOr<std::string_view> NextValue(bool is_key = false) {
    splitter_.Peek();
    value_offset_ = splitter_.offset();
    if (const std::optional<std::string_view> repaired = is_key ? std::nullopt : NextRepaired())
      return *repaired;
    absl::StatusOr<std::string_view> value = splitter_.NextValue();
    // After a stray quote, the rest of the file looks like one value.
    if (!value.ok()) RETURN_IF_ERROR(parser_.CheckUnfinished(splitter_.Buffered()));
    return value;
  }

  absl::Status ReadDocument() {
    const bool is_list = splitter_.Peek() == '[';
    RETURN_IF_ERROR(is_list ? ReadEvents(true) : ReadTopLevel());
    if (!has_events_key_) return absl::UnimplementedError("has no \"traceEvents\"");
    if (splitter_.Peek() != JsonSplitter::kEnd) return Unexpected("the end of the file");
    return absl::OkStatus();
  }

  absl::Status ReadTopLevel() {
    splitter_.Accept('{');
    while (!splitter_.Accept('}')) {
      if (splitter_.Peek() != '"') return Unexpected("a key in quotes");
      ASSIGN_OR_RETURN(const std::string_view quoted, NextValue(true));
      ASSIGN_OR_RETURN(const std::string strict, parser_.Normalize(quoted));
      if (!splitter_.Accept(':')) return Unexpected("':'");
      const std::string key = strict.substr(1, strict.size() - 2);
      RETURN_IF_ERROR(key == model::kineto::kEventsKey ? ReadEvents(false) : ReadOtherKey(key));
      if (!splitter_.Accept(',') && splitter_.Peek() != '}') return Unexpected("',' or '}'");
    }
    return absl::OkStatus();
  }

  // The format lets a file that is only a list go without its closing bracket.
  absl::Status ReadEvents(bool is_whole_file) {
    has_events_key_ = true;
    if (!splitter_.Accept('[')) return Unexpected("a list of events");
    const auto has_ended = [&] {
      return splitter_.Accept(']') || (is_whole_file && splitter_.Peek() == JsonSplitter::kEnd);
    };
    while (!has_ended()) {
      if (const size_t arrow =
              splitter_.Peek() == '{' ? LengthOfLaunchArrow(splitter_.Buffered()) : 0) {
        splitter_.Skip(arrow);
      } else {
        ASSIGN_OR_RETURN(const std::string_view json, NextEvent(is_whole_file));
        RETURN_IF_ERROR(AddEvent(json));
      }
      if (++events_ % 4096 == 0 && options_.progress) {
        options_.progress(input_.file_offset(), input_.file_size());
      }
      if (splitter_.Accept(',')) continue;
      return has_ended() ? absl::OkStatus() : Unexpected("',' or ']'");
    }
    return absl::OkStatus();
  }

  // Fills `event_`, and returns its text.
  absl::StatusOr<std::string_view> NextEvent(bool is_whole_file) {
    // Nearly every event lies whole in the buffer. For the rest, and for errors, find its end
    // first.
    if (splitter_.Peek() == '{' && events_ != 0) {
      const std::string_view text = splitter_.Buffered();
      if (const absl::StatusOr<size_t> length = parser_.Parse(text, event_); length.ok()) {
        value_offset_ = splitter_.offset();
        splitter_.Skip(*length);
        return text.substr(0, *length);
      }
    }
    ASSIGN_OR_RETURN(const std::string_view json, NextValue());
    if (is_whole_file && events_ == 0 && json.find("\"ph\"") == std::string_view::npos) {
      return absl::UnimplementedError("a list of something other than trace events");
    }
    RETURN_IF_ERROR(parser_.Parse(json, event_).status());
    return json;
  }

  absl::Status AddEvent(std::string_view json) {
    if (event_.is_derived || IsTorchArrow(event_)) return absl::OkStatus();
    if (event_.phase == 0) {
      // Writers that put a comma after every event often end with {}.
      if (json.find('"') == std::string_view::npos) return absl::OkStatus();
      return absl::InvalidArgumentError("an event has no \"ph\"");
    }
    const bool needs_time = "XBEiC"sv.find(event_.phase) != std::string_view::npos;
    if (!event_.time && needs_time) return absl::InvalidArgumentError("an event has no \"ts\"");
    if (!event_.time || event_.phase == 'M') return KeepUntimed(json);
    if (event_.has_long_name) ++long_names_;
    if (event_.phase == 'B') return pairer_.Begin(event_, events_);
    if (event_.phase == 'E') return pairer_.End(event_);
    return assembler_.Add(event_, events_);
  }

  absl::Status KeepUntimed(std::string_view json) {
    if (event_.name == "process_name") facts_.process_names[event_.pid] = event_.arg_name;
    if (event_.name == "thread_name") {
      facts_.thread_names[{event_.pid, event_.tid}] = event_.arg_name;
    }
    ASSIGN_OR_RETURN(const std::string strict, parser_.Normalize(json));
    untimed_.append(untimed_.empty() ? "" : ",\n").append(strict);
    return CountKept(strict.size());
  }

  absl::Status CountKept(size_t bytes) {
    constexpr size_t kOverheadBytes = 100;
    kept_bytes_ += bytes + kOverheadBytes;
    if (kept_bytes_ <= kMaxKeptBytes) return absl::OkStatus();
    return absl::InvalidArgumentError("it has more than " + FormatBytes(kMaxKeptBytes) +
                                      " of metadata");
  }

  absl::Status ReadOtherKey(const std::string& key) {
    if (key == "nodes" && !has_events_key_ && facts_.info.imported_keys.contains("schema")) {
      return absl::UnimplementedError("an execution trace, which has no \"traceEvents\"");
    }
    if (const char* refusal = has_events_key_ ? nullptr : RefusalByKey(key))
      return absl::UnimplementedError(refusal);
    const absl::StatusOr<std::string_view> value = NextValue();
    if (!has_events_key_ && splitter_.Buffered().size() > JsonSplitter::kMaxValueBytes &&
        !value.ok()) {
      return absl::UnimplementedError(
          fmt::format("it is not a trace: it begins with over {} under the key \"{}\"",
                      FormatBytes(JsonSplitter::kMaxValueBytes), key.substr(0, kShownBytes)));
    }
    ASSIGN_OR_RETURN(const std::string_view raw, value);
    ASSIGN_OR_RETURN(std::string json, parser_.Normalize(raw));
    RETURN_IF_ERROR(CountKept(key.size() + json.size()));
    if (key == model::kineto::kBaseTimeKey) {
      const auto base = model::kineto::ParseWholeNumber(model::ParsedJson(json).value());
      if (!base || *base < 0) return absl::InvalidArgumentError(key + " is not a whole number");
      facts_.base_time = *base;
    } else if (key == model::kineto::kMetadataKey) {
      return ReadOwnMetadata(json);
    } else {
      if (key == "distributedInfo" && json.starts_with('{')) {
        const model::ParsedJson parsed(json);
        const model::Args members = parsed.value().members();
        facts_.rank = model::kineto::ParseWholeNumber(members.Named("rank"));
        facts_.world_size = model::kineto::ParseWholeNumber(members.Named("world_size"));
      }
      facts_.info.imported_keys[key] = std::move(json);
    }
    return absl::OkStatus();
  }

  absl::Status ReadOwnMetadata(const std::string& json) {
    std::optional<model::MetadataUpdate> update = model::MetadataUpdateFromJson(json);
    model::Metadata metadata;
    if (!update || !model::Apply(std::move(*update), metadata)) {
      return absl::InvalidArgumentError("its \"tracerd\" key is damaged");
    }
    metadata.info.imported_keys = std::move(facts_.info.imported_keys);
    facts_.info = std::move(metadata.info);
    facts_.processes = std::move(metadata.processes);
    return absl::OkStatus();
  }

  Decompressor& input_;
  JsonSplitter splitter_;
  const ImportOptions& options_;
  EventParser parser_;
  RawEvent event_;
  Assembler assembler_;
  SpanPairer pairer_{assembler_};
  FileFacts facts_;
  std::string untimed_;
  size_t kept_bytes_ = 0;
  uint64_t events_ = 0;
  uint64_t long_names_ = 0;
  uint64_t repaired_ = 0;
  std::string repaired_text_;
  uint64_t value_offset_ = 0;
  bool has_events_key_ = false;
};

}  // namespace

absl::Status Import(Decompressor& input, store::TraceWriter& writer, const ImportOptions& options) {
  return Importer(input, options).Run(writer);
}

}  // namespace tracerd::importer::kineto
