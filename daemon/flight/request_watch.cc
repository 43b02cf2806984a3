#include "daemon/flight/request_watch.h"

#include "trace/model/serving.h"

namespace tracerd::flight {

void RequestWatch::AddBlock(const model::EventBlock& block, const FlightHistory& names) {
  const model::Role role = model::RoleOfTrack(names.track(block.track));
  if (role == model::Role::kRequest) AddRequests(block, names);
  if (role == model::Role::kTurn) AddTurns(block);
  if (role == model::Role::kBatch) last_batch_ = std::max(last_batch_, block.to);
}

void RequestWatch::AddRequests(const model::EventBlock& block, const FlightHistory& names) {
  const std::map<uint64_t, Open> before = std::exchange(open_, {});
  for (const model::Event& event : block.events) {
    const model::Args args(block.args[event.args]);
    const auto facts = model::RequestFacts::Of(args);
    // A training job may generate too.
    if (facts.kind == model::RequestKind::kGeneration || event.Has(model::Event::kCut)) continue;
    const std::string& route = names.text(event.name);
    if (!event.Has(model::Event::kContinues)) {
      longest_wait_ =
          std::max(longest_wait_, facts.status != 0 ? facts.first_byte : event.end - event.start);
      Judge(event, route, args);
      continue;
    }
    const auto known = before.find(facts.key);
    open_[facts.key] = {event.start, known != before.end() ? known->second.last_turn : event.start,
                        route, facts.is_engines(), facts.status != 0};
  }
}

void RequestWatch::Judge(const model::Event& request, const std::string& route, model::Args args) {
  const int64_t length = request.end - request.start;
  readings_.Add(route, static_cast<double>(length) / 1e9);
  // The decoder bounds the number of routes.
  const int64_t usual = routes_[route].AddAndJudge(length, settings_);
  if (usual == 0 || (outlier_ && length <= outlier_->end - outlier_->start)) return;
  outlier_ = {analysis::RequestLabel(route, args), request.start, request.end, usual, true};
}

void RequestWatch::AddTurns(const model::EventBlock& block) {
  open_steps_.erase(block.track);
  for (const model::Event& event : block.events) {
    const bool is_open = event.Has(model::Event::kContinues);
    const int64_t length = event.end - event.start;
    if (!is_open && open_.empty() && length <= longest_step_) continue;
    const auto turn = model::TurnFacts::Of(model::Args(block.args[event.args]));
    if (!is_open && turn.kind == model::TurnKind::kStep)
      longest_step_ = std::max(longest_step_, length);
    if (is_open && turn.kind == model::TurnKind::kStep) open_steps_[block.track] = event.start;
    if (const auto request = open_.find(turn.request); request != open_.end()) {
      int64_t& last = request->second.last_turn;
      last = std::max(last, is_open ? event.start : event.end);
    }
  }
}

std::optional<Stall> RequestWatch::FindStall(int64_t now) const {
  if (!serves()) return std::nullopt;
  std::optional<Stall> oldest;
  // Work that has once ended after so long is no hang.
  const int64_t patience = std::max(settings_.hang_after, 2 * longest_wait_);
  for (const auto& [track, since] : open_steps_) {
    if (now - since >= std::max(settings_.hang_after, 2 * longest_step_))
      return Stall{since, "its event loop has been blocked"};
  }
  for (const auto& [key, request] : open_) {
    // A stream may be quiet for as long as it likes, and an engine's queue moves with its steps.
    const int64_t since =
        std::max(request.last_turn, request.is_engines ? last_batch_ : request.start);
    if (request.has_responded || now - since < patience || (oldest && oldest->since <= since))
      continue;
    oldest = {since, "a request for " + request.route + " has stood still"};
  }
  return oldest;
}

std::optional<int64_t> RequestWatch::OldestOpen() const {
  const auto oldest =
      std::ranges::min_element(open_, {}, [](const auto& each) { return each.second.start; });
  return oldest != open_.end() ? std::optional(oldest->second.start) : std::nullopt;
}

}  // namespace tracerd::flight
