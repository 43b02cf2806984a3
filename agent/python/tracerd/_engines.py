"""Records the requests and the steps of LLM engines, through their schedulers.

It reads counts of tokens, and never a token. Behind an HTTP server, an engine's id for a request
may be a header of the client's, and is not recorded.
"""

from __future__ import annotations

import sys
from _thread import get_ident
from time import perf_counter, time

from tracerd import _annotations, _attributes, _hooks, _requests, _tasks
from tracerd._requests import ENDED, ENGINE, GENERATION, GETS_TOKEN, PREEMPTED, PREFILLS, RAISED

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable
    from typing import Any

_BATCHING = _hooks.Feature("spans", "following transformers' continuous batching")
_GENERATE = _hooks.Feature("spans", "following transformers' generate")
_VLLM = _hooks.Feature("spans", "following vLLM's scheduler")
_STEP = "engine step"
_MOST_STEPS_IN_FLIGHT = 16

native: Any = _tasks.native()


class Engine:
    """What one thread's scheduler has told. A step may be scheduled before the last has ended."""

    def __init__(self) -> None:
        self.keys: dict[str, int] = {}
        self.decoding: set[str] = set()
        self.steps: list[tuple[object, int, list[int]]] = []
        self.began = 0
        self.finished: list[int] | None = None  # during an update, those that end with its step
        self.updated: tuple[object, int, list[int]] | None = None
        self.is_preempting = False

    def add(self, name: str, prompt_tokens: int, waited: float, shows_id: bool) -> None:
        if name not in self.keys and native.is_recording():
            packed = _attributes.pack({"id": name}, _annotations.intern) if shows_id else None
            waited_ns = max(int(waited * 1e9), 0)
            self.keys[name] = native.begin(
                ENGINE, "generate", None, packed, None, prompt_tokens, waited_ns
            )

    def preempt(self, name: str) -> None:
        self.decoding.discard(name)
        if key := self.keys.get(name):
            native.tell(key, PREEMPTED, 0, None)

    def finish(self, name: str) -> None:
        self.decoding.discard(name)
        key = self.keys.pop(name, 0)
        if key and self.finished is not None:
            self.finished.append(key)
        elif key:
            native.tell(key, ENDED, 0, None)

    def schedule(self, step: object, members: Iterable[tuple[str, int, bool]]) -> None:
        """Each member is an id, its tokens in this step, and whether it gets a new one."""
        packed = []
        for name, tokens, gets_token in members:
            is_known = name in self.keys
            prefills = name not in self.decoding if is_known else tokens > 1
            if gets_token and is_known:
                self.decoding.add(name)
            flags = PREFILLS * prefills | GETS_TOKEN * gets_token
            packed.append(_requests.member(self.keys.get(name, 0), tokens, flags))
        self.steps = [*self.steps[-_MOST_STEPS_IN_FLIGHT:], (step, self.began, packed)]

    def begin_update(self, step: object) -> None:
        self.finished = []
        self.steps.sort(key=lambda each: each[0] != step)
        self.updated = self.steps.pop(0) if self.steps and self.steps[0][0] == step else None

    def end_update(self) -> None:
        if self.updated and self.updated[2]:
            native.end_batch(_STEP, *self.updated[1:])
        for key in self.finished or ():
            native.tell(key, ENDED, 0, None)
        self.finished = self.updated = None


_engines: dict[int, Engine] = {}


def _engine() -> Engine:
    return _engines.get(get_ident()) or _engines.setdefault(get_ident(), Engine())


def _begin_step(*_args: object, **_kwargs: object) -> None:
    _engine().began = native.stamp()


def _end_update() -> None:
    _engine().end_update()


def hook_continuous_batching() -> None:
    package = "transformers.generation.continuous_batching"
    schedulers = sys.modules[f"{package}.scheduler"]
    processor = sys.modules[f"{package}.continuous_api"].ContinuousBatchProcessor

    def add(_scheduler: object, state: Any) -> None:
        waited = perf_counter() - state.created_time
        shows_id = "tracerd._servers" not in sys.modules
        _engine().add(state.request_id, len(state.initial_tokens), waited, shows_id)

    def schedule(result: Any, *_args: object, **_kwargs: object) -> None:
        # Its steps have no ids, and are matched in order. So those that are not recorded count.
        if result[0]:
            batch = result[0] if native.is_recording() else ()
            members = ((r.state.request_id, r.query_length, r.has_new_token) for r in batch)
            _engine().schedule(None, members)

    # To preempt a request, it finishes it and adds it again.
    def finish(_scheduler: object, request_id: str) -> None:
        engine = _engine()
        (engine.preempt if engine.is_preempting else engine.finish)(request_id)

    def drop(states: Any, *_args: object) -> None:
        for state in states:
            _engine().finish(state.request_id)

    def fail(_processor: object, _error: object, state: Any) -> None:
        _engine().finish(state.request_id)

    wrap = _BATCHING.wrap
    wrap(schedulers.Scheduler, "add_waiting_request", before=add)
    wrap(schedulers.Scheduler, "finish_request", before=finish)
    wrap(schedulers.Scheduler, "clear_cancelled_requests", after=drop)
    for scheduler in schedulers.Scheduler.__subclasses__():
        wrap(scheduler, "schedule_batch", after=schedule)
    wrap(processor, "prepare_next_batch", before=_begin_step)
    wrap(processor, "_handle_request_error", before=fail)
    for ending in ("update_batch", "handle_batch_error"):
        wrap(processor, ending, before=lambda *_: _engine().begin_update(None), always=_end_update)
    wrap(
        sys.modules[f"{package}.offloading_manager"].OffloadingManager,
        "offload_requests",
        before=lambda *_args: setattr(_engine(), "is_preempting", True),
        always=lambda: setattr(_engine(), "is_preempting", False),
    )


def hook_vllm() -> None:
    def add(_scheduler: object, request: Any) -> None:
        waited = time() - request.arrival_time
        _engine().add(request.request_id, request.num_prompt_tokens, waited, shows_id=False)

    def schedule(output: Any, scheduler: Any, *_args: object, **_kwargs: object) -> None:
        def gets_token(request: Any) -> bool:
            return bool(request.num_computed_tokens >= request.num_tokens)

        if native.is_recording() and output.num_scheduled_tokens:
            scheduled = output.num_scheduled_tokens.items()
            members = ((name, n, gets_token(scheduler.requests[name])) for name, n in scheduled)
            _engine().schedule(id(output), members)

    def update(_scheduler: object, output: object, *_args: object, **_kwargs: object) -> None:
        _engine().begin_update(id(output))

    def preempt(_scheduler: object, request: Any, *_args: object, **_kwargs: object) -> None:
        _engine().preempt(request.request_id)

    def finish(_scheduler: object, request: Any, *_args: object, **_kwargs: object) -> None:
        _engine().finish(request.request_id)

    scheduler = sys.modules["vllm.v1.core.sched.scheduler"].Scheduler
    _VLLM.wrap(scheduler, "add_request", before=add)
    _VLLM.wrap(scheduler, "schedule", before=_begin_step, after=schedule)
    _VLLM.wrap(scheduler, "update_from_output", before=update, always=_end_update)
    _VLLM.wrap(scheduler, "_preempt_request", before=preempt)
    _VLLM.wrap(scheduler, "_free_request", before=finish)


class _Generation:
    def __init__(self, key: int, prompt_tokens: int) -> None:
        self.key = key
        self.member = _requests.member(key, prompt_tokens, PREFILLS | GETS_TOKEN)
        self.began = native.stamp()
        self.earlier_error = sys.exc_info()[1]  # a job may retry in its handler


# By thread. An assistant model generates inside the other's call.
_generations: dict[int, list[_Generation | None]] = {}


def hook_generate() -> None:
    """A server without batching calls this once for each request."""

    def begin(_model: object, inputs: object = None, *_args: object, **kwargs: object) -> None:
        calls = _generations.setdefault(get_ident(), [])
        if calls or not native.is_recording():
            calls.append(None)
            return
        shape = getattr(kwargs.get("input_ids", inputs), "shape", None)
        tokens = int(shape[-1]) if shape else 0
        key = native.begin(GENERATION, "generate", None, None, None, tokens, 0)
        calls.append(_Generation(key, tokens))

    def step(*_args: object, **_kwargs: object) -> None:
        calls = _generations.get(get_ident())
        if calls and (call := calls[-1]):
            native.end_batch(_STEP, call.began, [call.member])
            call.member, call.began = _requests.member(call.key, 1, GETS_TOKEN), native.stamp()

    def end() -> None:
        calls = _generations.get(get_ident())
        if calls and (call := calls.pop()):
            native.tell(
                call.key, ENDED if sys.exc_info()[1] is call.earlier_error else RAISED, 0, None
            )
        if not calls:
            _generations.pop(get_ident(), None)

    mixin = sys.modules["transformers.generation.utils"].GenerationMixin
    _GENERATE.wrap(mixin, "generate", before=begin, always=end)
    _GENERATE.wrap(mixin, "_update_model_kwargs_for_generation", before=step)
