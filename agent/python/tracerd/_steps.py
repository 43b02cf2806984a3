"""Finds steps without a change to the job: optimizer steps, or else outermost module calls."""

from __future__ import annotations

import sys
from collections.abc import Callable

import torch

from tracerd import _agent, _hooks, _interpreter

# Gradient accumulation calls the model several times before the first optimizer step. After this
# many calls, the optimizer is taken to be unused or compiled.
_CALLS_BEFORE_FIRST_OPTIMIZER_STEP = 100

_OPTIMIZERS = _hooks.Feature("ops", "finding steps by optimizers")
_WORKERS = _hooks.Feature("ops", "telling a DataLoader's workers from the model's process")

_optimizer_step = (
    _agent.make_optimizer_step() if _interpreter.is_supported else _agent.optimizer_step
)
_remove_step_hook: Callable[[], None] | None = None
_has_optimizer = False


def _end_step(optimizer: object, *_args: object, **_kwargs: object) -> None:
    _optimizer_step(optimizer)


def _notice_optimizer(*_args: object, **_kwargs: object) -> None:
    global _has_optimizer
    if not _has_optimizer:
        _has_optimizer = True
        _agent.ignore_module_steps(_CALLS_BEFORE_FIRST_OPTIMIZER_STEP)


def _notice_worker(*_args: object, **_kwargs: object) -> None:
    """A module that a dataset calls does not end a step of the job."""
    _agent.count_module_steps(False)
    _agent.set_worker(b"dataloader")


def _was_instantiated(optimizer_class: type[torch.optim.Optimizer]) -> bool:
    return getattr(optimizer_class.step, "hooked", False) or any(
        map(_was_instantiated, optimizer_class.__subclasses__())
    )


def _watch_optimizers() -> None:
    global _remove_step_hook
    optimizers = sys.modules["torch.optim.optimizer"]
    # Now and not with the first optimizer, since compiled code guards on the table of these hooks.
    handle = optimizers.register_optimizer_step_post_hook(_OPTIMIZERS.guard(_end_step))
    _remove_step_hook = handle.remove
    _OPTIMIZERS.wrap(optimizers.Optimizer, "_patch_step_function", after=_notice_optimizer)
    if _was_instantiated(optimizers.Optimizer):
        _notice_optimizer()


def _watch_workers() -> None:
    signals = sys.modules["torch.utils.data._utils.signal_handling"]
    _WORKERS.wrap(signals, "_set_worker_signal_handlers", after=_notice_worker)


def watch() -> None:
    _agent.count_module_steps(True)
    _OPTIMIZERS.install(_watch_optimizers)
    _WORKERS.install(_watch_workers)


def unwatch() -> None:
    """Leave torch as it was found. The benchmark's baseline needs that."""
    _agent.count_module_steps(False)
    _OPTIMIZERS.unwrap()
    _WORKERS.unwrap()
    if _remove_step_hook is not None:
        _remove_step_hook()
