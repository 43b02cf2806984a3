#include "client/output/terminal.h"

#include <fmt/chrono.h>
#include <fmt/format.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdlib>

#include "base/text.h"

namespace tracerd::output {
namespace {

constexpr size_t kGap = 2;
constexpr size_t kNarrowestLastColumn = 24;

bool WantsColour(FILE* out) {
  const char* refusal = std::getenv("NO_COLOR");
  const char* terminal = std::getenv("TERM");
  return isatty(fileno(out)) != 0 && (refusal == nullptr || *refusal == '\0') &&
         (terminal == nullptr || std::string_view(terminal) != "dumb");
}

size_t ColumnsOf(FILE* out) {
  winsize size{};
  return ioctl(fileno(out), TIOCGWINSZ, &size) == 0 && size.ws_col > 0 ? size.ws_col : SIZE_MAX;
}

bool StartsCharacter(char byte) { return (byte & 0xc0) != 0x80; }

size_t WidthOf(std::string_view text) {
  return std::count_if(text.begin(), text.end(), StartsCharacter);
}

// Cuts the middle: a kernel's name is told by its start, and a path by its end.
std::string Shorten(const std::string& text, size_t width) {
  if (text.size() <= width || WidthOf(text) <= width) return text;
  size_t head = (width - 1) / 2;
  size_t tail = text.size() - (width - 1 - head);
  while (head > 0 && !StartsCharacter(text[head])) --head;
  while (tail < text.size() && !StartsCharacter(text[tail])) ++tail;
  return text.substr(0, head) + "…" + text.substr(tail);
}

void Put(FILE* out, const std::string& text) { std::fwrite(text.data(), 1, text.size(), out); }

}  // namespace

void PrintLine(FILE* out, std::string_view text, Style style) {
  constexpr std::array kCodes = {"", "1", "2", "33", "31"};
  if (out == stderr) std::fflush(stdout);
  const std::string safe = ForTerminal(text);
  Put(out, style != Style::kPlain && WantsColour(out)
               ? fmt::format("\x1b[{}m{}\x1b[0m\n", kCodes[static_cast<size_t>(style)], safe)
               : safe + '\n');
}

void Inform(std::string_view text) { PrintLine(stderr, fmt::format("tracectl: {}", text)); }

void Warn(std::string_view text) {
  PrintLine(stderr, fmt::format("tracectl: warning: {}", text), Style::kWarning);
}

void Complain(std::string_view text) {
  PrintLine(stderr, fmt::format("tracectl: {}", text), Style::kError);
}

std::string FormatInstant(int64_t microseconds_since_epoch) {
  return fmt::format("{:%F %T}", fmt::localtime(microseconds_since_epoch / 1'000'000));
}

Table::Table(std::vector<std::string> titles) {
  for (std::string& title : titles) {
    is_numeric_.push_back(title.starts_with('>'));
    if (is_numeric_.back()) title.erase(0, 1);
    has_header_ |= !title.empty();
  }
  if (has_header_) rows_.push_back(std::move(titles));
}

void Table::DropColumn(size_t column) {
  is_numeric_.erase(is_numeric_.begin() + static_cast<ptrdiff_t>(column));
  for (std::vector<std::string>& row : rows_)
    row.erase(row.begin() + static_cast<ptrdiff_t>(column));
}

void Table::AddRow(std::vector<std::string> cells) {
  for (std::string& cell : cells) cell = ForTerminal(cell);
  rows_.push_back(std::move(cells));
}

void Table::Print(FILE* out) const {
  std::vector<size_t> widths(is_numeric_.size());
  for (const std::vector<std::string>& row : rows_) {
    for (size_t i = 0; i < row.size(); ++i) widths[i] = std::max(widths[i], WidthOf(row[i]));
  }
  const size_t columns = ColumnsOf(out);
  for (const std::vector<std::string>& row : rows_) {
    std::string line;
    for (size_t i = 0; i < row.size(); ++i) {
      const std::string padding(widths[i] - WidthOf(row[i]), ' ');
      if (i != 0) line.append(kGap, ' ');
      if (is_numeric_[i]) {
        line += padding + row[i];
      } else if (i + 1 < row.size()) {
        line += row[i] + padding;
      } else {
        const size_t room = columns - std::min(columns, WidthOf(line));
        line += has_header_ ? Shorten(row[i], std::max(room, kNarrowestLastColumn)) : row[i];
      }
    }
    line.erase(line.find_last_not_of(' ') + 1);
    PrintLine(out, line, has_header_ && &row == &rows_.front() ? Style::kBold : Style::kPlain);
  }
}

ProgressLine::~ProgressLine() {
  if (is_visible_) Put(stderr, "\r\x1b[K");
}

Progress ProgressLine::callback() {
  if (isatty(STDERR_FILENO) == 0) return {};
  return [this](uint64_t done, uint64_t total) {
    const auto now = std::chrono::steady_clock::now();
    if (total == 0 || now - last_shown_ < std::chrono::milliseconds(300)) return;
    last_shown_ = now;
    is_visible_ = true;
    Put(stderr, fmt::format("\r{} {}%\x1b[K", activity_, std::min(done, total) * 100 / total));
  };
}

}  // namespace tracerd::output
