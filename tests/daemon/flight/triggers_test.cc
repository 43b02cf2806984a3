#include "daemon/flight/triggers.h"

#include <gtest/gtest.h>
#include <sys/mman.h>
#include <unistd.h>

#include <csignal>
#include <list>

#include "tests/daemon/flight/vitals_feed.h"

namespace tracerd::flight {
namespace {

constexpr int64_t kUsualStep = 100 * kMs;
// Four seconds, and twice the time of four usual steps.
constexpr int64_t kFollowUpPatience = 4800 * kMs;

agents::MappedRegion EmptyRegion() {
  void* memory = mmap(nullptr, sizeof(abi::Region), PROT_READ | PROT_WRITE,
                      MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (memory == MAP_FAILED) std::abort();
  return {{memory, [](void* it) { munmap(it, sizeof(abi::Region)); }}, decode::RegionView(memory)};
}

struct Who {
  int32_t pid = 0;
  int32_t rank = -1;
  int32_t parent = 0;
  // The kernel's word. With 0 the daemon believes the hello, and asks the kernel about no process.
  int32_t real_pid = 0;
};

struct Member : VitalsFeed {
  Member(FlightLog& its_log, agents::TracedProcess& its_process, abi::Header& its_header)
      : VitalsFeed(its_log.vitals(), its_process.identity().own_pid),
        log(its_log),
        process(its_process),
        header(its_header) {}

  void Killed(int signal, int64_t now) {
    v1::ProcessExit exit;
    exit.set_signal(signal);
    log.Detach(now);
    log.SetExit(exit);
  }

  // `is_orderly` is false for _exit.
  void Exits(int code, int64_t now, bool is_orderly = true) {
    if (is_orderly) header.exit_code = abi::kExited | code;
    v1::ProcessExit exit;
    exit.set_code(code);
    log.Detach(now);
    log.SetExit(exit);
  }

  FlightLog& log;
  agents::TracedProcess& process;
  abi::Header& header;
};

class TriggersTest : public testing::Test {
 protected:
  Member& Attach(const Who& who, int64_t now = kStart) {
    abi::Hello hello;
    hello.pid = who.pid;
    hello.rank = who.rank;
    hello.parent_pid = who.parent;
    agents::MappedRegion region = EmptyRegion();
    abi::Header& header = region.view.header();
    agents::TracedProcess& process = processes_.emplace_back(UniqueFd(), ucred{who.real_pid, 0, 0},
                                                             hello, std::move(region), UniqueFd());
    return members_.emplace_back(logs_.emplace_back(process, settings_, clock_, 0, now), process,
                                 header);
  }

  // One that has taken steps 0 to 20, the last of which ended at kTrained.
  Member& AttachTrained(const Who& who) {
    Member& member = Attach(who);
    member.Train(kStart, 20, kUsualStep);
    return member;
  }

  static std::string TextOf(const std::optional<Incident>& incident) {
    return incident ? incident->trigger + ": " + incident->reason : "";
  }

  std::string Check(int64_t now) { return TextOf(triggers_.Check(logs_, now)); }
  std::string Conclude(int64_t now) { return TextOf(triggers_.Conclude(logs_, now)); }

  // What is saved at `time`, provided that nothing is a nanosecond before.
  std::string FirstAt(int64_t time) {
    const std::string early = Check(time - 1);
    return early.empty() ? Check(time) : "too early, " + early;
  }

  // What is saved of all that is known at `now`, once any wait for its aftermath is over.
  std::string Saved(int64_t now) {
    const std::string at_once = Check(now);
    return at_once.empty() && triggers_.is_waiting() ? Check(now + kFollowUpPatience) : at_once;
  }

  // Takes usual steps, and then one of that duration which ends at `end`.
  std::string SavedOfStep(Member& member, int64_t duration, int64_t end) {
    member.Train(end - duration - 10 * kUsualStep, 10, kUsualStep);
    member.log.vitals().TakeOutlier();  // the time that the test skipped
    member.StepAt(end);
    return Saved(end).substr(0, 4);
  }

  static constexpr int64_t kTrained = kStart + 20 * kUsualStep;

  runtime::FlightSettings settings_ = DefaultSettings();
  decode::HostClock clock_;
  std::list<agents::TracedProcess> processes_;
  JobTriggers::Logs logs_;
  std::list<Member> members_;
  JobTriggers triggers_{settings_, /*has_supervisor=*/false};
};

using HangTriggerTest = TriggersTest;
using SlowTriggerTest = TriggersTest;
using DeathTriggerTest = TriggersTest;

constexpr const char* kHangOfFiveMinutes = "hang: the job made no progress for 300.00 s";

TEST_F(HangTriggerTest, StalledJobIsSavedAtHangAfterAndOnlyOnce) {
  AttachTrained({.pid = 10});
  EXPECT_EQ(FirstAt(kTrained + 5 * kMinute), kHangOfFiveMinutes);
  EXPECT_EQ(Check(kTrained + 600 * kMinute), "");
}

TEST_F(HangTriggerTest, HangAfterOfZeroSavesNoHang) {
  settings_.hang_after = 0;
  AttachTrained({.pid = 10});
  EXPECT_EQ(Saved(kTrained + 600 * kMinute), "");
}

TEST_F(HangTriggerTest, JobWithLongStepsGetsTwoOfThem) {
  const int64_t last = Attach({.pid = 10}).Train(kStart, 3, 4 * kMinute);
  EXPECT_EQ(FirstAt(last + 8 * kMinute), "hang: the job made no progress for 480.00 s");
}

TEST_F(HangTriggerTest, JobHangsFromTheLastProgressOfAnyRank) {
  AttachTrained({.pid = 10, .rank = 0});
  AttachTrained({.pid = 11, .rank = 1})
      .AddEvent(model::EventKind::kOp, "aten::mm", kTrained + kMinute);
  EXPECT_EQ(FirstAt(kTrained + 6 * kMinute), kHangOfFiveMinutes);
}

TEST_F(HangTriggerTest, SpanOfSideWorkOnOneRankGivesTheJobTenTimesAsLong) {
  AttachTrained({.pid = 10, .rank = 0}).OpenSpan("checkpoint", kTrained);
  AttachTrained({.pid = 11, .rank = 1}).Waits(InAllReduce(), kTrained, kTrained + kSec);
  EXPECT_EQ(FirstAt(kTrained + 50 * kMinute), "hang: the job made no progress for 3000.00 s");
}

TEST_F(HangTriggerTest, TimeAtSideWorkDoesNotCountOnceItIsOver) {
  Member& job = AttachTrained({.pid = 10});
  const int64_t saved = kTrained + 40 * kMinute;
  job.Waits({UserFrame("save_checkpoint")}, kTrained, saved - kSec * 3);
  EXPECT_EQ(Check(saved - kSec * 3), "");
  job.Waits({UserFrame("rest")}, saved - kSec * 3, saved);
  EXPECT_EQ(FirstAt(saved + 5 * kMinute), kHangOfFiveMinutes);
}

TEST_F(HangTriggerTest, IdleServerNeverHangsButOneStuckInARequestDoes) {
  Member& server = Attach({.pid = 10});
  const int64_t next_day = server.Serve(kStart, 20, 40 * kMs) + 1440 * kMinute;
  server.Waits(InSelect(), kStart, next_day);
  EXPECT_EQ(Saved(next_day), "");
  server.UseThread(11);
  server.OpenSpan("request 20", next_day);
  EXPECT_EQ(FirstAt(next_day + 5 * kMinute), kHangOfFiveMinutes);
}

TEST_F(HangTriggerTest, BusyLauncherDoesNotHideItsRanksHang) {
  Attach({.pid = 9}).AddSpans({{"heartbeat", kStart, kTrained + 4 * kMinute}});
  AttachTrained({.pid = 10, .rank = 0, .parent = 9});
  EXPECT_EQ(FirstAt(kTrained + 5 * kMinute), kHangOfFiveMinutes);
}

TEST_F(HangTriggerTest, BusyWorkerIsProgressOfTheJobThatWaitsForIt) {
  AttachTrained({.pid = 10});
  Attach({.pid = 11, .parent = 10}).AddSpans({{"decode", kStart, kTrained + 4 * kMinute}});
  EXPECT_EQ(FirstAt(kTrained + 9 * kMinute), kHangOfFiveMinutes);
}

TEST_F(HangTriggerTest, JobThatHungBeforeItAttachedHangsFromThen) {
  Member& job = Attach({.pid = 10});
  job.header.step_rule = static_cast<uint32_t>(StepRule::kExplicit);
  job.log.Advance(kStart);
  EXPECT_EQ(FirstAt(kStart + 5 * kMinute), kHangOfFiveMinutes);
}

TEST_F(HangTriggerTest, JobThatRecoveredFromAPauseGetsTwiceAsLongAndThePauseIsNoSlowStep) {
  Member& job = AttachTrained({.pid = 10});
  EXPECT_EQ(Check(kTrained + 5 * kMinute), kHangOfFiveMinutes);
  const int64_t recovered = kTrained + 7 * kMinute;
  job.StepAt(recovered);
  EXPECT_EQ(Saved(recovered), "");
  EXPECT_EQ(FirstAt(recovered + 14 * kMinute), "hang: the job made no progress for 840.00 s");
}

TEST_F(HangTriggerTest, JobThatWasRestartedAfterAHangGetsNoLonger) {
  Member& first = AttachTrained({.pid = 10});
  EXPECT_EQ(Check(kTrained + 5 * kMinute), kHangOfFiveMinutes);
  const int64_t restart = kTrained + 60 * kMinute;
  first.Exits(0, restart);
  const int64_t last = Attach({.pid = 11}, restart).Train(restart, 20, kUsualStep);
  EXPECT_EQ(FirstAt(last + 5 * kMinute), kHangOfFiveMinutes);
}

TEST_F(HangTriggerTest, RankThatLeavesAHungJobMakesNoSecondHang) {
  AttachTrained({.pid = 10, .rank = 0});
  Member& last_to_move = AttachTrained({.pid = 11, .rank = 1});
  last_to_move.StepAt(kTrained + kUsualStep);
  EXPECT_EQ(FirstAt(kTrained + kUsualStep + 5 * kMinute), kHangOfFiveMinutes);
  last_to_move.Exits(0, kTrained + 6 * kMinute);
  EXPECT_EQ(Saved(kTrained + 60 * kMinute), "");
}

TEST_F(SlowTriggerTest, SlowStepWaitsForTheNextOnesButNotForEver) {
  AttachTrained({.pid = 10, .rank = 2}).StepAt(kTrained + 2 * kSec);
  EXPECT_EQ(Check(kTrained + 2 * kSec), "");
  EXPECT_EQ(FirstAt(kTrained + 2 * kSec + kFollowUpPatience),
            "slow: step 21 of rank 2 (pid 10) took 2.00 s, against 100.0 ms usually");
}

TEST_F(SlowTriggerTest, SlowStepIsSavedOnceEveryRankHasRecordedThreeMoreInFull) {
  const int64_t now = kTrained + 2 * kSec;
  AttachTrained({.pid = 10, .rank = 0}).StepAt(now);
  AttachTrained({.pid = 11, .rank = 1});
  for (Member& rank : members_) {
    EXPECT_EQ(Check(now), "");
    const abi::Window asked =
        rank.process.recordings().front()->agent_part()->WantedWindows().at(1);
    EXPECT_EQ(asked.skip_steps, 0);
    EXPECT_EQ(asked.steps, 3);
    abi::WindowSlot& answer = rank.header.windows[0];
    answer.capture = asked.capture;
    answer.opened = 1;
    answer.closed = 2;
    rank.process.Drain(clock_);
    rank.log.Advance(now);
  }
  EXPECT_EQ(Check(now), "slow: step 21 of rank 0 (pid 10) took 2.00 s, against 100.0 ms usually");
}

TEST_F(SlowTriggerTest, SlowRequestIsSavedAtOnce) {
  Member& server = Attach({.pid = 10});
  const int64_t now = server.Serve(kStart, 60, 8 * kMs);
  EXPECT_EQ(Saved(now), "");
  server.AddSpans({{"request 60", now, now + kSec}});
  EXPECT_EQ(Check(now + kSec),
            "slow: request 60 of process 10 took 1.00 s, against 8.0 ms usually");
}

TEST_F(SlowTriggerTest, WaitForAnotherRanksCheckpointIsNoSlowStep) {
  AttachTrained({.pid = 10, .rank = 0}).AddSpans({{"checkpoint", kTrained, kTrained + kSec}});
  AttachTrained({.pid = 11, .rank = 1}).StepAt(kTrained + 2 * kSec);
  EXPECT_EQ(Saved(kTrained + 2 * kSec), "");
}

TEST_F(SlowTriggerTest, IdleWorkerExcusesNoSlowStep) {
  AttachTrained({.pid = 10}).StepAt(kTrained + 2 * kSec);
  Attach({.pid = 11, .parent = 10}).Waits(InSelect(), kStart, kTrained + 2 * kSec);
  EXPECT_EQ(Saved(kTrained + 2 * kSec),
            "slow: step 21 of process 10 took 2.00 s, against 100.0 ms usually");
}

TEST_F(SlowTriggerTest, SoonAfterASlowStepOnlyOneTwiceAsSlowIsSaved) {
  Member& job = AttachTrained({.pid = 10});
  EXPECT_EQ(SavedOfStep(job, 2 * kSec, kStart + kMinute), "slow");
  EXPECT_EQ(SavedOfStep(job, 4 * kSec - 1, kStart + 2 * kMinute), "");
  EXPECT_EQ(SavedOfStep(job, 4 * kSec, kStart + 3 * kMinute), "slow");
}

TEST_F(SlowTriggerTest, PauseAfterASlowStepDoublesFromTenMinutesToADay) {
  Member& job = Attach({.pid = 10});
  int64_t now = job.Serve(kStart, 100, 8 * kMs) + kMinute;
  const auto saves_at = [&](int64_t end) {
    job.AddSpans({{"request 0", end - kSec, end}});
    return !Check(end).empty();
  };
  EXPECT_TRUE(saves_at(now));
  for (const int64_t minutes : {10, 20, 40, 80, 160, 320, 640, 1280, 1440, 1440}) {
    now += minutes * kMinute;
    EXPECT_FALSE(saves_at(now - 1)) << minutes;
    EXPECT_TRUE(saves_at(now)) << minutes;
  }
}

TEST_F(SlowTriggerTest, JobThatEndsRightAfterASlowStepIsStillSaved) {
  AttachTrained({.pid = 10}).StepAt(kTrained + kSec);
  EXPECT_EQ(Conclude(kTrained + kSec),
            "slow: step 21 of process 10 took 1.00 s, against 100.0 ms usually");
}

TEST_F(DeathTriggerTest, DeathOfAJobsOnlyProcessIsSavedAtOnceAndOnlyOnce) {
  AttachTrained({.pid = 10}).Killed(SIGSEGV, kTrained);
  EXPECT_EQ(Check(kTrained), "death: process 10 ended by SIGSEGV");
  EXPECT_EQ(Saved(kTrained + 60 * kMinute), "");
}

TEST_F(DeathTriggerTest, DeathWaitsTwoSecondsForThePeers) {
  AttachTrained({.pid = 10, .rank = 0});
  AttachTrained({.pid = 11, .rank = 1}).Killed(SIGKILL, kTrained);
  EXPECT_EQ(Check(kTrained), "");
  EXPECT_EQ(FirstAt(kTrained + 2 * kSec), "death: rank 1 (pid 11) ended by SIGKILL");
}

TEST_F(DeathTriggerTest, FirstDeathIsSavedAsSoonAsThePeersHaveFollowed) {
  Member& peer = AttachTrained({.pid = 10, .rank = 0});
  AttachTrained({.pid = 11, .rank = 1}).Killed(SIGKILL, kTrained);
  EXPECT_EQ(Check(kTrained), "");
  peer.Exits(1, kTrained + kMs);
  EXPECT_EQ(Check(kTrained + kMs), "death: rank 1 (pid 11) ended by SIGKILL");
}

TEST_F(DeathTriggerTest, UnderASupervisorADeathWaitsForItsLastSnapshot) {
  JobTriggers supervised(settings_, /*has_supervisor=*/true);
  AttachTrained({.pid = 10}).Killed(SIGABRT, kTrained);
  EXPECT_EQ(TextOf(supervised.Check(logs_, kTrained)), "");
  EXPECT_EQ(TextOf(supervised.Conclude(logs_, kTrained)), "death: process 10 ended by SIGABRT");
}

TEST_F(DeathTriggerTest, FurtherDeathsAreIgnoredForAMinute) {
  AttachTrained({.pid = 10}).Killed(SIGKILL, kTrained);
  EXPECT_EQ(Check(kTrained), "death: process 10 ended by SIGKILL");
  Attach({.pid = 11}, kTrained).Killed(SIGKILL, kTrained + kMinute - 1);
  EXPECT_EQ(Saved(kTrained + kMinute - 1), "");
  Attach({.pid = 12}, kTrained).Killed(SIGKILL, kTrained + kMinute);
  EXPECT_EQ(Check(kTrained + kMinute), "death: process 12 ended by SIGKILL");
}

TEST_F(DeathTriggerTest, WorkersCrashDoesNotHideItsParentsDeath) {
  Member& parent = AttachTrained({.pid = 10});
  Attach({.pid = 11, .parent = 10}).Killed(SIGSEGV, kTrained);
  EXPECT_EQ(Saved(kTrained), "death: process 11 ended by SIGSEGV");
  parent.Exits(1, kTrained + 5 * kSec);
  EXPECT_EQ(Check(kTrained + 5 * kSec), "death: process 10 ended with exit code 1");
}

TEST_F(DeathTriggerTest, DeathTakesThePlaceOfASlowStepThatWaits) {
  Member& job = AttachTrained({.pid = 10});
  job.StepAt(kTrained + kSec);
  EXPECT_EQ(Check(kTrained + kSec), "");
  job.Killed(SIGKILL, kTrained + 2 * kSec);
  EXPECT_EQ(Check(kTrained + 2 * kSec), "death: process 10 ended by SIGKILL");
}

TEST_F(DeathTriggerTest, SuddenExitInASpanIsADeathEvenWithCodeZero) {
  Member& job = AttachTrained({.pid = 10});
  job.OpenSpan("forward", kTrained);
  job.Exits(0, kTrained, /*is_orderly=*/false);
  EXPECT_EQ(Check(kTrained), "death: process 10 ended by _exit, with code 0");
}

TEST_F(DeathTriggerTest, UncaughtExceptionBeforeAnyStepIsADeath) {
  Member& job = Attach({.pid = 10});
  job.AddEvent(model::EventKind::kInstant, "uncaught KeyError", kStart, /*stack=*/1);
  job.Exits(1, kStart);
  EXPECT_EQ(Check(kStart), "death: process 10 ended with exit code 1");
}

TEST_F(DeathTriggerTest, OrdinaryEndsSaveNothing) {
  Member& parent = AttachTrained({.pid = 10});
  Attach({.pid = 11, .parent = 10}).Killed(SIGKILL, kTrained);
  Attach({.pid = 12, .parent = 10}).Exits(1, kTrained);
  Attach({.pid = 13, .parent = 10}).Exits(0, kTrained, /*is_orderly=*/false);
  AttachTrained({.pid = 14, .parent = 10}).Killed(SIGTERM, kTrained);
  Attach({.pid = 15}).Exits(3, kTrained);
  parent.Exits(0, kTrained);
  EXPECT_EQ(Saved(kTrained), "");
}

TEST_F(DeathTriggerTest, EndWithoutAnExitStatusIsJudgedAfterASecond) {
  // This process lives on, so the kernel has no status for it.
  FlightLog& log = AttachTrained({.pid = 10, .real_pid = getpid()}).log;
  log.Detach(kTrained);
  EXPECT_EQ(Check(log.process().end + kSec - 1), "");
  EXPECT_FALSE(triggers_.HasJudged(log));
  EXPECT_EQ(Check(log.process().end + kSec), "");
  EXPECT_TRUE(triggers_.HasJudged(log));
}

}  // namespace
}  // namespace tracerd::flight
