"""Finds steps without a change to the job: optimizer steps, or else outermost module calls."""

from __future__ import annotations

import functools

from torch.compiler import is_dynamo_compiling
from torch.optim import Optimizer
from torch.optim.optimizer import register_optimizer_step_post_hook
from torch.utils.data._utils import signal_handling
from torch.utils.hooks import RemovableHandle

from tracerd import _agent, _interpreter

# Gradient accumulation calls the model several times before the first optimizer step. After this
# many calls, the optimizer is taken to be unused or compiled.
_CALLS_BEFORE_FIRST_OPTIMIZER_STEP = 100

_optimizer_hook: RemovableHandle | None = None
_optimizer_step = (
    _agent.make_optimizer_step() if _interpreter.is_supported else _agent.optimizer_step
)
# What every new optimizer calls, and every new DataLoader worker.
_prepare_optimizer = Optimizer._patch_step_function
_prepare_worker = signal_handling._set_worker_signal_handlers


def _after_optimizer_step(optimizer: Optimizer, _args: object, _kwargs: object) -> None:
    if not is_dynamo_compiling():
        _optimizer_step(optimizer)


def _expect_optimizer_steps() -> None:
    global _optimizer_hook
    if _optimizer_hook is None:
        _optimizer_hook = register_optimizer_step_post_hook(_after_optimizer_step)
        _agent.ignore_module_steps(_CALLS_BEFORE_FIRST_OPTIMIZER_STEP)


@functools.wraps(_prepare_optimizer)
def _notice_optimizer(self: Optimizer) -> None:
    _prepare_optimizer(self)
    _expect_optimizer_steps()


def _notice_worker() -> None:
    """A module that a dataset calls does not end a step of the job."""
    _prepare_worker()
    _agent.count_module_steps(False)


def _was_instantiated(optimizer_class: type[Optimizer]) -> bool:
    return getattr(optimizer_class.step, "hooked", False) or any(
        map(_was_instantiated, optimizer_class.__subclasses__())
    )


def watch() -> None:
    Optimizer._patch_step_function = _notice_optimizer  # type: ignore[method-assign]
    signal_handling._set_worker_signal_handlers = _notice_worker
    _agent.count_module_steps(True)
    if _was_instantiated(Optimizer):
        _expect_optimizer_steps()


def unwatch() -> None:
    """Leave torch as it was found. The benchmark's baseline needs that."""
    global _optimizer_hook
    Optimizer._patch_step_function = _prepare_optimizer  # type: ignore[method-assign]
    signal_handling._set_worker_signal_handlers = _prepare_worker
    _agent.count_module_steps(False)
    if _optimizer_hook is not None:
        _optimizer_hook.remove()
        _optimizer_hook = None
