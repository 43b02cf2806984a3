// One thread's connection to the history's SQLite file.
#pragma once

#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <span>
#include <variant>

#include "base/status.h"

struct sqlite3;
struct sqlite3_stmt;

namespace tracerd::history {

inline constexpr int64_t kDayUs = 86'400'000'000;
inline constexpr int64_t kNoRank = -1;

using Value = std::variant<int64_t, std::string_view>;

// It reads the columns from left to right.
class Row {
 public:
  explicit Row(sqlite3_stmt* statement) : statement_(statement) {}

  int64_t Integer();
  std::string Text();

 private:
  sqlite3_stmt* statement_;
  int next_ = 0;
};

class Connection {
 public:
  // It makes the tables if there are none, and refuses those of a later release.
  static absl::StatusOr<Connection> Open(const std::filesystem::path& path);

  absl::Status Run(const std::string& sql, std::initializer_list<Value> values = {},
                   const std::function<void(Row&)>& on_row = {});
  // The first column of the last row, or 0.
  absl::StatusOr<int64_t> Ask(const std::string& sql, std::initializer_list<Value> values = {});
  // All of it takes effect, or none.
  absl::Status Write(const std::function<absl::Status()>& work) {
    return Transact("BEGIN IMMEDIATE", work);
  }
  // It sees the history of one moment.
  absl::Status Read(const std::function<absl::Status()>& work) { return Transact("BEGIN", work); }

 private:
  struct Closer {
    void operator()(sqlite3* database) const;
    void operator()(sqlite3_stmt* statement) const;
  };

  absl::Status Transact(const char* begin, const std::function<absl::Status()>& work);
  absl::Status PrepareTables();
  absl::Status Failure() const;

  std::string path_;
  std::unique_ptr<sqlite3, Closer> database_;
  std::map<std::string, std::unique_ptr<sqlite3_stmt, Closer>> statements_;
};

}  // namespace tracerd::history
