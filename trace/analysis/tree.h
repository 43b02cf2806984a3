// Puts each thread's events into a tree. An event's parent is the innermost span that holds all of
// it; device work hangs under the op that launched it. The events of a server's tasks follow, by
// task.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "trace/store/trace.h"

namespace tracerd::analysis {

struct TreeFilter {
  std::string tid;
  // Only the subtrees of events whose name holds this.
  std::string match;
  // The children of an event of another kind take its place.
  model::KindSet kinds = ~model::KindSet{};
  size_t levels = SIZE_MAX;
  int64_t min_duration = 0;
};

struct TreeNode {
  size_t depth = 0;
  model::Event event;
  std::string_view args;
  // Of ops and memory events, where known. A backward op has its forward op's.
  std::string line;
  std::string module;
  model::FrameId node = 0;
  bool is_new_line = false;  // not that of the op around it
  uint32_t task = 0;         // its number from 1, if the node stands for a task
};

class TreeVisitor {
 public:
  virtual ~TreeVisitor() = default;
  // Called only for threads that have a node.
  virtual void BeginThread(const store::Trace& trace, const model::Track& track) = 0;
  // Parents come first. Returning false ends the walk.
  virtual bool Visit(const store::Trace& trace, const TreeNode& node) = 0;
};

// False if the visitor ended it.
bool WalkTree(store::Trace& trace, const TreeFilter& filter, TreeVisitor& visitor);

}  // namespace tracerd::analysis
