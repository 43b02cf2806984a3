#include "ranking/ranking.h"

#include <algorithm>
#include <array>
#include <map>

#include "base/statistics.h"

namespace tracerd::ranking {
namespace {

constexpr int64_t kMinuteUs = 60'000'000;
// Each divides the next, so that hosts may choose different ones.
constexpr std::array<int64_t, 7> kPeriodMinutes = {1, 5, 15, 60, 360, 1440, 10080};
constexpr int64_t kLongestCourse = 1440;
constexpr int kLinesOfACause = 3;
constexpr int kMostIncidents = 100;

bool IsInCollectives(const std::string& cause) {
  return cause == "peer_wait" || cause == "start_skew" || cause == "transfer";
}

template <typename Predicate>
double ShareOf(const v1::RankTotals& rank, Predicate wants_cause) {
  int64_t time = 0;
  for (const v1::Loss& loss : rank.totals().causes())
    time += wants_cause(loss.cause()) ? loss.time_us() : 0;
  return Ratio(time, rank.totals().wall_us());
}

void Add(const v1::Totals& more, v1::Totals& totals) {
  totals.set_wall_us(totals.wall_us() + more.wall_us());
  totals.set_work_us(totals.work_us() + more.work_us());
  totals.set_steps(totals.steps() + more.steps());
  for (const v1::Loss& loss : more.causes()) AddLoss(loss.cause(), loss.time_us(), totals);
}

template <typename Messages, typename Order, typename Key>
void Sort(Messages& messages, Order order, Key key) {
  std::stable_sort(messages.pointer_begin(), messages.pointer_end(), [&](auto* a, auto* b) {
    return order(std::invoke(key, *a), std::invoke(key, *b));
  });
}

void Merge(const v1::Job& part, v1::Job& job) {
  const bool runs = job.end_us() == 0 || part.end_us() == 0;
  if (job.ending().empty() || (!part.ending().empty() && part.end_us() < job.end_us()))
    job.set_ending(part.ending());
  if (runs) job.clear_ending();
  job.set_start_us(std::min(job.start_us(), part.start_us()));
  job.set_end_us(runs ? 0 : std::max(job.end_us(), part.end_us()));
  job.set_incident_count(job.incident_count() + part.incident_count());
  job.mutable_periods()->MergeFrom(part.periods());
  job.mutable_ranks()->MergeFrom(part.ranks());
  job.mutable_lines()->MergeFrom(part.lines());
  job.mutable_course()->MergeFrom(part.course());
  job.mutable_incidents()->MergeFrom(part.incidents());
}

void UnitePeriods(v1::Job& job) {
  Sort(*job.mutable_periods(), std::less(), &v1::Period::start_us);
  std::vector<v1::Period> united;
  for (const v1::Period& period : job.periods()) {
    if (united.empty() || united.back().end_us() < period.start_us()) united.push_back(period);
    united.back().set_end_us(std::max(united.back().end_us(), period.end_us()));
  }
  *job.mutable_periods() = {united.begin(), united.end()};
  int64_t wall = 0;
  for (const v1::Period& period : united) wall += period.end_us() - period.start_us();
  job.set_wall_us(wall);
}

void UniteLines(v1::Job& job) {
  std::map<std::tuple<std::string, std::string, uint32_t>, v1::Loss> lines;
  for (const v1::Loss& line : job.lines()) {
    const auto [entry, is_new] = lines.try_emplace({line.cause(), line.file(), line.line()}, line);
    if (!is_new) entry->second.set_time_us(entry->second.time_us() + line.time_us());
  }
  std::vector<v1::Loss> all;
  all.reserve(lines.size());
  for (auto& [key, line] : lines) all.push_back(std::move(line));
  std::ranges::stable_sort(all, std::greater(), &v1::Loss::time_us);
  job.clear_lines();
  std::map<std::string, int> kept;
  for (const v1::Loss& line : all) {
    if (kept[line.cause()]++ < kLinesOfACause) *job.add_lines() = line;
  }
}

// The rank that the others wait for waits least itself.
void FindLags(v1::Job& job) {
  std::vector<double> waits;
  for (const v1::RankTotals& rank : job.ranks()) {
    if (rank.has_rank()) waits.push_back(ShareOf(rank, IsInCollectives));
  }
  std::ranges::sort(waits);
  for (v1::RankTotals& rank : *job.mutable_ranks()) {
    if (rank.has_rank())
      rank.set_lag(std::max(0.0, waits[waits.size() * 3 / 4] - ShareOf(rank, IsInCollectives)));
  }
}

// What one rank loses, the others lose again in waiting for it. So a cause counts as much as it
// does in its worst rank, and waiting counts only as far as no such cause explains it.
void FindTop(v1::Job& job, const v1::Totals& all) {
  std::map<std::string, double> shares;
  double most_own = 0;
  double least_transfer = 1;
  int64_t longest = 0;
  for (const v1::RankTotals& rank : job.ranks())
    longest = std::max(longest, rank.totals().wall_us());
  for (const v1::RankTotals& rank : job.ranks()) {
    int64_t own = 0;
    for (const v1::Loss& loss : rank.totals().causes()) {
      if (IsInCollectives(loss.cause())) continue;
      own += loss.time_us();
      shares[loss.cause()] = std::max(shares[loss.cause()], Ratio(loss.time_us(), longest));
    }
    most_own = std::max(most_own, Ratio(own, longest));
    least_transfer =
        std::min(least_transfer,
                 ShareOf(rank, [](const std::string& cause) { return cause == "transfer"; }));
  }
  const double unexplained = Ratio(all.lost_us(), all.wall_us()) - most_own;
  shares[2 * least_transfer >= unexplained ? "transfer" : "peer_wait"] = unexplained;
  const auto& [cause, share] =
      *std::ranges::max_element(shares, {}, [](const auto& each) { return each.second; });
  job.clear_top();
  if (all.lost_us() == 0) return;
  const auto line = std::find_if(job.lines().begin(), job.lines().end(), [&](const v1::Loss& each) {
    return each.cause() == cause || (IsInCollectives(cause) && IsInCollectives(each.cause()));
  });
  if (line != job.lines().end()) *job.mutable_top() = *line;
  job.mutable_top()->set_cause(cause);
  job.mutable_top()->set_time_us(std::min(job.lost_us(), Scaled(job.wall_us(), share)));
}

void Judge(v1::Job& job) {
  UnitePeriods(job);
  UniteLines(job);
  Coarsen(job, kLongestCourse);
  Sort(*job.mutable_incidents(), std::less(), &v1::Incident::time_us);
  job.mutable_incidents()->DeleteSubrange(0, std::max(job.incidents_size() - kMostIncidents, 0));
  Sort(*job.mutable_ranks(), std::less(),
       [](const v1::RankTotals& rank) { return std::pair(!rank.has_rank(), rank.rank()); });
  v1::Totals all;
  std::map<int32_t, uint64_t> steps;  // by rank, as one may have moved to another host
  for (v1::RankTotals& rank : *job.mutable_ranks()) {
    Sort(*rank.mutable_totals()->mutable_causes(), std::greater(), &v1::Loss::time_us);
    Add(rank.totals(), all);
    steps[rank.has_rank() ? rank.rank() : -1] += rank.totals().steps();
  }
  for (const auto& [rank, count] : steps) job.set_steps(std::max(job.steps(), count));
  job.set_goodput(Ratio(all.work_us(), all.wall_us()));
  job.set_lost_us(Scaled(job.wall_us(), Ratio(all.lost_us(), all.wall_us())));
  FindLags(job);
  FindTop(job, all);
}

}  // namespace

void AddLoss(const std::string& cause, int64_t time_us, v1::Totals& totals) {
  auto& causes = *totals.mutable_causes();
  const auto known = std::find_if(causes.begin(), causes.end(),
                                  [&](const v1::Loss& each) { return each.cause() == cause; });
  v1::Loss& loss = known != causes.end() ? *known : *causes.Add();
  loss.set_cause(cause);
  loss.set_time_us(loss.time_us() + time_us);
  totals.set_lost_us(totals.lost_us() + time_us);
}

void Coarsen(v1::Job& job, int64_t most) {
  if (job.course().empty()) return;
  Sort(*job.mutable_course(), std::less(), &v1::Period::start_us);
  int64_t shortest = (job.course().rbegin()->end_us() - job.course(0).start_us()) / most;
  for (const v1::Period& period : job.course())
    shortest = std::max(shortest, period.end_us() - period.start_us());
  const auto* minutes = std::find_if(kPeriodMinutes.begin(), kPeriodMinutes.end() - 1,
                                     [&](int64_t each) { return each * kMinuteUs >= shortest; });
  const int64_t length = *minutes * kMinuteUs;
  std::vector<v1::Period> course;
  for (const v1::Period& period : job.course()) {
    const int64_t start = period.start_us() / length * length;
    if (course.empty() || course.back().start_us() != start) course.emplace_back();
    course.back().set_start_us(start);
    course.back().set_end_us(start + length);
    Add(period.totals(), *course.back().mutable_totals());
  }
  for (v1::Period& period : course)
    Sort(*period.mutable_totals()->mutable_causes(), std::greater(), &v1::Loss::time_us);
  *job.mutable_course() = {course.begin(), course.end()};
}

std::vector<v1::Job> Rank(std::vector<v1::Job> parts) {
  std::map<std::tuple<std::string, std::string, std::string>, size_t> known;
  std::vector<v1::Job> jobs;
  for (v1::Job& part : parts) {
    const auto [entry, is_new] =
        known.try_emplace({part.user(), part.job(), part.run()}, jobs.size());
    is_new ? jobs.push_back(std::move(part)) : Merge(part, jobs[entry->second]);
  }
  for (v1::Job& job : jobs) Judge(job);
  std::ranges::stable_sort(jobs, std::greater(), [](const v1::Job& job) {
    return std::pair(job.lost_us(), job.start_us());
  });
  return jobs;
}

}  // namespace tracerd::ranking
