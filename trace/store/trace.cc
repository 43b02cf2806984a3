#include "trace/store/trace.h"

#include <fmt/format.h>

#include <algorithm>
#include <mutex>

#include "base/text.h"
#include "trace/model/args_json.h"
#include "trace/model/coverage.h"
#include "trace/model/probe_counters.h"
#include "trace/store/columns.h"

namespace tracerd::store {
namespace {

using trd::BlockKind;

// The tables stay in memory, and zstd can shrink a repetitive one 30,000 times.
constexpr uint64_t kTableBytesOfAnyFile = uint64_t{256} << 20;
constexpr uint64_t kTableBytesPerFileByte = 2000;

// Roughly the memory that indexing the block takes.
uint64_t TableBytes(const trd::StoredBlock& block, trd::BlockDecoder& decoder) {
  constexpr uint64_t kBytesPerItem = 64;
  const auto [checksum, kind, head_bytes, stored_bytes, bytes] = block.header;
  if (kind == BlockKind::kFrames || kind == BlockKind::kModules) return bytes;
  if (kind != BlockKind::kStrings && kind != BlockKind::kMetadata) return 0;
  // Each byte could be an item. Only a block that shrank much needs a closer look.
  if (bytes < stored_bytes * kTableBytesPerFileByte / kBytesPerItem) return bytes * kBytesPerItem;
  const std::string payload = decoder.Payload(block).value_or("");
  // A short string has a low byte for its length; an item of JSON has a comma or a bracket.
  const auto starts_item = [](unsigned char c) { return c < ' ' || c == ',' || c == '{'; };
  return bytes + std::ranges::count_if(payload, starts_item) * kBytesPerItem;
}

bool IsInterval(int64_t start, int64_t end) {
  return -model::kMaxTime < start && start <= end && end < model::kMaxTime;
}

model::BlockInfo Moved(model::BlockInfo block, int64_t by) {
  block.from += by;
  block.to += by;
  return block;
}

void Move(model::EventBlock& block, int64_t by) {
  block.from += by;
  block.to += by;
  for (model::Event& event : block.events) {
    event.start += by;
    event.end += by;
  }
}

// Converts those of version 1. False if any are damaged.
bool TakeArgs(uint16_t version, model::EventBlock& block) {
  return std::all_of(block.args.begin() + 1, block.args.end(), [&](std::string& args) {
    if (version != 1) return model::Args(args).IsValid();
    std::optional<std::string> typed = model::FromJsonMembers(args);
    if (typed) args = std::move(*typed);
    return typed.has_value();
  });
}

// What was still recording when the writer stopped did so to the end of the trace.
void EndOpenCoverage(model::Metadata& metadata) {
  for (model::Process& process : metadata.processes) {
    for (const auto& [source, intervals] : process.coverage)
      model::EndCoverage(process, source, process.end != 0 ? process.end : metadata.info.end);
  }
}

void NameThreads(model::Metadata& metadata) {
  for (model::Track& track : metadata.tracks) {
    const auto& names = metadata.processes[track.process].thread_names;
    const auto given = names.find(track.tid);
    if (given != names.end() && track.pid.empty()) track.name = given->second;
  }
}

}  // namespace

Trace::Trace(UniqueFd file, std::string name)
    : file_(std::move(file)), name_(std::move(name)), decoder_(file_.get()) {}

absl::StatusOr<Trace> Trace::Open(UniqueFd file, std::string name) {
  Trace trace(std::move(file), std::move(name));
  RETURN_IF_ERROR(trace.ReadHeader());
  trace.Scan();
  RETURN_IF_ERROR(trace.status_);
  if (!trace.is_complete_ && trace.info().start == 0 && trace.processes().empty()) {
    return absl::DataLossError(fmt::format(
        "{} is damaged or cut short before its first events. Copy it again, in binary mode, or "
        "record a new trace.",
        trace.name_));
  }
  trace.blocks_of_.resize(trace.processes().size());
  for (size_t block = 0; block < trace.blocks_.size(); ++block)
    trace.blocks_of_[trace.TrackOf(block).process].push_back(block);
  model::UpgradeCounterTracks(trace.metadata_, trace.strings_, trace.blocks_);
  trace.ExtendOpenSpans();
  EndOpenCoverage(trace.metadata_);
  NameThreads(trace.metadata_);
  for (const model::Process& process : trace.processes()) trace.meanings_.Declare(process.declared);
  return trace;
}

absl::Status Trace::ReadHeader() {
  const auto header = trd::FromBytes<trd::FileHeader>(ReadAt(fd(), 0, sizeof(trd::FileHeader)));
  if (!header || std::string_view(header->magic.data(), header->magic.size()) != trd::kMagic) {
    return absl::DataLossError(fmt::format(
        "{} has a damaged header. Copy it again, in binary mode, or record a new trace.", name_));
  }
  if (header->major < trd::kOldestVersion || header->major > trd::kMajorVersion) {
    return absl::FailedPreconditionError(fmt::format(
        "{} has format version {}, and this tracerd reads versions {} to {}. Upgrade tracerd.",
        name_, header->major, trd::kOldestVersion, trd::kMajorVersion));
  }
  version_ = header->major;
  return absl::OkStatus();
}

void Trace::Scan() {
  const uint64_t size = FileSize(fd());
  uint64_t offset = sizeof(trd::FileHeader);
  uint64_t allowance = kTableBytesOfAnyFile;
  while (!is_complete_ && offset < size) {
    const std::optional<trd::StoredBlock> block = decoder_.Read(offset);
    if (!block) break;
    allowance += block->bytes.size() * kTableBytesPerFileByte;
    const uint64_t cost = TableBytes(*block, decoder_);
    if (cost > allowance) {
      status_ = absl::ResourceExhaustedError(
          fmt::format("{} has names or metadata that unpack to more than {} times its size, like a "
                      "decompression bomb. Record a new trace.",
                      name_, FormatCount(kTableBytesPerFileByte)));
      return;
    }
    allowance -= cost;
    if (!Index(*block, offset)) break;
    offset += block->bytes.size();
  }
  if (is_complete_) return;
  metadata_.info.warnings.push_back(
      offset == size
          ? "the trace is incomplete: its writer died or is still at work, or the file was cut"
          : fmt::format("the trace is incomplete: it is cut short or damaged at byte {} of {}, and "
                        "only what comes before was read. If it is a copy, copy it again",
                        FormatCount(offset), FormatCount(size)));
}

bool Trace::Index(const trd::StoredBlock& block, uint64_t offset) {
  switch (block.header.kind) {
    case BlockKind::kStrings: {
      const auto payload = decoder_.Payload(block);
      return payload && trd::DecodeStrings(*payload, strings_);
    }
    case BlockKind::kFrames: {
      const auto payload = decoder_.Payload(block);
      return payload && IndexFrames(*payload);
    }
    case BlockKind::kModules: {
      const auto payload = decoder_.Payload(block);
      return payload && IndexModules(*payload);
    }
    case BlockKind::kMetadata: {
      const auto payload = decoder_.Payload(block);
      auto update = payload ? model::MetadataUpdateFromJson(*payload) : std::nullopt;
      return update && model::Apply(std::move(*update), metadata_);
    }
    case BlockKind::kEvents: {
      const auto info = trd::FromBytes<model::BlockInfo>(block.head());
      if (!info || info->track >= tracks().size() || info->rows > trd::kMaxRows ||
          !IsInterval(info->from, info->to)) {
        return false;
      }
      blocks_.push_back(*info);
      places_.push_back({.events = offset});
      return true;
    }
    case BlockKind::kLinks: {
      const auto head = trd::FromBytes<trd::LinksHead>(block.head());
      if (!head || head->event_block >= places_.size()) return false;
      places_[head->event_block].links = offset;
      return true;
    }
    case BlockKind::kEnd:
      is_complete_ = true;
      if (const std::string_view copy = block.head().substr(0, sizeof(trd::FileHeader));
          ReadAt(fd(), 0, copy.size()) != copy) {
        metadata_.info.warnings.emplace_back(
            "the file's header is damaged, though its blocks are whole. If it is a copy, copy it "
            "again");
      }
      return true;
  }
  return true;
}

bool Trace::IndexFrames(std::string_view payload) {
  while (const std::optional<model::Frame> frame = trd::FromBytes<model::Frame>(payload)) {
    if (frame->caller >= frames_.size() || frame->file >= strings_.size() ||
        frame->function >= strings_.size()) {
      return false;
    }
    frames_.push_back(*frame);
    payload.remove_prefix(sizeof(model::Frame));
  }
  return payload.empty();
}

bool Trace::IndexModules(std::string_view payload) {
  while (const std::optional<model::Module> module = trd::FromBytes<model::Module>(payload)) {
    if (module->caller >= modules_.size() ||
        std::max({module->model, module->path, module->type, module->scope}) >= strings_.size()) {
      return false;
    }
    modules_.push_back(*module);
    payload.remove_prefix(sizeof(model::Module));
  }
  return payload.empty();
}

Trace::Shift Trace::Extend(const model::Batch& batch) {
  const uint32_t strings = strings_.size() - 1;
  const Shift shift{static_cast<uint32_t>(frames_.size() - 1),
                    static_cast<uint32_t>(modules_.size() - 1)};
  const auto move = [](uint32_t id, uint32_t by) { return id != 0 ? id + by : 0; };
  strings_.insert(strings_.end(), batch.strings.begin(), batch.strings.end());
  for (const model::Frame& frame : batch.frames) {
    frames_.push_back({move(frame.caller, shift.frames), move(frame.file, strings),
                       move(frame.function, strings), frame.line, frame.role});
  }
  for (const model::Module& module : batch.modules) {
    modules_.push_back({move(module.caller, shift.modules), move(module.model, strings),
                        move(module.path, strings), move(module.type, strings),
                        move(module.scope, strings)});
  }
  return shift;
}

void Trace::MoveInTime(const model::ClockFit& fit) {
  model::TraceInfo& info = metadata_.info;
  if (std::abs(fit.shift) >= model::kMaxTime ||
      !IsInterval(info.start + fit.shift, info.end + fit.shift))
    return;
  time_shift_ += fit.shift;
  info.start += fit.shift;
  info.end += fit.shift;
  for (model::BlockInfo& block : blocks_) block = Moved(block, fit.shift);
  for (model::Process& process : metadata_.processes) {
    if (process.end != 0) process.end += fit.shift;
    if (process.steps_from) *process.steps_from += fit.shift;
    for (auto& [source, intervals] : process.coverage) {
      for (model::Interval& each : intervals) each = {each.start + fit.shift, each.end + fit.shift};
    }
    process.clock_fit = {fit.method, process.clock_fit.shift + fit.shift, fit.error};
  }
}

void Trace::AssumeRank(int32_t rank) {
  const auto has_rank = [](const model::Process& process) { return process.rank.has_value(); };
  if (std::any_of(processes().begin(), processes().end(), has_rank)) return;
  for (model::Process& process : metadata_.processes) process.rank = rank;
}

void Trace::StepOn(const std::string& name) {
  for (model::Process& process : metadata_.processes) {
    process.step_on = name;
    // These describe the steps of the recording's own rule.
    process.steps_from.reset();
    process.first_step = 0;
  }
}

std::vector<model::Interval> Trace::CoverageOf(uint32_t process, const std::string& source) const {
  const model::Process& stated = processes()[process];
  if (!stated.coverage.empty()) {
    const auto found = stated.coverage.find(source);
    return found != stated.coverage.end() ? found->second : std::vector<model::Interval>();
  }
  const std::vector<std::string>& sources = info().sources;
  if (!sources.empty() && std::ranges::find(sources, source) == sources.end()) return {};
  return {{info().start,
           stated.end != 0 ? std::clamp(stated.end, info().start, info().end) : info().end}};
}

// What is open in the last block of a thread, or of a server's track, never ended. So that block
// lasts as long as its process.
void Trace::ExtendOpenSpans() {
  model::TraceInfo& info = metadata_.info;
  info.end = std::max(info.end, info.start);
  for (const model::BlockInfo& block : blocks_) {
    info.start = std::min(info.start, block.from);
    info.end = std::max(info.end, block.to);
  }
  std::vector<bool> seen(tracks().size());
  for (size_t i = blocks_.size(); i-- > 0;) {
    model::BlockInfo& block = blocks_[i];
    const model::Track& track = tracks()[block.track];
    if (seen[block.track]) continue;
    seen[block.track] = true;
    const bool has_open_work = block.continuing != 0 && RoleOfTrack(track) != model::Role::kNone;
    if (track.kind != model::TrackKind::kThread && !has_open_work) continue;
    places_[i].is_last = true;
    const int64_t process_end = processes()[track.process].end;
    block.to = std::max(block.to, process_end != 0 ? std::min(process_end, info.end) : info.end);
  }
}

uint64_t Trace::CountEvents() const {
  uint64_t total = 0;
  for (size_t i = 0; i < blocks_.size(); ++i) {
    total += blocks_[i].events + (places_[i].is_last ? blocks_[i].continuing : 0);
  }
  return total;
}

uint64_t Trace::CountLost() const {
  uint64_t total = 0;
  for (const model::Process& process : processes()) total += process.LostEvents();
  return total;
}

std::optional<std::string> Trace::ReadPayload(uint64_t offset) {
  const std::optional<trd::StoredBlock> stored = decoder_.Read(offset);
  return stored ? decoder_.Payload(*stored) : std::nullopt;
}

model::EventBlock Trace::ReadEvents(size_t block) {
  const model::BlockInfo& info = blocks_[block];
  const std::optional<std::string> payload = ReadPayload(places_[block].events);
  std::optional<model::EventBlock> read =
      payload ? trd::DecodeEvents(Moved(info, -time_shift_), *payload) : std::nullopt;
  if (!read || !TakeArgs(version_, *read) ||
      !std::all_of(read->events.begin(), read->events.end(),
                   [&](const model::Event& event) { return IsValid(event, *read); })) {
    ReportUnreadable(places_[block].events);
    return {info.track, info.from, info.to, {}};
  }
  if (time_shift_ != 0) Move(*read, time_shift_);
  if (places_[block].is_last) {
    for (model::Event& event : read->events) {
      if (!event.Has(model::Event::kContinues)) continue;
      event.flags ^= model::Event::kContinues | model::Event::kUnfinished;
      event.end = std::max(event.end, info.to);
    }
  }
  if (amend_) amend_(*read);
  return std::move(*read);
}

std::vector<model::Link> Trace::ReadLinks(size_t block) {
  const size_t rows = blocks_[block].rows;
  if (const uint64_t offset = places_[block].links; offset != 0 && !amend_) {
    const std::optional<std::string> payload = ReadPayload(offset);
    auto links = payload ? trd::DecodeLinks(rows, *payload) : std::nullopt;
    if (links && std::all_of(links->begin(), links->end(),
                             [&](const model::Link& link) { return IsValid(link); })) {
      for (model::Link& link : *links)
        link.launch_start += link.Has(model::Link::kHasLaunch) ? time_shift_ : 0;
      return std::move(*links);
    }
    ReportUnreadable(offset);
  }
  return std::vector<model::Link>(rows);
}

[[gnu::always_inline]] inline bool Trace::IsValid(const model::Event& event,
                                                  const model::EventBlock& block) const {
  return event.name < strings_.size() && event.stack < frames_.size() &&
         event.module < modules_.size() && event.args < block.args.size() &&
         IsInterval(event.start, event.end);
}

bool Trace::IsValid(const model::Link& link) const {
  return link.op_name < strings_.size() && link.span_name < strings_.size() &&
         link.stack < frames_.size() && link.module < modules_.size() &&
         link.launch_track < tracks().size() && link.op_track < tracks().size() &&
         IsInterval(link.launch_start, link.launch_start);
}

void Trace::ReportUnreadable(uint64_t offset) {
  // Several threads may be reading events, and this is all that they write.
  static std::mutex lock;
  const std::lock_guard held(lock);
  status_.Update(absl::DataLossError(
      fmt::format("{} is damaged in the block at byte {}. Copy it again, or record a new trace.",
                  name_, FormatCount(offset))));
}

}  // namespace tracerd::store
