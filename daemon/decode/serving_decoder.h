// Turns the records of requests, turns and batches into the events of model/serving.h.
#pragma once

#include <absl/container/flat_hash_set.h>

#include <map>
#include <optional>
#include <span>

#include "daemon/decode/decode_context.h"
#include "trace/model/block_builder.h"
#include "trace/model/serving.h"

namespace tracerd::decode {

class ServingDecoder {
 public:
  explicit ServingDecoder(DecodeContext& context) : context_(context) {}

  // Each is false if the record is too short.
  bool BeginTurn(uint32_t tid, Record record);
  bool BeginRequest(uint32_t tid, Record record, std::string attributes);
  bool AddNews(uint32_t tid, Record record);
  bool AddBatch(uint32_t tid, Record record);
  // Gives the turn's start, if it was a step of a task that goes on.
  std::optional<int64_t> EndTurn(uint32_t tid, Record record);

  // The ends of what is open may be among the records that the thread dropped.
  void CutAll(uint32_t tid);
  void OnThreadExit(uint32_t tid);
  void Flush();
  void Finish();

 private:
  struct Track {
    model::BlockBuilder block;
    bool has_news = false;
  };
  struct OpenTurn {
    int64_t start = 0;
    model::TurnFacts facts;
  };
  struct Thread {
    std::optional<Track> turns;
    std::optional<Track> batches;
    std::optional<OpenTurn> open;
  };
  struct OpenRequest {
    int64_t start = 0;
    model::RequestFacts facts;
    uint32_t name = 0;     // in the dictionary, as is the next
    uint32_t pattern = 0;  // of its route
    std::string attributes;
  };

  Track& Use(std::optional<Track>& track, std::string tid, std::string_view category);
  std::string_view TextOf(uint32_t name) const;
  void Add(Track& track, model::Event event);
  void Open(uint32_t tid, OpenTurn turn);
  void Close(uint32_t tid, int64_t time, uint8_t flags = 0, model::FrameId stack = 0);
  void GiveThreadTo(uint32_t tid, int64_t time, OpenRequest& request);
  void TakeThreadFrom(uint32_t tid, int64_t time, const OpenRequest& request);
  void AddTurn(Track& track, const OpenTurn& turn, model::Event event);
  void AddRequest(const OpenRequest& request, int64_t end, uint8_t flags);
  model::StringId RouteOf(const OpenRequest& request, bool has_ended);
  void Seal(std::optional<Track>& track);
  void FlushThread(Thread& thread);
  void FlushRequests();

  DecodeContext& context_;
  std::map<uint32_t, Thread> threads_;  // by tid
  std::optional<Track> requests_;
  std::map<uint64_t, OpenRequest> open_requests_;  // by key
  size_t open_bytes_ = 0;                          // of their attributes
  absl::flat_hash_set<std::string> routes_;
  absl::flat_hash_set<std::string> open_routes_;  // of requests that may yet be refused
  std::array<model::StringId, 3> turn_names_{};
  model::ArgsBuilder args_;
  int64_t now_ = -model::kMaxTime;
};

}  // namespace tracerd::decode
