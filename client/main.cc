// The command line: names, flags and help. The commands are in commands.h.
#include <malloc.h>

#include <CLI/CLI.hpp>
#include <cstdio>

#include "client/tracectl/commands.h"
#include "client/tracectl/query_output.h"
#include "client/tracectl/terminal.h"
#include "trace/analysis/summary.h"
#include "trace/formats/export.h"

namespace tracerd {
namespace {

constexpr int kFailed = 1;
constexpr int kWrongUsage = 2;

constexpr const char* kWhileRunning = "Trace a job";
constexpr const char* kOnFiles =
    "Read a trace (.trd, torch.profiler's JSON, or a directory of them)";

class CommandLine {
 public:
  CommandLine() {
    app_.set_version_flag("--version", TRACERD_VERSION);
    app_.require_subcommand(0, 1);
    app_.get_formatter()->column_width(26);
    app_.footer(
        "Examples:\n"
        "  tracectl run -o t.trd -- python train.py\n"
        "  tracectl explain t.trd\n"
        "  tracectl summary t.trd --by line\n"
        "  tracectl export t.trd -o t.json\n\n"
        "`tracectl COMMAND --help` has more. Exit codes: 0 done, 1 failed, 2 wrong usage, 3 done "
        "in part.");
    AddCaptureCommands();
    AddLiveCommands();
    AddDaemonCommands();
    AddFileCommands();
  }

  int Execute(int argc, char** argv) {
    try {
      app_.parse(argc, argv);
    } catch (const CLI::ParseError& error) {
      if (error.get_exit_code() == 0) return app_.exit(error);
      const auto chosen = app_.get_subcommands();
      Complain(std::string(error.what()) + ". See `tracectl " +
               (chosen.empty() ? "" : chosen.front()->get_name() + " ") + "--help`.");
      return kWrongUsage;
    }
    if (app_.get_subcommands().empty()) {
      std::fputs(app_.help().c_str(), stderr);
      return kWrongUsage;
    }
    absl::StatusOr<int> result = actions_.at(app_.get_subcommands().front())(options_);
    if (result.ok() && (std::fflush(stdout) != 0 || std::ferror(stdout) != 0)) {
      result = SystemError(errno, "cannot write the result", "Check where stdout goes.");
    }
    if (result.ok()) return *result;
    Complain(MessageOf(result.status()));
    return IsUsageError(result.status()) ? kWrongUsage : kFailed;
  }

 private:
  using Action = std::function<absl::StatusOr<int>(const Options&)>;

  static Action Plain(absl::Status (*command)(const Options&)) {
    return [command](const Options& options) -> absl::StatusOr<int> {
      RETURN_IF_ERROR(command(options));
      return 0;
    };
  }

  CLI::App& Add(const char* group, const char* name, const char* purpose, Action action,
                const std::string& examples) {
    CLI::App* command = app_.add_subcommand(name, purpose)->group(group);
    command->footer("Examples:\n" + examples);
    actions_[command] = std::move(action);
    return *command;
  }

  static CLI::Option* AddText(CLI::App& command, const char* flag, const char* placeholder,
                              std::string& value, const char* help) {
    // An unset shell variable must not silently mean "all" or "no limit".
    const auto not_empty = [](const std::string& text) { return text.empty() ? "is empty" : ""; };
    return command.add_option(flag, value, help)->type_name(placeholder)->check(not_empty);
  }

  void AddJson(CLI::App& command) { command.add_flag("--json", options_.json, "Print JSON"); }

  CLI::Option* AddOutput(CLI::App& command, const char* help) {
    return AddText(command, "-o,--output", "FILE", options_.output, help);
  }

  void AddTraces(CLI::App& command) {
    command.add_option("TRACE", options_.traces, "Files or directories")->type_name("")->required();
    AddNoAlign(command);
  }

  void AddNoAlign(CLI::App& command) {
    command.add_flag("--no-align", options_.no_align, "Leave each host's times on its own clock");
  }

  void AddHosts(CLI::App& command) {
    HostFlags& flags = options_.hosts;
    for (CLI::Option* option : {
             command
                 .add_option("--host", flags.lists,
                             "Such as gpu[01-04], gpu7:7461 or local; repeatable")
                 ->type_name("LIST")
                 ->allow_extra_args(false),
             AddText(command, "--service", "NAME", flags.service,
                     "Every address of this DNS name, such as a headless service")
                 ->excludes("--host"),
             AddText(command, "--tls-dir", "DIR", flags.tls_dir,
                     "Your certificate (default: ~/.config/tracerd/tls)"),
             AddText(command, "--timeout", "TIME", flags.timeout,
                     "Give up on a host that is silent for this long (default: 15s)"),
         }) {
      option->group("Other hosts");
    }
  }

  void AddJob(CLI::App& command, const char* help) {
    AddText(command, "--job", "ID", options_.capture.job, help);
    AddHosts(command);
  }

  void AddKey(CLI::App& command) {
    AddText(command, "--key", "TEXT", options_.capture.key,
            "Another name for it; repeating the command then makes no second one");
  }

  void AddFilters(CLI::App& command) {
    FilterFlags& flags = options_.filter;
    for (CLI::Option* option : {
             AddText(command, "--from", "TIME", flags.from,
                     "From this long after the start, such as 1.5s"),
             AddText(command, "--to", "TIME", flags.to, "Until this long after the start"),
             AddText(command, "--step,--steps", "N", flags.steps,
                     "Only these steps, such as 3 or 3-5"),
             AddText(command, "--rank,--ranks", "LIST", flags.ranks,
                     "Only these ranks, such as 0,4-7"),
             AddText(command, "--pid", "PID", options_.pid, "Only this process"),
             AddText(command, "--sources", "LIST", flags.sources,
                     "Only what --record LIST would record, such as ops,gpu"),
             command.add_flag("--redact", flags.redact,
                              "Remove command lines, user and host names, and directories"),
         }) {
      option->group("Filters");
    }
    AddText(command, "--debug-info", "FILE", options_.debug_info,
            "Resolve debug handles and FX markers with this table");
  }

  template <typename Names>
  static CLI::Option* AddChoice(CLI::App& command, const char* flag, std::string& value,
                                const Names& names, const char* help) {
    return command.add_option(flag, value, help)
        ->type_name("WHAT")
        ->check(
            CLI::IsMember(std::vector<std::string>(names.begin(), names.end())).description(""));
  }

  void AddQuery() {
    CLI::App& query = Add(
        kOnFiles, "query", "Ask a question in SQL", Plain(Query),
        "  tracectl query t.trd --sql 'SELECT op, sum(dur_us) FROM kernels GROUP BY op'\n"
        "  tracectl query ranks/ --format csv --sql 'SELECT * FROM steps'\n\n"
        "Tables: events, launches, kernels, allocations, steps, collectives, samples, processes");
    AddTraces(query);
    AddText(query, "--sql", "TEXT", options_.sql, "One SELECT, in SQLite's dialect")->required();
    CLI::Option* format = AddChoice(query, "--format", options_.format, kQueryFormats,
                                    "table (the default), csv or json");
    AddJson(query);
    format->excludes("--json");
    AddFilters(query);
  }

  void AddExport() {
    CLI::App& to_file =
        Add(kOnFiles, "export", "Convert traces, or cut them down", Plain(Export),
            "  tracectl export t.trd -o t.pftrace --step 3-5 --redact\n"
            "  tracectl export t.trd -o ranks/        # for Holistic Trace Analysis\n"
            "  tracectl export t.trd -o gpu.folded --weight gpu\n"
            "  tracectl export t.trd -o graph.json --format chakra\n"
            "  tracectl export profiler_logs/ -o all.trd");
    AddTraces(to_file);
    const std::string outputs =
        ExportEndings() + ", with .gz or .zst if you like; or DIR/ for a file a rank";
    AddOutput(to_file, outputs.c_str())->required();
    to_file.add_option("--format", options_.format, "Whatever the file's ending")
        ->type_name("")
        ->check(CLI::IsMember(ExportFormatNames()));
    AddChoice(to_file, "--weight", options_.weight, kWeightNames,
              "For folded and pprof: cpu (the default), gpu, allocated, calls or samples");
    AddFilters(to_file);
  }

  void AddExplain() {
    CLI::App& explain =
        Add(kOnFiles, "explain", "Say what is slow, what it costs and which line to change",
            Plain(ShowExplanation),
            "  tracectl explain t.trd\n"
            "  tracectl explain profiler_logs/ --json\n"
            "  tracectl explain t.trd --path-step 40 --rank 2");
    AddTraces(explain);
    AddText(explain, "--path-step", "N", options_.path_step,
            "Show this step's critical path, at length");
    AddJson(explain);
    AddFilters(explain);

    CLI::App& diff = Add(kOnFiles, "diff", "Show what changed per step between two runs", ShowDiff,
                         "  tracectl diff before.trd after.trd\n"
                         "  tracectl diff main.trd branch.trd --fail-above 5%");
    diff.add_option("TRACES", options_.traces, "BEFORE and AFTER, each a file or a directory")
        ->type_name("")
        ->required();
    AddText(diff, "--fail-above", "N%", options_.fail_above,
            "Exit with 1 if the step is slower by more than this");
    AddNoAlign(diff);
    AddJson(diff);
    AddFilters(diff);

    CLI::App& report = Add(kOnFiles, "report", "Write findings and charts as one HTML file",
                           Plain(WriteReport), "  tracectl report t.trd -o t.html --redact");
    AddTraces(report);
    AddOutput(report, "Default: report.html");
    AddText(report, "--path-step", "N", options_.path_step,
            "Show this step's timeline and critical path");
    AddFilters(report);
  }

  void AddOpen() {
    ViewerFlags& flags = options_.viewer;
    CLI::App& open = Add(kOnFiles, "open", "Show traces in the Perfetto UI", Plain(OpenInViewer),
                         "  tracectl open t.trd --step 3\n"
                         "  ssh -t -L 9001:127.0.0.1:9001 HOST tracectl open t.trd");
    AddTraces(open);
    AddText(open, "--port", "N", flags.port, "On 127.0.0.1; 0 for any free one (default: 9001)");
    AddText(open, "--ui", "URL", flags.ui, "Your own copy of https://ui.perfetto.dev");
    open.add_flag("--no-browser", flags.no_browser, "Only print the link");
    AddFilters(open);
  }

  void AddTree() {
    TreeFlags& flags = options_.tree;
    CLI::App& tree = Add(kOnFiles, "tree", "Show each thread's events as a tree", Plain(ShowTree),
                         "  tracectl tree t.trd --step 3 --depth 2\n"
                         "  tracectl tree t.trd --only modules,ops --min-time 1ms\n"
                         "  tracectl tree t.trd --match Optimizer.step");
    AddTraces(tree);
    AddText(tree, "--depth", "N", flags.depth, "Show this many levels");
    AddText(tree, "--match", "TEXT", flags.match, "Start at the events whose name holds this");
    AddText(tree, "--only", "LIST", flags.only, "From ops, spans, modules, python, memory and gpu");
    AddText(tree, "--min-time", "TIME", flags.min_time, "Leave out shorter events, such as 50us");
    AddText(tree, "--tid", "TID", flags.tid, "Only this thread");
    AddText(tree, "--lines", "N", flags.lines,
            "Stop after this many events; 0 for all (default: 200 on a terminal)");
    AddJson(tree);
    AddFilters(tree);
  }

  void AddCaptureFlags(CLI::App& command) {
    CaptureFlags& flags = options_.capture;
    AddText(command, "--record", "LIST", flags.record,
            "From ops, shapes, stacks, modules, python, memory, gpu, graph, samples, native and "
            "spans (default: ops,stacks,gpu)");
    AddText(command, "--sample-rate", "HZ", flags.sample_rate, "For samples (default: 100)");
    AddText(command, "--scopes", "LIST", flags.scopes,
            "Only these kinds of op and span, such as function,backward or user");
    command.add_flag("--outermost", flags.outermost, "Leave out the ops inside other ops");
    AddText(command, "--delay", "TIME", flags.delay, "Wait this long first, such as 30s or 5m");
    AddText(command, "--skip-steps", "N", flags.skip_steps, "Then let this many steps pass");
    AddText(command, "--duration", "TIME", flags.duration, "Record for this long");
    AddText(command, "--steps", "N", flags.steps, "Record this many steps");
    AddText(command, "--step-on", "NAME", flags.step_on, "The span or op whose end is a step");
    AddText(command, "--max-size", "SIZE", flags.max_size, "End at this size (default: 4GiB)");
  }

  void AddRanks(CLI::App& command) {
    AddText(command, "--rank,--ranks", "LIST", options_.capture.ranks,
            "Only these ranks, such as 0,4-7");
  }

  void AddSelector(CLI::App& command) {
    command
        .add_option("--pid", options_.capture.pids, "This process and its descendants; repeatable")
        ->type_name("PID");
    AddJob(command, "The processes of this job, as `ps` shows it; on Slurm, on all its nodes");
    AddRanks(command);
    AddText(command, "--user", "USER", options_.capture.user,
            "For an operator: this user's, who then owns the trace");
    AddText(command, "--cgroup", "PATH", options_.capture.cgroup,
            "Those in this cgroup or below it");
  }

  void AddFlightFlags(CLI::App& run) {
    FlightFlags& flags = options_.flight;
    CLI::Option* on =
        run.add_flag("--flight-recorder", flags.is_on,
                     "Keep only the recent past, and save it on a death, a hang or a slow step");
    for (const char* flag : {"--sample-rate", "--scopes", "--outermost", "--delay", "--skip-steps",
                             "--duration", "--steps", "--step-on", "--max-size", "--ranks"}) {
      on->excludes(flag);
    }
    for (CLI::Option* option : {AddText(run, "--hang-after", "TIME", flags.hang_after,
                                        "Without progress for this long is a hang (default: 5m)"),
                                AddText(run, "--slow-min", "TIME", flags.slow_min,
                                        "No shorter step counts as slow (default: 100ms)"),
                                AddText(run, "--snapshot-dir", "DIR", flags.snapshot_dir,
                                        "For those snapshots (default: beside the output)")}) {
      option->needs(on);
    }
  }

  void AddLiveCommands() {
    CLI::App& snapshot = Add(kWhileRunning, "snapshot", "Save the flight recorder", TakeSnapshot,
                             "  tracectl snapshot --job 8812 -o t.trd");
    AddSelector(snapshot);
    AddKey(snapshot);
    AddNoAlign(snapshot);
    AddOutput(snapshot, "Also save it, in a format of `export`");
    AddJson(snapshot);

    CLI::App& stacks = Add(kWhileRunning, "stacks", "Show where each thread is now", Stacks,
                           "  tracectl stacks --job 8812\n"
                           "  tracectl stacks --pid 4121 --native    # needs no agent or daemon");
    AddSelector(stacks);
    stacks.add_flag("--native", options_.live.native, "Add native frames and threads");
    AddJson(stacks);

    CLI::App& top =
        Add(kWhileRunning, "top", "Show how each process is getting on", Top,
            "  tracectl top\n  tracectl top --json --count 0 --interval 10s >> log.jsonl");
    AddSelector(top);
    AddText(top, "--interval", "TIME", options_.live.interval, "Between updates (default: 1s)");
    AddText(top, "--count", "N", options_.live.count,
            "Stop after this many; 0 for never (default: 1 unless on a terminal)");
    AddJson(top);
  }

  void AddCaptureCommands() {
    CLI::App& run =
        Add(kWhileRunning, "run", "Run a command and trace it; needs no daemon", Run,
            "  tracectl run -- python train.py\n"
            "  tracectl run --skip-steps 10 --steps 5 -o t.json -- python train.py\n"
            "  tracectl run --flight-recorder --hang-after 2m -- python train.py\n"
            "  tracectl run --record shapes -o traces/ -- torchrun --nproc-per-node 8 train.py");
    AddCaptureFlags(run);
    AddRanks(run);
    AddFlightFlags(run);
    AddOutput(run, "A file, in a format of `export`, or a directory (default: trace.trd)");
    run.add_option("COMMAND", options_.command, "The job")->type_name("")->required();
    run.positionals_at_end();

    CLI::App& start =
        Add(kWhileRunning, "start", "Start a capture of running jobs, and print its id", Start,
            "  tracectl start --pid 4121 --steps 5\n"
            "  id=$(tracectl start --job 8812); sleep 10; tracectl stop $id -o t.trd");
    AddCaptureFlags(start);
    CaptureFlags& flags = options_.capture;
    AddText(start, "--at", "TIME", flags.at, "Begin then, such as 2030-01-31T18:00:00")
        ->excludes("--delay");
    AddText(start, "--first-step", "N", flags.first_step, "Begin with the step of this number")
        ->excludes("--skip-steps", "--step-on");
    start.add_flag("--wait", flags.wait, "Start even if no process matches yet");
    AddKey(start);
    AddSelector(start);
    AddJson(start);

    CLI::App& stop = Add(kWhileRunning, "stop", "End a capture", Stop, "  tracectl stop -o t.trd");
    AddText(stop, "ID", "", options_.id, "Default: the only running capture, or else the newest");
    AddOutput(stop, "Also save it, in a format of `export`");
    AddJob(stop, "Choose among this job's captures");
    stop.add_flag("--all", options_.all, "End every running capture of --job");
    AddNoAlign(stop);
    AddJson(stop);

    CLI::App& block = Add("", "serve-block", "", Plain(ServeBlock), "");
    block.add_option("--record", options_.capture.record);
    block.add_option("--scopes", options_.capture.scopes);
    block.add_flag("--outermost", options_.capture.outermost);
    block.add_option("--output", options_.output)->required();
    block.add_option("--attached-to", options_.attached_to);
    block.add_option("--private-dir", options_.private_dir);
  }

  void AddDaemonCommands() {
    CLI::App& ps = Add(kWhileRunning, "ps", "List the attached processes", Ps,
                       "  tracectl ps\n  tracectl ps --host gpu[01-04]");
    AddSelector(ps);
    AddJson(ps);
    CLI::App& status = Add(kWhileRunning, "status", "Show the daemon and its running captures",
                           ShowStatus, "  tracectl status --json");
    AddHosts(status);
    AddJson(status);
    CLI::App& list = Add(kWhileRunning, "list", "List the captures and snapshots", List,
                         "  tracectl list --job 8812");
    AddJob(list, "Only this job's");
    AddJson(list);

    CLI::App& get = Add(kWhileRunning, "get", "Download a capture", Get,
                        "  tracectl get 3f9a01c7 -o t.trd\n  tracectl get --job 8812");
    AddText(get, "ID", "", options_.id, "From `tracectl list`");
    AddJob(get, "The newest of this job's");
    AddNoAlign(get);
    AddOutput(get, "A file, in a format of `export` (default: trace.trd)");

    CLI::App& remove =
        Add(kWhileRunning, "rm", "Delete captures", Remove, "  tracectl rm 3f9a01c7");
    remove.add_option("ID", options_.ids, "From `tracectl list`")->type_name("")->required();
    AddHosts(remove);

    CLI::App& doctor = Add(kWhileRunning, "doctor", "Check that jobs can be traced", Plain(Doctor),
                           "  tracectl doctor --fix --python .venv/bin/python");
    doctor.add_flag("--fix", options_.fix, "Build the torch adapter if it is missing");
    AddText(doctor, "--python", "PATH", options_.python,
            "The job's Python (default: the one on PATH)");
    AddJson(doctor);
  }

  void AddFileCommands() {
    CLI::App& info = Add(kOnFiles, "info", "Show what was recorded, and what was lost", Plain(Info),
                         "  tracectl info t.trd");
    AddTraces(info);
    AddJson(info);

    CLI::App& summary = Add(kOnFiles, "summary", "Show where the time went", Plain(ShowSummary),
                            "  tracectl summary t.trd --by line\n"
                            "  tracectl summary profiler_logs/ --by kernel --json");
    AddTraces(summary);
    AddChoice(summary, "--by", options_.group_by, kGroupByNames,
              "op (the default), kernel, module, line, shape, node or sample");
    AddChoice(summary, "--sort", options_.sort, SortNames(),
              "time (the default), total, running, flops, allocated, peak or end");
    summary.add_option("--top", options_.top, "Rows in the table; 0 for all (default: 20)")
        ->type_name("N")
        ->check(CLI::Range(0, INT32_MAX).description(""));
    AddJson(summary);
    AddFilters(summary);
    AddExplain();
    AddTree();
    AddQuery();
    AddExport();
    AddOpen();
  }

  CLI::App app_{"Traces PyTorch and CUDA jobs, and says where their time goes.", "tracectl"};
  Options options_;
  std::map<const CLI::App*, Action> actions_;
};

}  // namespace
}  // namespace tracerd

int main(int argc, char** argv) {  // NOLINT(*-exception-escape)
  // Readers make and free a block's megabyte at a time. By default each would be mapped afresh.
  mallopt(M_MMAP_THRESHOLD, 8 << 20);
  mallopt(M_TRIM_THRESHOLD, 16 << 20);
  mallopt(M_MXFAST, 0);
  return tracerd::CommandLine().Execute(argc, argv);
}
