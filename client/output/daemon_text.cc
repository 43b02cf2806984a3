#include "client/output/daemon_text.h"

#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>

#include "base/text.h"
#include "client/output/terminal.h"

namespace tracerd::output {
namespace {

std::string OrDash(const std::string& text) { return text.empty() ? "-" : text; }

}  // namespace

std::string StateName(const v1::Capture& capture) {
  constexpr std::array kNames = {"unknown",   "waiting",  "recording",
                                 "finishing", "finished", "incomplete"};
  const auto state = static_cast<size_t>(capture.state());
  return kNames[state < kNames.size() ? state : 0];
}

std::string DescribeCapture(const v1::Capture& capture) {
  return fmt::format("{} from {}, {} lost; it ended because {}", Plural(capture.events(), "event"),
                     Plural(capture.processes(), "process"), FormatCount(capture.lost()),
                     capture.end_reason());
}

void ReportTrouble(const v1::Capture& capture, const std::set<std::string>& already_said) {
  for (const std::string& warning : capture.warnings()) {
    if (!already_said.contains(warning)) Warn(warning);
  }
  if (capture.state() == v1::Capture::STATE_INCOMPLETE) {
    Warn("the trace is incomplete, and readable only as far as it was written");
  }
  if (capture.lost() != 0) {
    Warn(Plural(capture.lost(), "event") +
         " lost. `tracectl info` on the trace says where and why");
  }
  for (const auto& [source, note] : capture.source_notes()) {
    Inform(fmt::format("note on {}: {}", source, note));
  }
}

std::string DescribeRefused(const v1::RefusedProcess& refused, bool with_host) {
  constexpr size_t kCommandBytes = 60;
  const v1::Process& process = refused.process();
  return fmt::format("process {}{} ({}) is not recorded: {}", process.pid(),
                     with_host ? " on " + process.host() : "",
                     ToValidUtf8(process.command().substr(0, kCommandBytes)), refused.reason());
}

void PrintProcesses(const v1::ListProcessesResponse& response, bool with_hosts) {
  for (const v1::RefusedProcess& refused : response.refused())
    Warn(DescribeRefused(refused, with_hosts));
  if (response.processes().empty() && !response.refused().empty()) return;
  if (response.processes().empty()) {
    return Inform("no job is attached. Start one with TRACERD=1 in its environment.");
  }
  Table table({"HOST", "POD", ">UID", ">PID", ">PARENT", ">RANK", "WORKER", "JOB", ">STEPS",
               "CAPTURES", "COMMAND"});
  for (const v1::Process& process : response.processes()) {
    table.AddRow({process.host(), OrDash(process.pod()), std::to_string(process.uid()),
                  std::to_string(process.pid()), std::to_string(process.parent_pid()),
                  process.has_rank() ? std::to_string(process.rank()) : "-",
                  OrDash(process.worker()), OrDash(process.job()), FormatCount(process.steps()),
                  OrDash(fmt::format("{}", fmt::join(process.capture_ids(), ","))),
                  process.command()});
  }
  const auto& all = response.processes();
  if (std::ranges::all_of(all, [](const v1::Process& each) { return each.worker().empty(); }))
    table.DropColumn(6);
  if (std::ranges::all_of(all, [](const v1::Process& each) { return each.uid() == geteuid(); }))
    table.DropColumn(2);
  if (std::ranges::all_of(all, [](const v1::Process& each) { return each.pod().empty(); }))
    table.DropColumn(1);
  if (!with_hosts) table.DropColumn(0);
  table.Print(stdout);
}

void PrintCaptures(const std::vector<v1::Capture>& captures, bool with_hosts) {
  if (captures.empty()) return Inform("there are no captures. `tracectl start` begins one.");
  Table table({"HOST", "ID", "KEY", "JOB", "STATE", "STARTED", ">LENGTH", ">PROCESSES", ">EVENTS",
               ">LOST", ">SIZE", "ENDED BECAUSE"});
  for (const v1::Capture& capture : captures) {
    table.AddRow({capture.host(), capture.id(), OrDash(capture.key()), OrDash(capture.job()),
                  StateName(capture), FormatInstant(capture.start_us()),
                  FormatDuration(capture.duration_us() * 1000), FormatCount(capture.processes()),
                  FormatCount(capture.events()), FormatCount(capture.lost()),
                  FormatBytes(capture.bytes()), OrDash(capture.end_reason())});
  }
  if (std::ranges::all_of(captures, [](const v1::Capture& each) { return each.key().empty(); }))
    table.DropColumn(2);
  if (!with_hosts) table.DropColumn(0);
  table.Print(stdout);
}

void PrintStatus(const v1::GetStatusResponse& status, const std::string& runtime_dir) {
  Table facts({"", ""});
  facts.AddRow(
      {"daemon", fmt::format("tracerd {}, pid {}, up {}, {}", status.version(), status.pid(),
                             FormatDuration(status.uptime_us() * 1000),
                             runtime_dir.empty() ? "on " + status.host() : "in " + runtime_dir)});
  facts.AddRow({"you", status.caller() +
                           (status.is_operator() ? ", an operator" : ", who sees only their own")});
  facts.AddRow({"attached", Plural(status.processes(), "process")});
  facts.AddRow(
      {"stored", fmt::format("{}, {}, in {} ({} free)", Plural(status.stored_captures(), "capture"),
                             FormatBytes(status.stored_bytes()), status.state_dir(),
                             FormatBytes(status.free_bytes()))});
  facts.AddRow({"flight recorder", status.has_flight_recorder() ? "on" : "off"});
  facts.AddRow({"running", Plural(status.running_size(), "capture")});
  facts.Print(stdout);
  for (const std::string& warning : status.warnings()) Warn(warning);
  if (status.running().empty()) return;
  PrintLine(stdout, "");
  PrintCaptures({status.running().begin(), status.running().end()}, false);
  for (const v1::Capture& capture : status.running()) ReportTrouble(capture);
}

}  // namespace tracerd::output
