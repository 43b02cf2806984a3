#include "daemon/history/archivist.h"

#include <fcntl.h>
#include <sys/mman.h>

#include "base/host_name.h"
#include "daemon/history/job_query.h"
#include "proto/clock.h"
#include "trace/explain/headline.h"
#include "trace/explain/source_text.h"

namespace tracerd::history {
namespace {

using namespace std::chrono_literals;

constexpr auto kTidyPeriod = 10min;
constexpr auto kTimeToFinish = 5s;
constexpr size_t kMostWaitingChapters = 1024;  // of a user
constexpr size_t kLongestSentence = 2000;
// A digest is drawn with this much of what went before, to know the usual step and its ops.
constexpr int64_t kContext = 30'000'000'000;

int64_t NowUs() { return abi::ReadClockNs(CLOCK_REALTIME) / 1000; }

std::string Bounded(const std::string& sentence) {
  return ToValidUtf8(std::string_view(sentence).substr(0, kLongestSentence));
}

absl::StatusOr<std::string> ReadHeadline(const std::filesystem::path& path) {
  ASSIGN_OR_RETURN(store::Trace trace,
                   store::Trace::Open(UniqueFd(open(path.c_str(), O_RDONLY | O_CLOEXEC)), path));
  ASSIGN_OR_RETURN(const explain::Explanation explanation, explain::Explain({&trace, 1}, {}));
  return explain::Headline(explanation);
}

absl::StatusOr<std::vector<digest::Digest>> DigestChapter(flight::Chapter& chapter) {
  flight::Snapshot& snapshot = chapter.snapshot;
  int64_t from = snapshot.info.end;
  for (const digest::Subject& subject : chapter.subjects)
    from = std::min(from, subject.window.start);
  for (size_t i = 0; i < snapshot.histories.size(); ++i) {
    snapshot.histories[i].Trim(from - kContext - snapshot.epoch_offset, snapshot.epoch_offset);
    snapshot.histories[i].ClipCoverage(snapshot.processes[i]);
  }
  UniqueFd file(memfd_create("tracerd-chapter", MFD_CLOEXEC));
  RETURN_IF_ERROR(flight::WriteSnapshot(snapshot, file.get()));
  ASSIGN_OR_RETURN(store::Trace trace, store::Trace::Open(std::move(file), "a job's last minute"));
  return digest::DigestMinutes(trace, chapter.subjects);
}

}  // namespace

Archivist::Archivist(const runtime::Settings& settings,
                     std::function<void(const v1::Incident&)> on_incident)
    : settings_(settings.history),
      ships_(!settings.ship.destination.empty()),
      on_incident_(std::move(on_incident)),
      file_(std::filesystem::path(settings.state_dir) / "history/history.db"),
      writer_(HistoryWriter::Open(file_)) {
  explain::StopReadingSources();
  if (trouble_.Note(writer_.status())) {
    const auto incidents = ReadLastIncidents(writer_->connection(), IncidentFeed::kKept);
    if (trouble_.Note(incidents.status())) {
      for (const v1::Incident& incident : *incidents) feed_.Add(incident);
    }
  }
  thread_ = std::jthread([this](const std::stop_token& stop) { Work(stop); });
}

absl::StatusOr<std::filesystem::path> Archivist::file() const {
  RETURN_IF_ERROR(writer_.status());
  return file_;
}

void Archivist::Add(flight::News news) {
  if (news.reports.empty() && news.chapters.empty() && news.ends.empty()) return;
  const std::lock_guard held(lock_);
  for (flight::Report& report : news.reports) urgent_.emplace_back(std::move(report));
  for (flight::Chapter& chapter : news.chapters) {
    size_t& waiting = waiting_chapters_[chapter.job.uid];
    if (waiting == kMostWaitingChapters) {
      trouble_.Note(
          absl::ResourceExhaustedError("some minutes are missing from the jobs' history, as it "
                                       "cannot keep up. Check its disk."));
      continue;
    }
    ++waiting;
    tasks_.emplace_back(std::move(chapter));
  }
  for (flight::JobEnd& end : news.ends) tasks_.emplace_back(std::move(end));
  has_work_.notify_one();
}

std::shared_future<void> Archivist::Flush() {
  const std::lock_guard held(lock_);
  has_work_.notify_one();
  return std::get<std::promise<void>>(tasks_.emplace_back(std::promise<void>())).get_future();
}

void Archivist::Read(runtime::FleetReadings& readings) const {
  readings.history_bytes = bytes_;
  readings.history_failures = trouble_.failures();
  trouble_.AppendTo(readings.warnings);
}

void Archivist::Work(const std::stop_token& stop) {
  using Clock = std::chrono::steady_clock;
  Clock::time_point next_tidying = Clock::now();
  Clock::time_point deadline = Clock::time_point::max();
  while (Clock::now() < deadline) {
    if (writer_.ok() && Clock::now() >= next_tidying) {
      if (const absl::Status status = MakeRoom(); !status.ok()) trouble_.Note(status);
      next_tidying = Clock::now() + kTidyPeriod;
    }
    std::unique_lock held(lock_);
    const bool has_task = has_work_.wait_for(held, stop, kTidyPeriod,
                                             [&] { return !urgent_.empty() || !tasks_.empty(); });
    if (stop.stop_requested())
      deadline = std::min(deadline, Clock::now() + (has_task ? kTimeToFinish : 0s));
    if (!has_task) continue;
    std::deque<Task>& queue = urgent_.empty() ? tasks_ : urgent_;
    Task task = std::move(queue.front());
    queue.pop_front();
    if (const auto* chapter = std::get_if<flight::Chapter>(&task))
      --waiting_chapters_[chapter->job.uid];
    held.unlock();
    std::visit([this](auto& each) { Do(each); }, task);
  }
}

absl::Status Archivist::MakeRoom() {
  ASSIGN_OR_RETURN(const int unshipped, writer_->Tidy(settings_, NowUs()));
  if (ships_ && unshipped != 0) {
    trouble_.Note(absl::DataLossError(
        fmt::format("the history forgot {} that had not been shipped. Raise history-for, "
                    "history-size or ship-spool.",
                    Plural(unshipped, "day"))));
  }
  ASSIGN_OR_RETURN(bytes_, writer_->Bytes());
  if (settings_.most_bytes == 0 || bytes_ <= settings_.most_bytes) return absl::OkStatus();
  return absl::ResourceExhaustedError(
      "today alone fills the jobs' history, so no more of it is kept. Raise history-size.");
}

void Archivist::Store(const std::function<absl::Status()>& write) {
  trouble_.Note([&]() -> absl::Status {
    RETURN_IF_ERROR(writer_.status());
    RETURN_IF_ERROR(MakeRoom());
    RETURN_IF_ERROR(write());
    ASSIGN_OR_RETURN(bytes_, writer_->Bytes());
    return absl::OkStatus();
  }());
}

void Archivist::Do(flight::Report& report) {
  const std::string headline = report.trace.empty() ? "" : ReadHeadline(report.trace).value_or("");
  v1::Incident incident;
  incident.set_id(std::max(feed_.last_id() + 1, NowUs()));
  incident.set_time_us(report.time / 1000);
  incident.set_host(HostName());
  incident.set_job(report.job.id);
  incident.set_user(ToValidUtf8(runtime::NameOfUser(report.job.uid)));
  incident.set_uid(report.job.uid);
  incident.set_trigger(report.trigger);
  incident.set_reason(Bounded(report.reason));
  incident.set_headline(headline.empty() ? incident.reason() : Bounded(headline));
  incident.set_snapshot(report.snapshot);
  Store([&] { return writer_->AddIncident(report.job, incident, report.trace); });
  feed_.Add(incident);
  on_incident_(incident);
}

void Archivist::Do(flight::Chapter& chapter) {
  Store([&]() -> absl::Status {
    ASSIGN_OR_RETURN(const std::vector<digest::Digest> digests, DigestChapter(chapter));
    return writer_->AddDigests(chapter.job, chapter.snapshot.processes, digests);
  });
}

void Archivist::Do(flight::JobEnd& end) {
  Store([&] { return writer_->AddEnd(end); });
}

}  // namespace tracerd::history
