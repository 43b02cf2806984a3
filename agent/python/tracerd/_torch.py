"""Connects a loaded torch to the agent: operators, stacks and the GPU."""

from __future__ import annotations

import atexit
import ctypes
import os
import site
import sys

import torch

from tracerd import _adapter, _agent, _annotations, _layout, _steps

adapter_loaded = False


def load_adapter() -> None:
    """Load the adapter that was built for this torch, or note in the trace why not."""
    global adapter_loaded
    if adapter_loaded:
        return
    path = _adapter.cached_path(os.path.dirname(torch.__file__))
    remedy = f"run `tracectl doctor --fix --python {sys.executable}`, then restart the job"
    if not os.path.exists(path):
        _agent.note("ops", f"no adapter is built for torch {torch.__version__}; {remedy}")
        return
    major, minor = (int(part) for part in torch.__version__.split(".")[:2])
    _agent.note("ops", None)
    try:
        attach_adapter = ctypes.CDLL(str(path)).tracerd_torch_attach
        adapter_loaded = bool(attach_adapter(ctypes.c_void_p(_agent.plugin_api()), major, minor))
        failure = "it was built for another version"
    except OSError as error:
        failure = str(error)
    if not adapter_loaded:
        _agent.note("ops", f"the adapter {path} did not load ({failure}); delete it, {remedy}")


def _start_stacks() -> bool:
    has_known_layout = (
        sys.implementation.name == "cpython"
        and "t" not in sys.abiflags
        and not hasattr(sys, "getobjects")
    )
    if not has_known_layout or not _agent.start_stacks(sys.version_info.minor):
        version = sys.version.split()[0] + sys.abiflags
        _agent.note("stacks", f"Python {version} is not supported; use CPython 3.10 to 3.14")
        return False
    atexit.register(_agent.stop_stacks)

    def classify(directory: str, *, is_library: bool) -> None:
        _agent.classify_directory(os.fsencode(os.path.join(directory, "")), is_library)

    standard_library = os.path.dirname(os.__file__)
    for library in (standard_library, os.path.dirname(torch.__file__), _layout.PACKAGE_DIR):
        classify(library, is_library=True)
    for packages in (*site.getsitepackages(), os.path.join(standard_library, "site-packages")):
        classify(packages, is_library=False)
    _agent.classify_directory(b"<frozen ", True)
    return True


def attach() -> None:
    _annotations.is_compiling = torch.compiler.is_dynamo_compiling
    has_known_layout = _start_stacks()
    load_adapter()
    _agent.add_gpu_source()
    # The agent leaves CUPTI alone until CUDA is up. This holds the first kernel until it is ready.
    torch.cuda._lazy_call(_agent.add_gpu_source)  # type: ignore[no-untyped-call]
    _steps.watch(module_calls=has_known_layout)
