#include "client/output/tree_output.h"

#include <fmt/format.h>

#include <bit>

#include "base/text.h"
#include "client/output/terminal.h"
#include "trace/analysis/memory.h"
#include "trace/analysis/outliers.h"
#include "trace/model/args_json.h"

namespace tracerd::output {
namespace {

constexpr size_t kMaxIndent = 100;

class Printer : public analysis::TreeVisitor {
 public:
  explicit Printer(uint64_t max_events) : max_events_(max_events) {}

  bool Visit(const store::Trace& trace, const analysis::TreeNode& node) final {
    if (++events_ > max_events_ && max_events_ != 0) return false;
    Print(trace, node);
    return std::ferror(stdout) == 0;
  }

  uint64_t events() const { return events_; }
  virtual void Finish() {}

 private:
  virtual void Print(const store::Trace& trace, const analysis::TreeNode& node) = 0;

  uint64_t max_events_;
  uint64_t events_ = 0;
};

class TextPrinter final : public Printer {
 public:
  using Printer::Printer;

  void BeginThread(const store::Trace& trace, const model::Track& track) override {
    const model::Process& process = trace.processes()[track.process];
    if (events() != 0) PrintLine(stdout, "");
    PrintLine(stdout,
              fmt::format("process {}{}, thread {}{}", process.pid,
                          process.rank ? fmt::format(" (rank {})", *process.rank) : "", track.tid,
                          track.name.empty() ? "" : " (" + track.name + ")"),
              Style::kBold);
  }

 private:
  static std::string NameOf(const store::Trace& trace, const analysis::TreeNode& node) {
    const model::Event& event = node.event;
    const std::string& name = trace.strings()[event.name];
    switch (event.kind) {
      case model::EventKind::kMemory:
        return fmt::format("{} {}{} on {}", name, event.bytes() < 0 ? '-' : '+',
                           FormatBytes(event.bytes() < 0 ? -event.id : event.id),
                           analysis::DeviceOfMemory(node.args));
      case model::EventKind::kStep:
        return fmt::format("[end of step {}, by {}]", event.value, name);
      case model::EventKind::kCounter:
        return fmt::format("{} = {}", name, std::bit_cast<double>(event.value));
      case model::EventKind::kOther:
        return node.task != 0 ? fmt::format("[{} {}]", name, node.task)
                              : analysis::RequestLabel(name, model::Args(node.args));
      default:
        return model::IsDeviceWork(event.kind) ? "[gpu] " + name : name;
    }
  }

  void Print(const store::Trace& trace, const analysis::TreeNode& node) override {
    const model::Event& event = node.event;
    const bool has_duration = model::IsThreadSpan(event.kind) || model::IsDeviceWork(event.kind) ||
                              event.kind == model::EventKind::kOther;
    std::string text =
        fmt::format("{:>9}  {:{}}{}", has_duration ? FormatDuration(event.end - event.start) : "",
                    "", 2 * std::min(node.depth, kMaxIndent), NameOf(trace, node));
    const auto add = [&](bool is_wanted, std::string_view part) {
      if (is_wanted && !part.empty()) text.append("  ").append(part);
    };
    add(true, model::JsonOf(model::Args(node.args)[model::Key::kInputDims]));
    add(event.Has(model::Event::kHasHandle), fmt::format("handle {}", event.debug_handle()));
    add(event.Has(model::Event::kUnfinished), "(unfinished)");
    add(event.Has(model::Event::kCut), "(cut)");
    add(event.Has(model::Event::kAsync), "(async)");
    const bool is_named_by_path = trace.modules()[event.module].path != 0;
    add(event.kind == model::EventKind::kModule ? is_named_by_path : node.is_new_line, node.module);
    add(node.is_new_line, node.line);
    PrintLine(stdout, text, event.kind == model::EventKind::kGap ? Style::kWarning : Style::kPlain);
  }
};

// A flat list for each thread, so that neither we nor the reader must recurse.
class JsonPrinter final : public Printer {
 public:
  explicit JsonPrinter(uint64_t max_events) : Printer(max_events) { out_ = "{\"threads\": ["; }

  void BeginThread(const store::Trace& trace, const model::Track& track) override {
    const model::Process& process = trace.processes()[track.process];
    out_ += fmt::format("{}\n{{\"pid\": {}, \"rank\": {}",
                        std::exchange(has_thread_, true) ? "]}," : "", process.pid,
                        process.rank ? std::to_string(*process.rank) : "null");
    AddText("tid", track.tid);
    AddText("name", track.name);
    out_ += ", \"events\": [";
    separator_ = "";
  }

  void Finish() override {
    out_ += has_thread_ ? "]}]}\n" : "]}\n";
    Flush();
  }

 private:
  void AddText(const char* key, std::string_view text) {
    out_ += fmt::format(", \"{}\": ", key);
    if (text.empty()) {
      out_ += "null";
    } else {
      AppendJsonString(out_, text);
    }
  }

  void Print(const store::Trace& trace, const analysis::TreeNode& node) override {
    const model::Event& event = node.event;
    const auto out = std::back_inserter(out_);
    fmt::format_to(out, "{}\n{{\"depth\": {}, \"kind\": \"{}\", \"name\": ",
                   std::exchange(separator_, ","), node.depth, model::KindName(event.kind));
    AppendJsonString(out_, trace.strings()[event.name]);
    fmt::format_to(out, R"(, "start_us": {}, "duration_us": {}, "debug_handle": {})",
                   static_cast<double>(event.start - trace.info().start) / 1000,
                   static_cast<double>(event.end - event.start) / 1000, event.debug_handle());
    AddText("line", node.line);
    AddText("module", node.module);
    AddText("node", trace.strings()[trace.frames()[node.node].function]);
    AddText("stack_trace", trace.strings()[trace.frames()[node.node].file]);
    if (event.kind == model::EventKind::kMemory) {
      fmt::format_to(out, R"(, "address": {}, "bytes": {}, "allocated_bytes": {})", event.value,
                     event.bytes(), event.allocated());
      AddText("device", analysis::DeviceOfMemory(node.args));
    }
    if (node.task != 0) fmt::format_to(out, ", \"task\": {}", node.task);
    if (event.kind == model::EventKind::kStep) fmt::format_to(out, ", \"step\": {}", event.value);
    fmt::format_to(out, R"(, "unfinished": {}, "cut": {}, "async": {}, "args": {{{}}}}})",
                   event.Has(model::Event::kUnfinished), event.Has(model::Event::kCut),
                   event.Has(model::Event::kAsync), model::ToJsonMembers(model::Args(node.args)));
    Flush();
  }

  void Flush() {
    std::fwrite(out_.data(), 1, out_.size(), stdout);
    out_.clear();
  }

  std::string out_;
  const char* separator_ = "";
  bool has_thread_ = false;
};

}  // namespace

void PrintTree(std::span<store::Trace> traces, const analysis::TreeFilter& filter,
               uint64_t max_events, bool as_json) {
  TextPrinter text(max_events);
  JsonPrinter json(max_events);
  Printer& printer = as_json ? static_cast<Printer&>(json) : text;
  for (store::Trace& trace : traces) {
    if (!analysis::WalkTree(trace, filter, printer)) break;
  }
  printer.Finish();
  std::fflush(stdout);
  if (printer.events() == 0) {
    Inform(
        "no event matches. `tracectl info` shows the processes, and `tree --only spans` the "
        "steps.");
  } else if (max_events != 0 && printer.events() > max_events) {
    Inform(fmt::format(
        "stopped after {}. Narrow it with --step, --depth or --match, or use --lines 0.",
        Plural(max_events, "event")));
  }
}

}  // namespace tracerd::output
