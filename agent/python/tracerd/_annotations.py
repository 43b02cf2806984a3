"""Spans, steps and counters. They do nothing where torch.compile traces them, so as not to break
the graph."""

from __future__ import annotations

import sys

from tracerd import _agent, _hooks, _stdlib

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any, TypeVar

    Function = TypeVar("Function", bound=Callable[..., Any])

_CAN_SUSPEND = 0x20 | 0x80 | 0x200  # CO_GENERATOR, CO_COROUTINE, CO_ASYNC_GENERATOR
_MAX_CACHED_NAMES = 4096
_names: dict[str, int] = {}
_decorator_tools: tuple[Any, Any] | None = None


def _import_decorator_tools() -> tuple[Any, Any]:
    global _decorator_tools
    with _stdlib.imports():
        import functools
        import inspect
    _decorator_tools = functools, inspect
    return _decorator_tools


def _intern(name: str) -> int:
    known = _names.get(name)
    if known is None:
        known = _agent.intern_text(name)
        if len(_names) < _MAX_CACHED_NAMES:
            _names[name] = known
    return known


def _span_kind() -> int:
    """Tasks take turns on one thread, so a span that can be suspended must not nest in another."""
    running_loop = getattr(sys.modules.get("asyncio.events"), "_get_running_loop", None)
    if running_loop and running_loop() and sys._getframe(2).f_code.co_flags & _CAN_SUSPEND:
        return _agent.ASYNC
    return _agent.SPAN


def _check_name(name: object) -> None:
    if not isinstance(name, str):
        raise TypeError(f"the name must be a str, not {type(name).__name__}")


def check_handle(handle: object) -> int:
    if not isinstance(handle, int) or not -(1 << 63) <= handle < 1 << 63:
        raise ValueError(f"a debug handle must be a signed 64-bit int, not {handle!r}")
    return handle


class span:  # noqa: N801
    """A named stretch of the program: ``with span("load"):``, ``@span("load")`` or ``@span``.

    One object may be entered again inside itself, but not by two threads at once.
    """

    __slots__ = ("_handle", "_name", "_open")

    def __new__(cls, name: str | Callable[..., Any], *, debug_handle: int = -1) -> Any:
        if callable(name):
            return cls(getattr(name, "__qualname__", type(name).__name__))(name)
        return object.__new__(cls)

    def __init__(self, name: str, *, debug_handle: int = -1) -> None:
        _check_name(name)
        self._name = name
        self._handle = check_handle(debug_handle)
        self._open: list[int] = []

    def __enter__(self) -> None:
        if not _hooks.is_compiling():
            self._open.append(
                _agent.active() and _agent.begin(_intern(self._name), _span_kind(), self._handle)
            )

    def __exit__(self, raised: object = None, *_details: object) -> None:
        if not _hooks.is_compiling() and self._open and (key := self._open.pop()):
            (_agent.end if raised is None else _agent.end_raised)(key)

    def __call__(self, function: Function) -> Function:
        if _hooks.is_compiling():
            return function
        functools, inspect = _decorator_tools or _import_decorator_tools()
        if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
            raise TypeError(
                "a decorator would time only the making of the generator; "
                "use `with tracerd.span(...)` inside the generator"
            )
        name, handle = self._name, self._handle

        async def traced_coroutine(*args: Any, **kwargs: Any) -> Any:
            with span(name, debug_handle=handle):
                return await function(*args, **kwargs)

        def traced(*args: Any, **kwargs: Any) -> Any:
            with span(name, debug_handle=handle):
                return function(*args, **kwargs)

        wrapper = traced_coroutine if inspect.iscoroutinefunction(function) else traced
        return functools.wraps(function)(wrapper)  # type: ignore[no-any-return]


def step() -> None:
    """Mark the end of one step of the main loop. It overrides the steps that tracerd finds."""
    if not _hooks.is_compiling():
        _agent.step()


def counter(name: str, value: float) -> None:
    """Record a value over time. It is converted only while a capture runs, since converting a
    CUDA tensor waits for the device."""
    _check_name(name)
    if _hooks.is_compiling() or not _agent.active():
        return
    try:
        detach = getattr(value, "detach", None)  # torch warns about a tensor that needs gradients
        number = float(detach() if detach else value)
    except Exception:  # noqa: BLE001
        # Raising here would let the start of a capture end a job that ran well without it.
        _agent.note("spans", f"the counter {name!r} was given a value that is not a number")
    else:
        _agent.counter(_intern(name), number)
