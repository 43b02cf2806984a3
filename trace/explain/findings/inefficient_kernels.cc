// Kernels that keep the GPU busy, and do less than it could. What a change would save is an
// estimate, which the evidence states.
#include "base/statistics.h"
#include "trace/explain/finders.h"
#include "trace/explain/wording.h"

namespace tracerd::explain {
namespace {

constexpr size_t kMostLines = 3;
// Tensor cores have 8 to 16 times the peak of fp32, but real shapes get far less of theirs.
constexpr double kGainOfTensorCores = 3;
constexpr double kGainOfAlignment = 2;

// While the GPU mostly idles, faster kernels save nothing.
const job::RankProfile* BusyRankOf(const job::Job& job) {
  const job::RankProfile* profile = job.efficiency.profile;
  return profile != nullptr && profile->Matters(profile->causes.Sum(job::kGpuWork), 1.0 / 3)
             ? profile
             : nullptr;
}

// Kernels on several streams can add up to more than the time in which any ran.
Finding* AddIfLarge(const job::Efficiency& efficiency, int64_t saving, Findings& findings) {
  const job::RankProfile& profile = *efficiency.profile;
  saving = std::min(Scaled(saving, efficiency.share_in_steps), profile.causes[job::Cause::kKernel]);
  if (!profile.Matters(saving, kNotableShare)) return nullptr;
  Finding& finding = findings.emplace_back(FindingAbout(profile, job::AnyOf(job::Cause::kKernel)));
  finding.rank = std::nullopt;
  finding.cost = saving;
  finding.each = saving / static_cast<int64_t>(profile.judged_steps);
  return &finding;
}

// The ops with any of that time, the most first, and its sum.
std::pair<std::vector<job::OpWork>, int64_t> OpsWith(const job::Efficiency& efficiency,
                                                     int64_t job::OpWork::*time) {
  std::vector<job::OpWork> ops;
  int64_t sum = 0;
  for (const job::OpWork& op : efficiency.ops) {
    if (op.*time > 0) ops.push_back(op);
    sum += op.*time;
  }
  std::ranges::stable_sort(ops, std::greater(), time);
  ops.resize(std::min(ops.size(), kMostLines));
  return {ops, sum};
}

void ListOps(const job::Efficiency& efficiency, const std::vector<job::OpWork>& ops,
             int64_t job::OpWork::*time, double gain, Finding& finding) {
  finding.place = ops.front().place;
  for (const job::OpWork& op : ops) {
    std::string line =
        fmt::format("{} in {}{}{}{}", PerStep(*efficiency.profile, op.*time), op.name,
                    op.shapes.empty() ? "" : " of ", op.shapes, Clause("from", op.place));
    if (op.flops > 0) line += ", at " + FormatRate(op.FlopsASecond(), "FLOP");
    finding.evidence.push_back(std::move(line));
  }
  finding.evidence.push_back(
      fmt::format("the cost is an estimate, for kernels that become {:.0f} times as fast", gain));
}

// Sums them up, and lists the largest.
job::Fusible ListRuns(const job::RankProfile& profile, const std::vector<job::Fusible>& runs,
                      std::vector<std::string>& lines) {
  job::Fusible sum;
  for (const job::Fusible& each : runs) {
    sum.runs += each.runs;
    sum.kernels += each.kernels;
    sum.time += each.time;
    sum.saving += each.saving;
    if (lines.size() == kMostLines) continue;
    lines.push_back(fmt::format("{} around {}{}", PerStep(profile, each.time), each.name,
                                Clause("from", each.place)));
  }
  return sum;
}

}  // namespace

void FindPlainFp32(const job::Job& job, Findings& findings) {
  const job::RankProfile* profile = BusyRankOf(job);
  const auto [ops, time] = OpsWith(job.efficiency, &job::OpWork::in_plain_fp32);
  if (profile == nullptr || !profile->Matters(time, kLargeShare)) return;
  Finding* finding = AddIfLarge(job.efficiency, Scaled(time, 1 - 1 / kGainOfTensorCores), findings);
  if (finding == nullptr) return;
  finding->text = fmt::format(
      "matrix products and convolutions take {} in fp32, without tensor cores, most of all {}{}",
      PerStep(*profile, time), ops.front().name, Clause("from", ops.front().place));
  ListOps(job.efficiency, ops, &job::OpWork::in_plain_fp32, kGainOfTensorCores, *finding);
  const job::Peaks peaks = job::PeaksOf(job.efficiency.peaks.gpu);
  const bool is_known = peaks.FlopsIn(model::Precision::kHalf) > 0;
  finding->advice = is_known && peaks.FlopsIn(model::Precision::kTf32) == 0
                        ? "run the model under torch.autocast(\"cuda\", torch.float16), with a "
                          "GradScaler if it trains"
                        : "run the model under torch.autocast(\"cuda\", torch.bfloat16), or allow "
                          "TF32 with torch.set_float32_matmul_precision(\"high\")";
  if (!is_known)
    finding->doubt = "this GPU is not in tracerd's table, and may have no tensor cores";
}

void FindUnalignedShapes(const job::Job& job, Findings& findings) {
  constexpr double kFastEnough = 0.5;
  const job::RankProfile* profile = BusyRankOf(job);
  if (profile == nullptr) return;
  job::Efficiency slow = job.efficiency;
  std::erase_if(slow.ops, [&](const job::OpWork& op) {
    return std::max(job.efficiency.ShareOfFlops(op), job.efficiency.ShareOfBytes(op)) > kFastEnough;
  });
  const auto [ops, time] = OpsWith(slow, &job::OpWork::unaligned);
  Finding* finding = AddIfLarge(job.efficiency, Scaled(time, 1 - 1 / kGainOfAlignment), findings);
  if (finding == nullptr) return;
  finding->text =
      fmt::format("{} goes to matrix products whose sizes miss the tensor cores, most of all {}{}",
                  PerStep(*profile, time), ops.front().name, Clause("from", ops.front().place));
  ListOps(job.efficiency, ops, &job::OpWork::unaligned, kGainOfAlignment, *finding);
  finding->advice = "pad widths, channels and the vocabulary to a multiple of 8, or better of 64";
}

void FindUnfusedAttention(const job::Job& job, Findings& findings) {
  const job::RankProfile* profile = BusyRankOf(job);
  if (profile == nullptr) return;
  std::vector<std::string> lines;
  const job::Fusible sum = ListRuns(*profile, job.efficiency.attention, lines);
  Finding* finding = AddIfLarge(job.efficiency, sum.saving, findings);
  if (finding == nullptr) return;
  finding->place = job.efficiency.attention.front().place;
  finding->text = fmt::format("attention takes {} as separate products and a softmax{}",
                              PerStep(*profile, sum.time), Clause("at", finding->place));
  finding->evidence = std::move(lines);
  finding->evidence.emplace_back("the cost is that of the kernels between the two products");
  finding->advice = "call torch.nn.functional.scaled_dot_product_attention, which fuses them";
}

void FindFusibleChains(const job::Job& job, Findings& findings) {
  const job::RankProfile* profile = BusyRankOf(job);
  if (profile == nullptr) return;
  std::vector<std::string> lines;
  const job::Fusible sum = ListRuns(*profile, job.efficiency.chains, lines);
  if (!profile->Matters(sum.saving, kLargeShare)) return;
  Finding* finding = AddIfLarge(job.efficiency, sum.saving, findings);
  if (finding == nullptr) return;
  const job::Fusible& worst = job.efficiency.chains.front();
  finding->place = worst.place;
  finding->text = fmt::format(
      "chains of memory-bound kernels take {}, {:.1f} in a row on average, most of all around {}{}",
      PerStep(*profile, sum.time),
      Ratio(static_cast<int64_t>(sum.kernels), static_cast<int64_t>(sum.runs)), worst.name,
      Clause("from", worst.place));
  finding->evidence = std::move(lines);
  finding->evidence.emplace_back(
      "the cost is an estimate, for chains that take only as long as their longest kernel");
  finding->advice = "fuse them with torch.compile, or use an op that does them at once";
}

}  // namespace tracerd::explain
