#include "daemon/agents/recording.h"

#include <gmock/gmock.h>
#include <spawn.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <bit>
#include <chrono>
#include <csignal>
#include <thread>

#include "probes/process_reader.h"
#include "tests/trace/test_trace.h"
#include "trace/model/source_names.h"

namespace tracerd::agents {
namespace {

using testing::Contains;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

// A Python that has never heard of tracerd, and waits inside a function.
class PythonChild {
 public:
  PythonChild() {
    std::array<int, 2> ends{};
    if (pipe(ends.data()) != 0) std::abort();
    const UniqueFd from_child(ends[0]);
    UniqueFd to_us(ends[1]);
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, to_us.get(), STDOUT_FILENO);
    const std::array<const char*, 6> arguments = {
        "python3",
        "-I",
        "-S",
        "-c",
        "import os, time\ndef wait_here():\n  os.write(1, b'!')\n  time.sleep(120)\nwait_here()",
        nullptr};
    if (posix_spawnp(&pid_, arguments[0], &actions, nullptr,
                     const_cast<char* const*>(arguments.data()), environ) != 0) {
      std::abort();
    }
    posix_spawn_file_actions_destroy(&actions);
    to_us = UniqueFd();
    char ready = 0;
    EXPECT_EQ(read(from_child.get(), &ready, 1), 1);
  }
  PythonChild(const PythonChild&) = delete;
  PythonChild& operator=(const PythonChild&) = delete;
  ~PythonChild() {
    kill(pid_, SIGKILL);
    waitpid(pid_, nullptr, 0);
  }

  pid_t pid() const { return pid_; }

 private:
  pid_t pid_ = 0;
};

TEST(RecordingTest, ProcessWithoutAnAgentIsRecordedByProbesAlone) {
  const PythonChild child;
  TracedProcess process(Identify(child.pid()).value(),
                        probes::OpenSampleTarget(child.pid(), true).value());
  decode::HostClock clock;
  clock.Update();
  TestTrace builder;
  Recording recording(process, {.capture = 1, .sources = kSourceOps | kSourceSamples}, builder,
                      clock, clock.epoch_offset(), 100);
  const uint32_t index = recording.index_in_trace();
  EXPECT_TRUE(recording.has_opened() && process.HasAppliedSchedule());
  while (builder.processes()[index].samples < 3) {
    std::this_thread::sleep_for(std::chrono::milliseconds(5));
    process.Drain(clock);
  }
  recording.Finish();

  store::Trace trace = builder.Finish();
  std::vector<std::string> functions;
  for (size_t block = 0; block < trace.blocks().size(); ++block) {
    for (const model::Event& event : trace.ReadEvents(block).events) {
      if (event.kind == model::EventKind::kSample)
        functions.push_back(trace.strings()[trace.frames()[event.stack].function]);
    }
  }
  EXPECT_THAT(functions, Contains("wait_here"));
  const model::Process& recorded = trace.processes()[index];
  EXPECT_EQ(recorded.pid, child.pid());
  EXPECT_EQ(recorded.parent_pid, getpid());
  EXPECT_THAT(recorded.command, HasSubstr("-I -S -c import os"));
  EXPECT_THAT(recorded.notes.at("agent"), HasSubstr("only its samples"));
  ASSERT_FALSE(trace.CoverageOf(index, "samples").empty());
  EXPECT_LE(trace.CoverageOf(index, "samples").back().end, recorded.end);
  EXPECT_THAT(trace.CoverageOf(index, "spans"), IsEmpty());
  EXPECT_THAT(trace.CoverageOf(index, "ops"), IsEmpty());
}

// Plays an agent's header, with stamps that are small times.
class CoverageTest : public testing::Test {
 protected:
  void Attach(uint16_t minor) {
    void* memory = mmap(nullptr, sizeof(abi::Region), PROT_READ | PROT_WRITE,
                        MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    ASSERT_NE(memory, MAP_FAILED);
    MappedRegion region{{memory, [](void* it) { munmap(it, sizeof(abi::Region)); }},
                        decode::RegionView(memory)};
    header_ = &region.view.header();
    header_->windows[0].capture = 1;
    clock_.Update();
    abi::Hello hello;
    hello.version.minor = minor;
    hello.epoch_offset_ns = clock_.epoch_offset();
    process_.emplace(UniqueFd(), ucred{}, hello, std::move(region), UniqueFd());
    recording_.emplace(*process_, abi::Window{.capture = 1, .sources = model::kDefaultSources},
                       trace_, clock_, 0, 0);
  }

  abi::SourceSwitch& SwitchOf(SourceSet source) {
    return header_->switches[std::countr_zero(source)];
  }

  std::vector<model::Interval> DrainAndGet(const std::string& source) {
    process_->Drain(clock_);
    return trace_.processes()[recording_->index_in_trace()].coverage.at(source);
  }

  TestTrace trace_;
  decode::HostClock clock_;
  abi::Header* header_ = nullptr;
  std::optional<TracedProcess> process_;
  std::optional<Recording> recording_;
};

TEST_F(CoverageTest, SourceThatStopsAndStartsAgainHasAnIntervalForEachTime) {
  Attach(1);
  SwitchOf(kSourceGpu).on = 50;
  header_->windows[0].opened = 100;
  DrainAndGet("gpu");
  SwitchOf(kSourceGpu).off = 200;
  DrainAndGet("gpu");
  SwitchOf(kSourceGpu).on = 300;
  header_->windows[0].closed = 400;
  EXPECT_THAT(DrainAndGet("gpu"),
              ElementsAre(model::Interval{100, 200}, model::Interval{300, 400}));
  EXPECT_THAT(DrainAndGet("spans"), ElementsAre(model::Interval{100, 400}));
}

TEST_F(CoverageTest, StacksNeedTheAdapterThoughPythonIsReady) {
  Attach(1);
  SwitchOf(kSourceStacks).on = 50;
  header_->windows[0].opened = 100;
  EXPECT_THAT(DrainAndGet("stacks"), IsEmpty());
  SwitchOf(kSourceOps).on = 150;
  header_->windows[0].closed = 400;
  EXPECT_THAT(DrainAndGet("stacks"), ElementsAre(model::Interval{150, 400}));
}

TEST_F(CoverageTest, SlotThatAnEarlierDaemonLeftDoesNotCount) {
  Attach(1);
  header_->windows[0].opened = 100;
  DrainAndGet("spans");
  header_->windows[0].opened = 300;
  header_->windows[0].closed = 400;
  EXPECT_THAT(DrainAndGet("spans"), ElementsAre(model::Interval{300, 400}));
}

TEST_F(CoverageTest, AgentWithoutSwitchesCoversWhatItHasNoNoteOn) {
  Attach(0);
  header_->source_notes[std::countr_zero(kSourceGpu)] = 1;
  header_->windows[0].opened = 100;
  header_->windows[0].closed = 400;
  EXPECT_THAT(DrainAndGet("ops"), ElementsAre(model::Interval{100, 400}));
  EXPECT_THAT(DrainAndGet("gpu"), IsEmpty());
}

TEST(DeclarationTest, EveryRoleThatAJobMayStateIsOneThatReadersKnow) {
  for (const char* role : abi::kDeclarableRoles) EXPECT_TRUE(model::RoleNamed(role)) << role;
}

}  // namespace
}  // namespace tracerd::agents
