// Loads CUPTI at run time, so that one build works with and without a GPU.
#pragma once

#include <cupti_activity.h>

#include <string>
#include <string_view>
#include <vector>

namespace tracerd::agent::cupti {

struct Library {
  uint32_t version = 0;
  decltype(&cuptiGetResultString) result_string = nullptr;
  decltype(&cuptiGetCallbackName) callback_name = nullptr;
  decltype(&cuptiSubscribe) subscribe = nullptr;
  decltype(&cuptiUnsubscribe) unsubscribe = nullptr;
  decltype(&cuptiSetThreadIdType) set_thread_id_type = nullptr;
  decltype(&cuptiActivityRegisterTimestampCallback) register_clock = nullptr;
  decltype(&cuptiActivityRegisterCallbacks) register_buffers = nullptr;
  decltype(&cuptiActivityEnable) enable = nullptr;
  decltype(&cuptiActivityDisable) disable = nullptr;
  decltype(&cuptiActivityFlushAll) flush = nullptr;
  decltype(&cuptiActivityGetNextRecord) next_record = nullptr;
  decltype(&cuptiActivityGetNumDroppedRecords) dropped_records = nullptr;
  decltype(&cuptiEnableCallback) enable_callback = nullptr;
  decltype(&cuptiEnableDomain) enable_domain = nullptr;
  decltype(&cuptiGetGraphNodeId) graph_node_id = nullptr;
  decltype(&cuptiFinalize) finalize = nullptr;
  // Null before CUPTI 13.
  CUptiResult (*enable_event_times)(uint8_t) = nullptr;
  // Null before CUPTI 12.8.
  CUptiResult (*enable_fruitless_polls)(uint8_t) = nullptr;
  // Null before CUPTI 12.5.
  CUptiResult (*enable_runtime_call)(CUpti_CallbackId, uint8_t) = nullptr;
  CUptiResult (*enable_driver_call)(CUpti_CallbackId, uint8_t) = nullptr;
};

// Folders of Python packages, which colons separate. Call it once, before ListCopies.
void SetPackageRoots(std::string_view roots);

// Where libcupti may be, the best first. A copy that the job has loaded is the only one.
// `driver_major` is the newest CUDA that the driver supports, or 0 if that is not known.
std::vector<std::string> ListCopies(int driver_major);

// Loads the first that exists, and takes it and those before it off the list. Returns why it
// failed, or an empty string.
std::string LoadNextCopy(std::vector<std::string>& copies, Library& library);

}  // namespace tracerd::agent::cupti
