"""Attaches the process, and hooks torch whenever it is imported."""

from __future__ import annotations

import os
import sys

from tracerd import _agent

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from importlib.machinery import ModuleSpec
    from types import ModuleType


def _hook_torch() -> None:
    try:
        from tracerd import _torch

        _torch.attach()
    except Exception as error:  # noqa: BLE001
        _agent.note("ops", f"hooking this torch failed with {error!r}")


class _TorchImportWatcher:
    """A finder that lets the others find torch, and acts once it has run."""

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name != "torch" or self not in sys.meta_path:
            return None
        others = sys.meta_path[sys.meta_path.index(self) + 1 :]
        specs = (finder.find_spec(name, path, target) for finder in others)
        spec = next(filter(None, specs), None)
        if spec is None or spec.loader is None:
            return spec
        loader = spec.loader
        execute = loader.exec_module

        def execute_then_hook(module: ModuleType) -> None:
            execute(module)
            if module.__name__ == "torch" and self in sys.meta_path:
                sys.meta_path.remove(self)
                _hook_torch()

        loader.exec_module = execute_then_hook  # type: ignore[method-assign]
        return spec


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
    if "torch" in sys.modules:
        _hook_torch()
    else:
        sys.meta_path.insert(0, _TorchImportWatcher())
