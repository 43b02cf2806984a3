#include "trace/model/roles.h"

#include <gtest/gtest.h>

#include "trace/model/code_roles.h"

namespace tracerd::model {
namespace {

Meaning Of(EventKind kind, const std::string& name) { return Meanings().Of(kind, 1, name); }

TEST(RolesTest, EveryRoleHasItsOwnName) {
  for (size_t i = 1; i < kRoles; ++i)
    EXPECT_EQ(RoleNamed(RoleName(static_cast<Role>(i))), static_cast<Role>(i));
  EXPECT_EQ(RoleName(Role::kCollectiveWait), "collective_wait");
  EXPECT_EQ(RoleName(Role::kKernelStatistics), "kernel_statistics");
}

TEST(RolesTest, CommunicationKernelsHaveTheirBackendAndKind) {
  struct Case {
    const char* name;
    Backend backend;
    CollectiveKind kind;
  };
  for (const auto& [name, backend, kind] : {
           Case{"ncclDevKernel_ReduceScatter_Sum_bf16_RING_LL(ncclDevComm*)", Backend::kNccl,
                CollectiveKind::kReduceScatter},
           Case{"void deep_ep::intranode::notify_combine<8>(void**)", Backend::kDeepEp,
                CollectiveKind::kAllToAll},
           Case{"void vllm::cross_device_reduce_2stage<__half, 4>(RankData*)", Backend::kCustom,
                CollectiveKind::kAllReduce},
           Case{"multimem_all_gather_kernel", Backend::kCustom, CollectiveKind::kAllGather},
       }) {
    const Meaning meaning = Of(EventKind::kKernel, name);
    EXPECT_EQ(meaning.role, Role::kCollective) << name;
    EXPECT_EQ(meaning.backend, backend) << name;
    EXPECT_EQ(meaning.collective, kind) << name;
  }
}

TEST(RolesTest, KernelsThatMoveNothingBetweenRanksAreNoCollectives) {
  for (const char* name :
       {"void at::native::reduce_kernel<512, 1>(ReduceOp)", "void gemm<AllReduceEpilogue>()",
        "void deep_ep::layout::get_dispatch_layout<256>(long const*)", "moe_dispatch_kernel"}) {
    EXPECT_EQ(Of(EventKind::kKernel, name).role, Role::kNone) << name;
  }
}

TEST(RolesTest, OneNameMeansWhatItDoesForEachKindOfEvent) {
  Meanings meanings;
  EXPECT_EQ(meanings.Of(EventKind::kKernel, 1, "my_allreduce").role, Role::kCollective);
  EXPECT_EQ(meanings.Of(EventKind::kSpan, 1, "my_allreduce").role, Role::kNone);
  EXPECT_EQ(meanings.Of(EventKind::kSample, 2, "blocked").role, Role::kBlocked);
  EXPECT_EQ(meanings.Of(EventKind::kSpan, 2, "blocked").role, Role::kNone);
}

TEST(RolesTest, PollsAreNotWaits) {
  EXPECT_EQ(Of(EventKind::kRuntimeCall, "cudaEventQuery").role, Role::kPoll);
  EXPECT_EQ(Of(EventKind::kDriverCall, "cuStreamSynchronize").role, Role::kSynchronize);
}

TEST(RolesTest, DeclarationComesBeforeTheTableAndBeforeWhatWasKnown) {
  Meanings meanings;
  EXPECT_EQ(meanings.Of(EventKind::kSpan, 1, "next batch").role, Role::kNone);
  meanings.Declare({{"next batch", {"loader_wait", ""}},
                    {"aten::view", {"poll", ""}},
                    {"aten::t", {"a role of a later version", ""}}});
  EXPECT_EQ(meanings.Of(EventKind::kSpan, 1, "next batch").role, Role::kLoaderWait);
  EXPECT_EQ(meanings.Of(EventKind::kOp, 2, "aten::view").role, Role::kPoll);
  EXPECT_EQ(meanings.Of(EventKind::kOp, 3, "aten::t").role, Role::kView);
}

TEST(RolesTest, SideWorkIsToldByTheStartOfAWord) {
  for (const char* name :
       {"evaluate", "run_validation", "saveModel", "doEval", "write checkpoint"}) {
    EXPECT_TRUE(NamesSideWork(name)) << name;
  }
  for (const char* name : {"retrieval_step", "invalidate", "compiled_train_step", "train"}) {
    EXPECT_FALSE(NamesSideWork(name)) << name;
  }
}

}  // namespace
}  // namespace tracerd::model
