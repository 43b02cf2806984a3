"""Hands CUPTI to torch.profiler for as long as that needs it."""

from __future__ import annotations

import sys

import torch

from tracerd import _agent, _hooks

# As cupti::Profiler numbers them.
_KINETO, _CUSPY = range(2)
_CUSPY_MODULE = "torch.profiler._cuspy.core"

_BESIDE_KINETO = _hooks.Feature("gpu", "yielding CUPTI to torch.profiler")
_BESIDE_CUSPY = _hooks.Feature("gpu", "yielding CUPTI to torch.profiler's Cuspy backend")

_kineto_has_cupti = False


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


def watch() -> None:
    _BESIDE_KINETO.install(_watch_kineto)
    _BESIDE_CUSPY.when_imported(_CUSPY_MODULE, _watch_cuspy)
