#include "daemon/agents/step_meter.h"

#include <gtest/gtest.h>

namespace tracerd::agents {
namespace {

using namespace std::chrono_literals;

TEST(StepMeterTest, FollowsShortAndLongStepsAndForgetsTheStartUp) {
  for (const auto step : {7ms, 300ms, 30'500ms}) {
    StepMeter meter;
    const StepMeter::Clock::time_point start;
    meter.Observe(0, start);
    EXPECT_FALSE(meter.StepSeconds());
    for (auto time = 0s; time < 400s; ++time) meter.Observe(time / step, start + 500s + time);
    EXPECT_NEAR(meter.StepSeconds().value_or(0) * 1s / step, 1, 0.03);
  }
}

}  // namespace
}  // namespace tracerd::agents
