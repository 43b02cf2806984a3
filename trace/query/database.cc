#include "trace/query/database.h"

#include <absl/strings/ascii.h>
#include <fmt/format.h>
#include <sqlite3.h>

#include <algorithm>
#include <memory>

#include "base/scratch_file.h"

namespace tracerd::query {
namespace {

using Statement = std::unique_ptr<sqlite3_stmt, int (*)(sqlite3_stmt*)>;

struct Binder {
  sqlite3_stmt* statement;
  int index;

  int operator()(std::monostate /*null*/) const { return sqlite3_bind_null(statement, index); }
  int operator()(int64_t number) const { return sqlite3_bind_int64(statement, index, number); }
  int operator()(double number) const { return sqlite3_bind_double(statement, index, number); }
  int operator()(std::string_view text) const {
    return sqlite3_bind_text64(statement, index, text.empty() ? "" : text.data(), text.size(),
                               SQLITE_STATIC, SQLITE_UTF8);
  }
};

Cell ColumnOf(sqlite3_stmt* statement, int index) {
  switch (sqlite3_column_type(statement, index)) {
    case SQLITE_NULL:
      return {};
    case SQLITE_INTEGER:
      return static_cast<int64_t>(sqlite3_column_int64(statement, index));
    case SQLITE_FLOAT:
      return sqlite3_column_double(statement, index);
    default:
      const auto* bytes = static_cast<const char*>(sqlite3_column_blob(statement, index));
      return std::string_view(bytes, sqlite3_column_bytes(statement, index));
  }
}

// Whether the query could name the table. Loading one too many only costs time.
bool Mentions(const std::string& sql, std::string_view table) {
  return absl::AsciiStrToLower(sql).find(table) != std::string::npos;
}

// Such as "steps(process, rank, pid)".
std::string Describe(const TableDefinition& table) {
  std::string names;
  for (size_t at = 0; at < table.columns.size();) {
    names.append(at == 0 ? "" : ", ").append(table.columns, at, table.columns.find(' ', at) - at);
    at = std::min(table.columns.find(", ", at), table.columns.size()) + 2;
  }
  return fmt::format("{}({})", table.name, names);
}

std::string AdviceOn(const std::string& sql, std::string_view error) {
  std::string tables;
  std::string columns;
  for (const TableDefinition& table : TableDefinitions()) {
    tables.append(tables.empty() ? "" : ", ").append(table.name);
    if (Mentions(sql, table.name)) columns.append(" ").append(Describe(table));
  }
  if (error.starts_with("no such column") && !columns.empty()) return "There are:" + columns;
  return "It is SQLite's SQL, over the tables " + tables;
}

class Database {
 public:
  // With no path it is temporary.
  absl::Status Open(const std::string& path) {
    sqlite3* opened = nullptr;
    const int result = sqlite3_open_v2(path.c_str(), &opened,
                                       SQLITE_OPEN_READWRITE | SQLITE_OPEN_NOMUTEX, nullptr);
    db_.reset(opened);
    if (result != SQLITE_OK) return Failure();
    // By default SQLite would quietly take a misspelt name in double quotes for a string.
    sqlite3_db_config(opened, SQLITE_DBCONFIG_DQS_DML, 0, nullptr);
    RETURN_IF_ERROR(
        Execute("PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF; PRAGMA cache_size = -65536"));
    for (const TableDefinition& table : TableDefinitions()) {
      RETURN_IF_ERROR(Execute(fmt::format("CREATE TABLE {} ({})", table.name, table.columns)));
    }
    return absl::OkStatus();
  }

  absl::Status Load(std::span<store::Trace> traces, const TableDefinition& table,
                    const Progress& progress) {
    std::string values = "?";
    for (const char c : table.columns) values += c == ',' ? ", ?" : "";
    const Statement insert =
        Compile(fmt::format("INSERT INTO {} VALUES ({})", table.name, values).c_str());
    if (!insert) return Failure();

    TableTarget target{.origin = model::kMaxTime, .first_process = 0, .add_row = {}};
    uint64_t events = 0;
    for (const store::Trace& trace : traces) {
      if (!trace.blocks().empty()) target.origin = std::min(target.origin, trace.info().start);
      events += trace.CountEvents();
    }
    absl::Status status = Execute("BEGIN");
    uint64_t rows = 0;
    target.add_row = [&](std::span<const Cell> cells) {
      if (!status.ok()) return;
      for (int i = 0; i < std::ssize(cells); ++i) std::visit(Binder{insert.get(), i + 1}, cells[i]);
      if (sqlite3_step(insert.get()) != SQLITE_DONE) status = Failure();
      sqlite3_reset(insert.get());
      if (++rows % 8192 == 0 && progress) progress(rows, events);
    };
    for (store::Trace& trace : traces) {
      table.fill(trace, target);
      status.Update(trace.status());
      target.first_process += std::ssize(trace.processes());
    }
    return status.ok() ? Execute("COMMIT") : status;
  }

  absl::StatusOr<Statement> Prepare(const std::string& sql) {
    sqlite3_limit(db_.get(), SQLITE_LIMIT_ATTACHED, 0);
    const char* rest = nullptr;
    Statement query = Compile(sql.c_str(), &rest);
    if (sqlite3_errcode(db_.get()) != SQLITE_OK) return QueryFailure(sql);
    const bool has_more = Compile(rest) || sqlite3_errcode(db_.get()) != SQLITE_OK;
    if (!query || has_more || sqlite3_stmt_readonly(query.get()) == 0 ||
        sqlite3_column_count(query.get()) == 0) {
      return absl::InvalidArgumentError(
          "the SQL must be one SELECT. For more, use `tracectl export -o FILE.sqlite`.");
    }
    return query;
  }

  absl::Status Run(const std::string& sql, QueryResult& result) {
    ASSIGN_OR_RETURN(const Statement query, Prepare(sql));
    std::vector<std::string> names(sqlite3_column_count(query.get()));
    for (int i = 0; i < std::ssize(names); ++i) names[i] = sqlite3_column_name(query.get(), i);
    int step = sqlite3_step(query.get());
    if (step == SQLITE_ROW || step == SQLITE_DONE) result.Begin(names);
    std::vector<Cell> cells(names.size());
    for (; step == SQLITE_ROW; step = sqlite3_step(query.get())) {
      for (int i = 0; i < std::ssize(cells); ++i) cells[i] = ColumnOf(query.get(), i);
      result.AddRow(cells);
    }
    if (step == SQLITE_DONE) return absl::OkStatus();
    return step == SQLITE_ERROR ? QueryFailure(sql) : Failure();
  }

 private:
  Statement Compile(const char* sql, const char** rest = nullptr) {
    sqlite3_stmt* statement = nullptr;
    sqlite3_prepare_v2(db_.get(), sql, -1, &statement, rest);
    return {statement, sqlite3_finalize};
  }

  absl::Status Execute(const std::string& sql) {
    const int result = sqlite3_exec(db_.get(), sql.c_str(), nullptr, nullptr, nullptr);
    return result == SQLITE_OK ? absl::OkStatus() : Failure();
  }

  absl::Status Failure() const {
    return absl::InternalError(
        fmt::format("cannot use a scratch database: {}. Set TMPDIR to a disk with free space.",
                    sqlite3_errmsg(db_.get())));
  }

  absl::Status QueryFailure(const std::string& sql) const {
    const std::string_view error = sqlite3_errmsg(db_.get());
    return absl::InvalidArgumentError(
        fmt::format("cannot run the query: {}. {}.", error, AdviceOn(sql, error)));
  }

  std::unique_ptr<sqlite3, int (*)(sqlite3*)> db_{nullptr, sqlite3_close};
};

}  // namespace

absl::Status CheckQuery(const std::string& sql) {
  Database database;
  RETURN_IF_ERROR(database.Open(""));
  return database.Prepare(sql).status();
}

absl::Status RunQuery(std::span<store::Trace> traces, const std::string& sql, QueryResult& result,
                      const Progress& progress) {
  Database database;
  RETURN_IF_ERROR(database.Open(""));
  for (const TableDefinition& table : TableDefinitions()) {
    if (Mentions(sql, table.name)) RETURN_IF_ERROR(database.Load(traces, table, progress));
  }
  return database.Run(sql, result);
}

absl::Status WriteDatabase(std::span<store::Trace> traces, const ByteSink& sink,
                           const Progress& progress) {
  // SQLite needs a name, but only to open the file.
  std::string path;
  ASSIGN_OR_RETURN(const UniqueFd scratch, CreateNamedScratchFile(path));
  Database database;
  const absl::Status opened = database.Open(path);
  unlink(path.c_str());
  RETURN_IF_ERROR(opened);
  for (const TableDefinition& table : TableDefinitions()) {
    RETURN_IF_ERROR(database.Load(traces, table, progress));
  }
  return CopyFile(scratch.get(), sink);
}

}  // namespace tracerd::query
