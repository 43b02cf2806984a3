"""Finds steps without a change to the job: optimizer steps, or else outermost module calls."""

from __future__ import annotations

import functools

from torch import nn
from torch.compiler import is_dynamo_compiling
from torch.optim import Optimizer
from torch.optim.optimizer import register_optimizer_step_post_hook
from torch.utils.hooks import RemovableHandle

from tracerd import _agent

_optimizer_hook: RemovableHandle | None = None
_optimizer_step = _agent.make_optimizer_step()
_prepare_optimizer = Optimizer._patch_step_function
# Kept alive for as long as the agent may point into it.
_module_call = nn.Module.__call__


def _after_optimizer_step(optimizer: Optimizer, _args: object, _kwargs: object) -> None:
    if not is_dynamo_compiling():
        _optimizer_step(optimizer)


def _use_optimizer_steps() -> None:
    global _optimizer_hook
    if _optimizer_hook is None:
        _optimizer_hook = register_optimizer_step_post_hook(_after_optimizer_step)
        _agent.watch_modules(None)


@functools.wraps(_prepare_optimizer)
def _notice_optimizer(self: Optimizer) -> None:
    """Switch when an optimizer is made, not at its first step: with gradient accumulation,
    several module calls come before that."""
    _prepare_optimizer(self)
    _use_optimizer_steps()


def _was_instantiated(optimizer_class: type[Optimizer]) -> bool:
    return getattr(optimizer_class.step, "hooked", False) or any(
        map(_was_instantiated, optimizer_class.__subclasses__())
    )


def watch(*, module_calls: bool = True) -> None:
    Optimizer._patch_step_function = _notice_optimizer  # type: ignore[method-assign]
    if _was_instantiated(Optimizer):
        _use_optimizer_steps()
    elif module_calls:
        _agent.watch_modules(id(_module_call))


def unwatch() -> None:
    """Leave torch as it was found. The benchmark's baseline needs that."""
    global _optimizer_hook
    Optimizer._patch_step_function = _prepare_optimizer  # type: ignore[method-assign]
    _agent.watch_modules(None)
    if _optimizer_hook is not None:
        _optimizer_hook.remove()
        _optimizer_hook = None
