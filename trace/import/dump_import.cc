#include "trace/import/dump_import.h"

#include <absl/strings/numbers.h>
#include <fmt/format.h>

#include <filesystem>
#include <set>

#include "base/text.h"
#include "trace/import/kineto_assembler.h"
#include "trace/import/pickle.h"
#include "trace/model/args_json.h"
#include "trace/model/code_roles.h"
#include "trace/model/roles.h"

namespace tracerd::importer {
namespace {

using model::Args;
using model::Key;

constexpr size_t kMostBytes = size_t{64} << 20;
constexpr char kPickleMark = '\x80';

bool Holds(std::string_view text, std::string_view part) {
  return text.find(part) != std::string_view::npos;
}

std::optional<int32_t> RankOf(const std::string& name) {
  std::filesystem::path file = std::filesystem::path(name).filename();
  while (model::Matches(file.extension().native(), ".gz|.zst|.json|.pkl|.pickle"))
    file = file.stem();
  const std::string& stem = file.native();
  int32_t rank = 0;
  return absl::SimpleAtoi(stem.substr(stem.find_last_not_of("0123456789") + 1), &rank)
             ? std::optional(rank)
             : std::nullopt;
}

// torch writes the list as text.
std::vector<int32_t> RanksIn(model::Value listed) {
  const model::ParsedJson parsed(model::TextOrJson(listed));
  std::vector<int32_t> ranks;
  for (const model::Value& rank : parsed.value().items()) {
    if (const int64_t number = rank.integer().value_or(-1); number >= 0 && number <= INT32_MAX)
      ranks.push_back(static_cast<int32_t>(number));
  }
  return ranks;
}

std::optional<int64_t> CountElements(model::Value sizes) {
  int64_t total = 0;
  for (const model::Value& dims : sizes.items()) {
    int64_t elements = 1;
    for (const model::Value& dim : dims.items()) {
      if (__builtin_mul_overflow(elements, dim.integer().value_or(0), &elements)) return {};
    }
    if (__builtin_add_overflow(total, elements, &total)) return {};
  }
  return total;
}

// As Kineto's "Call stack", which also has the innermost frame first.
std::string CallStackOf(model::Value frames) {
  std::string stack;
  for (const model::Value& frame : frames.items()) {
    const Args members = frame.members();
    const int64_t line = members.Named("line").integer().value_or(0);
    if (line <= 0 || stack.size() > kineto::RawEvent::kMaxNameBytes) continue;
    std::string call = fmt::format("{}({}): {}", members.Named("filename").text(), line,
                                   members.Named("name").text());
    std::ranges::replace(call, ';', ':');
    stack += call + ';';
  }
  return stack;
}

class DumpReader {
 public:
  explicit DumpReader(Args dump) : dump_(dump) {
    for (const model::Member& group : dump.Named("pg_config").members()) {
      const Args config = group.value.members();
      groups_[std::string(group.name)] = {std::string(config.Named("desc").text()),
                                          RanksIn(config.Named("ranks")), std::nullopt, 0};
    }
    for (const model::Member& status : dump.Named("pg_status").members()) {
      completed_by_id_[status.name] =
          status.value.members().Named("last_completed_collective").integer().value_or(-1);
    }
  }

  absl::Status Write(std::optional<int32_t> rank, store::TraceWriter& writer) {
    uint64_t order = 0;
    for (const model::Value& entry : dump_.Named("entries").items())
      RETURN_IF_ERROR(AddEntry(entry.members(), order++));
    // The status counts sends and receives too, in a series of their own.
    for (const auto& [name, id] : ids_) {
      std::optional<int64_t>& completed = groups_[name].completed;
      if (const int64_t stated = completed_by_id_[id]; stated > 0 && !has_sends_.contains(name))
        completed = std::max(completed.value_or(0), stated);
    }
    kineto::FileFacts facts;
    facts.info.is_dump = true;
    model::Process& process = facts.processes.emplace_back();
    process.groups = std::move(groups_);
    facts.rank = rank;
    if (!rank) {
      facts.info.warnings.emplace_back(
          "its rank is unknown. End the file's name with it, as torch does");
    }
    return assembler_.Finish(std::move(facts), writer);
  }

 private:
  // A call has no length here: calls that are in flight together would not nest.
  absl::Status AddEntry(Args entry, uint64_t order) {
    const std::string_view profiled =
        entry.Named("profiling_name").text().substr(0, kineto::RawEvent::kMaxNameBytes);
    const std::string_view called = profiled.substr(profiled.find(':') + 1);
    const std::string name = model::TextOrJson(entry.Named("process_group")[0]);
    const bool is_between_two = entry.Named("is_p2p").boolean().value_or(false) ||
                                model::IsPointToPoint(model::CollectiveNamed(called));
    const model::Value number = entry.Named("collective_seq_id");
    const int64_t sequence = std::clamp<int64_t>(
        (number ? number : entry.Named("seq_id")).integer().value_or(0), 0, model::kMaxTime);
    // With gloo, one that has returned is still "scheduled".
    const bool is_over =
        entry.Named("state").text() == "completed" || entry.Named("retired").boolean() == true;

    model::ProcessGroup& group = groups_[name];
    ids_[name] = model::TextOrJson(entry.Named("pg_id"));
    if (is_between_two) {
      has_sends_.insert(name);
      group.open_transfers += is_over ? 0 : 1;
    } else if (is_over || !group.completed) {
      group.completed = std::max(group.completed.value_or(0), is_over ? sequence : sequence - 1);
    }

    kineto::RawEvent call;
    call.phase = 'X';
    call.category = "cpu_op";
    call.name = ToValidUtf8(fmt::format("{}{}", model::kOwnCallPrefix, called));
    call.pid = call.tid = "0";
    call.time = std::clamp<int64_t>(entry.Named("time_created_ns").integer().value_or(0), 0,
                                    model::kMaxTime / 2);
    call.call_stack = CallStackOf(entry.Named("frames"));
    call.args.Add(Key::kCollectiveName, ToValidUtf8(called)).Add(Key::kGroupName, name);
    call.args.Add(Key::kBackend, ToValidUtf8(profiled.substr(0, profiled.find(':'))));
    if (!group.ranks.empty()) call.args.Add(Key::kGroupSize, group.ranks.size());
    if (!is_between_two) call.args.Add(Key::kSequence, sequence);
    if (const std::optional<int64_t> elements = CountElements(entry.Named("input_sizes")))
      call.args.Add(Key::kInputElements, *elements);
    call.args.Add(Key::kDtype, entry.Named("input_dtypes")[0].text());
    if (!call.call_stack.empty()) call.args.Add(Key::kCallStack, call.call_stack);
    for (const char* key : {"state", "retired", "duration_ms", "timeout_ms", "input_sizes"}) {
      if (const model::Value value = entry.Named(key)) call.args.Add(key, value);
    }
    return assembler_.Add(call, order);
  }

  Args dump_;
  kineto::Assembler assembler_;
  std::map<std::string, model::ProcessGroup> groups_;
  std::map<std::string, std::string> ids_;  // this rank's own numbers for its groups
  std::map<std::string_view, int64_t> completed_by_id_;
  std::set<std::string> has_sends_;
};

absl::Status Parse(const std::string& bytes, model::ArgsBuilder& out) {
  if (bytes.starts_with(kPickleMark)) return ReadPickle(bytes, out);
  try {
    JsonScanner json;
    json.Reset(std::string_view(bytes).substr(std::min(bytes.find('{'), bytes.size())),
               model::kMaxArgsDepth / 2);
    model::ReadJson(json, out);
    return absl::OkStatus();
  } catch (const BadJson& error) {
    return absl::InvalidArgumentError(error.reason);
  }
}

absl::Status Convert(Decompressor& input, store::TraceWriter& writer, const std::string& name) {
  std::string bytes;
  std::string piece(size_t{64} << 10, '\0');
  for (size_t got = 0;
       bytes.size() <= kMostBytes && (got = input.Read(piece.data(), piece.size())) != 0;)
    bytes.append(piece, 0, got);
  RETURN_IF_ERROR(input.status());
  if (bytes.size() > kMostBytes)
    return absl::InvalidArgumentError("it is larger than " + FormatBytes(kMostBytes));
  model::ArgsBuilder parsed;
  RETURN_IF_ERROR(Parse(bytes, parsed));
  return DumpReader(parsed.ValueAt(0).members()).Write(RankOf(name), writer);
}

}  // namespace

bool StartsLikeDump(std::string_view bytes) {
  const bool has_its_keys = Holds(bytes, "pg_config") || Holds(bytes, "pg_status") ||
                            Holds(bytes, "collective_seq_id") || Holds(bytes, "profiling_name");
  // torch.profiler's files have a pg_config too.
  return has_its_keys && (bytes.starts_with(kPickleMark) ||
                          (bytes.find('{') < 8 && !Holds(bytes, "distributedInfo") &&
                           !Holds(bytes, model::kineto::kEventsKey)));
}

absl::Status ImportDump(Decompressor& input, store::TraceWriter& writer, const std::string& name) {
  absl::Status status = Convert(input, writer, name);
  if (status.ok()) return status;
  return {status.code(),
          fmt::format("cannot read {}: {}. Copy it again, in binary mode, as torch wrote it.", name,
                      MessageOf(status))};
}

}  // namespace tracerd::importer
