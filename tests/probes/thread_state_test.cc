#include "probes/thread_state.h"

#include <gtest/gtest.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <future>

#include "probes/process_reader.h"

namespace tracerd::probes {
namespace {

class ThreadStateTest : public testing::Test {
 protected:
  void SetUp() override {
    child_ = fork();
    ASSERT_GE(child_, 0);
    if (child_ != 0) return;
    alarm(60);  // so that it cannot outlive a test that crashes
    for (;;) asm volatile("");
  }
  void TearDown() override {
    if (child_ <= 0) return;
    kill(child_, SIGKILL);
    waitpid(child_, nullptr, 0);
  }

  pid_t child_ = 0;
};

TEST_F(ThreadStateTest, TwoReadersOfARunningThreadDoNotTakeEachOtherForADebugger) {
  const SampleTarget target = OpenSampleTarget(child_, false).value();
  const auto count_denials = [&] {
    int denials = 0;
    for (int i = 0; i < 200; ++i)
      denials += absl::IsPermissionDenied(ReadThreadState(target, child_).status()) ? 1 : 0;
    return denials;
  };
  if (count_denials() != 0) GTEST_SKIP() << "this machine does not allow ptrace";

  std::future<int> other = std::async(std::launch::async, count_denials);
  EXPECT_EQ(count_denials(), 0);
  EXPECT_EQ(other.get(), 0);
}

}  // namespace
}  // namespace tracerd::probes
