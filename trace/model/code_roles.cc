#include "trace/model/code_roles.h"

#include <absl/strings/ascii.h>

#include <algorithm>
#include <array>
#include <string>

namespace tracerd::model {
namespace {

using enum CodeRole;

struct Rule {
  std::string_view files;
  std::string_view functions;
  CodeRole role;
};

// The first that matches wins.
constexpr std::array kRules = {
    Rule{"*torch/nn/modules/*", "__init__|reset_parameters|load_state_dict", kModelSetup},
    Rule{"*torch/nn/init.py|*torch/jit/_serialization.py", "*", kModelSetup},
    Rule{"*/transformers/*|*/diffusers/*", "from_pretrained", kModelSetup},
    Rule{"*nn/modules/module.py", "*", kModuleCall},
    Rule{"*torch/_dynamo/eval_frame.py|*torch/_functorch/_aot_autograd/runtime_wrappers.py", "*",
         kModuleCall},
    Rule{"*torch/utils/checkpoint.py", "recompute_fn|backward|unpack_hook", kRecomputation},
    Rule{"*torch/fx/traceback.py", "format_stack", kAnomalyDetection},
    Rule{"*torch/autograd/graph.py", "_engine_run_backward", kBackward},
    Rule{"*torch/autograd/__init__.py", "*", kBackward},
    Rule{"*torch/optim/*", "*", kOptimizer},
    Rule{"<frozen importlib*", "*", kImport},
    Rule{"*torch/utils/checkpoint.py", "*", kActivationCheckpoint},
    Rule{"*/data/dataloader.py", "*", kLoaderWait},
    Rule{"*utils/data/_utils/fetch.py", "*", kLoaderFetch},
    Rule{"*/distributed_c10d.py", "*", kCollective},
    Rule{"*_dynamo/convert_frame.py|*_inductor/compile_fx.py|*_inductor/async_compile.py|"
         "*_inductor/codecache.py",
         "*", kCompile},
    Rule{"*/jax/_src/compiler.py|*/jax/_src/interpreters/mlir.py", "*", kCompile},
    Rule{"*/jax/_src/*", "trace_to_jaxpr*|_resolve_and_lower|_pjit_lower*|compile", kCompile},
    Rule{"*torch/serialization.py|*torch/distributed/checkpoint/*", "*", kCheckpoint},
    Rule{"*/multiprocessing/connection.py|*/subprocess.py", "*", kChildWait},
    Rule{"*/selectors.py|*/asyncio/runners.py|*/grpc/_server.py", "*", kNetworkWait},
    Rule{"*/socket.py", "accept", kNetworkWait},
    Rule{"*/threading.py|*/queue.py", "join", kNone},
    Rule{"*/threading.py|*/queue.py|*/futures/thread.py|*/socket.py", "*", kWorkWait},
    Rule{"*/asyncio/tasks.py", "sleep", kSleep},
    Rule{"*/asyncio/locks.py|*/anyio/*", "acquire*", kLockWait},
    Rule{"*/asyncio/streams.py|*/asyncio/selector_events.py|*/asyncio/subprocess.py|*/httpcore/*|"
         "*/aiohttp/client*|*/aiohttp/streams.py|*/uvicorn/protocols/http/flow_control.py",
         "*", kSocketWait},
    Rule{"*/asyncio/base_events.py", "create_connection|_connect_sock", kSocketWait},
    Rule{"*/uvicorn/protocols/*|*/gunicorn/asgi/*", "receive|send", kSocketWait},
    Rule{"*/asyncio/base_events.py|*/asyncio/events.py|*/uvloop/*|*/uvicorn/*|*/gunicorn/*", "*",
         kDispatch},
};

bool MatchesOne(std::string_view text, std::string_view pattern) {
  const bool is_open_before = pattern.starts_with('*');
  if (is_open_before) pattern.remove_prefix(1);
  const bool is_open_after = pattern.ends_with('*');
  if (is_open_after) pattern.remove_suffix(1);
  if (is_open_before && is_open_after) return text.find(pattern) != std::string_view::npos;
  if (is_open_before) return text.ends_with(pattern);
  return is_open_after ? text.starts_with(pattern) : text == pattern;
}

}  // namespace

bool Matches(std::string_view text, std::string_view patterns) {
  while (!patterns.empty()) {
    const std::string_view pattern = patterns.substr(0, patterns.find('|'));
    if (MatchesOne(text, pattern)) return true;
    patterns.remove_prefix(std::min(pattern.size() + 1, patterns.size()));
  }
  return false;
}

CodeRole RoleOfCode(std::string_view file, std::string_view function) {
  const auto* rule = std::ranges::find_if(kRules, [&](const Rule& each) {
    return Matches(file, each.files) && Matches(function, each.functions);
  });
  return rule != kRules.end() ? rule->role : kNone;
}

bool IsPythonFile(std::string_view file) { return Matches(file, "*.py"); }

bool IsEventLoopFile(std::string_view file) {
  return Matches(file, "*/asyncio/*|*/uvloop/*|*/uvicorn/*");
}

bool IsLoaderWorkersFile(std::string_view file) {
  return Matches(file, "*torch/utils/data/_utils/worker.py");
}

bool IsTorchFile(std::string_view file) { return Matches(file, "*/torch/*"); }

bool IsInstalledFile(std::string_view file) {
  return Matches(file, "*/site-packages/*|*/dist-packages/*");
}

bool IsStandardLibrary(std::string_view path) {
  return Matches(path.substr(0, path.find_first_of("/.")),
                 "asyncio|collections|concurrent|contextlib|copy|functools|gzip|http|importlib|"
                 "inspect|json|logging|multiprocessing|os|pathlib|pickle|queue|random|re|selectors|"
                 "shutil|socket|socketserver|ssl|subprocess|tarfile|threading|tracerd|typing|"
                 "urllib|zipfile");
}

bool IsHelperCommand(std::string_view command) {
  return Matches(command, "*resource_tracker*|*compile_worker*");
}

std::string_view PackageOf(std::string_view file) {
  constexpr std::string_view kFolder = "-packages/";
  if (!IsInstalledFile(file)) return {};
  file.remove_prefix(file.rfind(kFolder) + kFolder.size());
  return file.substr(0, file.find_first_of("/."));
}

bool NamesSaving(std::string_view function) {
  return Matches(function, "save|save_*|_save*|*_save|write_checkpoint|dump_checkpoint") &&
         !Matches(function,
                  "save_for_*|save_hyperparameters|save_im*|save_fig*|save_log*|save_metric*");
}

bool NamesAcquiring(std::string_view function) { return function == "acquire"; }

bool NamesSideWork(std::string_view name) {
  const std::string lower = absl::AsciiStrToLower(std::string(name));
  const auto has_word = [&](std::string_view start) {
    for (size_t at = lower.find(start); at != std::string::npos; at = lower.find(start, at + 1)) {
      if (at == 0 || !absl::ascii_isalpha(lower[at - 1]) || absl::ascii_isupper(name[at]))
        return true;
    }
    return false;
  };
  return std::ranges::any_of(std::array{"eval", "valid", "checkpoint", "ckpt", "save", "compile"},
                             has_word) &&
         !Matches(lower, "train*|*compiled*|*train_and*|*and_train*");
}

}  // namespace tracerd::model
