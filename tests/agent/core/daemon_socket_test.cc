#include "agent/core/daemon_socket.h"

#include <gtest/gtest.h>

namespace tracerd::agent {
namespace {

constexpr size_t kAppendedBytes = 512;

struct NewerSchedule {
  abi::Schedule known{.serial = 7, .count = 1, .size = sizeof(abi::Schedule) + kAppendedBytes};
  std::array<char, kAppendedBytes> appended{};
};

class DaemonSocketTest : public testing::Test {
 protected:
  // What the agent makes of the first `bytes` of a newer daemon's schedule.
  bool Receive(size_t bytes) {
    std::array<int, 2> ends{};
    EXPECT_EQ(socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends.data()), 0);
    const NewerSchedule newer;
    send(ends[0], &newer, bytes, 0);
    close(ends[0]);
    GuestFd socket(ends[1]);
    const bool is_taken = ReceiveSchedule(socket, schedule_);
    socket.Close();
    return is_taken;
  }

  abi::Schedule schedule_;
};

TEST_F(DaemonSocketTest, LongerScheduleOfANewerDaemonIsTaken) {
  ASSERT_TRUE(Receive(sizeof(NewerSchedule)));
  EXPECT_EQ(schedule_.serial, 7U);
  EXPECT_EQ(schedule_.count, 1U);
}

TEST_F(DaemonSocketTest, ScheduleShorterThanItSaysEndsTheConnection) {
  for (const size_t bytes : {size_t{8}, sizeof(abi::Schedule), sizeof(NewerSchedule) - 1})
    EXPECT_FALSE(Receive(bytes)) << bytes;
}

}  // namespace
}  // namespace tracerd::agent
