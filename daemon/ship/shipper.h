// Ships the history and the incidents' traces, on a thread of its own.
//
// A host has one file for each table and day, which is written anew when the day has changed. So an
// upload can be repeated without counting anything twice. Files wait in a spool, from which each is
// deleted once it has arrived.
#pragma once

#include <condition_variable>
#include <filesystem>
#include <thread>

#include "daemon/history/connection.h"
#include "daemon/runtime/readings.h"
#include "daemon/runtime/settings.h"
#include "daemon/runtime/trouble.h"

namespace tracerd::ship {

class Shipper {
 public:
  // The destructor ships what is left, for a few seconds at most.
  Shipper(runtime::ShipSettings settings, const std::filesystem::path& history_file);

  // Ships the traces of new incidents now.
  void Wake();
  void Read(runtime::FleetReadings& readings) const;

 private:
  using Clock = std::chrono::steady_clock;

  void Work(const std::stop_token& stop);
  // Returns whether nothing is left.
  bool Ship(bool ships_days, const std::function<bool()>& should_give_up);
  absl::Status Spool(bool ships_days);
  absl::Status SpoolDays(history::Connection& history);
  absl::Status SpoolTraces(history::Connection& history);
  // Makes its directory, unless the spool is full.
  absl::StatusOr<std::filesystem::path> MakeRoomFor(const std::string& key);
  std::vector<std::string> ListSpool();
  absl::Status Upload(const std::function<bool()>& should_give_up);

  runtime::ShipSettings settings_;
  std::filesystem::path history_file_;
  std::filesystem::path spool_;
  bool owes_days_ = false;
  std::string last_failed_;  // its key
  runtime::Trouble spool_trouble_{"the spool has room again"};
  runtime::Trouble upload_trouble_{"shipping works again"};
  std::atomic<uint64_t> spool_bytes_ = 0;
  std::atomic<bool> is_full_ = false;
  std::atomic<uint64_t> shipped_ = 0;

  std::mutex lock_;
  std::condition_variable_any wakes_;
  bool is_woken_ = false;
  std::jthread thread_;
};

}  // namespace tracerd::ship
