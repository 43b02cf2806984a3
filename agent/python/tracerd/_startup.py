"""Attaches the process, and hooks torch whenever it is imported."""

from __future__ import annotations

import os
import sys

from tracerd import _agent, _import_hooks, _interpreter


def _hook_torch() -> None:
    from tracerd import _adapter

    if trouble := _adapter.why_unsupported(sys.modules["torch"].__version__):
        _agent.note("ops", trouble)
        return

    from tracerd import _torch

    _torch.attach()


def _hide_our_thread_from_fork_warning() -> None:
    """From 3.12, fork warns if there is a second thread. Ours is safe across fork."""
    import warnings

    warnings.filterwarnings(
        "ignore", r"This process \(pid=\d+\) is multi-threaded, use of fork", DeprecationWarning
    )


def start() -> None:
    if os.environ.get("TRACERD") == "0":
        return
    _agent.init()
    _agent.connect(_agent.private_runtime_dir().encode())
    # A worker may stay idle for long, and should be visible to tracectl all the same.
    os.register_at_fork(after_in_child=_agent.init)
    if sys.version_info >= (3, 12):
        _hide_our_thread_from_fork_warning()
    _interpreter.start()
    _import_hooks.when_imported("torch", _hook_torch, source="ops")
