#include "tests/cuda_standin/standin.h"

#include <cupti_activity.h>
#include <gtest/gtest.h>
#include <sys/wait.h>
#include <unistd.h>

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

TEST(StandinDeathTest, RefusesToStartBeforeTheProgramHasStartedCuda) {
  ExpectViolation("before the program started CUDA", [] {
    int version = 0;
    cuDriverGetVersion(&version);
    CUpti_SubscriberHandle handle = nullptr;
    cuptiSubscribe(&handle, nullptr, nullptr);
  });
}

TEST(StandinDeathTest, RefusesAKindBeforeTheCallbacksAndAFilterBeforeItsKind) {
  ExpectViolation("before the callbacks", [] {
    Subscribe();
    cuptiActivityEnable(CUPTI_ACTIVITY_KIND_MEMSET);
  });
  ExpectViolation("filter was set before", [] {
    Subscribe();
    cuptiActivityEnableRuntimeApi(17, 0);
  });
}

TEST(StandinDeathTest, RefusesToChangeTheClockOrThreadIdsInMidCapture) {
  ExpectViolation("clock changed", [] {
    Subscribe();
    StartWith(LendTheSameBuffer);
    cuptiActivityRegisterTimestampCallback([] { return uint64_t{1}; });
  });
  ExpectViolation("thread ids changed", [] {
    Subscribe();
    StartWith(LendTheSameBuffer);
    cuptiSetThreadIdType(CUPTI_ACTIVITY_THREAD_ID_TYPE_SYSTEM);
  });
}

TEST(StandinDeathTest, RefusesAMisalignedBufferAndARefusalThatTheVersionCannotTake) {
  ExpectViolation("misaligned", [] {
    Subscribe();
    StartWith([](uint8_t** buffer, size_t* size, size_t* max_records) {
      LendTheSameBuffer(buffer, size, max_records);
      ++*buffer;
    });
    StandinLaunchKernel("kernel", 1);
  });
  ExpectViolation("crashes this version", [] {
    setenv("STANDIN_VERSION", "26", 1);
    Subscribe();
    StartWith([](uint8_t** buffer, size_t*, size_t*) { *buffer = nullptr; });
    StandinLaunchKernel("kernel", 1);
  });
}

TEST(StandinDeathTest, RefusesEventsThatAreTimedOnTheDeviceAndFinalizing) {
  ExpectViolation("timed on the device", [] {
    setenv("STANDIN_VERSION", "26", 1);
    Subscribe();
    StartWith(LendTheSameBuffer);
    cuptiActivityEnable(CUPTI_ACTIVITY_KIND_CUDA_EVENT);
  });
  ExpectViolation("cuptiFinalize", [] { cuptiFinalize(); });
}

TEST(StandinDeathTest, RefusesACallInAForkedChild) {
  ExpectViolation("forked child", [] {
    Subscribe();
    int status = 0;
    if (fork() == 0) cuptiActivityFlushAll(0);
    wait(&status);
    _exit(WEXITSTATUS(status));
  });
}

TEST(StandinDeathTest, GivesTheDocumentedErrors) {
  const auto misuse = [] {
    CUpti_SubscriberHandle handle = Subscribe();
    const bool all =
        cuptiSubscribe(&handle, nullptr, nullptr) ==
            CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED &&
        cuptiActivityFlushAll(0) == CUPTI_ERROR_INVALID_OPERATION &&
        cuptiActivityRegisterCallbacks(nullptr, nullptr) == CUPTI_ERROR_INVALID_PARAMETER;
    StartWith(LendTheSameBuffer);
    _exit(all && cuptiActivityEnable(CUPTI_ACTIVITY_KIND_INVALID) == CUPTI_ERROR_INVALID_KIND ? 0
                                                                                              : 1);
  };
  EXPECT_EXIT(misuse(), testing::ExitedWithCode(0), "");
}

}  // namespace
