#include <fmt/format.h>

#include <algorithm>

#include "client/output/efficiency_output.h"
#include "client/output/explain_output.h"
#include "client/output/requests_output.h"
#include "client/output/terminal.h"
#include "trace/explain/headline.h"
#include "trace/explain/wording.h"
#include "trace/model/code_roles.h"

namespace tracerd::output {
namespace {

constexpr size_t kMaxRanks = 16;

std::string NameOf(const job::RankProfile& profile) {
  return profile.rank ? fmt::format("rank {}", *profile.rank) : fmt::format("pid {}", profile.pid);
}

void PrintDetails(FILE* out, const explain::Finding& finding) {
  const auto print = [&](const char* label, const std::string& text, Style style = Style::kPlain) {
    if (!text.empty()) PrintLine(out, fmt::format("   {:<8}{}", label, text), style);
  };
  if (finding.cost > 0 && (finding.profile != nullptr || finding.is_of_requests)) {
    const int64_t whole = finding.Whole();
    print("cost", FormatDuration(finding.cost) +
                      (finding.cost <= whole
                           ? fmt::format(", {} of the {} {}", explain::Percent(finding.cost, whole),
                                         FormatDuration(whole),
                                         finding.is_of_requests ? "that all requests took"
                                         : finding.whole != 0   ? "run"
                                                                : "judged")
                           : ""));
  }
  if (!finding.place.empty()) {
    const std::string_view package = model::PackageOf(finding.place.file);
    print("where", fmt::format("{}:{}{}{}", finding.place.file, finding.place.line,
                               package.empty() ? "" : ", in the package ", package));
    print("", finding.source, Style::kDim);
  }
  for (const std::string& line : finding.evidence) {
    print(&line == &finding.evidence.front() ? "seen" : "", line);
  }
  print("unsure", finding.doubt, Style::kWarning);
  print("try", finding.advice);
}

void PrintVerdict(FILE* out, const explain::Verdict& verdict) {
  PrintLine(out, verdict.text, Style::kBold);
}

// Deaths and hangs go first, then the top finding, and then the verdict.
size_t PrintLead(FILE* out, const explain::Explanation& explanation) {
  const explain::Findings& findings = explanation.findings;
  size_t next = 0;
  for (; next < findings.size() && findings[next].IsFatal(); ++next) {
    PrintLine(out, findings[next].text, Style::kError);
    PrintDetails(out, findings[next]);
    PrintLine(out, "");
  }
  if (explanation.verdict.bound.empty()) {
    if (next == 0) PrintVerdict(out, explanation.verdict);
    return next;
  }
  const std::string_view verdict = explanation.verdict.text;
  const std::string_view bound = verdict.substr(0, verdict.find(':'));
  const bool has_top = next < findings.size();
  if (explanation.job->server) {
    PrintLine(out, explanation.verdict.summary, Style::kBold);
    PrintLine(out, "");
  }
  if (has_top || (next == 0 && !explanation.job->server)) {
    PrintLine(out, has_top ? Sentence(explanation, findings[next]) : explanation.verdict.summary,
              Style::kBold);
    if (has_top) PrintDetails(out, findings[next++]);
    PrintLine(out, "");
  }
  PrintLine(out, fmt::format("time by cause ({}){}", bound, verdict.substr(bound.size())));
  for (const std::string& line : explanation.verdict.details) PrintLine(out, line);
  return next;
}

void PrintSteps(FILE* out, const job::Job& job) {
  const bool is_many = job.profiles.size() > 1;
  Table table({is_many ? "PROCESS" : "", ">STEPS", ">MEDIAN", ">P95", ">MAX", ">DATA", ">FORWARD",
               ">BACKWARD", ">OPTIMIZER", ">COMM", ">OTHER", "KIND"});
  for (const job::RankProfile& profile :
       std::span(job.profiles).first(std::min(job.profiles.size(), kMaxRanks))) {
    for (const job::StepKind& kind : profile.kinds) {
      if (kind.steps == 0) continue;
      std::vector<std::string> cells = {
          is_many ? NameOf(profile) : "", profile.has_steps ? FormatCount(kind.steps) : "-",
          FormatDuration(kind.median), FormatDuration(kind.p95), FormatDuration(kind.longest)};
      for (const int64_t time : kind.phases.times) {
        cells.push_back(time > 0 ? explain::Percent(time, kind.phases.Sum()) : "-");
      }
      cells.push_back(kind.name);
      table.AddRow(std::move(cells));
    }
  }
  PrintLine(out, "");
  table.Print(out);
  if (job.profiles.size() > kMaxRanks) {
    PrintLine(out, fmt::format("and {} more; --json has all", job.profiles.size() - kMaxRanks),
              Style::kDim);
  }
}

void PrintRequests(FILE* out, const job::Job& job) {
  const bool is_foreign = std::ranges::all_of(job.profiles, &job::RankProfile::is_foreign);
  Table table({is_foreign ? ">SPANS" : ">REQUESTS", ">MEDIAN", ">P95", ">MAX", "NAME"});
  bool has_rows = false;
  for (const job::RankProfile& profile :
       std::span(job.profiles).first(std::min(job.profiles.size(), kMaxRanks))) {
    for (const job::RequestKind& kind : profile.requests) {
      has_rows = true;
      table.AddRow({FormatCount(kind.count), FormatDuration(kind.median.length()),
                    FormatDuration(kind.p95), FormatDuration(kind.longest), kind.name});
    }
  }
  if (!has_rows) return;
  PrintLine(out, "");
  table.Print(out);
}

void PrintPath(FILE* out, const explain::Explanation& explanation, size_t rows) {
  constexpr size_t kLongestName = 100;
  const explain::CriticalPath& path = *explanation.path;
  const int64_t length = path.extent.length();
  if (length == 0) return;
  const int64_t on_gpu = path.causes.Sum(job::kGpuWork | job::kInCollectives);
  PrintLine(out, "");
  PrintLine(out,
            fmt::format(
                "critical path of {}{}: {}{}",
                path.profile->has_steps ? fmt::format("step {}", path.step->number) : "the trace",
                explanation.job->profiles.size() > 1 ? " in " + NameOf(*path.profile) : "",
                FormatDuration(length),
                path.profile->gpu ? fmt::format(", {} on the GPU", explain::Percent(on_gpu, length))
                                  : ""));
  Table table({">TIME", ">SHARE", "CAUSE", "LINE", "OP"});
  for (const job::Account& row :
       std::span(path.accounts).first(std::min(rows, path.accounts.size()))) {
    const bool is_gap = row.cause == job::Cause::kPython && !row.place.empty() && !row.is_sampled;
    const std::string unnamed =
        fmt::format("({}{})", job::NameOf(row.cause).text, is_gap ? ", before that line" : "");
    table.AddRow({FormatDuration(row.time), explain::Percent(row.time, length),
                  std::string(job::NameOf(row.cause).key), job::ShortPlace(row.place),
                  row.name.empty() ? unnamed : row.name.substr(0, kLongestName)});
  }
  table.Print(out);
}

}  // namespace

void PrintExplanation(FILE* out, const explain::Explanation& explanation, size_t path_rows) {
  const explain::Findings& findings = explanation.findings;
  size_t next = PrintLead(out, explanation);
  if (explanation.job->server) {
    PrintLine(out, "");
    PrintRoutes(out, *explanation.job->server);
    PrintStates(out, *explanation.job->server);
  } else {
    if (!explanation.verdict.bound.empty()) PrintSteps(out, *explanation.job);
    PrintRequests(out, *explanation.job);
  }
  for (; next < findings.size(); ++next) {
    PrintLine(out, "");
    PrintLine(out, fmt::format("{}. {}", next + 1, Sentence(explanation, findings[next])),
              Style::kBold);
    PrintDetails(out, findings[next]);
  }
  if (const job::Efficiency& efficiency = explanation.job->efficiency;
      efficiency.profile != nullptr &&
      efficiency.profile->Matters(efficiency.profile->causes.Sum(job::kGpuWork), 1.0 / 3)) {
    PrintEfficiency(out, efficiency);
  }
  if (explanation.path) PrintPath(out, explanation, path_rows);
  if (!explanation.notes.empty()) PrintLine(out, "");
  for (const std::string& note : explanation.notes) PrintLine(out, "note: " + note, Style::kDim);
}

void PrintTopFindings(FILE* out, const explain::Explanation& explanation) {
  constexpr size_t kShown = 3;
  const explain::Findings& findings = explanation.findings;
  const size_t shown = std::min(findings.size(), kShown);
  size_t next = 0;
  for (; next < shown && findings[next].IsFatal(); ++next) {
    PrintLine(out, findings[next].text, Style::kError);
  }
  if (explanation.verdict.bound.empty()) return;
  if (findings.empty() || explanation.job->server)
    PrintLine(out, explanation.verdict.summary, Style::kBold);
  for (; next < shown; ++next) {
    PrintLine(out, fmt::format("{}. {}", next + 1, Sentence(explanation, findings[next])),
              next == 0 ? Style::kBold : Style::kPlain);
  }
  PrintLine(out, explanation.verdict.text);
  PrintLine(
      out,
      fmt::format("`tracectl explain` has {}", !findings.empty() ? "the evidence, and what to try"
                                               : explanation.job->server ? "each route's breakdown"
                                                                         : "the step's breakdown"),
      Style::kDim);
}

}  // namespace tracerd::output
