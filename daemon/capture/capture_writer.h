// Compresses, correlates and writes one capture on a thread of its own, so that a slow disk never
// stalls the event loop.
#pragma once

#include <chrono>
#include <condition_variable>
#include <deque>
#include <filesystem>
#include <map>
#include <mutex>
#include <string>
#include <thread>

#include "base/file.h"
#include "trace/correlate/correlator.h"
#include "trace/store/trace_writer.h"

namespace tracerd::capture {

struct DiskLimits {
  uint64_t max_bytes = 0;
  uint64_t min_free_bytes = 0;
  std::filesystem::path directory;
};

class CaptureWriter {
 public:
  struct State {
    uint64_t bytes = 0;
    uint64_t events = 0;
    uint64_t lost = 0;
    size_t queued_blocks = 0;
    // Why it takes no more events, or empty.
    std::string stop_reason;
    bool is_done = false;
    bool is_complete = false;
  };

  CaptureWriter(UniqueFd file, DiskLimits limits);
  CaptureWriter(const CaptureWriter&) = delete;
  CaptureWriter& operator=(const CaptureWriter&) = delete;
  ~CaptureWriter();

  void Submit(model::Batch batch);
  void SubmitLast(model::Batch batch);
  State state() const;

 private:
  using Clock = std::chrono::steady_clock;

  struct Unlinked {
    size_t block;
    Clock::time_point written;
  };

  void Run();
  void Write(model::Batch& batch, bool is_last);
  // Empty if they are too few to be worth other threads.
  std::vector<store::EncodedEvents> EncodeInParallel(std::span<const model::EventBlock> blocks);
  // `encoded` is that block, or null.
  void WriteEvents(model::EventBlock& block, const store::EncodedEvents* encoded);
  void Finish();
  uint64_t SoftLimit() const;
  uint64_t HardLimit() const;
  void StopTaking(const std::string& reason);
  void WriteLinksFor(Clock::time_point written_before);
  void Check(const absl::Status& status);

  UniqueFd file_;
  DiskLimits limits_;

  // The thread's own.
  store::TraceWriter writer_;
  std::vector<store::EventEncoder> encoders_;
  correlate::Correlator correlator_;
  model::Metadata metadata_;
  std::map<uint32_t, uint64_t> unwritten_by_process_;
  std::deque<Unlinked> unlinked_;
  std::map<uint32_t, uint32_t> open_spans_by_track_;
  int64_t last_event_time_ = 0;
  State written_;

  mutable std::mutex lock_;
  std::condition_variable submitted_;
  std::deque<model::Batch> queue_;
  size_t queued_blocks_ = 0;
  bool has_first_ = false;
  bool has_last_ = false;
  State published_;

  std::thread thread_;
};

}  // namespace tracerd::capture
