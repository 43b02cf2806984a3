#include "daemon/decode/serving_decoder.h"

#include <fmt/format.h>

#include "base/text.h"
#include "trace/store/block_io.h"

namespace tracerd::decode {
namespace {

constexpr size_t kMaxOpenAttributeBytes = 4 << 20;
constexpr size_t kMaxOpenRequests = 16384;
constexpr size_t kMaxRoutes = 256;
constexpr size_t kMaxNameBytes = 256;
constexpr uint64_t kLongestWait = 86'400'000'000'000;
constexpr uint64_t kLargestSize = uint64_t{1} << 48;
// A server's own code gets from a task's start to the application within this.
constexpr int64_t kWayToTheApplication = 5'000'000;
constexpr std::array kTurnNames = {"task", "pool job", "request's thread"};

template <typename Struct>
std::optional<Struct> Read(std::span<const abi::Word> record) {
  return store::trd::FromBytes<Struct>(
      {reinterpret_cast<const char*>(record.data() + 1), record.size_bytes() - sizeof(abi::Word)});
}

}  // namespace

ServingDecoder::Track& ServingDecoder::Use(std::optional<Track>& track, std::string tid,
                                           std::string_view category) {
  if (!track) {
    track.emplace(Track{
        model::BlockBuilder(context_.trace.AddTrack({context_.process, model::TrackKind::kOther, "",
                                                     std::move(tid), "", std::string(category)}))});
  }
  track->has_news = true;
  return *track;
}

std::string_view ServingDecoder::TextOf(uint32_t name) const {
  return name != 0 ? context_.ids.dictionary().Name(name).substr(0, kMaxNameBytes) : "";
}

void ServingDecoder::Add(Track& track, model::Event event) {
  event.kind = model::EventKind::kOther;
  event.end = std::max(event.start, event.end);
  event.args = track.block.InternArgs(args_.args().coded());
  args_.Clear();
  track.block.events().push_back(event);
  track.has_news = true;
}

void ServingDecoder::AddTurn(Track& track, const OpenTurn& turn, model::Event event) {
  const auto kind = static_cast<size_t>(turn.facts.kind);
  if (turn_names_[kind] == 0) turn_names_[kind] = context_.trace.Intern(kTurnNames[kind]);
  event.start = turn.start;
  event.name = turn_names_[kind];
  turn.facts.AddTo(args_);
  Add(track, event);
}

void ServingDecoder::Open(uint32_t tid, OpenTurn turn) {
  Close(tid, turn.start);
  Thread& thread = threads_[tid];
  Use(thread.turns, std::to_string(tid), model::kTurnCategory);
  thread.open = std::move(turn);
}

void ServingDecoder::Close(uint32_t tid, int64_t time, uint8_t flags, model::FrameId stack) {
  now_ = std::max(now_, time);
  const auto known = threads_.find(tid);
  if (known == threads_.end() || !known->second.open) return;
  Thread& thread = known->second;
  AddTurn(*thread.turns, *thread.open, {.end = time, .stack = stack, .flags = flags});
  thread.open.reset();
  if (thread.turns->block.IsFull()) FlushThread(thread);
}

bool ServingDecoder::BeginTurn(uint32_t tid, Record record) {
  const auto turn = Read<abi::TurnRecord>(record);
  if (!turn || !context_.InWindow(turn->stamp)) return turn.has_value();
  const int64_t start = context_.clock.ToTime(turn->stamp);
  const int64_t ready =
      context_.clock.ToTime(std::clamp(turn->ready, context_.opened, turn->stamp));
  const bool is_in_pool = (abi::FlagsOf(record[0]) & abi::kTurnInPool) != 0;
  Open(tid, {start,
             {is_in_pool ? model::TurnKind::kPoolJob : model::TurnKind::kStep, turn->task,
              turn->waker, turn->request, std::max<int64_t>(start - ready, 0), false, ""}});
  return true;
}

std::optional<int64_t> ServingDecoder::EndTurn(uint32_t tid, Record record) {
  const auto thread = threads_.find(tid);
  if (thread == threads_.end() || !thread->second.open) return std::nullopt;
  OpenTurn& turn = *thread->second.open;
  turn.facts.is_last = (abi::FlagsOf(record[0]) & abi::kTurnIsLast) != 0;
  turn.facts.error = ToValidUtf8(TextOf(abi::NameOf(record[0])));
  const std::optional<int64_t> start =
      turn.facts.is_last ? std::nullopt : std::optional(turn.start);
  Close(tid, context_.clock.ToTime(record[1]), 0, context_.ids.Stack(record[2]).frame);
  return start;
}

// A request begins inside a turn, or else has its thread to itself.
void ServingDecoder::GiveThreadTo(uint32_t tid, int64_t time, OpenRequest& request) {
  const uint64_t key = request.facts.key;
  std::optional<OpenTurn>& open = threads_[tid].open;
  if (open && open->facts.kind != model::TurnKind::kThread) {
    if (request.facts.kind == model::RequestKind::kHttp &&
        time - open->start < kWayToTheApplication) {
      open->facts.request = key;
      request.start = std::min(request.start, open->start - open->facts.ready_for);
      return;
    }
    return Open(tid, {time, {open->facts.kind, open->facts.task, 0, key, 0, false, ""}});
  }
  // No task's address is odd.
  Open(tid, {time, {model::TurnKind::kThread, 2 * key + 1, 0, key, 0, true, ""}});
}

void ServingDecoder::TakeThreadFrom(uint32_t tid, int64_t time, const OpenRequest& request) {
  const std::optional<OpenTurn>& open = threads_[tid].open;
  if (!open || open->facts.request != request.facts.key) return;
  if (open->facts.kind == model::TurnKind::kThread) return Close(tid, time);
  if (request.facts.kind == model::RequestKind::kOwn)
    Open(tid, {time, {open->facts.kind, open->facts.task, 0, 0, 0, false, ""}});
}

bool ServingDecoder::BeginRequest(uint32_t tid, Record record, std::string attributes) {
  const auto begun = Read<abi::RequestRecord>(record);
  if (!begun || !context_.InWindow(begun->stamp)) return begun.has_value();
  if (open_requests_.contains(begun->key)) return false;
  if (open_requests_.size() >= kMaxOpenRequests ||
      open_bytes_ + attributes.size() > kMaxOpenAttributeBytes) {
    context_.AddLoss("too many requests were open at once", std::to_string(tid), 1);
    return true;
  }
  const int64_t time = context_.clock.ToTime(begun->stamp);
  now_ = std::max(now_, time);
  OpenRequest& request = open_requests_[begun->key] = {};
  request.start = time - static_cast<int64_t>(std::min(begun->waited, kLongestWait));
  request.name = abi::NameOf(record[0]);
  open_bytes_ += attributes.size();
  request.attributes = std::move(attributes);
  model::RequestFacts& facts = request.facts;
  facts.key = begun->key;
  facts.kind = static_cast<model::RequestKind>(abi::FlagsOf(record[0]));
  facts.size = static_cast<int64_t>(std::min(begun->size, kLargestSize));
  if (begun->trace_id != decltype(begun->trace_id){}) {
    facts.trace_id = fmt::format("{:02x}", fmt::join(begun->trace_id, ""));
    facts.parent_id = fmt::format("{:02x}", fmt::join(begun->parent_id, ""));
  }
  if (!facts.is_engines()) GiveThreadTo(tid, time, request);
  Use(requests_, "requests", model::kRequestCategory);
  if (facts.kind != model::RequestKind::kGeneration &&
      !context_.trace.processes()[context_.process].is_server) {
    context_.trace.EditProcess(context_.process).is_server = true;
  }
  return true;
}

bool ServingDecoder::AddNews(uint32_t tid, Record record) {
  constexpr uint64_t kLargestStatus = 999;
  if (record.size() < 4) return false;
  const auto known = open_requests_.find(record[2]);
  if (known == open_requests_.end()) return true;
  OpenRequest& request = known->second;
  const int64_t time = std::max(context_.clock.ToTime(record[1]), request.start);
  now_ = std::max(now_, time);
  requests_->has_news = true;
  if (abi::NameOf(record[0]) != 0) request.pattern = abi::NameOf(record[0]);
  switch (const auto news = static_cast<abi::News>(abi::FlagsOf(record[0]))) {
    case abi::News::kResponded:
      request.facts.status = static_cast<int64_t>(std::min(record[3], kLargestStatus));
      request.facts.first_byte = time - request.start;
      break;
    case abi::News::kPreempted:
      ++request.facts.preemptions;
      break;
    case abi::News::kEnded:
    case abi::News::kRaised:
      TakeThreadFrom(tid, time, request);
      AddRequest(request, time, news == abi::News::kRaised ? model::Event::kRaised : 0);
      open_bytes_ -= request.attributes.size();
      open_requests_.erase(known);
      if (requests_->block.IsFull()) FlushRequests();
  }
  return true;
}

model::StringId ServingDecoder::RouteOf(const OpenRequest& request, bool has_ended) {
  const std::string_view name = TextOf(request.name);
  const bool is_http = request.facts.kind == model::RequestKind::kHttp;
  const std::string route =
      is_http ? fmt::format("{} {}", name,
                            model::RouteOfPath(model::Args(request.attributes).Named("path").text(),
                                               TextOf(request.pattern)))
              : model::RequestFamily(name);
  // Clients choose the paths. Those that a framework does not know may use only half of the names.
  const bool is_known = request.pattern != 0 || !is_http;
  const int64_t status = request.facts.status;
  if (!routes_.contains(route)) {
    if (!is_known && has_ended && status / 100 == 4)
      return context_.trace.Intern(status == 404 ? "(not found)" : "(refused)");
    auto& names = has_ended ? routes_ : open_routes_;
    if (!names.contains(route) && names.size() >= (is_known ? kMaxRoutes : kMaxRoutes / 2))
      return context_.trace.Intern("(other routes)");
    names.insert(route);
  }
  return context_.trace.Intern(route);
}

void ServingDecoder::AddRequest(const OpenRequest& request, int64_t end, uint8_t flags) {
  const model::StringId route = RouteOf(request, (flags & model::Event::kContinues) == 0);
  request.facts.AddTo(args_);
  args_.AddAll(model::Args(request.attributes));
  // A name such as "request 17" says more than its route.
  const std::string_view name = TextOf(request.name);
  if (request.facts.kind == model::RequestKind::kOwn && model::RequestFamily(name) != name &&
      !model::Args(request.attributes).Named("path")) {
    args_.Add("path", ToValidUtf8(name));
  }
  Add(*requests_, {.start = request.start, .end = end, .name = route, .flags = flags});
}

bool ServingDecoder::AddBatch(uint32_t tid, Record record) {
  if (record.size() < 3) return false;
  if (!context_.InWindow(record[2])) return true;
  std::vector<model::BatchMember> members;
  for (const abi::Word member : record.subspan(3)) {
    members.push_back({abi::KeyOfMember(member), abi::TokensOfMember(member),
                       (member & abi::kMemberPrefills) != 0,
                       (member & abi::kMemberGetsToken) != 0});
  }
  std::optional<Track>& batches = threads_[tid].batches;
  Track& track = Use(batches, std::to_string(tid), model::kBatchCategory);
  model::AddMembers(members, args_);
  Add(track, {.start = context_.clock.ToTime(std::max(record[1], context_.opened)),
              .end = context_.clock.ToTime(record[2]),
              .name = context_.ids.Name(abi::NameOf(record[0]))});
  if (track.block.IsFull()) Seal(batches);
  return true;
}

void ServingDecoder::CutAll(uint32_t tid) {
  Close(tid, now_, model::Event::kCut);
  for (const auto& [key, request] : std::exchange(open_requests_, {}))
    AddRequest(request, now_, model::Event::kCut);
  open_bytes_ = 0;
}

void ServingDecoder::OnThreadExit(uint32_t tid) {
  Close(tid, now_, model::Event::kCut);
  auto entry = threads_.extract(tid);
  if (!entry) return;
  FlushThread(entry.mapped());
  for (const std::optional<Track>* track : {&entry.mapped().turns, &entry.mapped().batches}) {
    if (*track) context_.trace.EndTrack((*track)->block.track());
  }
}

// As on a thread's track, every block ends with copies of what is still open.
void ServingDecoder::Seal(std::optional<Track>& track) {
  if (!track || !std::exchange(track->has_news, false) || track->block.events().empty()) return;
  context_.trace.AddBlock(track->block.Seal());
  track->block.events().clear();
}

void ServingDecoder::FlushThread(Thread& thread) {
  if (thread.open && thread.turns->has_news)
    AddTurn(*thread.turns, *thread.open, {.end = now_, .flags = model::Event::kContinues});
  Seal(thread.turns);
  Seal(thread.batches);
}

void ServingDecoder::FlushRequests() {
  if (!requests_ || !requests_->has_news) return;
  for (const auto& [key, request] : open_requests_)
    AddRequest(request, now_, model::Event::kContinues);
  Seal(requests_);
}

void ServingDecoder::Flush() {
  for (auto& [tid, thread] : threads_) FlushThread(thread);
  FlushRequests();
}

void ServingDecoder::Finish() {
  Flush();
  if (!open_requests_.empty())
    context_.trace.EditProcess(context_.process).open_requests = open_requests_.size();
}

}  // namespace tracerd::decode
