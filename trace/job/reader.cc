#include "trace/job/reader.h"

#include <algorithm>
#include <set>

#include "trace/analysis/collectives.h"
#include "trace/analysis/step_ranges.h"
#include "trace/model/origin_text.h"

namespace tracerd::job {
namespace {

constexpr std::string_view kEnginePrefix = "autograd::engine::evaluate_function: ";

struct Rule {
  std::string_view prefix;
  Role role;
};

// The first that matches wins.
constexpr std::array kRules = {
    Rule{analysis::kProfilerStepPrefix, Role::kProfilerStep},
    Rule{"enumerate(DataLoader)", Role::kLoader},
    Rule{"Optimizer.step#", Role::kOptimizer},
    Rule{"Optimizer.zero_grad#", Role::kOptimizer},
    Rule{kEnginePrefix, Role::kBackward},
    Rule{"torch::autograd::AccumulateGrad", Role::kBackward},
    Rule{"torch.compile: ", Role::kCompile},
    Rule{"_compile.compile_inner", Role::kCompile},
    Rule{"_compile.<locals>.compile_inner", Role::kCompile},
    Rule{"collective: ", Role::kCollectiveCall},
    Rule{"c10d::", Role::kCollectiveCall},
    Rule{"record_param_comms", Role::kCollectiveCall},
    Rule{"nccl:", Role::kCollectiveCall},
    Rule{"gloo:", Role::kGloo},
    Rule{"aten::reshape", Role::kReshape},
    Rule{"aten::flatten", Role::kReshape},
    Rule{"aten::clone", Role::kClone},
    Rule{"aten::contiguous", Role::kContiguous},
    Rule{"cudaMemcpyAsync", Role::kCopyCall},
    Rule{"cudaMemcpy2DAsync", Role::kCopyCall},
    Rule{"hipMemcpyAsync", Role::kCopyCall},
    Rule{"hipMemcpyWithStream", Role::kSyncCall},
    Rule{"Python GC", Role::kGarbageCollection},
};

bool HasAny(std::string_view text, std::initializer_list<std::string_view> marks) {
  return std::any_of(marks.begin(), marks.end(), [&](std::string_view mark) {
    return text.find(mark) != std::string_view::npos;
  });
}

Role RoleOf(std::string_view name) {
  for (const Rule& rule : kRules) {
    if (name.starts_with(rule.prefix)) return rule.role;
  }
  const bool is_call = name.starts_with("cu") || name.starts_with("hip");
  if ((is_call && HasAny(name, {"Synchronize"})) || name == "cudaMemcpy") {
    return Role::kSyncCall;
  }
  return name.starts_with("Memcpy") && HasAny(name, {"Pageable"}) ? Role::kPageableCopy
                                                                  : Role::kPlain;
}

// Matrix products, convolutions, attention and compiled graphs: the work that a model is for.
bool IsArithmetic(const std::string& name) {
  const std::string lower = absl::AsciiStrToLower(name);
  return HasAny(lower, {"::linear", "linearbackward", "matmul", "mmbackward", "einsum", "conv1d",
                        "conv2d", "conv3d", "conv_transpose", "convolution", "attention", "lstm",
                        "::gru", "rnn", "compiledfunction", "torch-compiled"}) ||
         (lower.starts_with("aten::") && lower.ends_with("mm"));
}

}  // namespace

Reader::Reader(store::Trace& trace)
    : trace_(trace),
      correlator_(trace),
      origins_(trace, correlator_),
      lines_(model::NearestFrames(trace.frames(), model::FrameRole::kUser)),
      blocks_(trace.processes().size()),
      marks_(trace.processes().size()) {
  meanings_.reserve(trace.strings().size());
  for (const std::string& name : trace.strings()) {
    meanings_.push_back({RoleOf(name), IsArithmetic(name), analysis::IsCommunicationKernel(name),
                         HasAny(name, {"nchwToNhwc", "nhwcToNchw", "nchw2nhwc", "nhwc2nchw",
                                       "tensorTransform", "transpose_readWrite"})});
    roles_ |= 1U << static_cast<int>(meanings_.back().role);
  }
  absl::flat_hash_map<std::pair<model::StringId, uint32_t>, model::FrameId> first_by_line;
  for (model::FrameId& line : lines_) {
    const model::Frame& frame = trace.frames()[line];
    if (line != 0) line = first_by_line.try_emplace({frame.file, frame.line}, line).first->second;
  }
  for (size_t block = 0; block < trace.blocks().size(); ++block) {
    blocks_[TrackOf(block).process].push_back(block);
  }
}

Place Reader::PlaceOf(model::FrameId line) const {
  const model::Frame& frame = trace_.frames()[line];
  return {trace_.strings()[frame.file], trace_.strings()[frame.function], frame.line};
}

std::vector<Place> Reader::OwnCallersOf(const Place& place) const {
  const auto is_installed = [](std::string_view file) {
    return HasAny(file, {"/site-packages/", "/dist-packages/"});
  };
  if (!is_installed(place.file)) return {};
  const std::vector<model::Frame>& frames = trace_.frames();
  std::vector<model::FrameId> nearest(frames.size());
  std::set<model::FrameId> callers;
  for (model::FrameId id = 1; id < frames.size(); ++id) {
    const std::string& file = trace_.strings()[frames[id].file];
    const bool is_own = frames[id].role == model::FrameRole::kUser && !is_installed(file);
    nearest[id] = is_own ? lines_[id] : nearest[frames[id].caller];
    if (nearest[id] != 0 && frames[id].line == place.line && file == place.file)
      callers.insert(nearest[id]);
  }
  std::vector<Place> places;
  places.reserve(callers.size());
  for (const model::FrameId caller : callers) places.push_back(PlaceOf(caller));
  return places;
}

std::string_view Reader::NameOf(model::StringId name) const {
  const std::string_view text = trace_.strings()[name];
  return text.substr(text.starts_with(kEnginePrefix) ? kEnginePrefix.size() : 0);
}

std::vector<model::Link> Reader::LinksOf(size_t index, const model::EventBlock& block) {
  std::vector<model::Link> links = trace_.ReadLinks(index);
  correlator_.Complete(block, links);
  return links;
}

}  // namespace tracerd::job
