#include "daemon/history/history_writer.h"

#include <fcntl.h>
#include <sys/file.h>

#include "base/text.h"

namespace tracerd::history {

absl::StatusOr<HistoryWriter> HistoryWriter::Open(const std::filesystem::path& file) {
  const std::string directory = file.parent_path();
  std::error_code ignored;
  std::filesystem::create_directories(directory, ignored);
  // SQLite's own locks do not reach across hosts that share a home directory.
  UniqueFd lock(open((directory + "/lock").c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0600));
  if (!lock.valid())
    return SystemError(errno, "cannot keep the jobs' history in " + directory, "Check its disk.");
  if (flock(lock.get(), LOCK_EX | LOCK_NB) != 0) {
    return absl::FailedPreconditionError("another daemon keeps its jobs' history in " + directory +
                                         ". Give each a --state-dir of its own.");
  }
  ASSIGN_OR_RETURN(Connection connection, Connection::Open(file));
  return HistoryWriter(std::move(lock), std::move(connection));
}

absl::StatusOr<int64_t> HistoryWriter::IdOf(const flight::JobName& job, int64_t time_us) {
  ASSIGN_OR_RETURN(const int64_t id,
                   connection_.Ask("UPDATE jobs SET last_us = max(last_us, ?) "
                                   "WHERE uid = ? AND name = ? AND run = ? RETURNING id",
                                   {time_us, int64_t{job.uid}, job.id, job.run}));
  if (id != 0) return id;
  return connection_.Ask("INSERT INTO jobs VALUES(NULL, ?, ?, ?, ?, ?, ?) RETURNING id",
                         {int64_t{job.uid}, job.id, job.run,
                          ToValidUtf8(runtime::NameOfUser(job.uid)), job.command, time_us});
}

// The token names the day's shipped file, so that a history that begins anew overwrites none.
absl::Status HistoryWriter::MarkChanged(const char* table, int64_t time_us) {
  return connection_.Run(
      "INSERT INTO days VALUES(?, ?, lower(hex(randomblob(6))), 1, 0) "
      "ON CONFLICT DO UPDATE SET version = version + 1",
      {time_us / kDayUs, table});
}

absl::Status HistoryWriter::AddDigest(int64_t job, const model::Process& process,
                                      const digest::Digest& digest) {
  const int64_t start = digest.start / 1000;
  const int64_t rank = process.rank.value_or(kNoRank);
  RETURN_IF_ERROR(connection_.Run("DELETE FROM losses WHERE time_us = ? AND job = ? AND pid = ?",
                                  {start, job, process.pid}));
  int64_t number = 0;
  job::TimeByCause lost_us;
  for (const digest::Loss& loss : digest.losses) {
    lost_us[loss.cause] += loss.time / 1000;
    RETURN_IF_ERROR(connection_.Run(
        "INSERT INTO losses VALUES(?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
        {start, job, process.pid, number++, rank, NameOf(loss.cause).key, loss.place.file,
         int64_t{loss.place.line}, loss.place.function, loss.time / 1000}));
  }
  RETURN_IF_ERROR(
      connection_.Run("INSERT OR REPLACE INTO digests VALUES(?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
                      {start, job, process.pid, rank, digest.end / 1000 - start,
                       static_cast<int64_t>(digest.steps), digest.work / 1000, lost_us.Sum(),
                       lost_us.Sum(job::kWaitingForPeers), lost_us[job::Cause::kTransfer]}));
  RETURN_IF_ERROR(MarkChanged("losses", start));
  return MarkChanged("digests", start);
}

absl::Status HistoryWriter::AddDigests(const flight::JobName& job,
                                       std::span<const model::Process> processes,
                                       std::span<const digest::Digest> digests) {
  return connection_.Write([&]() -> absl::Status {
    for (const digest::Digest& digest : digests) {
      ASSIGN_OR_RETURN(const int64_t id, IdOf(job, digest.start / 1000));
      RETURN_IF_ERROR(AddDigest(id, processes[digest.process], digest));
    }
    return absl::OkStatus();
  });
}

absl::Status HistoryWriter::AddIncident(const flight::JobName& job, const v1::Incident& incident,
                                        const std::string& trace) {
  return connection_.Write([&]() -> absl::Status {
    ASSIGN_OR_RETURN(const int64_t id, IdOf(job, incident.time_us()));
    RETURN_IF_ERROR(
        connection_.Run("INSERT INTO incidents VALUES(?, ?, ?, ?, ?, ?, ?, ?)",
                        {incident.id(), incident.time_us(), id, incident.trigger(),
                         incident.reason(), incident.headline(), incident.snapshot(), trace}));
    return MarkChanged("incidents", incident.time_us());
  });
}

absl::Status HistoryWriter::AddEnd(const flight::JobEnd& end) {
  const int64_t time_us = end.time / 1000;
  return connection_.Write([&]() -> absl::Status {
    ASSIGN_OR_RETURN(const int64_t id, IdOf(end.job, time_us));
    RETURN_IF_ERROR(
        connection_.Run("INSERT OR REPLACE INTO ends VALUES(?, ?, ?)", {time_us, id, end.ending}));
    return MarkChanged("ends", time_us);
  });
}

absl::Status HistoryWriter::ForgetUntil(int64_t day) {
  const int64_t end = (day + 1) * kDayUs;
  return connection_.Write([&]() -> absl::Status {
    for (const std::string table : {"digests", "losses", "incidents", "ends"})
      RETURN_IF_ERROR(connection_.Run("DELETE FROM " + table + " WHERE time_us < ?", {end}));
    RETURN_IF_ERROR(connection_.Run("DELETE FROM jobs WHERE last_us < ?", {end}));
    return connection_.Run("DELETE FROM days WHERE day <= ?", {day});
  });
}

absl::StatusOr<int> HistoryWriter::Tidy(const runtime::HistorySettings& settings, int64_t now_us) {
  std::vector<std::pair<int64_t, bool>> days;  // and whether it is unshipped
  RETURN_IF_ERROR(connection_.Run(
      "SELECT day, max(version != shipped_version) FROM days GROUP BY day ORDER BY day", {},
      [&](Row& row) {
        const int64_t day = row.Integer();
        days.emplace_back(day, row.Integer() != 0);
      }));
  int unshipped = 0;
  for (const auto& [day, is_unshipped] : days) {
    ASSIGN_OR_RETURN(const int64_t bytes, Bytes());
    const int64_t age = now_us - (day + 1) * kDayUs;
    const bool is_old = settings.keep_for != 0 && std::cmp_greater(age, settings.keep_for);
    const bool is_in_the_way =
        settings.most_bytes != 0 && std::cmp_greater(bytes, settings.most_bytes) && age >= 0;
    if (!is_old && !is_in_the_way) break;
    RETURN_IF_ERROR(ForgetUntil(day));
    unshipped += is_unshipped ? 1 : 0;
  }
  return unshipped;
}

absl::StatusOr<int64_t> HistoryWriter::Bytes() {
  return connection_.Ask(
      "SELECT (page_count - freelist_count) * page_size "
      "FROM pragma_page_count, pragma_freelist_count, pragma_page_size");
}

}  // namespace tracerd::history
