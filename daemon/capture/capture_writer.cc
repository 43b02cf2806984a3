#include "daemon/capture/capture_writer.h"

#include "base/parallel.h"
#include "base/text.h"

namespace tracerd::capture {
namespace {

// By then a kernel's launch and op are nearly always on disk. Readers link the rest.
constexpr std::chrono::seconds kLinkDelay(2);
// They take about a millisecond to compress.
constexpr size_t kEventsWorthAThread = 1U << 15;
// Kept below the size limit for the closing metadata.
constexpr uint64_t kReservedBytes = 16384;

void CutAt(int64_t time, model::EventBlock& block) {
  std::erase_if(block.events, [&](const model::Event& event) { return event.start > time; });
  for (model::Event& event : block.events) {
    if (!model::IsThreadSpan(event.kind) || event.end <= time) continue;
    event.end = time;
    event.flags |= model::Event::kContinues;
  }
  block.to = std::min(block.to, time);
}

}  // namespace

CaptureWriter::CaptureWriter(UniqueFd file, DiskLimits limits)
    : file_(std::move(file)),
      limits_(std::move(limits)),
      writer_(file_.get()),
      correlator_([this](size_t block) {
        return std::make_shared<const model::EventBlock>(writer_.ReadBack(block));
      }),
      thread_([this] { Run(); }) {}

CaptureWriter::~CaptureWriter() {
  {
    const std::lock_guard held(lock_);
    if (!std::exchange(has_last_, true)) queue_.emplace_back();
  }
  submitted_.notify_one();
  thread_.join();
}

void CaptureWriter::Submit(model::Batch batch) {
  {
    const std::lock_guard held(lock_);
    // The first makes the file a trace that opens, which it must be before anyone learns its id.
    if (!std::exchange(has_first_, true)) {
      Write(batch, false);
      published_ = written_;
      return;
    }
    queued_blocks_ += batch.blocks.size();
    queue_.push_back(std::move(batch));
  }
  submitted_.notify_one();
}

void CaptureWriter::SubmitLast(model::Batch batch) {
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
    model::Batch batch = std::move(queue_.front());
    queue_.pop_front();
    const bool is_last = has_last_ && queue_.empty();
    held.unlock();
    Write(batch, is_last);
    held.lock();
    queued_blocks_ -= batch.blocks.size();
    published_ = written_;
  }
}

void CaptureWriter::Write(model::Batch& batch, bool is_last) {
  if (FreeBytes(limits_.directory) < limits_.min_free_bytes) {
    StopTaking("less than " + FormatBytes(limits_.min_free_bytes) + " of disk is free");
  }
  if (writer_.bytes() > HardLimit()) {
    batch.strings.clear();  // no event that uses them can be written
    batch.frames.clear();
    batch.modules.clear();
  }
  Check(writer_.WriteDefinitions(batch));
  for (const model::Track& track : batch.metadata.tracks) correlator_.AddTrack(track);
  model::Apply(batch.metadata, metadata_);
  const std::vector<store::EncodedEvents> encoded = EncodeInParallel(batch.blocks);
  for (size_t i = 0; i < batch.blocks.size(); ++i)
    WriteEvents(batch.blocks[i], encoded.empty() ? nullptr : &encoded[i]);
  WriteLinksFor(is_last ? Clock::time_point::max() : Clock::now() - kLinkDelay);
  if (is_last) Finish();
  written_.bytes = writer_.bytes();
  written_.is_done = is_last;
}

std::vector<store::EncodedEvents> CaptureWriter::EncodeInParallel(
    std::span<const model::EventBlock> blocks) {
  size_t events = 0;
  for (const model::EventBlock& block : blocks) events += block.events.size();
  const size_t threads = UsefulThreads(events / kEventsWorthAThread);
  if (threads < 2 || !written_.stop_reason.empty()) return {};
  if (encoders_.size() < threads) encoders_.resize(threads);
  std::vector<store::EncodedEvents> encoded(blocks.size());
  std::atomic<size_t> next = 0;
  RunInParallel(threads, threads, [&](size_t thread) {
    for (size_t i = next++; i < blocks.size(); i = next++)
      encoded[i] = encoders_[thread].Encode(blocks[i]);
  });
  return encoded;
}

void CaptureWriter::Finish() {
  if (!written_.stop_reason.empty()) {
    model::Batch closing;
    model::TraceInfo& info = closing.metadata.info.emplace(metadata_.info);
    info.end = last_event_time_;
    info.end_reason = written_.stop_reason;
    for (const auto& [index, events] : unwritten_by_process_) {
      model::Process& process = closing.metadata.processes[index] = metadata_.processes[index];
      process.losses.push_back({"there was no room for them in the file", "", events});
    }
    Check(writer_.WriteDefinitions(closing));
  }
  written_.is_complete = writer_.Finish().ok() && fsync(file_.get()) == 0;
}

// The trace ends where the file was when it reached a limit. Quieter threads and the GPU still hold
// events from before then, which go into the last eighth of the size limit.
void CaptureWriter::WriteEvents(model::EventBlock& block, const store::EncodedEvents* encoded) {
  const model::Track& track = metadata_.tracks[block.track];
  if (written_.stop_reason.empty()) {
    Check(encoded != nullptr ? writer_.WriteEvents(*encoded, SoftLimit())
                             : writer_.WriteEvents(block, SoftLimit()));
    if (written_.stop_reason.empty()) last_event_time_ = std::max(last_event_time_, block.to);
  }
  if (!written_.stop_reason.empty()) {
    if (block.from >= last_event_time_) return;
    CutAt(last_event_time_, block);
    if (!writer_.WriteEvents(block, HardLimit()).ok()) {
      const uint32_t events = model::Describe(block).events;
      unwritten_by_process_[track.process] += events;
      written_.lost += events;
      return;
    }
  }
  const model::BlockInfo& info = writer_.blocks().back();
  correlator_.AddBlock(info);
  if (track.kind == model::TrackKind::kStream)
    unlinked_.push_back({writer_.blocks().size() - 1, Clock::now()});
  // An open span counts from its first block, since it may never end.
  written_.events += info.events + info.continuing;
  written_.events -= std::exchange(open_spans_by_track_[info.track], info.continuing);
}

uint64_t CaptureWriter::SoftLimit() const { return HardLimit() - limits_.max_bytes / 8; }

uint64_t CaptureWriter::HardLimit() const { return limits_.max_bytes - kReservedBytes; }

void CaptureWriter::WriteLinksFor(Clock::time_point written_before) {
  for (; !unlinked_.empty() && unlinked_.front().written < written_before; unlinked_.pop_front()) {
    const size_t block = unlinked_.front().block;
    const model::EventBlock work = writer_.ReadBack(block);
    if (!written_.stop_reason.empty() || work.events.empty()) continue;
    std::vector<model::Link> links;
    correlator_.Complete(work, links);
    const absl::Status status = writer_.WriteLinks(block, links, SoftLimit());
    if (!absl::IsOutOfRange(status)) Check(status);  // a reader can do without them
  }
}

void CaptureWriter::Check(const absl::Status& status) {
  if (status.ok()) return;
  StopTaking(absl::IsOutOfRange(status)
                 ? "it reached its size limit of " + FormatBytes(limits_.max_bytes)
                 : MessageOf(status));
}

void CaptureWriter::StopTaking(const std::string& reason) {
  if (written_.stop_reason.empty()) written_.stop_reason = reason;
}

}  // namespace tracerd::capture
