"""Hands CUPTI to torch.profiler, and shows it every view, for as long as it runs."""

from __future__ import annotations

import sys
from collections.abc import Callable

import torch

from tracerd import _agent, _hooks

# As cupti::Profiler numbers them.
_KINETO, _CUSPY = range(2)
_CUSPY_MODULE = "torch.profiler._cuspy.core"

_BESIDE_KINETO = _hooks.Feature("gpu", "yielding CUPTI to torch.profiler")
_BESIDE_CUSPY = _hooks.Feature("gpu", "yielding CUPTI to torch.profiler's Cuspy backend")
_VIEWS = _hooks.Feature("ops", "sparing the cost of views under --no-views")

_kineto_has_cupti = False
# An item for each of torch's observers that runs. None until they are watched.
_observers: list[None] | None = None
_set_profiled: Callable[[bool], object] | None = None


def _lend_to_kineto(is_lent: bool) -> None:
    global _kineto_has_cupti
    if is_lent != _kineto_has_cupti:
        _kineto_has_cupti = is_lent
        _agent.yield_gpu(_KINETO, is_lent)


def _before_kineto_prepares(*args: object, **kwargs: object) -> None:
    """An older Kineto subscribes even for the CPU alone, and gives the GPU up if it is refused."""
    always_subscribes = tuple(map(int, torch.__version__.split(".")[:2])) < (2, 16)
    if always_subscribes or any(
        isinstance(argument, set | frozenset | list | tuple)
        and torch.profiler.ProfilerActivity.CUDA in argument
        for argument in (*args, *kwargs.values())
    ):
        _lend_to_kineto(True)


def _watch_kineto() -> None:
    profiler = torch.autograd.profiler
    _BESIDE_KINETO.wrap(profiler, "_disable_profiler", always=lambda: _lend_to_kineto(False))
    _BESIDE_KINETO.wrap(profiler, "_prepare_profiler", before=_before_kineto_prepares)
    _lend_to_kineto(bool(torch.autograd._profiler_enabled()))


def _watch_cuspy() -> None:
    """Its subscription can begin before a profile and outlast it, so that is what is followed."""
    core = sys.modules[_CUSPY_MODULE]

    def follow() -> None:
        _agent.yield_gpu(_CUSPY, core.has_live_subscription())

    def make_way(*_args: object) -> None:
        _agent.yield_gpu(_CUSPY, True)

    _BESIDE_CUSPY.wrap(core.Cuspy, "_release_subscriber_if_idle", always=follow)
    _BESIDE_CUSPY.wrap(core.Cuspy, "_subscribe_locked", before=make_way, always=follow)
    follow()


def _report_observers() -> None:
    if _set_profiled is not None:
        _set_profiled(_observers != [])


def report_to(set_profiled: Callable[[bool], object]) -> None:
    """From now on, tell the adapter whether an observer of torch's may be running."""
    global _set_profiled
    _set_profiled = set_profiled
    _report_observers()


def _watch_observers() -> None:
    global _observers
    import torch.autograd.profiler_legacy

    running: list[None] = []

    def start(*_args: object, **_kwargs: object) -> None:
        running.append(None)
        _report_observers()

    def stop() -> None:
        del running[-1:]
        _report_observers()

    for module, name in (
        (torch.autograd.profiler, "profiler"),
        (torch.autograd.profiler_legacy, "profiler_legacy"),
        (torch.profiler.profiler, "execution_trace_observer"),
    ):
        _VIEWS.wrap(module, f"_enable_{name}", before=start)
        _VIEWS.wrap(module, f"_disable_{name}", always=stop)
    if torch.autograd.profiler._is_profiler_enabled:
        start()
    _observers = running
    _report_observers()


def watch() -> None:
    _VIEWS.install(_watch_observers)
    _BESIDE_KINETO.install(_watch_kineto)
    _BESIDE_CUSPY.when_imported(_CUSPY_MODULE, _watch_cuspy)
