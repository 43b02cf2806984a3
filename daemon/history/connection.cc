#include "daemon/history/connection.h"

#include <fmt/format.h>
#include <sqlite3.h>

namespace tracerd::history {
namespace {

constexpr int kBusyTimeoutMs = 10'000;
constexpr int64_t kSchemaVersion = 1;
constexpr const char* kSchema = R"(
CREATE TABLE jobs(
  id INTEGER PRIMARY KEY, uid INTEGER NOT NULL, name TEXT NOT NULL, run TEXT NOT NULL,
  user TEXT NOT NULL, command TEXT NOT NULL, last_us INTEGER NOT NULL, UNIQUE(uid, name, run));
CREATE TABLE digests(
  time_us INTEGER, job INTEGER, pid INTEGER, rank INTEGER, wall_us INTEGER, steps INTEGER,
  work_us INTEGER, lost_us INTEGER, wait_us INTEGER, transfer_us INTEGER,
  PRIMARY KEY(time_us, job, pid)) WITHOUT ROWID;
CREATE TABLE losses(
  time_us INTEGER, job INTEGER, pid INTEGER, number INTEGER, rank INTEGER, cause TEXT, file TEXT,
  line INTEGER, function TEXT, lost_us INTEGER,
  PRIMARY KEY(time_us, job, pid, number)) WITHOUT ROWID;
CREATE TABLE incidents(
  id INTEGER PRIMARY KEY, time_us INTEGER, job INTEGER, trigger TEXT, reason TEXT, headline TEXT,
  snapshot TEXT, unshipped_trace TEXT);
CREATE TABLE ends(time_us INTEGER, job INTEGER, ending TEXT, PRIMARY KEY(time_us, job)) WITHOUT ROWID;
CREATE TABLE days(
  day INTEGER, name TEXT, token TEXT, version INTEGER, shipped_version INTEGER,
  PRIMARY KEY(day, name)) WITHOUT ROWID;
)";

}  // namespace

int64_t Row::Integer() { return sqlite3_column_int64(statement_, next_++); }

std::string Row::Text() {
  const auto* text = static_cast<const char*>(sqlite3_column_blob(statement_, next_));
  const auto size = static_cast<size_t>(sqlite3_column_bytes(statement_, next_++));
  return size != 0 ? std::string(text, size) : "";
}

void Connection::Closer::operator()(sqlite3* database) const { sqlite3_close_v2(database); }
void Connection::Closer::operator()(sqlite3_stmt* statement) const { sqlite3_finalize(statement); }

absl::Status Connection::Failure() const {
  const int code = sqlite3_errcode(database_.get());
  return absl::FailedPreconditionError(fmt::format(
      "cannot use the jobs' history in {}: {}. {}", path_, sqlite3_errmsg(database_.get()),
      code == SQLITE_CORRUPT || code == SQLITE_NOTADB
          ? "Move its directory away and restart the daemon, to begin a new one."
          : "Check its disk."));
}

absl::StatusOr<Connection> Connection::Open(const std::filesystem::path& path) {
  Connection connection;
  connection.path_ = path;
  sqlite3* database = nullptr;
  const int code = sqlite3_open(path.c_str(), &database);
  connection.database_.reset(database);
  if (code != SQLITE_OK) return connection.Failure();
  sqlite3_busy_timeout(database, kBusyTimeoutMs);
  RETURN_IF_ERROR(connection.PrepareTables());
  return connection;
}

absl::Status Connection::PrepareTables() {
  ASSIGN_OR_RETURN(const int64_t version, Ask("PRAGMA user_version"));
  if (version > kSchemaVersion) {
    return absl::FailedPreconditionError(fmt::format(
        "the jobs' history in {} has version {}, and this tracerd knows only up to {}. Upgrade "
        "tracerd, or move that directory away.",
        path_, version, kSchemaVersion));
  }
  if (version != 0) return absl::OkStatus();
  RETURN_IF_ERROR(Run("PRAGMA journal_mode = WAL"));
  return Write([&] {
    if (sqlite3_exec(database_.get(), kSchema, nullptr, nullptr, nullptr) != SQLITE_OK)
      return Failure();
    return Run(fmt::format("PRAGMA user_version = {}", kSchemaVersion));
  });
}

absl::Status Connection::Run(const std::string& sql, std::initializer_list<Value> values,
                             const std::function<void(Row&)>& on_row) {
  auto& kept = statements_[sql];
  sqlite3_stmt* statement = kept.get();
  if (statement == nullptr) {
    if (sqlite3_prepare_v2(database_.get(), sql.c_str(), -1, &statement, nullptr) != SQLITE_OK)
      return Failure();
    kept.reset(statement);
  }
  int index = 0;
  for (const Value& value : values) {
    if (const auto* text = std::get_if<std::string_view>(&value)) {
      sqlite3_bind_text64(statement, ++index, text->empty() ? "" : text->data(), text->size(),
                          SQLITE_STATIC, SQLITE_UTF8);
    } else {
      sqlite3_bind_int64(statement, ++index, std::get<int64_t>(value));
    }
  }
  int code = sqlite3_step(statement);
  for (; code == SQLITE_ROW; code = sqlite3_step(statement)) {
    if (Row row(statement); on_row) on_row(row);
  }
  absl::Status status = code == SQLITE_DONE ? absl::OkStatus() : Failure();
  sqlite3_reset(statement);
  sqlite3_clear_bindings(statement);
  return status;
}

absl::StatusOr<int64_t> Connection::Ask(const std::string& sql,
                                        std::initializer_list<Value> values) {
  int64_t answer = 0;
  RETURN_IF_ERROR(Run(sql, values, [&](Row& row) { answer = row.Integer(); }));
  return answer;
}

absl::Status Connection::Transact(const char* begin, const std::function<absl::Status()>& work) {
  RETURN_IF_ERROR(Run(begin));
  absl::Status status = work();
  if (status.ok()) status = Run("COMMIT");
  if (!status.ok()) Run("ROLLBACK").IgnoreError();  // SQLite may have done that already
  return status;
}

}  // namespace tracerd::history
