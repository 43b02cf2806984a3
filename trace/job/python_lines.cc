#include "trace/job/python_lines.h"

#include "trace/analysis/intervals.h"
#include "trace/job/reader.h"
#include "trace/model/code_roles.h"
#include "trace/model/origin_text.h"

namespace tracerd::job {
namespace {

// If it is the user's. A call's path begins at an import root, so the standard library is known
// only by its names.
std::optional<Place> PlaceOfCall(std::string_view name) {
  const std::optional<model::CallName> call = model::ParseCall(name);
  if (!call || model::LooksLikeLibrary(call->file) || model::IsStandardLibrary(call->file))
    return std::nullopt;
  return Place{std::string(call->file), std::string(call->function), call->line};
}

bool IsFetch(std::string_view file, std::string_view function) {
  return model::RoleOfCode(file, function) == model::CodeRole::kLoaderFetch;
}

class LineCounter {
 public:
  LineCounter(Reader& reader, const LineQuery& query) : reader_(reader), query_(query) {}

  void Read(model::TrackKind kind) {
    store::Trace& trace = reader_.trace();
    for (const size_t index : reader_.trace().BlocksOf(query_.process)) {
      const model::Track& track = reader_.trace().TrackOf(index);
      if (track.kind != kind || (!query_.tid.empty() && track.tid != query_.tid)) continue;
      if (Overlap(trace.blocks()[index].from, trace.blocks()[index].to) == 0) continue;
      const model::EventBlock block = trace.ReadEvents(index);
      kind == model::TrackKind::kSamples ? AddSamples(block) : AddCalls(block);
    }
  }

  std::vector<LineTime> Lines() const {
    std::vector<LineTime> lines;
    for (const auto& [key, line] : lines_) {
      if (line.time > 0) lines.push_back(line);
    }
    std::stable_sort(lines.begin(), lines.end(),
                     [](const LineTime& a, const LineTime& b) { return a.time > b.time; });
    return lines;
  }

 private:
  int64_t Overlap(int64_t start, int64_t end) const {
    return analysis::Overlap(query_.intervals, {start, end});
  }

  LineTime* LineAt(const Place& place) {
    return &lines_.try_emplace({place.file, place.line}, LineTime{place, 0}).first->second;
  }

  // A forked worker's stack begins with its parent's, whose lines do not fetch.
  model::FrameId OwnLineOf(model::FrameId stack) const {
    const model::FrameId own = reader_.stacks()[stack].own;
    const bool counts = own != 0 && (!query_.only_fetching ||
                                     reader_.stacks()[own].Has(model::CodeRole::kLoaderFetch));
    return reader_.LineOf(counts ? own : stack);
  }

  LineTime* LineOfFrame(model::FrameId stack) {
    const auto [known, is_new] = by_frame_.try_emplace(OwnLineOf(stack));
    if (is_new && known->first != 0) known->second = LineAt(reader_.PlaceOf(known->first));
    return known->second;
  }

  LineTime* LineOfName(model::StringId name) {
    const auto [known, is_new] = by_name_.try_emplace(name);
    if (!is_new) return known->second;
    std::optional<Place> place = PlaceOfCall(reader_.trace().strings()[name]);
    if (!place) return nullptr;
    // A call's name has its file's path from an import root, and a stack has all of it.
    const std::string ending = '/' + place->file;
    for (const std::string& text : reader_.trace().strings()) {
      if (text.starts_with('/') && text.ends_with(ending)) place->file = text;
    }
    return known->second = LineAt(*place);
  }

  // Whether a line of the user's runs inside a fetch.
  bool IsFetching(model::FrameId stack) const {
    const store::Trace& trace = reader_.trace();
    bool has_line = false;
    for (; stack != 0; stack = trace.frames()[stack].caller) {
      const model::Frame& frame = trace.frames()[stack];
      if (IsFetch(trace.strings()[frame.file], trace.strings()[frame.function])) return has_line;
      has_line |= frame.role == model::FrameRole::kUser;
    }
    return false;
  }

  void AddSamples(const model::EventBlock& block) {
    for (const model::Event& sample : block.events) {
      const int64_t time = Overlap(sample.start, sample.end);
      if (time == 0 || (query_.only_fetching && !IsFetching(sample.stack))) continue;
      LineTime* line = LineOfFrame(sample.stack);
      if (line == nullptr) continue;
      line->time += time;
      if (OwnLineOf(sample.stack) != reader_.LineOf(sample.stack))
        line->below[reader_.LineOf(sample.stack)] += time;
    }
  }

  // A call of a library or a built-in is its caller's line. A function's own time has its first.
  void AddCalls(const model::EventBlock& block) {
    struct Open {
      int64_t end;
      LineTime* line;
      bool counts;
      bool is_users = false;
    };
    std::vector<Open> open = {{INT64_MAX, nullptr, !query_.only_fetching}};
    for (const model::Event& call : block.events) {
      if (call.kind != model::EventKind::kPython) continue;
      while (open.back().end <= call.start) open.pop_back();
      const Open outer = open.back();
      Open inner{std::min(call.end, outer.end), outer.line, outer.counts};
      const uint32_t calling_line = reader_.trace().frames()[call.stack].line;
      if (!outer.counts) {
        const auto name = model::ParseCall(reader_.trace().strings()[call.name]);
        inner.counts = name && IsFetch(name->file, name->function);
      } else if (LineTime* own = LineOfName(call.name)) {
        inner.line = own;
        inner.is_users = true;
      } else if (outer.is_users && calling_line != 0) {
        inner.line = LineAt({outer.line->place.file, outer.line->place.function, calling_line});
      }
      open.push_back(inner);
      if (inner.line == outer.line) continue;
      const int64_t time = Overlap(std::max(call.start, block.from), std::min(inner.end, block.to));
      inner.line->time += time;
      if (outer.line != nullptr) outer.line->time -= time;
    }
  }

  Reader& reader_;
  const LineQuery& query_;
  std::map<std::pair<std::string, uint32_t>, LineTime> lines_;
  absl::flat_hash_map<model::FrameId, LineTime*> by_frame_;
  absl::flat_hash_map<model::StringId, LineTime*> by_name_;
};

}  // namespace

std::vector<LineTime> FindRunningLines(Reader& reader, const LineQuery& query) {
  for (const model::TrackKind source : {model::TrackKind::kSamples, model::TrackKind::kThread}) {
    LineCounter counter(reader, query);
    counter.Read(source);
    if (std::vector<LineTime> lines = counter.Lines(); !lines.empty()) return lines;
  }
  return {};
}

std::optional<LineTime> FindCoveringCall(Reader& reader, const LineQuery& query,
                                         size_t most_calls) {
  struct Calls {
    size_t count = 0;
    int64_t covered = 0;
    int64_t length = 0;
  };
  store::Trace& trace = reader.trace();
  std::map<model::StringId, Calls> by_name;
  for (const size_t index : reader.BlocksOf(query.process, [&](const model::Track& track) {
         return track.kind == model::TrackKind::kThread && track.tid == query.tid;
       })) {
    const model::BlockInfo& info = trace.blocks()[index];
    if (analysis::Overlap(query.intervals, {info.from, info.to}) == 0) continue;
    for (const model::Event& call : trace.ReadEvents(index).events) {
      if (call.kind != model::EventKind::kPython) continue;
      const int64_t covered = analysis::Overlap(
          query.intervals, {std::max(call.start, info.from), std::min(call.end, info.to)});
      if (covered == 0) continue;
      Calls& calls = by_name[call.name];
      calls.count += call.start >= info.from ? 1 : 0;
      calls.covered = std::min(calls.covered + covered, model::kMaxTime);
      calls.length = std::max(calls.length, call.end - call.start);
    }
  }
  int64_t all = 0;
  for (const Interval& interval : query.intervals) all += interval.length();
  std::optional<LineTime> innermost;
  int64_t shortest = model::kMaxTime;
  for (const auto& [name, calls] : by_name) {
    if (calls.covered < all / 2 || calls.count > most_calls || calls.length >= shortest) continue;
    if (const std::optional<Place> place = PlaceOfCall(trace.strings()[name])) {
      innermost = {*place, std::min(calls.covered, all)};
      shortest = calls.length;
    }
  }
  return innermost;
}

}  // namespace tracerd::job
