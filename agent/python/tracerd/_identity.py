"""Tells the daemon what the environment cannot: the true rank, and whether this is a worker."""

from __future__ import annotations

import os
import sys
from _thread import get_native_id

from tracerd import _agent, _hooks, _late

_RANK = _hooks.Feature("spans", "taking the rank from torch.distributed")
_POOLS = _hooks.Feature("spans", "labelling the workers of process pools")

# Programs that Python and torch start for themselves, by a part of their command lines.
_HELPERS = {
    "from multiprocessing.resource_tracker import main": b"helper",
    "from multiprocessing.forkserver import main": b"helper",
    "/_inductor/compile_worker/": b"compile",
}
# The function that a pool's workers run, by its module.
_POOL_LOOPS = {"multiprocessing.pool": "worker", "concurrent.futures.process": "_process_worker"}


def _kind_of_program() -> bytes:
    command = " ".join(sys.orig_argv)
    return next((kind for part, kind in _HELPERS.items() if part in command), b"")


def label_if_helper() -> None:
    _agent.set_worker(_kind_of_program())


def _notice_group(*_args: object, **_kwargs: object) -> None:
    """A rank that destroys its group stays that rank."""
    group = sys.modules["torch.distributed.distributed_c10d"].GroupMember.WORLD
    if hasattr(group, "rank"):
        _agent.set_rank(group.rank(), group.size())


def _watch_groups() -> None:
    _RANK.wrap(
        sys.modules["torch.distributed.distributed_c10d"], "_update_default_pg", after=_notice_group
    )
    # A forked worker has its parent's group, and is no rank of it.
    if not _late.kind_of_worker():
        _notice_group()


def _notice_pool_worker(*_args: object, **_kwargs: object) -> None:
    if get_native_id() == os.getpid():  # A ThreadPool's threads run the same function.
        _agent.set_worker(b"compile" if _kind_of_program() == b"compile" else b"pool")


def _watch_pool(module: str, loop: str) -> None:
    _POOLS.when_imported(
        module, lambda: _POOLS.wrap(sys.modules[module], loop, before=_notice_pool_worker)
    )


def watch() -> None:
    _RANK.when_imported("torch.distributed.distributed_c10d", _watch_groups)
    for module, loop in _POOL_LOOPS.items():
        _watch_pool(module, loop)
