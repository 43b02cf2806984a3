#include "trace/edit/trace_copier.h"

#include <algorithm>

#include "trace/analysis/steps.h"
#include "trace/analysis/thread_events.h"
#include "trace/model/args.h"
#include "trace/model/coverage.h"

namespace tracerd::edit {
namespace {

SourceSet SourceOfArg(model::Key key) {
  switch (key) {
    case model::Key::kInputDims:
    case model::Key::kOldInputDims:
    case model::Key::kInputTypes:
    case model::Key::kInputStrides:
    case model::Key::kInputValues:
      return kSourceShapes;
    case model::Key::kCallStack:
    case model::Key::kStackTrace:
      return kSourceStacks;
    case model::Key::kModuleHierarchy:
      return kSourceModules;
    case model::Key::kGraphInputs:
    case model::Key::kGraphOutputs:
    case model::Key::kOpSchema:
    case model::Key::kScope:
    case model::Key::kTorchThread:
    case model::Key::kTorchForwardThread:
      return kSourceGraph;
    default:
      return kSourceSpans;
  }
}

std::string KeepArgs(std::string_view args, SourceSet sources) {
  model::ArgsBuilder kept;
  for (const model::Member& arg : model::Args(args)) {
    if ((SourceOfArg(arg.key) & sources) != 0) kept.Add(arg);
  }
  return kept.Take();
}

// Copies an entry of a table whose entries name their callers, after those of them that are
// missing.
template <typename Entry, typename Copy>
uint32_t CopyChain(uint32_t id, const std::vector<Entry>& table, std::vector<uint32_t>& copies,
                   Copy copy) {
  std::vector<uint32_t> missing;
  for (uint32_t at = id; at != 0 && copies[at] == 0; at = table[at].caller) missing.push_back(at);
  for (auto at = missing.rbegin(); at != missing.rend(); ++at) {
    copies[*at] = copy(table[*at], copies[table[*at].caller]);
  }
  return copies[id];
}

}  // namespace

TraceCopier::TraceCopier(store::Trace& from, const Selection& selection, const Redactor* redactor,
                         model::TraceBuilder& builder, store::TraceWriter& writer)
    : from_(from),
      selection_(selection),
      redactor_(redactor),
      builder_(builder),
      writer_(writer),
      correlator_(from),
      tracks_(from.processes().size()),
      blocks_(from.tracks().size()),
      strings_(from.strings().size()),
      frames_(from.frames().size()),
      modules_(from.modules().size()) {
  for (uint32_t track = 0; track < from.tracks().size(); ++track)
    tracks_[from.tracks()[track].process].push_back(track);
  for (size_t block = 0; block < from.blocks().size(); ++block)
    blocks_[from.blocks()[block].track].push_back(block);
}

absl::Status TraceCopier::CopyProcess(uint32_t process, TimeWindow window) {
  window_ = window;
  model::Process description = from_.processes()[process];
  description.host = from_.HostOf(description);
  if (redactor_ != nullptr) redactor_->Redact(description);
  description.end = std::min(description.end, window.to);
  if (window.from > from_.info().start || selection_.steps) {
    const std::vector<analysis::StepRange> steps = analysis::FindSteps(from_, process).ranges;
    const auto first = std::ranges::upper_bound(steps, window.from, {}, &model::Interval::end);
    const bool is_whole = first != steps.end() && !first->is_partial && first->start >= window.from;
    description.steps_from = is_whole ? std::optional(first->start) : std::nullopt;
    if (first != steps.end()) description.first_step = first->number;
  }
  model::ClipCoverage(description, {window.from, window.to});
  for (const SourceInfo& source : kSources) {
    if ((source.bit & (selection_.sources | kSourceSpans)) == 0)
      description.coverage.erase(std::string(source.name));
  }
  // Their stacks and modules are in the events by now, and would bring back what is left out.
  if (selection_.sources != kAllSources) description.debug_handles.clear();
  const uint32_t copy = builder_.AddProcess(std::move(description));
  for (const uint32_t index : tracks_[process]) {
    model::Track track = from_.tracks()[index];
    track.process = copy;
    for (std::string* text : {&track.pid, &track.tid, &track.name, &track.category})
      *text = Text(*text);
    store::TrackWriter out(builder_, writer_, track);
    RETURN_IF_ERROR(CopyTrack(index, out));
    RETURN_IF_ERROR(out.Finish());
  }
  return from_.status();
}

absl::Status TraceCopier::CopyTrack(uint32_t track, store::TrackWriter& out) {
  return from_.tracks()[track].kind == model::TrackKind::kThread ? CopyThread(track, out)
                                                                 : CopyUnordered(track, out);
}

absl::Status TraceCopier::CopyThread(uint32_t track, store::TrackWriter& out) {
  absl::Status status;
  const auto copy = [&](const model::Event& event, std::string_view args) {
    // A step is marked by its end.
    const bool is_inside = event.kind == model::EventKind::kStep ? window_.Holds(event.start - 1)
                                                                 : window_.Overlaps(event);
    if (is_inside) status = Copy(Clip(event), args, out);
    return status.ok() && event.start <= window_.to;
  };
  analysis::ForEachThreadEvent(from_, blocks_[track], copy);
  return status;
}

absl::Status TraceCopier::CopyUnordered(uint32_t track, store::TrackWriter& out) {
  const model::Track& where = from_.tracks()[track];
  const bool is_of_calls = where.kind == model::TrackKind::kCalls ||
                           where.category.starts_with("cuda") || where.category.starts_with("gpu");
  const SourceSet needed = where.kind == model::TrackKind::kStream ? kSourceKernels
                           : is_of_calls                           ? kSourceGpu
                                                                   : 0;
  if ((needed & ~selection_.sources) != 0) return absl::OkStatus();
  const bool needs_launches = where.kind != model::TrackKind::kCalls &&
                              where.kind != model::TrackKind::kSamples &&
                              where.kind != model::TrackKind::kCounters &&
                              (selection_.from || selection_.to || selection_.steps);
  for (const size_t index : blocks_[track]) {
    const model::EventBlock block = from_.ReadEvents(index);
    std::vector<model::Link> links = from_.ReadLinks(index);
    if (needs_launches) correlator_.Complete(block, links);
    for (size_t i = 0; i < block.events.size(); ++i) {
      const model::Event& event = block.events[i];
      if (event.Has(model::Event::kContinues)) continue;
      const bool has_launch = links[i].Has(model::Link::kHasLaunch);
      const bool ran_inside = window_.Overlaps(event) && !(has_launch && selection_.steps);
      if (!ran_inside && !(has_launch && window_.Holds(links[i].launch_start))) continue;
      const bool stays_whole = has_launch || model::IsDeviceWork(event.kind);
      RETURN_IF_ERROR(Copy(stays_whole ? event : Clip(event), block.args[event.args], out));
    }
  }
  return absl::OkStatus();
}

model::Event TraceCopier::Clip(model::Event event) const {
  if (event.start < window_.from || event.end > window_.to) event.flags |= model::Event::kCut;
  event.start = std::max(event.start, window_.from);
  event.end = std::min(event.end, window_.to);
  return event;
}

bool TraceCopier::IsWanted(model::EventKind kind) const {
  const SourceSet source = kind == model::EventKind::kOp       ? kSourceOps
                           : kind == model::EventKind::kPython ? kSourcePython
                           : kind == model::EventKind::kModule ? kSourceModules
                           : kind == model::EventKind::kMemory ? kSourceMemory
                           : kind == model::EventKind::kSample ? kSourceSamples
                                                               : kSourceSpans;
  return (selection_.sources & source) != 0;
}

absl::Status TraceCopier::Copy(model::Event event, std::string_view args, store::TrackWriter& out) {
  if (!IsWanted(event.kind)) return absl::OkStatus();
  const SourceSet sources = selection_.sources;
  event.name = CopyString(event.name);
  event.stack =
      (sources & (kSourceStacks | kSourcePython)) != 0 || event.kind == model::EventKind::kSample
          ? CopyStack(event.stack)
          : 0;
  event.module = (sources & kSourceModules) != 0 ? CopyModule(event.module) : 0;
  std::string changed;
  if (sources != kAllSources) args = changed = KeepArgs(args, sources);
  model::ArgsBuilder redacted;
  if (redactor_ != nullptr) {
    redactor_->AddRedacted(model::Args(args), redacted);
    args = redacted.args().coded();
  }
  return out.Add(event, args);
}

std::string TraceCopier::Text(const std::string& text) const {
  return redactor_ != nullptr ? redactor_->Text(text) : text;
}

model::StringId TraceCopier::CopyString(model::StringId id) {
  if (id != 0 && strings_[id] == 0) strings_[id] = builder_.Intern(Text(from_.strings()[id]));
  return strings_[id];
}

model::FrameId TraceCopier::CopyStack(model::FrameId id) {
  return CopyChain(
      id, from_.frames(), frames_, [&](const model::Frame& frame, model::FrameId caller) {
        return builder_.Intern(model::Frame{caller, CopyString(frame.file),
                                            CopyString(frame.function), frame.line, frame.role});
      });
}

model::ModuleId TraceCopier::CopyModule(model::ModuleId id) {
  return CopyChain(
      id, from_.modules(), modules_, [&](const model::Module& module, model::ModuleId caller) {
        return builder_.Intern(model::Module{caller, CopyString(module.model),
                                             CopyString(module.path), CopyString(module.type),
                                             CopyString(module.scope)});
      });
}

}  // namespace tracerd::edit
