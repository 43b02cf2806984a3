#include "tests/cuda_standin/standin.h"

#include <cupti_activity.h>
#include <gtest/gtest.h>

namespace {

CUpti_SubscriberHandle Subscribe() {
  int version = 0;
  cuInit(0);
  cuDriverGetVersion(&version);
  CUpti_SubscriberHandle handle = nullptr;
  cuptiSubscribe(&handle, nullptr, nullptr);
  return handle;
}

void StartWith(CUpti_BuffersCallbackRequestFunc on_request) {
  cuptiActivityRegisterCallbacks(on_request, [](CUcontext, uint32_t, uint8_t*, size_t, size_t) {});
  cuptiActivityEnable(CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL);
}

void LendTheSameBuffer(uint8_t** buffer, size_t* size, size_t* max_records) {
  static std::array<uint64_t, 512> words;
  *buffer = reinterpret_cast<uint8_t*>(words.data());
  *size = sizeof(words);
  *max_records = 0;
}

void ExpectViolation(const char* message, void (*misuse)()) {
  EXPECT_EXIT(misuse(), testing::ExitedWithCode(kStandinViolation), message);
}

TEST(StandinDeathTest, RefusesACallBeforeTheDriverCheck) {
  ExpectViolation("before the driver", [] { cuptiActivityFlushAll(0); });
}

TEST(StandinDeathTest, RefusesTheKindThatSerialisesKernels) {
  ExpectViolation("serialises", [] {
    Subscribe();
    cuptiActivityEnable(CUPTI_ACTIVITY_KIND_KERNEL);
  });
}

TEST(StandinDeathTest, RefusesABufferThatIsLentTwice) {
  ExpectViolation("lent twice", [] {
    Subscribe();
    StartWith(LendTheSameBuffer);
    for (int i = 0; i < 2; ++i) StandinLaunchKernel("kernel", 1);
  });
}

TEST(StandinDeathTest, RefusesAFlushFromACallback) {
  ExpectViolation("from a buffer callback", [] {
    Subscribe();
    StartWith([](uint8_t**, size_t*, size_t*) { cuptiActivityFlushAll(0); });
    StandinLaunchKernel("kernel", 1);
  });
}

TEST(StandinDeathTest, RefusesAStopWithoutAForcedFlush) {
  ExpectViolation("without a forced flush", [] {
    CUpti_SubscriberHandle handle = Subscribe();
    StartWith(LendTheSameBuffer);
    cuptiActivityDisable(CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL);
    cuptiUnsubscribe(handle);
  });
}

}  // namespace
