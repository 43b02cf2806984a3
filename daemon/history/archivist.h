// Turns the flight recorder's news into history on a thread of its own, so that neither reading
// traces nor a slow disk holds up recording. If there can be no history, incidents are still told.
#pragma once

#include <condition_variable>
#include <deque>
#include <future>
#include <thread>
#include <variant>

#include "daemon/flight/flight_recorder.h"
#include "daemon/history/history_writer.h"
#include "daemon/history/incident_feed.h"
#include "daemon/runtime/trouble.h"

namespace tracerd::history {

class Archivist {
 public:
  // `on_incident` is called on its thread, once the incident has been stored.
  Archivist(const runtime::Settings& settings,
            std::function<void(const v1::Incident&)> on_incident);

  // It finishes what it was given, for a few seconds at most.
  void Stop() { thread_ = {}; }

  // An error if there is no history.
  absl::StatusOr<std::filesystem::path> file() const;
  const IncidentFeed& feed() const { return feed_; }

  void Add(flight::News news);
  // It is ready when all that has been added is stored.
  std::shared_future<void> Flush();
  void Read(runtime::FleetReadings& readings) const;

 private:
  using Task = std::variant<flight::Report, flight::Chapter, flight::JobEnd, std::promise<void>>;

  void Work(const std::stop_token& stop);
  void Do(flight::Report& report);
  void Do(flight::Chapter& chapter);
  void Do(flight::JobEnd& end);
  static void Do(std::promise<void>& flushed) { flushed.set_value(); }
  void Store(const std::function<absl::Status()>& write);
  absl::Status MakeRoom();

  runtime::HistorySettings settings_;
  bool ships_;
  std::function<void(const v1::Incident&)> on_incident_;
  std::filesystem::path file_;
  absl::StatusOr<HistoryWriter> writer_;
  IncidentFeed feed_;
  runtime::Trouble trouble_{"the jobs' history is kept again"};
  std::atomic<uint64_t> bytes_ = 0;

  std::mutex lock_;
  std::condition_variable_any has_work_;
  std::deque<Task> urgent_;
  std::deque<Task> tasks_;
  std::map<uint32_t, size_t> waiting_chapters_;  // by uid
  std::jthread thread_;
};

}  // namespace tracerd::history
