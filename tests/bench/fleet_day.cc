// Writes a day of a fleet as its daemons would ship it: fleet_day DIRECTORY HOSTS SLOW_HOST
//
// Each host has 8 ranks. Every 6 hours the hosts are dealt out anew into jobs of 25. A job whose
// ranks wait for the slow host's loses a tenth more.
#include <fmt/format.h>

#include <filesystem>
#include <fstream>
#include <numeric>
#include <random>

#include "daemon/ship/tables.h"

namespace tracerd::ship {
namespace {

constexpr int64_t kDay = 20'500;
constexpr int64_t kMinuteUs = 60'000'000;
constexpr int64_t kMinutesOfAJob = 360;
constexpr int64_t kHostsOfAJob = 25;
constexpr int64_t kRanksOfAHost = 8;

class Table {
 public:
  Table(const std::filesystem::path& root, const std::string& name, const std::string& host)
      : columns_(ColumnsOf(name)), file_(Create(root / KeyOf(name, kDay, host, "0.parquet"))) {}

  template <typename... Values>
  void AddRow(const Values&... values) {
    (writer_.Add(values), ...);
  }
  bool Finish() { return writer_.Finish().ok() && file_.flush(); }

 private:
  static std::ofstream Create(const std::filesystem::path& path) {
    std::filesystem::create_directories(path.parent_path());
    return {path};
  }

  std::vector<Column> columns_;
  std::ofstream file_;
  ParquetWriter writer_{columns_, [this](std::string_view bytes) {
                          file_ << bytes;
                          return absl::OkStatus();
                        }};
};

// `places` has each host's place in the cluster, for each round of jobs.
bool WriteHost(const char* root, const std::vector<std::vector<int64_t>>& places, size_t index,
               size_t slow) {
  const std::string host = fmt::format("node{}", index);
  Table digests(root, "digests", host);
  Table losses(root, "losses", host);
  std::mt19937 random(index);
  std::uniform_int_distribution<int64_t> noise(0, kMinuteUs / 25);
  for (int64_t minute = 0; minute < kMinutesOfAJob * std::ssize(places); ++minute) {
    const std::vector<int64_t>& round = places[minute / kMinutesOfAJob];
    const int64_t number = round[index] / kHostsOfAJob;
    const std::string job = fmt::format("{}", 8000 + minute / kMinutesOfAJob * 1000 + number);
    const bool is_held_up = index != slow && round[slow] / kHostsOfAJob == number;
    for (int64_t local = 0; local < kRanksOfAHost; ++local) {
      const auto add = [&](Table& table, const auto&... values) {
        table.AddRow(kDay * history::kDayUs + minute * kMinuteUs, host, "user", 1000, job, "",
                     round[index] % kHostsOfAJob * kRanksOfAHost + local, 4000 + local, values...);
      };
      const int64_t input = noise(random);
      const int64_t transfer = noise(random) + (is_held_up ? kMinuteUs / 10 : 0);
      add(digests, kMinuteUs, 100, kMinuteUs - input - transfer, input + transfer, 0, transfer);
      add(losses, "input", "/home/user/project/data.py", 41, "__getitem__", input);
      add(losses, "transfer", "/home/user/project/train.py", 112, "main", transfer);
    }
  }
  return digests.Finish() && losses.Finish();
}

}  // namespace
}  // namespace tracerd::ship

int main(int count, char** arguments) {
  if (count != 4) return 2;
  std::vector places(4, std::vector<int64_t>(std::stoul(arguments[2])));
  std::mt19937 random(places.front().size());
  for (std::vector<int64_t>& round : places) {
    std::iota(round.begin(), round.end(), 0);
    std::ranges::shuffle(round, random);
  }
  for (size_t host = 0; host < places.front().size(); ++host) {
    if (!tracerd::ship::WriteHost(arguments[1], places, host, std::stoul(arguments[3]))) return 1;
  }
  return 0;
}
