"""Packs a span's keyword arguments for UnpackAttributes, in agent/core/attributes.h.

Not as an array of structures: from Python 3.14, defining one imports the ``ctypes`` package.
"""

from __future__ import annotations

import sys

from tracerd._native import c_double

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

# As in tracerd.h.
_INT, _UINT, _DOUBLE, _BOOL, _TEXT = range(1, 6)
_MAX_TEXT_BYTES = 256


def _plain(value: Any) -> int | float | str:
    """No other object is asked for its value: that could be slow, or wait for a GPU."""
    if isinstance(value, getattr(sys.modules.get("uuid"), "UUID", ())):
        return str(value)
    numpy_scalar: Any = getattr(sys.modules.get("numpy"), "generic", ())
    if isinstance(value, numpy_scalar):
        item = value.item()
        if isinstance(item, int | float):
            return item
    return f"<{type(value).__name__}>"


def _head(key: int, kind: int, number: int) -> bytes:
    return (key | kind << 32 | number << 64).to_bytes(16, "little")


def _packed(key: int, value: Any) -> bytes:
    if not isinstance(value, (int, float, str)):  # A union would be built at each call.
        value = _plain(value)
    if isinstance(value, float):
        return _head(key, _DOUBLE, int.from_bytes(c_double(value), "little"))
    if isinstance(value, int):
        number = int(value)
        if 0 <= number < 1 << 64:
            return _head(key, _BOOL if isinstance(value, bool) else _UINT, number)
        if -(1 << 63) <= number < 0:
            return _head(key, _INT, number + (1 << 64))
        value = str(number)
    # One character more than is kept, so that the agent sees that it is too long.
    text = str.encode(value[: _MAX_TEXT_BYTES + 1], "utf-8", "backslashreplace")
    return _head(key, _TEXT, len(text)) + text


def pack(attributes: dict[str, object], intern: Callable[[str], int]) -> bytes:
    pieces = []
    for name, value in attributes.items():
        if value is None:
            continue
        key = intern(name)
        try:
            pieces.append(_packed(key, value))
        except Exception:  # noqa: BLE001
            # Raising here would let the start of a capture end a job that ran well without it.
            pieces.append(_packed(key, f"<{type(value).__name__}>"))
    return b"".join(pieces)
