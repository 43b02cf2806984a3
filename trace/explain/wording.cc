#include "trace/explain/wording.h"

#include <algorithm>

#include "trace/explain/statistics.h"

namespace tracerd {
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

std::string ShortPlace(const Place& place) {
  if (place.empty()) return "";
  return fmt::format("{}:{}", place.file.substr(place.file.rfind('/') + 1), place.line);
}

std::string FunctionAndPlace(const Place& place) {
  const bool is_named = !place.function.empty() && place.function != "<module>";
  return is_named ? place.function + ", " + ShortPlace(place) : ShortPlace(place);
}

std::string Clause(std::string_view lead, const Place& place) {
  return place.empty() ? "" : fmt::format(", {} {}", lead, ShortPlace(place));
}

std::string PerStep(const Runner& runner, int64_t time) {
  if (!runner.has_steps || runner.judged_steps == 0) return FormatDuration(time);
  return FormatDuration(time / static_cast<int64_t>(runner.judged_steps)) + " per step";
}

std::string WhichSteps(const Runner& runner, const std::vector<int64_t>& numbers,
                       std::string_view verb) {
  if (!runner.has_steps) return fmt::format("the job {}s", verb);
  if (numbers.size() == 1) return fmt::format("step {} {}s", numbers.front(), verb);
  if (numbers.size() * 10 >= runner.judged_steps * 9) return fmt::format("every step {}s", verb);
  if (const int64_t period = PeriodOf(numbers); period > 1) {
    return fmt::format("every {} step {}s", Ordinal(period), verb);
  }
  return fmt::format("{} of {} steps {}", FormatCount(numbers.size()),
                     FormatCount(runner.judged_steps), verb);
}

std::vector<std::string> ListAccounts(const Runner& runner, const std::vector<Account>& accounts) {
  constexpr size_t kLines = 3;
  std::vector<std::string> lines;
  for (const Account& account : accounts) {
    if (lines.size() == kLines || account.time * 20 < accounts.front().time) break;
    const bool is_op = !account.name.empty();
    lines.push_back(fmt::format("{} in {}{}", PerStep(runner, account.time),
                                is_op ? account.name : NameOf(Cause::kPython).text,
                                Clause(is_op ? "from" : "before", account.place)));
  }
  return lines;
}

}  // namespace tracerd
