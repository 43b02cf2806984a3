#include "daemon/capture/retention.h"

#include <spdlog/spdlog.h>

#include <algorithm>
#include <deque>

#include "daemon/capture/ownership.h"

namespace tracerd::capture {
namespace {

int64_t EndOf(const v1::Capture* capture) { return capture->start_us() + capture->duration_us(); }

struct Share {
  std::deque<const v1::Capture*> deletable;  // the oldest first
  uint64_t bytes = 0;
};

}  // namespace

size_t ApplyRetention(CaptureStore& store, const runtime::Limits& limits, int64_t now_us) {
  if (limits.keep_for == 0 && limits.keep_bytes == 0) return 0;
  std::vector<const v1::Capture*> all;
  for (const auto& [id, capture] : store.captures()) all.push_back(&capture);
  std::ranges::sort(all, {}, EndOf);

  size_t deleted = 0;
  const auto remove = [&](const v1::Capture& capture, const char* setting) {
    // NOLINTNEXTLINE(performance-unnecessary-copy-initialization): Delete destroys `capture`
    const std::string id = capture.id();
    if (!store.Delete(capture).ok()) return;
    spdlog::info("capture {} deleted, because of {}", id, setting);
    ++deleted;
  };
  std::map<runtime::Owner, Share> shares;
  uint64_t total = 0;
  for (const v1::Capture* capture : all) {
    if (limits.keep_for != 0 && std::cmp_greater(now_us - EndOf(capture), limits.keep_for)) {
      remove(*capture, "keep-for");
      continue;
    }
    Share& share = shares[OwnerOf(*capture)];
    if (capture != all.back()) share.deletable.push_back(capture);
    share.bytes += capture->bytes();
    total += capture->bytes();
  }
  while (limits.keep_bytes != 0 && total > limits.keep_bytes) {
    Share& largest = std::ranges::max_element(shares, {}, [](const auto& entry) {
                       return entry.second.bytes;
                     })->second;
    if (largest.deletable.empty()) break;
    const v1::Capture& oldest = *largest.deletable.front();
    largest.deletable.pop_front();
    largest.bytes -= oldest.bytes();
    total -= oldest.bytes();
    remove(oldest, "keep-size");
  }
  return deleted;
}

}  // namespace tracerd::capture
