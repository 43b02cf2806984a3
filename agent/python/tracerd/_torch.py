"""Connects a loaded torch to the agent: operators, stacks and the GPU."""

from __future__ import annotations

import ctypes
import gc
import os
import sys
from collections.abc import Callable
from pathlib import Path

import torch

from tracerd import (
    _adapter,
    _agent,
    _compiler_reasons,
    _generated,
    _hooks,
    _identity,
    _import_hooks,
    _interpreter,
    _late,
    _layout,
    _profilers,
    _stand_in,
    _stdlib,
    _steps,
)

_OPERATORS = _hooks.Feature("ops", "recording operators")
_UNSEEN = _hooks.Feature("ops", "hiding its hooks from torch.compile")
_SPANS = _hooks.Feature("spans", "keeping a span in compiled code from breaking the graph")
_CUDA_MEMORY = _hooks.Feature("memory", "recording the GPU's allocations")
_KERNELS = _hooks.Feature("gpu", "holding the first kernel until CUPTI is ready")
_MODULES = _hooks.Feature("modules", "recording calls of modules")

adapter_loaded = False
_adopt: Callable[[object], object] | None = None
_OLDER_TENSORS = _hooks.Feature("memory", "recording the frees of older CPU tensors")
# Kept alive for as long as the agent may point into it.
_module_call = torch.nn.Module.__call__


def _when_cuda_is_ready(feature: _hooks.Feature, function: Callable[[], None]) -> None:
    def call_lazily() -> None:
        torch.cuda._lazy_call(feature.guard(function))  # type: ignore[no-untyped-call]

    _late.when_others_may_import(lambda: feature.install(call_lazily))


def _adopt_tensors(adopt: Callable[[object], object]) -> None:
    with torch._C.DisableTorchFunction():
        for each in gc.get_objects():
            is_plain = type(each) in (torch.Tensor, torch.nn.Parameter)
            if is_plain and each.is_cpu and torch._C._has_storage(each):
                storage = each.untyped_storage()
                adopt(ctypes.c_void_p(storage._cdata))


def adopt_tensors() -> None:
    """Let the trace show when a CPU tensor that is older than the capture is freed."""
    if _adopt is not None:
        _OLDER_TENSORS.guard(_adopt_tensors)(_adopt)


def load_adapter() -> None:
    """Load the adapter that was built for this torch, or note in the trace why not."""
    global adapter_loaded, _adopt
    if adapter_loaded:
        return
    path = Path(_late.adapter or _adapter.find(os.path.dirname(torch.__file__)))
    remedy = f"run `tracectl doctor --fix --python {sys.executable}`, then restart the job"
    if not os.path.exists(path):
        _agent.note("ops", f"no adapter is built for torch {torch.__version__}; {remedy}")
        return
    major, minor = (int(part) for part in torch.__version__.split(".")[:2])
    _agent.note("ops", None)
    try:
        adapter = ctypes.CDLL(str(path))
        api = ctypes.c_void_p(_agent.plugin_api())
        adapter_loaded = bool(adapter.tracerd_torch_attach(api, major, minor))
        failure = "it was built for another version"
    except OSError as error:
        failure = str(error)
    if adapter_loaded:
        _agent.adapter_is_loaded()
        _adopt = adapter.tracerd_torch_adopt
        _profilers.report_to(adapter.tracerd_torch_set_profiled)
        _when_cuda_is_ready(_CUDA_MEMORY, adapter.tracerd_torch_cuda_is_ready)
    elif path.is_relative_to(_layout.PREBUILT_ADAPTER_DIR):
        build = f"run `{sys.executable} -m tracerd._adapter --ignore-prebuilt`"
        _agent.note("ops", f"the adapter {path} did not load ({failure}); {build}, then restart")
    else:
        _agent.note("ops", f"the adapter {path} did not load ({failure}); delete it, {remedy}")


def _hook_modules() -> None:
    directory = os.path.dirname(torch.__file__)
    _interpreter.classify(directory, is_library=True)
    _agent.add_import_root(os.fsencode(os.path.dirname(directory)))
    _agent.know_modules(torch.nn.Module, _module_call, _module_call.__code__)


def _hide_from_dynamo() -> None:
    _hooks.hide_from_dynamo(
        _compiler_reasons, _generated, _hooks, _import_hooks, _stand_in, _stdlib
    )
    if torch.__version__ < "2.7":
        _SPANS.report_missing("that needs torch 2.7 or later")


def attach() -> None:
    """Each feature is installed by itself, so that one that this torch refuses costs no other."""
    _hooks.is_compiling = torch.compiler.is_dynamo_compiling
    _UNSEEN.when_imported("torch._dynamo", _hide_from_dynamo)
    _OPERATORS.install(load_adapter)
    _profilers.watch()
    _agent.add_gpu_source()
    # The agent leaves CUPTI alone until CUDA is up. This holds the first kernel until it is ready.
    _when_cuda_is_ready(_KERNELS, _agent.add_gpu_source)
    _identity.watch()
    _steps.watch()
    if _interpreter.is_supported:
        _MODULES.install(_hook_modules)
        _generated.watch()
        _compiler_reasons.watch()
