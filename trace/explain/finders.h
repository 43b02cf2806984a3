// The kinds of finding. Each is a file in findings/, and a line in the table below.
#pragma once

#include <array>
#include <string_view>

#include "trace/explain/job.h"

namespace tracerd {

// Each appends what it finds, and sees what those before it in the table found.
void FindDeath(const Job& job, Findings& findings);
void FindHang(const Job& job, Findings& findings);
void FindMemoryGrowth(const Runner& runner, Findings& findings);
void FindStraggler(const Job& job, Findings& findings);
void FindSlowRequests(const Job& job, Findings& findings);
void FindThrottling(const Runner& runner, Findings& findings);
void FindInputStalls(const Runner& runner, Findings& findings);
void FindCollections(const Runner& runner, Findings& findings);
void FindRecompilation(const Runner& runner, Findings& findings);
void FindExposedCommunication(const Job& job, Findings& findings);
void FindSynchronisation(const Runner& runner, Findings& findings);
void FindLaunchBound(const Runner& runner, Findings& findings);
void FindGpuIdle(const Runner& runner, Findings& findings);
void FindLayoutConversions(const Runner& runner, Findings& findings);
void FindDominantOp(const Runner& runner, Findings& findings);
void FindSlowPython(const Runner& runner, Findings& findings);
void FindSlowSteps(const Job& job, Findings& findings);

template <void (*kFind)(const Runner&, Findings&)>
void InEachRunner(const Job& job, Findings& findings) {
  for (const Runner& runner : job.runners) kFind(runner, findings);
}

struct Finder {
  std::string_view kind;  // scripts rely on it
  void (*find)(const Job&, Findings&);
};

inline constexpr std::array kFinders = {
    Finder{"death", FindDeath},
    Finder{"hang", FindHang},
    Finder{"memory_growth", InEachRunner<FindMemoryGrowth>},
    Finder{"straggler", FindStraggler},
    Finder{"slow_request", FindSlowRequests},
    Finder{"throttling", InEachRunner<FindThrottling>},
    Finder{"input", InEachRunner<FindInputStalls>},
    Finder{"gc", InEachRunner<FindCollections>},
    Finder{"recompilation", InEachRunner<FindRecompilation>},
    Finder{"communication", FindExposedCommunication},
    Finder{"sync", InEachRunner<FindSynchronisation>},
    Finder{"launch_bound", InEachRunner<FindLaunchBound>},
    Finder{"gpu_idle", InEachRunner<FindGpuIdle>},
    Finder{"layout", InEachRunner<FindLayoutConversions>},
    Finder{"dominant_op", InEachRunner<FindDominantOp>},
    Finder{"python", InEachRunner<FindSlowPython>},
    Finder{"slow_step", FindSlowSteps},
};

// A cause that takes less of the judged time is no finding.
inline constexpr double kNotableShare = 0.05;
// The same for causes that healthy jobs have too.
inline constexpr double kLargeShare = 0.10;
// After warm-up.
inline constexpr uint64_t kFewestStepsForGrowth = 5;

}  // namespace tracerd
