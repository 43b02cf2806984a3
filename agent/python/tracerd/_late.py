"""Catches up with a job that was running before `tracectl attach` loaded the agent."""

from __future__ import annotations

import sys

from tracerd import _agent, _hooks

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

_CATCHING_UP = _hooks.Feature("spans", "finding what the job had set up")
# By the module of the function that a process runs.
_WORKERS = {
    "torch.utils.data._utils.worker": b"dataloader",
    "multiprocessing.pool": b"pool",
    "concurrent.futures.process": b"pool",
}

is_late = "_tracerd_late" in vars(sys)
# The one that tracectl has prepared for this torch, or empty.
adapter: str = vars(sys).get("_tracerd_late", "")
_postponed: list[Callable[[], object]] | None = [] if is_late else None


def when_others_may_import(function: Callable[[], object]) -> None:
    """The loader holds the import lock, so until then nothing may wait for another thread."""
    if _postponed is None:
        function()
    else:
        _postponed.append(function)


def kind_of_worker() -> bytes:
    """Empty unless the agent has come to a worker that was already in its loop."""
    processes = sys.modules.get("multiprocessing.process") if is_late else None
    target = processes and getattr(processes.current_process(), "_target", None)
    return _WORKERS.get(getattr(target, "__module__", ""), b"")


def _catch_up() -> None:
    if kind := kind_of_worker():
        _agent.set_worker(kind)
    if kind == b"dataloader":
        _agent.count_module_steps(False)
    if servers := sys.modules.get("tracerd._servers"):
        servers.hook_running_uvicorn()


def finish() -> None:
    global _postponed
    if _postponed is not None:
        functions, _postponed = _postponed, None
        _CATCHING_UP.install(_catch_up)
        for function in functions:
            function()
