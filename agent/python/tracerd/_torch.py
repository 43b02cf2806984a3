"""Connects a loaded torch to the agent: operators, stacks and the GPU."""

from __future__ import annotations

import ctypes
import os
import sys
from collections.abc import Callable
from typing import Any

import torch

from tracerd import _adapter, _agent, _annotations, _generated, _interpreter, _layout, _steps

adapter_loaded = False
# Kept alive for as long as the agent may point into it.
_module_call = torch.nn.Module.__call__


def _when_cuda_is_ready(function: Callable[[], None]) -> None:
    torch.cuda._lazy_call(function)  # type: ignore[no-untyped-call]


def load_adapter() -> None:
    """Load the adapter that was built for this torch, or note in the trace why not."""
    global adapter_loaded
    if adapter_loaded:
        return
    path = _adapter.find(os.path.dirname(torch.__file__))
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
        _when_cuda_is_ready(adapter.tracerd_torch_cuda_is_ready)
    elif path.is_relative_to(_layout.PREBUILT_ADAPTER_DIR):
        build = f"run `{sys.executable} -m tracerd._adapter --ignore-prebuilt`"
        _agent.note("ops", f"the adapter {path} did not load ({failure}); {build}, then restart")
    else:
        _agent.note("ops", f"the adapter {path} did not load ({failure}); delete it, {remedy}")


def _yield_to_torch_profiler() -> None:
    profiler: Any = torch.autograd.profiler
    prepare, disable = profiler._prepare_profiler, profiler._disable_profiler

    def yield_and_prepare(config: object, activities: Any, *args: object, **kwargs: object) -> Any:
        if torch.profiler.ProfilerActivity.CUDA in activities:
            _agent.yield_gpu(True)
        return prepare(config, activities, *args, **kwargs)

    def disable_and_resume() -> Any:
        try:
            return disable()
        finally:
            _agent.yield_gpu(False)

    profiler._prepare_profiler, profiler._disable_profiler = yield_and_prepare, disable_and_resume


def _hook_python_code() -> None:
    directory = os.path.dirname(torch.__file__)
    _interpreter.classify(directory, is_library=True)
    _agent.add_import_root(os.fsencode(os.path.dirname(directory)))
    _agent.know_modules(torch.nn.Module, _module_call, _module_call.__code__)
    _generated.watch()


def attach() -> None:
    _annotations.is_compiling = torch.compiler.is_dynamo_compiling
    load_adapter()
    _agent.add_gpu_source()
    # The agent leaves CUPTI alone until CUDA is up. This holds the first kernel until it is ready.
    _when_cuda_is_ready(_agent.add_gpu_source)
    _yield_to_torch_profiler()
    _steps.watch()
    if _interpreter.is_supported:
        _hook_python_code()
