"""Imports from the standard library, for a job that may have modules of the same names.

A job's own ``types.py`` or ``shlex.py`` must not be run by the agent, nor be displaced by what the
agent left in ``sys.modules``. This module comes first, so it imports only what Python starts with.
"""

import os
import sys
from _frozen_importlib import ModuleSpec
from _frozen_importlib_external import PathFinder
from _thread import get_ident

_DIRECTORIES = [
    os.path.dirname(os.__file__),
    *(entry for entry in sys.path if str(entry).endswith("lib-dynload")),
]
# Built-in modules cannot be displaced, and setuptools displaces distutils in any job.
_NAMES = sys.stdlib_module_names.difference(sys.builtin_module_names, ["distutils"])

# For each thread that is inside `imports`, the modules that it has loaded there.
_loaded_by_thread: dict[int, list[str]] = {}


class _Finder:
    """It stays in sys.meta_path, as taking it out could make another thread skip a finder."""

    def __init__(self) -> None:
        self.names: set[str] = set()  # empty while no thread is inside `imports`

    def find_spec(self, name: str, *_args: object, **_kwargs: object) -> ModuleSpec | None:
        if name not in self.names or get_ident() not in _loaded_by_thread:
            return None
        spec = PathFinder.find_spec(name, _DIRECTORIES)
        if spec is not None:
            _loaded_by_thread[get_ident()].append(name)
        return spec


def _is_the_jobs(file: object) -> bool:
    return isinstance(file, str) and not file.startswith(tuple(_DIRECTORIES))


def _file_of(module: object) -> object:
    """Not by getattr, which would run a lazily imported module."""
    is_module = issubclass(type(module), type(sys))
    return object.__getattribute__(module, "__dict__").get("__file__") if is_module else None


def _take_out(packages: list[str]) -> dict[str, object]:
    names = [name for name in sys.modules.copy() if packages and name.split(".")[0] in packages]
    return {name: sys.modules.pop(name, None) for name in names}


class imports:  # noqa: N801
    """Inside the block, this thread's imports find the standard library before the job's modules.

    Afterwards the job's imports find what they would have found without it. Code that the job did
    not call passes ``unasked``. All that it loaded is then forgotten, because ``sys.path`` may not
    yet have the job's folders.
    """

    def __init__(self, *, unasked: bool = False) -> None:
        self._unasked = unasked

    def __enter__(self) -> None:
        self._outer = _loaded_by_thread.get(get_ident())
        _loaded_by_thread[get_ident()] = []
        finder.names.update(_NAMES)
        self._set_aside = _take_out(
            [name for name in _NAMES if _is_the_jobs(_file_of(sys.modules.get(name)))]
        )

    def __exit__(self, *_exception: object) -> None:
        loaded = _loaded_by_thread.pop(get_ident())
        if self._outer is not None:
            _loaded_by_thread[get_ident()] = self._outer
        if not _loaded_by_thread:
            finder.names.clear()
        if not self._unasked:
            specs = filter(None, map(PathFinder.find_spec, loaded))
            loaded = [spec.name for spec in specs if _is_the_jobs(spec.origin)]
        _take_out(loaded)
        sys.modules.update(self._set_aside)  # type: ignore[arg-type]


finder = _Finder()
sys.meta_path.insert(0, finder)
