"""Runs a function once a module has been imported, without importing it."""

from __future__ import annotations

import sys

from tracerd import _agent

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence
    from importlib.machinery import ModuleSpec
    from types import ModuleType

_waiting: dict[str, Callable[[], None]] = {}


class _Watcher:
    """A finder that lets the others find the module, and acts once it has run."""

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name not in _waiting or self not in sys.meta_path:
            return None
        others = sys.meta_path[sys.meta_path.index(self) + 1 :]
        specs = (
            each.find_spec(name, path, target) for each in others if hasattr(each, "find_spec")
        )
        spec = next(filter(None, specs), None)
        if spec is None or spec.loader is None:
            return spec
        loader = spec.loader
        execute = loader.exec_module

        def execute_then_hook(module: ModuleType) -> None:
            execute(module)
            if hook := _waiting.pop(module.__name__, None):
                hook()
            if not _waiting and self in sys.meta_path:
                sys.meta_path.remove(self)

        loader.exec_module = execute_then_hook  # type: ignore[method-assign]
        return spec


_watcher = _Watcher()


def when_imported(name: str, hook: Callable[[], None], *, source: str) -> None:
    """If the hook fails, the job goes on, and the trace has a note on ``source``."""

    def guarded() -> None:
        try:
            hook()
        except Exception as error:  # noqa: BLE001
            _agent.note(source, f"hooking {name} failed with {error!r}")

    if name in sys.modules:
        guarded()
        return
    _waiting[name] = guarded
    if _watcher not in sys.meta_path:
        sys.meta_path.insert(0, _watcher)
