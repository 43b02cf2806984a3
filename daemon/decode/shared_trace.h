// A capture's TraceBuilder, as the decoders of its processes use it. They may run on several
// threads at once, and come here only with a new name or a full block, so one lock serves all
// captures.
#pragma once

#include <mutex>
#include <utility>

#include "trace/model/trace_builder.h"

namespace tracerd::decode {

class SharedTrace {
 public:
  SharedTrace(model::TraceBuilder& trace) : trace_(trace) {}  // NOLINT(*-explicit-*)

  // Calls `use` with the builder, which it must not keep.
  template <typename Use>
  decltype(auto) With(Use use) const {
    const std::lock_guard held(lock);
    return use(trace_);
  }

  template <typename Value>
  uint32_t Intern(const Value& value) const {
    return With([&](auto& trace) { return trace.Intern(value); });
  }
  model::StringId InternPath(const std::string& path) const {
    return With([&](auto& trace) { return trace.InternPath(path); });
  }
  model::Module module(model::ModuleId id) const {
    return With([&](auto& trace) { return trace.module(id); });
  }
  uint32_t AddTrack(model::Track track) const {
    return With([&](auto& trace) { return trace.AddTrack(std::move(track)); });
  }
  void EndTrack(uint32_t track) const {
    With([&](auto& trace) { trace.EndTrack(track); });
  }
  void AddBlock(model::EventBlock block) const {
    With([&](auto& trace) { trace.AddBlock(std::move(block)); });
  }

  // No process is added while decoders run, and each touches only its own.
  model::Process& EditProcess(uint32_t index) const {
    return *With([&](auto& trace) { return &trace.EditProcess(index); });
  }
  const std::vector<model::Process>& processes() const { return trace_.processes(); }
  const model::TraceInfo& info() const { return trace_.info(); }

 private:
  static inline std::mutex lock;

  model::TraceBuilder& trace_;
};

}  // namespace tracerd::decode
