#include <gtest/gtest.h>
#include <unistd.h>

#include <filesystem>
#include <fstream>

#include "probes/cgroup.h"
#include "probes/proc_files.h"

namespace tracerd::probes {
namespace {

class CgroupTest : public testing::Test {
 protected:
  void TearDown() override { std::filesystem::remove_all(root_); }

  void Write(const std::string& path, const std::string& text) const {
    std::filesystem::create_directories((root_ / path).parent_path());
    std::ofstream(root_ / path) << text;
  }
  std::string Mount(const std::string& group, const std::string& folder,
                    const std::string& ending) const {
    return "36 27 0:32 " + group + ' ' + (root_ / folder).string() + " rw shared:4 - " + ending +
           '\n';
  }

 private:
  std::filesystem::path root_ =
      std::filesystem::temp_directory_path() / ("tracerd-cgroup-" + std::to_string(getpid()));
};

TEST_F(CgroupTest, InVersion2TheTightestLimitMayBeAnAncestors) {
  Write("v2/pod/cpu.max", "150000 100000\n");
  Write("v2/pod/cpu.stat", "usage_usec 9\nnr_periods 40\nnr_throttled 30\nthrottled_usec 7\n");
  Write("v2/pod/memory.max", "max\n");
  Write("v2/pod/job/cpu.max", "max 100000\n");
  Write("v2/pod/job/memory.max", "1073741824\n");
  Write("v2/pod/job/task/cpu.max", "400000 100000\n");
  const Cgroups groups(Mount("/", "v2", "cgroup2 cgroup2 rw"), "0::/pod/job/task\n");

  const CpuQuota quota = groups.ReadCpuQuota().value_or(CpuQuota{});
  EXPECT_EQ(quota.cores, 1.5);
  EXPECT_EQ(quota.periods, 40);
  EXPECT_EQ(quota.throttled_periods, 30);
  EXPECT_EQ(groups.ReadMemoryLimit(), 1U << 30);
}

TEST_F(CgroupTest, InVersion1AContainerSeesItsOwnGroupAsTheRoot) {
  Write("cpu/cpu.cfs_quota_us", "25000\n");
  Write("cpu/cpu.cfs_period_us", "50000\n");
  Write("memory/memory.limit_in_bytes", "9223372036854771712\n");
  Write("unified/cpu.max", "1000 100000\n");
  const Cgroups groups(Mount("/", "unified", "cgroup2 cgroup2 rw") +
                           Mount("/", "set", "cgroup cgroup rw,cpuset") +
                           Mount("/docker/a", "cpu", "cgroup cgroup rw,cpu,cpuacct") +
                           Mount("/docker/a", "memory", "cgroup cgroup rw,memory"),
                       "5:cpuset:/\n4:memory:/docker/a\n3:cpu,cpuacct:/docker/a\n0::/\n");

  EXPECT_EQ(groups.ReadCpuQuota().value_or(CpuQuota{}).cores, 0.5);
  EXPECT_EQ(groups.ReadMemoryLimit(), std::nullopt);
}

TEST_F(CgroupTest, AGroupOutsideOurViewHasNoKnownLimit) {
  Write("v2/cpu.max", "1000 100000\n");
  for (const char* memberships : {"0::/../other\n", "", "nonsense"})
    EXPECT_FALSE(Cgroups(Mount("/", "v2", "cgroup2 cgroup2 rw"), memberships).ReadCpuQuota())
        << memberships;
}

TEST(WaitTest, TheKernelsFunctionSaysWhatAThreadWaitsFor) {
  using enum model::Wait;
  for (const auto& [function, wait] : {std::pair("futex_wait_queue_me", kLock),
                                       {"hrtimer_nanosleep", kSleep},
                                       {"poll_schedule_timeout.constprop.0", kPoll},
                                       {"anon_pipe_read", kPipe},
                                       {"sk_wait_data", kSocket},
                                       {"do_wait", kChild},
                                       {"folio_wait_bit_common", kFile},
                                       {"rpc_wait_bit_killable", kFile},
                                       {"0", kUnknown}}) {
    EXPECT_EQ(proc::WaitIn('S', function), wait) << function;
  }
  EXPECT_EQ(proc::WaitIn('R', "futex_wait"), kNone);
  EXPECT_EQ(proc::WaitIn('T', "0"), kStopped);
}

}  // namespace
}  // namespace tracerd::probes
