"""The little of ctypes that the agent needs, made from its C half.

The ``ctypes`` package brings other modules with it, and each import of it, even in a
subinterpreter, resets caches that the whole process shares.
"""

from __future__ import annotations

import _ctypes

TYPE_CHECKING = False  # Importing typing would double the time that importing us takes.
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any


def _simple_type(code: str) -> Any:
    metaclass: Any = type(_ctypes._SimpleCData)
    return metaclass(f"c_{code}", (_ctypes._SimpleCData,), {"_type_": code})


c_char = _simple_type("c")
c_char_p = _simple_type("z")
c_double = _simple_type("d")
c_int = _simple_type("i")
c_int64 = _simple_type("q")
c_size_t = _simple_type("L")
c_uint32 = _simple_type("I")
c_uint64 = _simple_type("Q")
c_void_p = _simple_type("P")
py_object = _simple_type("O")


class Library:
    """A shared library, or with the path None, the program."""

    def __init__(self, path: str | None, *, keeps_gil: bool) -> None:
        class Function(_ctypes.CFuncPtr):
            _flags_ = _ctypes.FUNCFLAG_CDECL | (_ctypes.FUNCFLAG_PYTHONAPI if keeps_gil else 0)

        self._function_type: Any = Function
        self._handle = _ctypes.dlopen(path, _ctypes.RTLD_LOCAL)  # type: ignore[arg-type]

    def bind(self, name: str, result: Any, *arguments: Any) -> Callable[..., Any]:
        """Raises AttributeError if there is no such function."""
        function = self._function_type((name, self))
        function.restype = result
        function.argtypes = arguments
        return function  # type: ignore[no-any-return]
