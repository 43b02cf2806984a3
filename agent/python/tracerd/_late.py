"""Catches up with a job that was running before `tracectl attach` loaded the agent."""

from __future__ import annotations

import sys

from tracerd import _agent, _hooks

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

_CATCHING_UP = _hooks.Feature("spans", "finding what the job had set up")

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


def _label_worker() -> None:
    processes = sys.modules.get("multiprocessing.process")
    target = processes and getattr(processes.current_process(), "_target", None)
    module = getattr(target, "__module__", "")
    if module == "torch.utils.data._utils.worker":
        _agent.count_module_steps(False)
        _agent.set_worker(b"dataloader")
    elif module in ("multiprocessing.pool", "concurrent.futures.process"):
        _agent.set_worker(b"pool")


def _catch_up() -> None:
    _label_worker()
    if servers := sys.modules.get("tracerd._servers"):
        servers.hook_running_uvicorn()


def finish() -> None:
    global _postponed
    if _postponed is not None:
        functions, _postponed = _postponed, None
        _CATCHING_UP.install(_catch_up)
        for function in functions:
            function()
