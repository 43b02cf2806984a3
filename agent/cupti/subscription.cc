#include "agent/cupti/subscription.h"

#include <unistd.h>

#include <atomic>
#include <chrono>
#include <thread>

#include "agent/core/ring_writer.h"

namespace tracerd::agent::cupti::subscription {
namespace {

// kFree --Take--> kHeld --DetachAtNextCall--> kDetachWanted --a job's thread--> kDetaching
// --that thread--> kFree. Release leads from the second and the third to kFree.
enum class State : uint8_t { kFree, kHeld, kDetachWanted, kDetaching };

std::atomic<State> state;
std::atomic<const Library*> cupti;
CUpti_SubscriberHandle subscriber = nullptr;
pid_t holder = 0;  // its forked children must not call CUPTI

// On the job's thread, so inside the op that is being captured. Instantiating a graph clones its
// nodes, and a replay's records name the clones.
void OnGraphNode(CUpti_CallbackId id, const CUpti_ResourceData& data) {
  if ((gate.sources & kSourceGpu) == 0 || data.resourceDescriptor == nullptr) return;
  const auto& graph = *static_cast<const CUpti_GraphData*>(data.resourceDescriptor);
  const auto id_of = cupti.load()->graph_node_id;
  uint64_t node = 0;
  uint64_t original = 0;
  if (id_of(graph.node, &node) != CUPTI_SUCCESS ||
      (id == CUPTI_CBID_RESOURCE_GRAPHNODE_CLONED &&
       id_of(graph.originalNode, &original) != CUPTI_SUCCESS)) {
    return;
  }
  this_thread_ring.Write(4, IfDropped::kNotCounted, [&](abi::Word* record) {
    record[0] = abi::PackHead(abi::RecordType::kGraphNode, 4);
    record[1] = Stamp();
    record[2] = node;
    record[3] = original;
  });
}

void OnCall(const CUpti_CallbackData& call) {
  State wanted = State::kDetachWanted;
  if (call.callbackSite != CUPTI_API_EXIT || holder != getpid() ||
      !state.compare_exchange_strong(wanted, State::kDetaching)) {
    return;
  }
  cupti.load()->finalize();
  state = State::kFree;
}

void CUPTIAPI OnCallback(void* /*user*/, CUpti_CallbackDomain domain, CUpti_CallbackId id,
                         const void* data) {
  if (domain == CUPTI_CB_DOMAIN_RESOURCE) {
    OnGraphNode(id, *static_cast<const CUpti_ResourceData*>(data));
  } else if (domain == CUPTI_CB_DOMAIN_RUNTIME_API || domain == CUPTI_CB_DOMAIN_DRIVER_API) {
    OnCall(*static_cast<const CUpti_CallbackData*>(data));
  }
}

}  // namespace

CUptiResult Take(const Library& library) {
  Release();
  cupti = &library;
  holder = getpid();
  const CUptiResult result = library.subscribe(&subscriber, OnCallback, &subscriber);
  if (result == CUPTI_SUCCESS) state = State::kHeld;
  return result;
}

void WatchGraphNodes(bool is_on) {
  if (state != State::kHeld) return;
  for (const auto id :
       {CUPTI_CBID_RESOURCE_GRAPHNODE_CREATED, CUPTI_CBID_RESOURCE_GRAPHNODE_CLONED}) {
    cupti.load()->enable_callback(is_on ? 1 : 0, subscriber, CUPTI_CB_DOMAIN_RESOURCE, id);
  }
}

void DetachAtNextCall() {
  if (state != State::kHeld) return;
  for (const auto domain : {CUPTI_CB_DOMAIN_RUNTIME_API, CUPTI_CB_DOMAIN_DRIVER_API})
    cupti.load()->enable_domain(1, subscriber, domain);
  state = State::kDetachWanted;
}

void Release() {
  if (holder != getpid()) return;
  State wanted = State::kDetachWanted;
  state.compare_exchange_strong(wanted, State::kHeld);
  while (state == State::kDetaching) std::this_thread::sleep_for(std::chrono::milliseconds(1));
  if (state.exchange(State::kFree) == State::kHeld) cupti.load()->unsubscribe(subscriber);
}

}  // namespace tracerd::agent::cupti::subscription
