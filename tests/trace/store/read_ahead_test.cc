#include "trace/store/read_ahead.h"

#include "base/parallel.h"
#include "tests/trace/test_trace.h"
#include "trace/model/block_builder.h"

namespace tracerd::store {
namespace {

TEST(ReadAheadTest, BlocksAreTheSameInAnyOrderWithOrWithoutAHelper) {
  TestTrace builder;
  const std::array tracks = {builder.NewTrack(model::TrackKind::kThread, 1),
                             builder.NewTrack(model::TrackKind::kThread, 2)};
  for (int64_t index = 0; index < 40; ++index) {
    model::BlockBuilder block(tracks[index % 3 / 2]);
    for (int64_t time = index * 2000; time < (index + 1) * 2000; ++time)
      block.events().push_back({.start = time, .end = time + 1});
    builder.AddBlock(block.Seal());
  }
  Trace trace = builder.Finish();
  const ForEach at_once = [](size_t count, const auto& task) { RunInParallel(count, count, task); };
  for (const ForEach& for_each : {at_once, ForEach(OneByOne)}) {
    std::vector<std::pair<size_t, SharedBlock>> read;
    WithReadAhead(trace, for_each, [&] {
      for (const size_t stride : {1, 0, 7, 39, 1}) {
        for (size_t i = 0; i < 40; ++i)
          read.emplace_back(i * stride % 40, ReadShared(trace, i * stride % 40));
      }
    });
    ASSERT_EQ(read.size(), 200U);
    for (const auto& [index, block] : read)
      EXPECT_EQ(block->events, trace.ReadEvents(index).events);
  }
}

}  // namespace
}  // namespace tracerd::store
