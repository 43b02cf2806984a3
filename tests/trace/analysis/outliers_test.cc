#include "trace/analysis/outliers.h"

#include <gtest/gtest.h>

#include "trace/analysis/activity.h"

namespace tracerd::analysis {
namespace {

using model::RequestFamily;

constexpr int64_t kMs = 1'000'000;

TEST(RequestFamilyTest, IdsOfAnyFormMakeOneFamily) {
  for (const char* name : {"job 7", "job 123456789012", "job 9f86d081884c7d65",
                           "job 123e4567-e89b-12d3-a456-426614174000", "job DEADBEEF"}) {
    EXPECT_EQ(RequestFamily(name), "job N") << name;
  }
  EXPECT_EQ(RequestFamily("GET /items/42/reviews"), "GET /items/N/reviews");
  EXPECT_EQ(RequestFamily("add face to decade-feedback"), "add face to decade-feedback");
}

TEST(UsualTest, OutlierIsTwiceTheMedianAndFarBeyondTheSpread) {
  const Usual steady({100 * kMs, 100 * kMs, 100 * kMs, 101 * kMs, 900 * kMs});
  EXPECT_FALSE(steady.IsOutlier(200 * kMs - 1));
  EXPECT_TRUE(steady.IsOutlier(200 * kMs));
  const Usual ragged({20 * kMs, 50 * kMs, 100 * kMs, 200 * kMs, 400 * kMs});
  EXPECT_FALSE(ragged.IsOutlier(700 * kMs - 1));
  EXPECT_TRUE(ragged.IsOutlier(700 * kMs));
  EXPECT_FALSE(Usual({kMs, kMs, kMs}).IsOutlier(25 * kMs));
}

Activity BlockedIn(std::initializer_list<std::string_view> files) {
  Activity activity;
  for (const std::string_view file : files) activity.AddFrame(file, "f", file != "server.py");
  return activity;
}

TEST(ActivityTest, OnlyAWaitOfTheServersOwnIsForRequests) {
  EXPECT_TRUE(BlockedIn({"server.py", "/lib/selectors.py"}).WaitsForRequests());
  EXPECT_TRUE(BlockedIn({"server.py", "/lib/asyncio/runners.py"}).WaitsForRequests());
  EXPECT_TRUE(BlockedIn({"/lib/torch/multiprocessing/spawn.py", "server.py", "/lib/selectors.py"})
                  .WaitsForRequests());
  EXPECT_FALSE(BlockedIn({"/lib/asyncio/runners.py", "server.py"}).WaitsForRequests());
  EXPECT_FALSE(
      BlockedIn({"server.py", "/lib/subprocess.py", "/lib/selectors.py"}).WaitsForRequests());
  EXPECT_FALSE(BlockedIn({"server.py", "/lib/torch/utils/data/dataloader.py", "/lib/queue.py"})
                   .WaitsForWork());
  EXPECT_TRUE(BlockedIn({"server.py", "/lib/queue.py"}).WaitsForWork());
  EXPECT_FALSE(BlockedIn({"server.py", "/lib/queue.py"}).WaitsForRequests());
}

}  // namespace
}  // namespace tracerd::analysis
