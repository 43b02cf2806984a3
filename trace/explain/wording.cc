#include "trace/explain/wording.h"

#include <algorithm>

#include "base/statistics.h"

namespace tracerd::explain {
namespace {

std::string Ordinal(int64_t number) {
  const int64_t last = number % 100 / 10 == 1 ? 0 : number % 10;
  constexpr std::array kEndings = {"th", "st", "nd", "rd"};
  return fmt::format("{}{}", number, kEndings[last < 4 ? last : 0]);
}

// The distance between most neighbours, or 0.
int64_t PeriodOf(const std::vector<int64_t>& numbers) {
  std::vector<int64_t> gaps;
  for (size_t i = 1; i < numbers.size(); ++i) gaps.push_back(numbers[i] - numbers[i - 1]);
  const int64_t period = Quantile(gaps, 0.5);
  const auto agreeing = std::count(gaps.begin(), gaps.end(), period);
  return agreeing >= 2 && agreeing * 3 >= std::ssize(gaps) * 2 ? period : 0;
}

}  // namespace

std::string Percent(int64_t part, int64_t whole) {
  const double percent = 100 * Ratio(part, whole);
  return fmt::format("{:.{}f}%", percent, percent > 0 && percent < 1 ? 1 : 0);
}

std::string FormatRate(double per_second, std::string_view unit) {
  constexpr std::array kPrefixes = {"", "k", "M", "G", "T", "P"};
  size_t power = 0;
  for (; per_second >= 999.95 && power + 1 < kPrefixes.size(); ++power) per_second /= 1000;
  return fmt::format("{:.1f} {}{}/s", per_second, kPrefixes[power], unit);
}

std::string Clause(std::string_view lead, const job::Place& place) {
  return place.empty() ? "" : fmt::format(", {} {}", lead, job::ShortPlace(place));
}

std::string PerStep(const job::RankProfile& profile, int64_t time) {
  if (!profile.has_steps || profile.judged_steps == 0) return FormatDuration(time);
  return FormatDuration(time / static_cast<int64_t>(profile.judged_steps)) + " per step";
}

std::string WhichSteps(const job::RankProfile& profile, const std::vector<int64_t>& numbers,
                       std::string_view verb) {
  if (!profile.has_steps) return fmt::format("the job {}s", verb);
  if (numbers.size() == 1) return fmt::format("step {} {}s", numbers.front(), verb);
  if (numbers.size() * 10 >= profile.judged_steps * 9) return fmt::format("every step {}s", verb);
  if (const int64_t period = PeriodOf(numbers); period > 1) {
    return fmt::format("every {} step {}s", Ordinal(period), verb);
  }
  return fmt::format("{} of {} steps {}", FormatCount(numbers.size()),
                     FormatCount(profile.judged_steps), verb);
}

std::vector<std::string> ListAccounts(const job::RankProfile& profile,
                                      const std::vector<job::Account>& accounts) {
  constexpr size_t kLines = 3;
  std::vector<std::string> lines;
  for (const job::Account& account : accounts) {
    if (lines.size() == kLines || account.time * 20 < accounts.front().time) break;
    const bool is_op = !account.name.empty();
    lines.push_back(fmt::format("{} in {}{}", PerStep(profile, account.time),
                                is_op ? account.name : job::NameOf(job::Cause::kPython).text,
                                Clause(is_op                ? "from"
                                       : account.is_sampled ? "at"
                                                            : "before",
                                       account.place)));
  }
  return lines;
}

std::string NameCollective(model::CollectiveKind kind, std::string_view name) {
  if (kind != model::CollectiveKind::kUnknown) return std::string(model::CollectiveName(kind));
  name = model::PlainName(name);
  return std::string(name.substr(0, name.find_first_of("(<", 6)));
}

}  // namespace tracerd::explain
