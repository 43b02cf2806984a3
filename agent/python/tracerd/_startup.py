"""Attaches the process, and hooks torch whenever it is imported."""

from __future__ import annotations

import os
import sys

from tracerd import _agent, _hooks, _identity, _import_hooks, _interpreter, _late, _stdlib, _tasks

_TORCH = _hooks.Feature("ops", "hooking torch")
_CUDA = _hooks.Feature("gpu", "watching for CUDA outside torch")
_CHILDREN = _hooks.Feature("spans", "attaching idle forked children")
_SERVERS = _hooks.Feature("spans", "hooking a server or an engine")

# A library's module, and the module and the function of ours that hook it, with their arguments.
_SERVING_HOOKS = {
    "uvicorn.config": ("_servers", "hook_uvicorn"),
    "gunicorn.http.wsgi": ("_servers", "hook_gunicorns_wsgi"),
    "gunicorn.workers.gasgi": ("_servers", "hook_gunicorns_asgi"),
    "gunicorn.workers.sync": ("_servers", "hook_gunicorns_worker", "sync", "SyncWorker"),
    "gunicorn.workers.gthread": ("_servers", "hook_gunicorns_worker", "gthread", "ThreadWorker"),
    "gunicorn.workers.base_async": (
        *("_servers", "hook_gunicorns_worker", "base_async", "AsyncWorker"),
    ),
    "transformers.generation.utils": ("_engines", "hook_generate"),
    "transformers.generation.continuous_batching.continuous_api": (
        *("_engines", "hook_continuous_batching"),
    ),
    "vllm.v1.core.sched.scheduler": ("_engines", "hook_vllm"),
}


def _hook_when_imported(library: str, module: str, function: str, *arguments: str) -> None:
    def hook() -> None:
        getattr(__import__(f"tracerd.{module}", fromlist=[function]), function)(*arguments)

    _SERVERS.when_imported(library, hook)


def _hook_torch() -> None:
    from tracerd import _adapter

    if trouble := _adapter.why_unsupported(sys.modules["torch"].__version__):
        _agent.note("ops", trouble)
        return

    from tracerd import _torch

    _torch.attach()


def _watch_for_cuda() -> None:
    """CuPy or JAX may be what uses it, with the libcupti that pip put beside them."""
    roots = [folder for folder in sys.path if isinstance(folder, str) and os.path.isabs(folder)]
    _agent.watch_for_cuda(os.fsencode(os.pathsep.join(roots)))


def _keep_finders_out_of_other_imports() -> None:
    """Every import asks them, and would show their Python code to debuggers and coverage tools."""
    for finder in (_stdlib.finder, _import_hooks.watcher):
        vars(finder)["find_spec"] = _agent.make_filtered((finder.names, finder.find_spec))


def start() -> None:
    """A subinterpreter may use the API, but the hooks belong to the main interpreter."""
    if os.environ.get("TRACERD") == "0" or not _interpreter.is_main():
        return
    if _late.is_late:
        _agent.join_late()
    _agent.init()
    _identity.label_if_helper()
    _agent.connect(_agent.private_runtime_dir().encode())
    # A worker may stay idle for long, and should be visible to tracectl all the same.
    os.register_at_fork(after_in_child=_CHILDREN.guard(_agent.init))
    if sys.version_info >= (3, 12):
        from tracerd import _fork_warning

        _fork_warning.hide_our_threads()
    _interpreter.start()
    if _interpreter.is_supported:
        _keep_finders_out_of_other_imports()
        _tasks.offer_list()
        for library, hook in _SERVING_HOOKS.items():
            _hook_when_imported(library, *hook)
    _CUDA.guard(_watch_for_cuda)()
    _TORCH.when_imported("torch", _hook_torch)
