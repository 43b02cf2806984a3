// One process's requests, turns and batches, tied to each other by indexes.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "trace/model/serving.h"
#include "trace/store/trace.h"

namespace tracerd::analysis {

inline constexpr uint32_t kNoIndex = UINT32_MAX;

struct RequestRecord : model::Interval {
  model::RequestFacts facts;
  std::string route;
  model::StringId name = 0;
  std::string args;  // all of them, coded
  uint8_t flags = 0;
  std::vector<uint32_t> turns;  // in order
};

struct Turn : model::Interval {
  int64_t ready = 0;
  uint32_t track = 0;
  uint32_t task = 0;             // numbered in the order of their first turns
  uint32_t previous = kNoIndex;  // its task's turn before
  uint32_t waker = kNoIndex;     // the turn that made it ready
  uint32_t request = kNoIndex;
  model::FrameId stack = 0;
  model::StringId name = 0;
  model::TurnKind kind = model::TurnKind::kStep;
  bool is_unfinished = false;
};

struct BatchRecord : model::Interval {
  uint32_t track = 0;
  std::vector<model::BatchMember> members;
};

// Each list is in order of start.
struct ServingRecords {
  std::vector<RequestRecord> requests;
  std::vector<Turn> turns;
  std::vector<BatchRecord> batches;
  std::vector<uint32_t> first_turns;                     // by task
  std::map<uint32_t, std::string> errors;                // by turn: what ended its task
  std::map<std::string, std::vector<uint32_t>> threads;  // by tid: its turns

  // The turn in which that thread was at that time.
  uint32_t TurnAt(const std::string& tid, int64_t time) const;
  // The turn in which that task was made.
  uint32_t MakerOf(uint32_t task) const { return turns[first_turns[task]].waker; }
};

bool HasServingEvents(const store::Trace& trace, uint32_t process);
ServingRecords ReadServingRecords(store::Trace& trace, uint32_t process);

struct UserSpan {
  model::Event event;
  std::string args;
  uint32_t track = 0;
  uint32_t turn = kNoIndex;  // in which it began
};

// In order of start.
std::vector<UserSpan> ReadUserSpans(store::Trace& trace, uint32_t process,
                                    const ServingRecords& records);

// For a process without requests: each user span that lies in no other becomes one.
void TakeSpansAsRequests(store::Trace& trace, uint32_t process, ServingRecords& records);

}  // namespace tracerd::analysis
