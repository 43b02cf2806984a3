#include "trace/export/chakra_export.h"

#include <fmt/chrono.h>
#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <map>

#include "base/text.h"
#include "trace/analysis/thread_events.h"
#include "trace/model/args_json.h"

namespace tracerd::exporter::chakra {
namespace {

constexpr uint64_t kProcessNode = 1;
constexpr size_t kFlushBytes = size_t{1} << 20;
constexpr std::string_view kNoValues =
    R"({"values": [], "shapes": [], "types": [], "strides": []})";

struct Attribute {
  const char* name;
  const char* type;
  model::Key key;
};

// Chakra's converter takes a transfer's group from the node around its launch.
constexpr std::array<Attribute, 6> kCollectiveAttributes = {{
    {"collective_name", "string", model::Key::kCollectiveName},
    {"dtype", "string", model::Key::kDtype},
    {"in_msg_nelems", "uint64", model::Key::kInputElements},
    {"out_msg_nelems", "uint64", model::Key::kOutputElements},
    {"pg_name", "string", model::Key::kGroupName},
    {"pg_size", "uint64", model::Key::kGroupSize},
}};

struct Node {
  std::string name;
  uint64_t id = kProcessNode;
  uint64_t parent = kProcessNode;
  uint64_t forward_parent = 0;
  uint64_t record_id = 0;
  int64_t sequence = -1;
  int64_t end = INT64_MAX;
  std::string args;
  bool is_collective_call = false;
  std::string collective{};  // the arguments of the collective that it is part of
};

std::string ArgOr(std::string_view args, model::Key key, std::string_view otherwise) {
  const model::Value value = model::Args(args)[key];
  return value ? model::JsonOf(value) : std::string(otherwise);
}

int64_t ThreadIn(std::string_view args, model::Key key) {
  return model::Args(args)[key].integer().value_or(0);
}

bool IsNode(const model::Event& event, std::string_view args) {
  return model::IsHostSpan(event.kind) && model::Args(args)[model::Key::kGraphInputs];
}

bool HasNodes(store::Trace& trace, uint32_t process) {
  for (size_t index = 0; index < trace.blocks().size(); ++index) {
    if (trace.tracks()[trace.blocks()[index].track].process != process) continue;
    const model::EventBlock block = trace.ReadEvents(index);
    for (const model::Event& event : block.events) {
      if (IsNode(event, block.args[event.args])) return true;
    }
  }
  return false;
}

class Writer {
 public:
  Writer(store::Trace& trace, const ByteSink& sink) : trace_(trace), sink_(sink) {}

  absl::Status Run(std::optional<uint32_t> process) {
    const model::TraceInfo& info = trace_.info();
    out_ = fmt::format(
        "{{\n\"schema\": \"1.1.1-chakra.0.0.4\", \"pid\": {}, \"time\": \"{:%F %T}\", "
        "\"start_ts\": {},\n\"nodes\": [\n",
        process ? trace_.processes()[*process].pid : 0, fmt::localtime(info.start / 1'000'000'000),
        info.start / 1'000'000);
    for (uint32_t id = 0; id < trace_.tracks().size(); ++id) {
      const model::Track& track = trace_.tracks()[id];
      if (track.process == process && track.kind == model::TrackKind::kThread) WriteThread(id);
    }
    RETURN_IF_ERROR(status_);
    RETURN_IF_ERROR(trace_.status());
    Write({.name = "[pytorch|profiler|execution_trace|process]", .args = ""}, "");
    return sink_(fmt::format("{}],\n\"finish_ts\": {}\n}}\n", out_, info.end / 1'000'000));
  }

 private:
  // Odd, because tensors and storages have the even ids.
  uint64_t NewId() { return last_id_ += 2; }

  uint64_t ThreadNode(int64_t thread) {
    const auto [known, is_new] = threads_.try_emplace(thread);
    if (is_new) {
      Write({.name = "[pytorch|profiler|execution_trace|thread]",
             .id = known->second = NewId(),
             .args = model::ArgsBuilder().Add(model::Key::kTorchThread, thread).Take()});
    }
    return known->second;
  }

  // Nodes are listed as they end.
  void WriteThread(uint32_t track) {
    std::vector<Node> open;
    Node call{.name = "", .end = INT64_MIN, .args = ""};  // the last collective
    const auto close_before = [&](int64_t end) {
      for (; !open.empty() && open.back().end < end; open.pop_back()) Write(open.back());
    };
    analysis::ForEachThreadEvent(
        trace_, track, [&](const model::Event& event, std::string_view args) {
          // The agent's span lies inside torch's op, and around those of the backend.
          if (model::Args(args)[model::Key::kCollectiveName]) {
            close_before(event.end);
            if (!open.empty() && open.back().is_collective_call) open.back().collective = args;
            call.end = event.end;
            call.args = args;
          }
          if (!IsNode(event, args)) return true;
          const bool is_async = event.Has(model::Event::kAsync);
          close_before(is_async ? event.start : event.end);
          Node node = MakeNode(event, args, open.empty() ? 0 : open.back().id);
          node.is_collective_call = trace_.MeaningOf(event).role == model::Role::kCollectiveCall;
          if (node.is_collective_call && event.start < call.end) node.collective = call.args;
          if (is_async) {
            Write(node);
          } else {
            open.push_back(std::move(node));
          }
          if (out_.size() >= kFlushBytes) status_.Update(sink_(std::exchange(out_, {})));
          return status_.ok();
        });
    close_before(INT64_MAX);
  }

  Node MakeNode(const model::Event& event, std::string_view args, uint64_t parent) {
    const int64_t thread = ThreadIn(args, model::Key::kTorchThread);
    const int64_t forward_thread = ThreadIn(args, model::Key::kTorchForwardThread);
    Node node{.name = trace_.strings()[event.name],
              .parent = parent != 0 ? parent : ThreadNode(thread),
              .record_id = event.id,
              .end = event.end,
              .args = std::string(args)};
    if (forward_thread != 0) {
      node.forward_parent = forward_thread == thread ? node.parent : ThreadNode(forward_thread);
    }
    // The engine's span around a backward op shows that op's number only in a timeline.
    if (event.Has(model::Event::kHasSequence) &&
        (!event.Has(model::Event::kBackward) || forward_thread != 0)) {
      node.sequence = static_cast<int64_t>(abi::SequenceNumber(event.value));
    }
    node.id = NewId();
    return node;
  }

  void Write(const Node& node, const char* separator = ",") {
    out_ += "{\"name\": ";
    AppendJsonString(out_, node.name);
    const auto out = std::back_inserter(out_);
    fmt::format_to(out, R"(, "id": {}, "ctrl_deps": {}, "inputs": {}, "outputs": {}, "attrs": [)",
                   node.id, node.parent, ArgOr(node.args, model::Key::kGraphInputs, kNoValues),
                   ArgOr(node.args, model::Key::kGraphOutputs, kNoValues));
    const auto add = [&](const char* name, const char* type, const auto& json, const char* after) {
      fmt::format_to(out, R"({{"name": "{}", "type": "{}", "value": {}}}{})", name, type, json,
                     after);
    };
    add("rf_id", "uint64",
        ArgOr(node.args, model::Key::kRecordFunctionId, std::to_string(node.record_id)), ", ");
    add("fw_parent", "uint64", node.forward_parent, ", ");
    add("seq_id", "int64", node.sequence, ", ");
    add("scope", "uint64", ArgOr(node.args, model::Key::kScope, std::to_string(kUserScope)), ", ");
    add("tid", "uint64", ArgOr(node.args, model::Key::kTorchThread, "0"), ", ");
    add("fw_tid", "uint64", ArgOr(node.args, model::Key::kTorchForwardThread, "0"), ", ");
    add("op_schema", "string", ArgOr(node.args, model::Key::kOpSchema, "\"\""), ", ");
    for (const auto& [name, type, key] : kCollectiveAttributes) {
      if (const model::Value value = model::Args(node.collective)[key])
        add(name, type, model::JsonOf(value), ", ");
    }
    add("kernel_backend", "string", "\"\"", ", ");
    add("kernel_file", "string", "\"\"", ", ");
    add("tensor_range", "string", "\"\"", "]}");
    out_.append(separator).push_back('\n');
  }

  store::Trace& trace_;
  const ByteSink& sink_;
  absl::Status status_;
  std::string out_;
  uint64_t last_id_ = kProcessNode;
  std::map<int64_t, uint64_t> threads_;
};

}  // namespace

absl::Status Export(std::span<store::Trace> traces, const ByteSink& sink,
                    const ExportOptions& options) {
  store::Trace* chosen = nullptr;
  std::optional<uint32_t> chosen_process;
  std::vector<int64_t> pids;
  for (store::Trace& trace : traces) {
    const std::vector<std::string>& sources = trace.info().sources;
    if (std::find(sources.begin(), sources.end(), "graph") == sources.end()) continue;
    for (uint32_t index = 0; index < trace.processes().size(); ++index) {
      const int64_t pid = trace.processes()[index].pid;
      if (options.pid.value_or(pid) != pid) continue;
      const bool has_nodes = HasNodes(trace, index);
      if (has_nodes) pids.push_back(pid);
      if (!has_nodes && chosen != nullptr) continue;
      chosen = &trace;
      chosen_process = index;
    }
  }
  if (pids.size() > 1) {
    return absl::FailedPreconditionError(
        fmt::format("an execution trace holds one process, and {} have a graph. Pick one with "
                    "--pid: {}.",
                    pids.size(), fmt::join(pids, ", ")));
  }
  if (chosen == nullptr) {
    return absl::FailedPreconditionError(
        fmt::format("there is no execution graph{}. Record one with `--record graph`.",
                    options.pid ? fmt::format(" of process {}", *options.pid) : ""));
  }
  return Writer(*chosen, sink).Run(chosen_process);
}

}  // namespace tracerd::exporter::chakra
