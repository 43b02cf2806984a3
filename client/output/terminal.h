// Prints for people: tables, warnings and progress. All text passed in is made safe to print.
#pragma once

#include <chrono>
#include <cstdio>
#include <string>
#include <string_view>
#include <vector>

#include "base/progress.h"

namespace tracerd::output {

enum class Style { kPlain, kBold, kDim, kWarning, kError };

// In colour only on a terminal, and unless NO_COLOR is set.
void PrintLine(FILE* out, std::string_view text, Style style = Style::kPlain);

// To stderr, after "tracectl: ".
void Inform(std::string_view text);
void Warn(std::string_view text);
void Complain(std::string_view text);

// Local time, to the second.
std::string FormatInstant(int64_t microseconds_since_epoch);

class Table {
 public:
  // A title that starts with '>' is for numbers, and aligned right. On a terminal the last column
  // is shortened to fit. With no text in any title there is no header line.
  explicit Table(std::vector<std::string> titles);

  void AddRow(std::vector<std::string> cells);
  // Call after the last row.
  void DropColumn(size_t column);
  void Print(FILE* out) const;

 private:
  std::vector<bool> is_numeric_;
  std::vector<std::vector<std::string>> rows_;
  bool has_header_ = false;
};

// Shown on stderr if that is a terminal and the work takes long. Erased at the end.
class ProgressLine {
 public:
  explicit ProgressLine(std::string activity) : activity_(std::move(activity)) {}
  ProgressLine(const ProgressLine&) = delete;
  ProgressLine& operator=(const ProgressLine&) = delete;
  ~ProgressLine();

  Progress callback();

 private:
  std::string activity_;
  std::chrono::steady_clock::time_point last_shown_ = std::chrono::steady_clock::now();
  bool is_visible_ = false;
};

}  // namespace tracerd::output
