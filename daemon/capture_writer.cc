#include "daemon/capture_writer.h"

#include "trace/base/text.h"

namespace tracerd {
namespace {

// By then a kernel's launch and op are nearly always on disk. Readers link the rest.
constexpr std::chrono::seconds kLinkDelay(2);
// Kept below the size limit for the closing metadata.
constexpr uint64_t kReservedBytes = 16384;

}  // namespace

CaptureWriter::CaptureWriter(UniqueFd file, DiskLimits limits)
    : file_(std::move(file)),
      limits_(std::move(limits)),
      writer_(file_.get()),
      correlator_([this](size_t block) { return writer_.ReadBack(block); }),
      thread_([this] { Run(); }) {}

CaptureWriter::~CaptureWriter() {
  {
    const std::lock_guard held(lock_);
    if (!std::exchange(has_last_, true)) queue_.emplace_back();
  }
  submitted_.notify_one();
  thread_.join();
}

void CaptureWriter::Submit(Batch batch) {
  {
    const std::lock_guard held(lock_);
    queued_blocks_ += batch.blocks.size();
    queue_.push_back(std::move(batch));
  }
  submitted_.notify_one();
}

void CaptureWriter::SubmitLast(Batch batch) {
  {
    const std::lock_guard held(lock_);
    queued_blocks_ += batch.blocks.size();
    queue_.push_back(std::move(batch));
    has_last_ = true;
  }
  submitted_.notify_one();
}

CaptureWriter::State CaptureWriter::state() const {
  const std::lock_guard held(lock_);
  State state = published_;
  state.queued_blocks = queued_blocks_;
  return state;
}

void CaptureWriter::Run() {
  std::unique_lock held(lock_);
  while (!written_.is_done) {
    submitted_.wait(held, [&] { return !queue_.empty(); });
    Batch batch = std::move(queue_.front());
    queue_.pop_front();
    const bool is_last = has_last_ && queue_.empty();
    held.unlock();
    Write(batch, is_last);
    held.lock();
    queued_blocks_ -= batch.blocks.size();
    published_ = written_;
  }
}

void CaptureWriter::Write(Batch& batch, bool is_last) {
  // The closing info goes after the last blocks, which may yet hit a limit.
  std::optional<TraceInfo> info = is_last ? std::exchange(batch.metadata.info, {}) : std::nullopt;
  if (written_.stop_reason.empty() && FreeBytes(limits_.directory) < limits_.min_free_bytes) {
    written_.stop_reason = "less than " + FormatBytes(limits_.min_free_bytes) + " of disk is free";
  }
  if (!written_.stop_reason.empty()) {
    batch.strings.clear();  // no event will use them
    batch.frames.clear();
  }
  Check(writer_.WriteDefinitions(batch));
  for (const Track& track : batch.metadata.tracks) {
    correlator_.AddTrack(track);
    track_kinds_.push_back(track.kind);
  }
  for (const EventBlock& block : batch.blocks) WriteEvents(block);
  WriteLinksFor(is_last ? Clock::time_point::max() : Clock::now() - kLinkDelay);

  if (info) {
    if (!written_.stop_reason.empty()) {
      info->end = last_event_time_;
      info->end_reason = written_.stop_reason;
    }
    Batch closing;
    closing.metadata.info = std::move(info);
    Check(writer_.WriteDefinitions(closing));
    written_.is_complete = writer_.Finish().ok() && fsync(file_.get()) == 0;
  }
  written_.bytes = writer_.bytes();
  written_.is_done = is_last;
}

void CaptureWriter::WriteEvents(const EventBlock& block) {
  if (!written_.stop_reason.empty()) return;
  Check(writer_.WriteEvents(block, limits_.max_bytes - kReservedBytes));
  if (!written_.stop_reason.empty()) return;
  const BlockInfo& info = writer_.blocks().back();
  correlator_.AddBlock(info);
  if (track_kinds_[info.track] == TrackKind::kStream) {
    unlinked_.push_back({writer_.blocks().size() - 1, Clock::now()});
  }
  // An open span counts from its first block, since it may never end.
  written_.events += info.events + info.continuing;
  written_.events -= std::exchange(open_spans_by_track_[info.track], info.continuing);
  last_event_time_ = std::max(last_event_time_, info.to);
}

void CaptureWriter::WriteLinksFor(Clock::time_point written_before) {
  for (; !unlinked_.empty() && unlinked_.front().written < written_before; unlinked_.pop_front()) {
    const size_t block = unlinked_.front().block;
    const EventBlock work = writer_.ReadBack(block);
    if (!written_.stop_reason.empty() || work.events.empty()) continue;
    std::vector<Link> links;
    correlator_.Complete(work, links);
    const absl::Status status =
        writer_.WriteLinks(block, links, limits_.max_bytes - kReservedBytes);
    if (!absl::IsOutOfRange(status)) Check(status);  // a reader can do without them
  }
}

void CaptureWriter::Check(const absl::Status& status) {
  if (status.ok() || !written_.stop_reason.empty()) return;
  written_.stop_reason = absl::IsOutOfRange(status)
                             ? "it reached its size limit of " + FormatBytes(limits_.max_bytes)
                             : MessageOf(status);
}

}  // namespace tracerd
