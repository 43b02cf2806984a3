#include "client/output/query_output.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "base/text.h"
#include "client/output/terminal.h"

namespace tracerd::output {
namespace {

void Put(const std::string& text) { std::fwrite(text.data(), 1, text.size(), stdout); }

// Null is empty.
std::string TextOf(const query::Cell& cell) {
  if (const auto* whole = std::get_if<int64_t>(&cell)) return std::to_string(*whole);
  if (const auto* real = std::get_if<double>(&cell)) return fmt::format("{}", *real);
  const auto* text = std::get_if<std::string_view>(&cell);
  return text != nullptr ? ToValidUtf8(*text) : "";
}

bool IsText(const query::Cell& cell) { return std::holds_alternative<std::string_view>(cell); }

class TablePrinter final : public QueryPrinter {
 public:
  void Begin(const std::vector<std::string>& columns) override {
    titles_ = columns;
    has_text_.resize(columns.size());
  }

  void AddRow(std::span<const query::Cell> cells) override {
    if (++count_ > kMaxRows) return;
    std::vector<std::string>& row = rows_.emplace_back();
    for (const query::Cell& cell : cells) {
      if (IsText(cell)) has_text_[row.size()] = true;
      // Sums of doubles end in noise. CSV and JSON have every digit.
      const auto* real = std::get_if<double>(&cell);
      row.push_back(real == nullptr                          ? TextOf(cell)
                    : *real == 0 || std::abs(*real) >= 0.001 ? fmt::format("{:.3f}", *real)
                                                             : fmt::format("{:.3g}", *real));
    }
  }

  void Finish() override {
    for (size_t i = 0; i < titles_.size(); ++i) {
      titles_[i] = (has_text_[i] ? "" : ">") + ForTerminal(titles_[i]);
    }
    Table table(titles_);
    for (std::vector<std::string>& row : rows_) table.AddRow(std::move(row));
    table.Print(stdout);
    if (count_ <= kMaxRows) return;
    Warn(fmt::format("showed {} of {}; --format csv or json prints them all", FormatCount(kMaxRows),
                     Plural(count_, "row")));
  }

 private:
  // Rows are held, to find the columns' widths.
  static constexpr uint64_t kMaxRows = 10'000;

  std::vector<std::string> titles_;
  std::vector<bool> has_text_;
  std::vector<std::vector<std::string>> rows_;
  uint64_t count_ = 0;
};

class CsvPrinter final : public QueryPrinter {
 public:
  void Begin(const std::vector<std::string>& columns) override {
    AddRow(std::vector<query::Cell>(columns.begin(), columns.end()));
  }

  void AddRow(std::span<const query::Cell> cells) override {
    std::string line;
    for (const query::Cell& cell : cells) {
      if (&cell != cells.data()) line += ',';
      line += IsText(cell) ? Field(TextOf(cell)) : TextOf(cell);
    }
    Put((line.empty() ? "\"\"" : line) + '\n');
  }

  void Finish() override {}

 private:
  std::string Field(std::string text) const {
    if (is_terminal_) text = ForTerminal(text);
    // A spreadsheet would run such text as a formula, also after spaces.
    const size_t first = text.find_first_not_of(' ');
    if (first != std::string::npos &&
        std::string_view("=+-@\t\r\n").find(text[first]) != std::string_view::npos) {
      text.insert(0, 1, '\'');
    }
    // Some split at semicolons and tabs too.
    if (!text.empty() && text.find_first_of(",;\t\"\r\n") == std::string::npos) return text;
    std::string quoted = "\"";
    for (const char c : text) quoted.append(c == '"' ? 2 : 1, c);
    return quoted + '"';
  }

  bool is_terminal_ = isatty(STDOUT_FILENO) != 0;
};

class JsonPrinter final : public QueryPrinter {
 public:
  void Begin(const std::vector<std::string>& columns) override {
    for (const std::string& column : columns) {
      std::string key;
      AppendJsonString(key, ToValidUtf8(column));
      // A join can give two columns one name.
      for (int copy = 2; std::find(keys_.begin(), keys_.end(), key) != keys_.end(); ++copy) {
        key.clear();
        AppendJsonString(key, fmt::format("{}:{}", ToValidUtf8(column), copy));
      }
      keys_.push_back(key);
    }
    Put(fmt::format(R"({{"columns": [{}], "rows": [)", fmt::join(keys_, ", ")));
  }

  void AddRow(std::span<const query::Cell> cells) override {
    std::string row = std::exchange(separator_, ",\n{");
    for (size_t i = 0; i < cells.size(); ++i) {
      row.append(i == 0 ? "" : ", ").append(keys_[i]).append(": ");
      const std::string text = TextOf(cells[i]);
      if (IsText(cells[i])) {
        AppendJsonString(row, text);
      } else {
        row += text.empty() || text.ends_with("inf") ? "null" : text;
      }
    }
    Put(row + '}');
  }

  void Finish() override { Put("\n]}\n"); }

 private:
  std::vector<std::string> keys_;
  const char* separator_ = "\n{";
};

}  // namespace

std::unique_ptr<QueryPrinter> QueryPrinter::Create(std::string_view format) {
  if (format == "csv") return std::make_unique<CsvPrinter>();
  if (format == "json") return std::make_unique<JsonPrinter>();
  return std::make_unique<TablePrinter>();
}

}  // namespace tracerd::output
