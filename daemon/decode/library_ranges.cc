#include "daemon/decode/library_ranges.h"

#include "trace/model/library_range.h"

namespace tracerd::decode {
namespace {

constexpr size_t kMaxOpen = 4096;
constexpr size_t kMaxThreads = 1024;

}  // namespace

bool LibraryRanges::BeginIfLibrarys(uint32_t tid, model::StringId name,
                                    std::span<const abi::Word> record) {
  if (name >= owners_.size()) owners_.resize(name + 1);
  if (owners_[name] == Owner::kUnknown) {
    const std::string_view text = context_.ids.dictionary().Name(abi::NameOf(record[0]));
    owners_[name] = model::IsLibraryRange(text) ? Owner::kLibrary : Owner::kUser;
  }
  if (owners_[name] == Owner::kUser) return false;
  if (open_.size() == kMaxOpen) {
    context_.AddLoss("too many of a library's NVTX ranges never ended", "", open_.size());
    open_.clear();
  }
  open_[record[2]] = {context_.clock.ToTime(record[1]), name, tid};
  return true;
}

bool LibraryRanges::EndIfOpen(uint64_t key, int64_t time) {
  const auto ended = open_.extract(key);
  if (ended.empty() || !context_.Wants(kSourceGpu)) return !ended.empty();
  const Open& range = ended.mapped();
  if (!blocks_by_tid_.contains(range.tid)) {
    if (blocks_by_tid_.size() == kMaxThreads) {
      context_.AddLoss("more than 1,024 threads have a library's NVTX ranges", "", 1);
      return true;
    }
    const model::Track track{context_.process,
                             model::TrackKind::kOther,
                             "",
                             std::to_string(range.tid),
                             "",
                             std::string(model::kLibraryCategory)};
    blocks_by_tid_.emplace(range.tid, model::BlockBuilder(context_.trace.AddTrack(track)));
  }
  model::BlockBuilder& block = blocks_by_tid_.at(range.tid);
  block.events().push_back({.start = range.start,
                            .end = std::max(time, range.start),
                            .name = range.name,
                            .kind = model::EventKind::kOther});
  if (block.IsFull()) context_.trace.AddBlock(block.Seal());
  return true;
}

void LibraryRanges::Flush() {
  for (auto& [tid, block] : blocks_by_tid_) {
    if (!block.events().empty()) context_.trace.AddBlock(block.Seal());
  }
}

}  // namespace tracerd::decode
