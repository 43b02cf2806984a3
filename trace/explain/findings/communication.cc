// Collectives that no compute hides. Waiting for a rank is told from moving data, since a faster
// network helps only the second.
#include <algorithm>

#include "trace/explain/finders.h"
#include "trace/explain/wording.h"

namespace tracerd::explain {

void FindExposedCommunication(const job::Job& job, Findings& findings) {
  constexpr int64_t kGlooLatency = 5'000'000;
  constexpr double kShareOnACpu = 0.125;
  const auto straggler =
      std::ranges::find_if(findings, [](const Finding& each) { return each.kind == "straggler"; });
  const bool is_waiting_explained = straggler != findings.end();
  const int64_t delay =
      is_waiting_explained ? straggler->each * static_cast<int64_t>(straggler->count) : 0;
  for (const job::RankProfile& profile : job.profiles) {
    Finding finding =
        FindingAbout(profile, job::AnyOf(job::Cause::kTransfer) |
                                  (is_waiting_explained ? 0 : job::AnyOf(job::Cause::kPeerWait)));
    // In a send or a receive, waiting for the straggler looks like transfer.
    const int64_t hidden_wait = std::max<int64_t>(delay - profile.causes[job::Cause::kPeerWait], 0);
    const bool is_unmatched =
        std::ranges::any_of(profile.collectives, [](const job::Collective& each) {
          return model::IsPointToPoint(each.kind) || each.kind == model::CollectiveKind::kSendRecv;
        });
    if (is_unmatched && hidden_wait > finding.cost / 2) continue;
    // A rank that waits is not at fault.
    finding.rank = std::nullopt;
    // gloo runs on the cores that compute, so little of it can be hidden.
    if (!profile.Matters(finding.cost, profile.gpu ? kLargeShare : kShareOnACpu) ||
        (!profile.gpu && finding.each < kGlooLatency)) {
      continue;
    }
    if (!profile.gpu && !profile.Matters(finding.cost, 0.5)) {
      finding.doubt = "on a CPU, little of it can be hidden";
      finding.urgency = Urgency::kMinor;
    }
    const int64_t transfer = profile.causes[job::Cause::kTransfer];
    const int64_t wait = finding.cost - transfer;
    const std::vector<job::Account> accounts = profile.AccountsOf(finding.causes);
    finding.place = accounts.front().place;
    finding.text = fmt::format("{} of communication is not hidden behind compute",
                               PerStep(profile, finding.cost));
    if (job.collectives.time == 0 && is_unmatched && job.profiles.size() > 1) {
      finding.doubt =
          "a send or a receive also waits for the other stage, as in a pipeline's bubble";
      if (is_waiting_explained) finding.urgency = Urgency::kMinor;
    } else if (job.collectives.time == 0) {
      finding.doubt =
          "without the other ranks' traces, waiting for them cannot be told from transfer";
    } else if (wait > 0) {
      finding.text += fmt::format(": {} is waiting for other ranks, and {} transfer",
                                  Percent(wait, finding.cost), Percent(transfer, finding.cost));
    }
    finding.text += Clause("at", finding.place);
    finding.evidence = ListAccounts(profile, accounts);
    if (profile.gpu && profile.gpu->communication > 0) {
      finding.evidence.push_back(
          fmt::format("compute overlaps {} of the communication kernels' time",
                      Percent(profile.gpu->overlap, profile.gpu->communication)));
    }
    finding.advice =
        wait > transfer
            ? "even out the ranks' work, or meet less often; a faster network will not help"
            : "start collectives earlier (async_op=True, smaller DDP buckets), or send less";
    findings.push_back(std::move(finding));
  }
}

}  // namespace tracerd::explain
