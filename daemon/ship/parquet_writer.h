// Writes a flat Parquet file without nulls: plain values in zstd pages, which every engine reads.
// Arrow's library would be many times the size of the daemon.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "base/file.h"

namespace tracerd::ship {

struct Column {
  enum Type : uint8_t { kInteger, kMicroseconds, kText };  // an instant is in UTC

  const char* name;
  Type type;
};

class ParquetWriter {
 public:
  ParquetWriter(std::span<const Column> columns, ByteSink sink);

  // Each fills the next column, and the first one again after the last.
  void Add(int64_t value);
  void Add(std::string_view text);
  absl::Status Finish();

 private:
  void NextColumn();
  void WriteRowGroup();
  void Write(std::string_view bytes);

  std::span<const Column> columns_;
  ByteSink sink_;
  absl::Status status_;
  int64_t offset_ = 0;
  size_t column_ = 0;
  std::vector<std::string> values_;  // of each column, in this row group
  int64_t rows_ = 0;                 // likewise
  int64_t all_rows_ = 0;
  std::vector<std::string> row_groups_;  // their metadata
};

}  // namespace tracerd::ship
