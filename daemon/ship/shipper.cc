#include "daemon/ship/shipper.h"

#include <fcntl.h>

#include "base/host_name.h"
#include "base/output_file.h"
#include "daemon/ship/destination.h"
#include "daemon/ship/tables.h"

namespace tracerd::ship {
namespace {

namespace fs = std::filesystem;
using namespace std::chrono_literals;

constexpr auto kFirstPause = 1s;
constexpr auto kLongestPause = 5min;
constexpr auto kTimeToFinish = 5s;

}  // namespace

Shipper::Shipper(runtime::ShipSettings settings, const fs::path& history_file)
    : settings_(std::move(settings)),
      history_file_(history_file),
      spool_(history_file.parent_path() / "spool"),
      thread_([this](const std::stop_token& stop) { Work(stop); }) {}

void Shipper::Wake() {
  const std::lock_guard held(lock_);
  is_woken_ = true;
  wakes_.notify_one();
}

void Shipper::Read(runtime::FleetReadings& readings) const {
  readings.spool_bytes = spool_bytes_;
  readings.is_spool_full = is_full_;
  readings.shipped_files = shipped_;
  readings.ship_failures = upload_trouble_.failures();
  spool_trouble_.AppendTo(readings.warnings);
  upload_trouble_.AppendTo(readings.warnings);
}

void Shipper::Work(const std::stop_token& stop) {
  const std::chrono::microseconds period(settings_.period_us);
  Clock::time_point next_round = Clock::now();
  Clock::duration pause = kFirstPause;
  while (!stop.stop_requested()) {
    const bool is_due = Clock::now() >= next_round;
    if (is_due) next_round = Clock::now() + period;
    const bool is_done = Ship(is_due || owes_days_, [&] { return stop.stop_requested(); });
    std::unique_lock held(lock_);
    wakes_.wait_until(held, stop, is_done ? next_round : std::min(next_round, Clock::now() + pause),
                      [&] { return std::exchange(is_woken_, false); });
    pause = is_done ? kFirstPause : std::min<Clock::duration>(2 * pause, kLongestPause);
  }
  Ship(true, [deadline = Clock::now() + kTimeToFinish] { return Clock::now() > deadline; });
}

bool Shipper::Ship(bool ships_days, const std::function<bool()>& should_give_up) {
  for (;;) {
    const absl::Status spooled = Spool(ships_days);
    const bool was_full = absl::IsOutOfRange(spooled);
    const absl::Status uploaded = Upload(should_give_up);
    if (was_full && uploaded.ok() && spool_bytes_ == 0) continue;
    is_full_ = was_full;
    owes_days_ = ships_days && !spooled.ok();
    spool_trouble_.Note(spooled);
    if (!absl::IsCancelled(uploaded)) upload_trouble_.Note(uploaded);
    return spooled.ok() && uploaded.ok();
  }
}

absl::Status Shipper::Spool(bool ships_days) {
  ASSIGN_OR_RETURN(history::Connection history, history::Connection::Open(history_file_));
  RETURN_IF_ERROR(SpoolTraces(history));
  return ships_days ? SpoolDays(history) : absl::OkStatus();
}

absl::StatusOr<fs::path> Shipper::MakeRoomFor(const std::string& key) {
  ListSpool();
  if (spool_bytes_ >= settings_.spool_bytes) {
    return absl::OutOfRangeError(
        "the spool is full, so the rest waits in the history and among the stored traces, until "
        "those expire. Bring the store back, or raise ship-spool.");
  }
  std::error_code ignored;  // writing the file says what is wrong
  fs::create_directories((spool_ / key).parent_path(), ignored);
  return spool_ / key;
}

absl::Status Shipper::SpoolDays(history::Connection& history) {
  struct Change {
    int64_t day;
    std::string table;
    std::string token;
    int64_t version;
  };
  std::vector<Change> changes;
  RETURN_IF_ERROR(history.Run(
      "SELECT day, name, token, version FROM days WHERE version != shipped_version ORDER BY day",
      {}, [&](history::Row& row) {
        changes.push_back({row.Integer(), row.Text(), row.Text(), row.Integer()});
      }));
  for (const auto& [day, table, token, version] : changes) {
    if (ColumnsOf(table).empty()) continue;
    ASSIGN_OR_RETURN(const fs::path path,
                     MakeRoomFor(KeyOf(table, day, HostName(), token + ".parquet")));
    ASSIGN_OR_RETURN(OutputFile file, OutputFile::Create(path));
    RETURN_IF_ERROR(WriteDay(history, table, day, std::bind_front(&OutputFile::Write, &file)));
    // A day that has been forgotten meanwhile must not replace its file with an empty one.
    const std::initializer_list<history::Value> change = {version, day, table, token};
    constexpr std::string_view kIsIt = " WHERE day = ?2 AND name = ?3 AND token = ?4";
    ASSIGN_OR_RETURN(const int64_t is_kept,
                     history.Ask(fmt::format("SELECT 1 FROM days{}", kIsIt), change));
    if (is_kept == 0) continue;
    RETURN_IF_ERROR(file.Commit());
    RETURN_IF_ERROR(
        history.Run(fmt::format("UPDATE days SET shipped_version = ?1{}", kIsIt), change));
  }
  return absl::OkStatus();
}

absl::Status Shipper::SpoolTraces(history::Connection& history) {
  struct Trace {
    int64_t incident;
    int64_t time_us;
    fs::path path;
  };
  std::vector<Trace> traces;
  RETURN_IF_ERROR(
      history.Run("SELECT id, time_us, unshipped_trace FROM incidents WHERE unshipped_trace != ''",
                  {}, [&](history::Row& row) {
                    traces.push_back({row.Integer(), row.Integer(), row.Text()});
                  }));
  for (const Trace& trace : traces) {
    ASSIGN_OR_RETURN(const fs::path path,
                     MakeRoomFor(KeyOf("traces", trace.time_us / history::kDayUs, HostName(),
                                       trace.path.filename())));
    const int error = link(trace.path.c_str(), path.c_str()) == 0 ? 0 : errno;
    if (error == ENOENT && !fs::exists(trace.path)) {
      spdlog::warn("{} was deleted before it could be shipped", trace.path.string());
    } else if (error != 0 && error != EEXIST) {
      return SystemError(error, "cannot link a trace into " + spool_.string(), "Check its disk.");
    }
    RETURN_IF_ERROR(
        history.Run("UPDATE incidents SET unshipped_trace = '' WHERE id = ?", {trace.incident}));
  }
  return absl::OkStatus();
}

// It also deletes what a killed daemon left unfinished.
std::vector<std::string> Shipper::ListSpool() {
  std::vector<std::string> keys;
  uint64_t bytes = 0;
  std::error_code error;
  std::error_code ignored;
  for (fs::recursive_directory_iterator entry(spool_, error), end; !error && entry != end;
       entry.increment(error)) {
    if (!entry->is_regular_file(ignored)) continue;
    if (entry->path().extension() == ".tmp") {
      fs::remove(entry->path(), ignored);
    } else {
      keys.push_back(entry->path().lexically_relative(spool_));
      bytes += entry->file_size(ignored);
    }
  }
  spool_bytes_ = bytes;
  std::ranges::sort(keys);
  return keys;
}

absl::Status Shipper::Upload(const std::function<bool()>& should_give_up) {
  std::vector<std::string> keys = ListSpool();
  // One file that the store refuses must not hold up the others.
  std::ranges::rotate(keys, std::ranges::upper_bound(keys, last_failed_));
  for (const std::string& key : keys) {
    const fs::path path = spool_ / key;
    const UniqueFd file(open(path.c_str(), O_RDONLY | O_CLOEXEC));
    if (!file.valid()) return SystemError(errno, "cannot read " + path.string(), "Check its disk.");
    const absl::Status status = Put(settings_, key, file.get(), should_give_up);
    if (!status.ok()) {
      last_failed_ = key;
      return should_give_up() ? absl::CancelledError() : status;
    }
    if (unlink(path.c_str()) != 0)
      return SystemError(errno, "cannot delete " + path.string(), "Check its disk.");
    rmdir(path.parent_path().c_str());  // if it was the day's last
    spool_bytes_ -= FileSize(file.get());
    ++shipped_;
  }
  return absl::OkStatus();
}

}  // namespace tracerd::ship
