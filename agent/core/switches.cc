#include "agent/core/switches.h"

#include <atomic>
#include <bit>

#include "agent/core/gate.h"

namespace tracerd::agent {
namespace {

// A forked child inherits it, with the hooks that it stands for.
std::atomic<SourceSet> switched_on;

}  // namespace

void SwitchSources(SourceSet sources, bool is_on) {
  SourceSet changed =
      sources & (is_on ? ~switched_on.fetch_or(sources) : switched_on.fetch_and(~sources));
  abi::Region* region = gate.region.load();
  for (; region != nullptr && changed != 0; changed &= changed - 1) {
    abi::SourceSwitch& shared = region->header.switches[std::countr_zero(changed)];
    (is_on ? shared.on : shared.off) = Stamp();
  }
}

void PublishSwitches(abi::Header& header) {
  for (SourceSet rest = switched_on; rest != 0; rest &= rest - 1)
    header.switches[std::countr_zero(rest)].on = Stamp();
}

}  // namespace tracerd::agent
