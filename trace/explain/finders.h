// The kinds of finding. Each is a file in findings/, and a line in the table below.
#pragma once

#include <array>
#include <string_view>

#include "trace/job/job.h"

namespace tracerd {

// Each appends what it finds, and sees what those before it in the table found.
void FindDeath(const Job& job, Findings& findings);
void FindHang(const Job& job, Findings& findings);
void FindMemoryGrowth(const RankProfile& profile, Findings& findings);
void FindStraggler(const Job& job, Findings& findings);
void FindSlowRequests(const Job& job, Findings& findings);
void FindThrottling(const RankProfile& profile, Findings& findings);
void FindInputStalls(const RankProfile& profile, Findings& findings);
void FindGarbageCollection(const RankProfile& profile, Findings& findings);
void FindRecompilation(const RankProfile& profile, Findings& findings);
void FindExposedCommunication(const Job& job, Findings& findings);
void FindSynchronisation(const RankProfile& profile, Findings& findings);
void FindLaunchBound(const RankProfile& profile, Findings& findings);
void FindGpuIdle(const RankProfile& profile, Findings& findings);
void FindLayoutConversions(const RankProfile& profile, Findings& findings);
void FindDominantOp(const RankProfile& profile, Findings& findings);
void FindSlowPython(const RankProfile& profile, Findings& findings);
void FindSlowSteps(const Job& job, Findings& findings);

template <void (*kFind)(const RankProfile&, Findings&)>
void InEachRank(const Job& job, Findings& findings) {
  for (const RankProfile& profile : job.profiles) kFind(profile, findings);
}

struct Finder {
  std::string_view kind;  // scripts rely on it
  void (*find)(const Job&, Findings&);
};

inline constexpr std::array kFinders = {
    Finder{"death", FindDeath},
    Finder{"hang", FindHang},
    Finder{"memory_growth", InEachRank<FindMemoryGrowth>},
    Finder{"straggler", FindStraggler},
    Finder{"slow_request", FindSlowRequests},
    Finder{"throttling", InEachRank<FindThrottling>},
    Finder{"input", InEachRank<FindInputStalls>},
    Finder{"gc", InEachRank<FindGarbageCollection>},
    Finder{"recompilation", InEachRank<FindRecompilation>},
    Finder{"communication", FindExposedCommunication},
    Finder{"sync", InEachRank<FindSynchronisation>},
    Finder{"launch_bound", InEachRank<FindLaunchBound>},
    Finder{"gpu_idle", InEachRank<FindGpuIdle>},
    Finder{"layout", InEachRank<FindLayoutConversions>},
    Finder{"dominant_op", InEachRank<FindDominantOp>},
    Finder{"python", InEachRank<FindSlowPython>},
    Finder{"slow_step", FindSlowSteps},
};

// A cause that takes less of the judged time is no finding.
inline constexpr double kNotableShare = 0.05;
// The least share that is reported for causes that healthy jobs have too.
inline constexpr double kLargeShare = 0.10;
// After warm-up.
inline constexpr uint64_t kFewestStepsForGrowth = 5;

}  // namespace tracerd
