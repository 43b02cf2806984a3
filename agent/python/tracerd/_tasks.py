"""Follows work across asyncio's tasks and into thread pools.

Nothing is hooked until a request, or a span in a task, is recorded. So a program that serves
nothing pays nothing.
"""

from __future__ import annotations

import gc
import sys

from tracerd import _agent, _hooks, _interpreter, _stdlib

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from types import FrameType
    from typing import Any

_LOOPS = _hooks.Feature("spans", "following requests across asyncio's tasks")
_POOLS = _hooks.Feature("spans", "following requests into thread pools")
_LIST = _hooks.Feature("spans", "listing asyncio's tasks")


class Native:
    """The agent's built-in functions, from agent/python/serving."""

    # The context variable with the key of the request that is being served, or 0.
    request: Any
    is_recording: Any
    is_in_step: Any  # whether this thread runs a step of a task that a followed loop scheduled
    follow_call_soon: Any  # given (method, classes of tasks), a stand-in for a loop's call_soon
    follow_job: Any  # given a function, a stand-in that a pool's thread runs as a turn
    adopt: Any  # begins a turn for the task that is already running; false if it has one
    end_adopted_turn: Any
    begin: Any  # a request; gives its key, or 0
    tell: Any  # news of a request
    stamp: Any
    end_batch: Any
    was_loop_busy: Any
    time_in_socket: Any  # nanoseconds since that descriptor got data


_native: Native | None = None
_are_pools_followed = False


def native() -> Native | None:
    """None on a Python that the agent cannot call into."""
    global _native
    if _native is None and _interpreter.is_supported:
        with _stdlib.imports(unasked=True):
            from _contextvars import ContextVar
        made = Native()
        made.request = ContextVar("tracerd.request", default=0)
        vars(made).update(_agent.make_turn_functions(made.request))
        vars(made).update(_agent.make_request_functions())
        _native = made
    return _native


def _follow_job(pool: object, function: object, /, *rest: object, **_kwargs: object) -> object:
    # A pool of interpreters pickles its jobs.
    others = sys.modules.get("concurrent.futures.interpreter")
    if _native is None or not _native.is_recording():
        return None
    if isinstance(pool, getattr(others, "InterpreterPoolExecutor", ())):
        return None
    return pool, _native.follow_job(function) or function, *rest


def _follow_executors() -> None:
    executor = sys.modules["concurrent.futures.thread"].ThreadPoolExecutor
    _POOLS.wrap(executor, "submit", substitute=_follow_job)


def _follow_anyio() -> None:
    """Starlette and FastAPI run every plain ``def`` handler there."""
    backend = sys.modules["anyio._backends._asyncio"].AsyncIOBackend
    _POOLS.wrap(backend, "run_sync_in_worker_thread", substitute=_follow_job)


def follow_pools() -> None:
    global _are_pools_followed
    if not _are_pools_followed:
        _are_pools_followed = True
        _POOLS.when_imported("concurrent.futures.thread", _follow_executors)
        _POOLS.when_imported("anyio._backends._asyncio", _follow_anyio)


def _follow_running_task() -> None:
    functions = native()
    if functions is None or functions.is_in_step():
        return
    tasks = sys.modules["asyncio.tasks"]
    loop = sys.modules["asyncio.events"].get_running_loop()
    if "call_soon" not in vars(loop):
        classes = tasks.Task, tasks._PyTask
        loop.call_soon = functions.follow_call_soon((loop.call_soon, classes))
        follow_pools()
    if (task := tasks.current_task()) is not None and functions.adopt(task):
        loop.call_soon(functions.end_adopted_turn)


# Call it in a running loop, while something records.
follow_running_task = _LOOPS.guard(_follow_running_task)


def is_in_loop() -> bool:
    running_loop = getattr(sys.modules.get("asyncio.events"), "_get_running_loop", None)
    return running_loop is not None and running_loop() is not None


# Reading another frame's locals would keep them alive.
_RUNNERS = "run", "run_forever", "asyncio_run"
_RUNNERS_FILES = (
    *("asyncio/base_events.py", "asyncio/runners.py"),
    *("uvloop/__init__.py", "uvicorn/_compat.py"),
)


def _frames_of_threads() -> list[FrameType]:
    """In Python 3.11, a collection inside this call can deadlock."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        return list(sys._current_frames().values())
    finally:
        if was_enabled:
            gc.enable()


def _loops_of(frame: FrameType | None) -> Iterator[object]:
    """A thread's loop is a local of the function that runs it."""
    while frame is not None:
        code = frame.f_code
        if code.co_name in _RUNNERS and code.co_filename.endswith(_RUNNERS_FILES):
            owner = frame.f_locals.get("self")
            yield from (owner, getattr(owner, "_loop", None), frame.f_locals.get("loop"))
        frame = frame.f_back


def _list_tasks() -> list[object]:
    """An agent's thread calls it, so it works while the loop is blocked."""
    asyncio = sys.modules.get("asyncio")
    if asyncio is None:
        return []
    found = (loop for frame in _frames_of_threads() for loop in _loops_of(frame))
    loops = {loop for loop in found if isinstance(loop, asyncio.AbstractEventLoop)}
    return [task for loop in loops for task in asyncio.all_tasks(loop)]


def offer_list() -> None:
    _agent.list_tasks_with(_LIST.guard(_list_tasks))
