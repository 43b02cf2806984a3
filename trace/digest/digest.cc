#include "trace/digest/digest.h"

#include <deque>

#include "base/statistics.h"
#include "base/text.h"
#include "trace/digest/request_losses.h"
#include "trace/digest/step_losses.h"
#include "trace/job/ranks/collective_matching.h"
#include "trace/job/survey.h"

namespace tracerd::digest {
namespace {

// These bound a digest's size.
constexpr size_t kMostLines = 8;
constexpr size_t kLongestFile = 200;
constexpr size_t kLongestFunction = 64;
// A source begins a moment after its process has attached.
constexpr int64_t kLongestDelay = 1'000'000'000;

// The part of a minute that the flight recorder has not overwritten.
model::Interval SeenPartOf(const model::Process& process, model::Interval minute) {
  int64_t from = minute.start;
  for (const char* source : {"samples", "spans"}) {
    const auto coverage = process.coverage.find(source);
    if (coverage != process.coverage.end() && !coverage->second.empty())
      from = std::max(from, coverage->second.front().start);
  }
  return {from - minute.start > kLongestDelay ? std::min(from, minute.end) : minute.start,
          minute.end};
}

// The end of a path says the most.
job::Place Shortened(const job::Place& place) {
  const size_t excess = std::max(place.file.size(), kLongestFile) - kLongestFile;
  return {ToValidUtf8(place.file.substr(excess)),
          ToValidUtf8(place.function.substr(0, kLongestFunction)), place.line};
}

// Keeps the largest lines, and of the others only the cause.
std::vector<Loss> Condense(const std::vector<Loss>& losses) {
  std::map<std::tuple<job::Cause, std::string, uint32_t>, Loss> by_line;
  for (const Loss& loss : losses) {
    by_line
        .try_emplace({loss.cause, loss.place.file, loss.place.line}, Loss{loss.cause, loss.place})
        .first->second.time += loss.time;
  }
  std::vector<Loss> all;
  all.reserve(by_line.size());
  for (auto& [key, loss] : by_line) all.push_back(std::move(loss));
  std::ranges::stable_sort(all, std::greater(), &Loss::time);
  std::vector<Loss> kept;
  job::TimeByCause rest;
  for (const Loss& loss : all) {
    if (loss.place.empty() || kept.size() == kMostLines) {
      rest[loss.cause] += loss.time;
    } else {
      kept.push_back({loss.cause, Shortened(loss.place), loss.time});
    }
  }
  for (size_t i = 0; i < job::kCauses; ++i)
    kept.push_back({static_cast<job::Cause>(i), {}, rest.times[i]});
  std::erase_if(kept, [](const Loss& loss) { return loss.time < 1000; });
  std::ranges::stable_sort(kept, std::greater(), &Loss::time);
  return kept;
}

// What was seen stands for the whole minute.
Digest Extended(Digest seen, model::Interval minute) {
  const double scale = Ratio(minute.length(), seen.length());
  seen.steps = std::llround(static_cast<double>(seen.steps) * scale);
  seen.work = Scaled(seen.work, scale);
  seen.losses = Condense(seen.losses);
  for (Loss& loss : seen.losses) loss.time = Scaled(loss.time, scale);
  static_cast<model::Interval&>(seen) = minute;
  return seen;
}

}  // namespace

std::vector<Digest> DigestMinutes(store::Trace& trace, std::span<const Subject> subjects) {
  std::deque<job::Reader> readers;
  job::Reader& reader = readers.emplace_back(trace);
  std::vector<job::RankProfile> profiles;
  for (const Subject& subject : subjects) {
    job::RankProfile& profile = profiles.emplace_back(job::Survey(reader, subject.process));
    profile.trains = subject.trains;
    if (!profile.has_steps) profile.tid = subject.tid;
  }
  std::ranges::stable_sort(profiles, {}, &job::RankProfile::rank);
  job::MatchCollectives(profiles);
  const job::Server server =
      std::ranges::any_of(subjects, &Subject::serves)
          ? job::ReadServer(readers, profiles, job::SpanRequests::kOnlyInTasks)
          : job::Server();
  const explain::Roots roots(server);

  std::vector<Digest> digests;
  for (job::RankProfile& profile : profiles) {
    const Subject& subject = *std::ranges::find(subjects, profile.process, &Subject::process);
    const StepLosses steps(profile, subject);
    for (int64_t start = subject.window.start; start < subject.window.end;) {
      const int64_t end = std::min(subject.window.end, (start / kMinute + 1) * kMinute);
      const model::Interval minute{std::exchange(start, end), end};
      Digest seen{SeenPartOf(trace.processes()[subject.process], minute), subject.process};
      subject.serves ? AddRequests(server, roots, seen) : steps.AddTo(seen);
      digests.push_back(Extended(std::move(seen), minute));
    }
  }
  return digests;
}

}  // namespace tracerd::digest
