"""Runs a function once a module has been imported, without importing it."""

from __future__ import annotations

import sys

from tracerd._stand_in import StandIn

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from importlib.machinery import ModuleSpec
    from types import ModuleType
    from typing import Any

_waiting: dict[str, list[Callable[[], object]]] = {}


def _watch_loading(name: str, spec: ModuleSpec) -> None:
    """The loader itself is left alone, as it may serve other modules too."""
    loader: Any = spec.loader

    def exec_module(module: ModuleType, *args: object, **kwargs: object) -> object:
        if spec.loader is stand_in:
            spec.loader = loader
        if getattr(module, "__loader__", None) is stand_in:
            module.__loader__ = loader
        result = loader.exec_module(module, *args, **kwargs)
        if name in sys.modules:
            for hook in _waiting.pop(name, ()):
                hook()
        return result

    stand_in: Any = StandIn(loader, exec_module=exec_module)
    spec.loader = stand_in


class _Watcher:
    """A finder that lets the others find the module, and acts once it has run.

    It stays in sys.meta_path, as taking it out could make another thread skip a finder.
    """

    names = _waiting

    def find_spec(self, name: str, *args: Any, **kwargs: Any) -> ModuleSpec | None:
        if name not in _waiting or self not in sys.meta_path:
            return None
        for finder in sys.meta_path[sys.meta_path.index(self) + 1 :]:
            spec = finder.find_spec(name, *args, **kwargs) if hasattr(finder, "find_spec") else None
            if spec is not None:
                if hasattr(spec.loader, "exec_module"):
                    _watch_loading(name, spec)
                return spec
        return None


watcher = _Watcher()


def when_imported(name: str, hook: Callable[[], object]) -> None:
    """``hook`` must not raise; see ``Feature.when_imported``."""
    if sys.modules.get(name) is not None:
        hook()
        return
    _waiting.setdefault(name, []).append(hook)
    if watcher not in sys.meta_path:
        sys.meta_path.insert(0, watcher)
