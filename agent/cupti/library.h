// Loads the CUDA driver and CUPTI at run time, so that one build works with and without a GPU.
#pragma once

#include <cupti_activity.h>

#include <string>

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
  decltype(&cuptiGetGraphNodeId) graph_node_id = nullptr;
  // Null before CUPTI 13.
  CUptiResult (*enable_event_times)(uint8_t) = nullptr;
  // Null before CUPTI 12.5.
  CUptiResult (*enable_runtime_call)(CUpti_CallbackId, uint8_t) = nullptr;
  CUptiResult (*enable_driver_call)(CUpti_CallbackId, uint8_t) = nullptr;
};

enum class DriverState { kAbsent, kNotInitialized, kReady };

// Ask before any CUPTI call: without a driver, some versions of CUPTI crash.
DriverState ProbeDriver();

// Puts each GPU in the dictionary. Call once the driver is ready.
void DescribeDevices();

// Prefers the copy that the job has loaded. Returns why it failed, or an empty string.
std::string LoadLibrary(Library& library);

}  // namespace tracerd::agent::cupti
