#include "daemon/decode/process_threads.h"

namespace tracerd::decode {
namespace {

constexpr size_t kMaxEndedThreads = 256;
constexpr size_t kMaxSpansHeld = 1U << 18;  // by all of them

}  // namespace

ThreadDecoder& ProcessThreads::AddThread(const RingOwner& owner) {
  if (owner.ring >= threads_.size()) threads_.resize(owner.ring + 1);
  threads_[owner.ring] = std::make_unique<ThreadDecoder>(context_, owner.tid, owner.thread_name);
  return *threads_[owner.ring];
}

std::vector<ThreadDecoder*> ProcessThreads::ThreadsWithOpenSpans() const {
  std::vector<ThreadDecoder*> found;
  for (const auto* group : {&threads_, &ended_threads_}) {
    for (const std::unique_ptr<ThreadDecoder>& thread : *group) {
      if (thread && thread->spans_held() != 0) found.push_back(thread.get());
    }
  }
  return found;
}

void ProcessThreads::CutAllOpenSpans() {
  for (ThreadDecoder* thread : ThreadsWithOpenSpans()) thread->CutAll();
  context_.has_cut_open_spans = true;
}

bool ProcessThreads::MatchOnAnyThread(const UnmatchedEnd& end,
                                      std::span<ThreadDecoder* const> threads) {
  ThreadDecoder* newest = nullptr;
  int64_t newest_start = -model::kMaxTime;
  for (ThreadDecoder* thread : threads) {
    const int64_t start = thread->FindOpen(end.key, end.time).value_or(-model::kMaxTime);
    if (start <= newest_start) continue;
    newest = thread;
    newest_start = start;
  }
  if (newest != nullptr) newest->EndFromOtherThread(end.key, end.time);
  return newest != nullptr;
}

// A begin precedes its end, but its ring's head may have been loaded first. One more pass finds it.
void ProcessThreads::MatchEndsAcrossThreads() {
  std::vector<ThreadDecoder*> threads = ThreadsWithOpenSpans();
  size_t open = 0;
  size_t held = 0;
  for (const ThreadDecoder* thread : threads) {
    open += thread->open_host_spans();
    held += thread->spans_held();
  }
  size_t kept = 0;
  for (const UnmatchedEnd& end : unmatched_ends_) {
    if (!threads.empty() && !budget_.Spend(open + threads.size())) {
      CutAllOpenSpans();
      threads.clear();
    }
    if (MatchOnAnyThread(end, threads)) {
      --open;
      --held;
    } else if (!end.is_second_try) {
      unmatched_ends_[kept++] = {end.key, end.time, true};
    }
  }
  unmatched_ends_.resize(kept);
  if (held > kMaxSpansHeld) CutAllOpenSpans();
  budget_.Refill();
}

void ProcessThreads::OnExit(uint32_t ring) {
  if (Find(ring) == nullptr) return;
  std::unique_ptr<ThreadDecoder> thread = std::move(threads_[ring]);
  thread->LeaveNode();
  if (thread->open_spans() != 0 && ended_threads_.size() < kMaxEndedThreads) {
    ended_threads_.push_back(std::move(thread));
    return;
  }
  thread->CutAll();
  thread->Flush();
}

void ProcessThreads::Flush() {
  for (const auto* group : {&threads_, &ended_threads_}) {
    for (const std::unique_ptr<ThreadDecoder>& thread : *group) {
      if (thread) thread->Flush();
    }
  }
  std::erase_if(ended_threads_, [](const auto& thread) { return thread->open_spans() == 0; });
}

void ProcessThreads::Finish() {
  for (const auto& thread : threads_) {
    if (thread) thread->LeaveNode();
  }
  for (const auto& thread : ended_threads_) thread->CutAll();
}

}  // namespace tracerd::decode
