// The kinds of finding. Each is a file in findings/, and a line in the table below.
#pragma once

#include <array>
#include <string_view>

#include "trace/explain/finding.h"
#include "trace/job/job.h"

namespace tracerd::explain {

// Each appends what it finds, and sees what those before it in the table found.
void FindDeath(const job::Job& job, Findings& findings);
void FindStuckRequests(const job::Job& job, Findings& findings);
void FindServerFaults(const job::Job& job, Findings& findings);
void FindHang(const job::Job& job, Findings& findings);
void FindGpuFault(const job::Job& job, Findings& findings);
void FindMemoryGrowth(const job::RankProfile& profile, Findings& findings);
void FindResidentGrowth(const job::RankProfile& profile, Findings& findings);
void FindStraggler(const job::Job& job, Findings& findings);
void FindSlowRequests(const job::Job& job, Findings& findings);
void FindThrottling(const job::RankProfile& profile, Findings& findings);
void FindMachineDelays(const job::Job& job, Findings& findings);
void FindGilContention(const job::RankProfile& profile, Findings& findings);
void FindAnomalyMode(const job::RankProfile& profile, Findings& findings);
void FindRecomputation(const job::RankProfile& profile, Findings& findings);
void FindUnusedGradients(const job::RankProfile& profile, Findings& findings);
void FindGraphBreaks(const job::RankProfile& profile, Findings& findings);
void FindUnfusedOptimizer(const job::RankProfile& profile, Findings& findings);
void FindSmallOps(const job::RankProfile& profile, Findings& findings);
void FindCostlyEvaluation(const job::RankProfile& profile, Findings& findings);
void FindSlowStartUp(const job::RankProfile& profile, Findings& findings);
void FindSlowEnding(const job::RankProfile& profile, Findings& findings);
void FindSlowdown(const job::RankProfile& profile, Findings& findings);
void FindInputStalls(const job::RankProfile& profile, Findings& findings);
void FindGarbageCollection(const job::RankProfile& profile, Findings& findings);
void FindRecompilation(const job::RankProfile& profile, Findings& findings);
void FindExposedCommunication(const job::Job& job, Findings& findings);
void FindSynchronisation(const job::RankProfile& profile, Findings& findings);
void FindLaunchBound(const job::RankProfile& profile, Findings& findings);
void FindGpuIdle(const job::RankProfile& profile, Findings& findings);
void FindLayoutConversions(const job::RankProfile& profile, Findings& findings);
void FindExposedCopies(const job::RankProfile& profile, Findings& findings);
void FindPlainFp32(const job::Job& job, Findings& findings);
void FindUnalignedShapes(const job::Job& job, Findings& findings);
void FindUnfusedAttention(const job::Job& job, Findings& findings);
void FindFusibleChains(const job::Job& job, Findings& findings);
void FindDominantOp(const job::RankProfile& profile, Findings& findings);
void FindSlowPython(const job::RankProfile& profile, Findings& findings);
void FindSlowSteps(const job::Job& job, Findings& findings);

template <void (*kFind)(const job::RankProfile&, Findings&)>
void InEachRank(const job::Job& job, Findings& findings) {
  for (const job::RankProfile& profile : job.profiles) {
    if (profile.judged_steps != 0) kFind(profile, findings);
  }
}

// A server's steps hold its idle time, so most of what is found in steps does not hold for it.
enum class Reach : uint8_t { kSteps, kGpuServersToo, kAnyJob };

struct Finder {
  std::string_view kind;  // scripts rely on it
  void (*find)(const job::Job&, Findings&);
  Reach reach = Reach::kSteps;
};

inline constexpr std::array kFinders = {
    Finder{"death", FindDeath, Reach::kAnyJob},
    Finder{"hang", FindStuckRequests, Reach::kAnyJob},
    Finder{"hang", FindHang, Reach::kAnyJob},
    Finder{"slow_request", FindServerFaults, Reach::kAnyJob},
    Finder{"gpu_fault", FindGpuFault, Reach::kAnyJob},
    Finder{"memory_growth", InEachRank<FindMemoryGrowth>, Reach::kAnyJob},
    Finder{"memory_growth", InEachRank<FindResidentGrowth>, Reach::kAnyJob},
    Finder{"straggler", FindStraggler},
    Finder{"slow_request", FindSlowRequests},
    Finder{"throttling", InEachRank<FindThrottling>, Reach::kGpuServersToo},
    Finder{"busy_cores", FindMachineDelays},
    Finder{"gil", InEachRank<FindGilContention>},
    Finder{"input", InEachRank<FindInputStalls>},
    Finder{"gc", InEachRank<FindGarbageCollection>},
    Finder{"recompilation", InEachRank<FindRecompilation>},
    Finder{"graph_breaks", InEachRank<FindGraphBreaks>},
    Finder{"anomaly_mode", InEachRank<FindAnomalyMode>},
    Finder{"recomputation", InEachRank<FindRecomputation>},
    Finder{"unused_gradients", InEachRank<FindUnusedGradients>},
    Finder{"evaluation", InEachRank<FindCostlyEvaluation>},
    Finder{"communication", FindExposedCommunication},
    Finder{"sync", InEachRank<FindSynchronisation>, Reach::kGpuServersToo},
    Finder{"launch_bound", InEachRank<FindLaunchBound>, Reach::kGpuServersToo},
    Finder{"gpu_idle", InEachRank<FindGpuIdle>},
    Finder{"layout", InEachRank<FindLayoutConversions>},
    Finder{"copies", InEachRank<FindExposedCopies>, Reach::kGpuServersToo},
    Finder{"fp32", FindPlainFp32, Reach::kGpuServersToo},
    Finder{"unaligned_shapes", FindUnalignedShapes, Reach::kGpuServersToo},
    Finder{"unfused_attention", FindUnfusedAttention, Reach::kGpuServersToo},
    Finder{"unfused_kernels", FindFusibleChains, Reach::kGpuServersToo},
    Finder{"dominant_op", InEachRank<FindDominantOp>},
    Finder{"unfused_optimizer", InEachRank<FindUnfusedOptimizer>},
    Finder{"small_ops", InEachRank<FindSmallOps>},
    Finder{"python", InEachRank<FindSlowPython>},
    Finder{"start_up", InEachRank<FindSlowStartUp>},
    Finder{"ending", InEachRank<FindSlowEnding>},
    Finder{"slowdown", InEachRank<FindSlowdown>},
    Finder{"slow_step", FindSlowSteps},
};

// A cause that takes less of the judged time is no finding.
inline constexpr double kNotableShare = 0.05;
// The least share that is reported for causes that healthy jobs have too.
inline constexpr double kLargeShare = 0.10;
// After warm-up.
inline constexpr uint64_t kFewestStepsForGrowth = 5;

}  // namespace tracerd::explain
