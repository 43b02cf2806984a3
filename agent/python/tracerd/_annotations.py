"""Spans, steps and counters. They do nothing where torch.compile traces them, so as not to break
the graph."""

from __future__ import annotations

import sys

from tracerd import _agent, _attributes, _hooks, _stdlib, _tasks

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any, TypeVar

    Function = TypeVar("Function", bound=Callable[..., Any])
    Opener = Callable[[], Any]

_CAN_SUSPEND = 0x20 | 0x80 | 0x200  # CO_GENERATOR, CO_COROUTINE, CO_ASYNC_GENERATOR
_MAX_CACHED_NAMES = 4096
_NO_HANDLE = -1
# In the order of tracerd_role.
_ROLES = (
    *("step", "loader_wait", "optimizer", "zero_grad", "backward", "compile", "evaluation"),
    *("checkpoint", "collective_call", "collective_wait", "collective", "view", "synchronize"),
    "poll",
)
_names: dict[str, int] = {}
_decorator_tools: tuple[Any, Any] | None = None


def _import_decorator_tools() -> tuple[Any, Any]:
    global _decorator_tools
    with _stdlib.imports():
        import functools
        import inspect
    _decorator_tools = functools, inspect
    return _decorator_tools


def intern(name: str) -> int:
    known = _names.get(name)
    if known is None:
        known = _agent.intern_text(name)
        if len(_names) < _MAX_CACHED_NAMES:
            _names[name] = known
    return known


def _span_kind() -> int:
    """Tasks take turns on one thread, so a span that can be suspended must not nest in another."""
    if _tasks.is_in_loop() and sys._getframe(2).f_code.co_flags & _CAN_SUSPEND:
        _tasks.follow_running_task()
        return _agent.ASYNC
    return _agent.SPAN


def check_name(name: object) -> str:
    if not isinstance(name, str):
        raise TypeError(f"the name must be a str, not {type(name).__name__}")
    return name


def check_handle(handle: object) -> int:
    if not isinstance(handle, int) or not -(1 << 63) <= handle < 1 << 63:
        raise ValueError(f"a debug handle must be a signed 64-bit int, not {handle!r}")
    return handle


class span:  # noqa: N801
    """A named stretch of the program: ``with span("load"):``, ``@span("load")`` or ``@span``.

    Other keywords are its attributes, such as ``span("request", id=17)``: numbers, bools or short
    texts. Unlike a name, a new value takes no memory.

    One object may be entered again inside itself, but not by two threads at once.
    """

    __slots__ = ("_attributes", "_handle", "_name", "_open")
    _lasts_between_items = False  # of a generator that it decorates

    def __new__(cls, title: str | Callable[..., Any] | None = None, /, **keywords: Any) -> Any:
        if title is None:
            title = keywords.pop("name", None)
        if callable(title):
            return cls(getattr(title, "__qualname__", type(title).__name__), **keywords)(title)
        return object.__new__(cls)

    def __init__(
        self, title: str | None = None, /, *, debug_handle: int = -1, **attributes: object
    ) -> None:
        # span(name="load") names the span, and span("load", name="cat.png") has an attribute.
        if type(title) is not str:
            title = check_name(attributes.pop("name", None) if title is None else title)
        self._name = title
        self._handle = debug_handle if debug_handle is _NO_HANDLE else check_handle(debug_handle)
        self._attributes = attributes
        self._open: list[int] = []

    def __enter__(self) -> None:
        if _hooks.is_compiling():
            return
        if not _agent.active():
            key = 0
        elif self._attributes:
            packed = _attributes.pack(self._attributes, intern)
            key = _agent.begin_with_attributes(
                intern(self._name), _span_kind(), self._handle, packed, len(packed)
            )
        else:
            key = _agent.begin(intern(self._name), _span_kind(), self._handle)
        self._open.append(key)

    def __exit__(self, raised: object = None, _error: object = None, _trace: object = None) -> None:
        if not _hooks.is_compiling() and self._open and (key := self._open.pop()):
            (_agent.end if raised is None else _agent.end_raised)(key)

    def __call__(self, function: Function) -> Function:
        if _hooks.is_compiling():
            return function
        functools, inspect = _decorator_tools or _import_decorator_tools()
        kind, name, handle, attributes = type(self), self._name, self._handle, self._attributes

        def opened() -> span:
            return kind(name, debug_handle=handle, **attributes)

        whole, each = (opened, _Nothing) if self._lasts_between_items else (_Nothing, opened)
        if inspect.isgeneratorfunction(function):
            wrapper = _around_generator(function, whole, each)
        elif inspect.isasyncgenfunction(function):
            wrapper = _around_async_generator(function, whole, each)
        elif inspect.iscoroutinefunction(function):
            wrapper = _around_coroutine(function, opened)
        else:
            wrapper = _around_function(function, opened)
        return functools.wraps(function)(wrapper)  # type: ignore[no-any-return]


def _around_function(function: Callable[..., Any], opened: Callable[[], span]) -> Any:
    def traced(*args: Any, **kwargs: Any) -> Any:
        with opened():
            return function(*args, **kwargs)

    return traced


def _around_coroutine(function: Callable[..., Any], opened: Callable[[], span]) -> Any:
    async def traced_coroutine(*args: Any, **kwargs: Any) -> Any:
        with opened():
            return await function(*args, **kwargs)

    return traced_coroutine


class _Nothing:
    def __enter__(self) -> None:
        pass

    def __exit__(self, *_exception: object) -> None:
        pass


def _around_generator(function: Callable[..., Any], whole: Opener, each: Opener) -> Any:
    """``each`` is open between two items, and so holds none of the consumer's work."""

    def traced_generator(*args: Any, **kwargs: Any) -> Any:
        generator = function(*args, **kwargs)
        resume, sent = generator.send, None
        with whole():
            while True:
                with each():
                    try:
                        item = resume(sent)
                    except StopIteration as end:
                        return end.value
                try:
                    resume, sent = generator.send, (yield item)
                except GeneratorExit:
                    generator.close()
                    return None
                except BaseException as error:  # noqa: BLE001
                    resume, sent = generator.throw, error

    return traced_generator


def _start_unseen(generator: Any) -> Any:
    """A loop closes the generators that it has seen start, but this one is its wrapper's."""
    hooks = sys.get_asyncgen_hooks()
    sys.set_asyncgen_hooks(None, lambda _generator: None)
    try:
        return generator.asend(None)
    finally:
        sys.set_asyncgen_hooks(*hooks)


def _around_async_generator(function: Callable[..., Any], whole: Opener, each: Opener) -> Any:
    async def traced_generator(*args: Any, **kwargs: Any) -> Any:
        generator = function(*args, **kwargs)
        resumed = _start_unseen(generator)
        with whole():
            while True:
                with each():
                    try:
                        item = await resumed
                    except StopAsyncIteration:
                        return
                try:
                    resumed = generator.asend((yield item))
                except GeneratorExit:
                    await generator.aclose()
                    return
                except BaseException as error:  # noqa: BLE001
                    resumed = generator.athrow(error)

    return traced_generator


def step() -> None:
    """Mark the end of one step of the main loop. It overrides the steps that tracerd finds."""
    if not _hooks.is_compiling():
        _agent.step()


def declare(name: str, *, role: str | None = None, unit: str | None = None) -> None:
    """Say what the spans and ops of that name stand for, or what its counter is measured in.

    It holds for every capture that has not ended. A name keeps its first role and its first unit.
    """
    check_name(name)
    if role is not None and role not in _ROLES:
        raise ValueError(f"there is no role {role!r}; choose one of {', '.join(_ROLES)}")
    if not isinstance(unit, str | None):
        raise TypeError(f"the unit must be a str, not {type(unit).__name__}")
    if _hooks.is_compiling():
        return
    if role is not None:
        _agent.declare_role(intern(name), _ROLES.index(role) + 1)
    if unit is not None:
        _agent.declare_unit(intern(name), _agent.encode(unit))


def counter(name: str, value: float) -> None:
    """Record a value over time. It is converted only while a capture runs, since converting a
    CUDA tensor waits for the device."""
    check_name(name)
    if _hooks.is_compiling() or not _agent.active():
        return
    try:
        detach = getattr(value, "detach", None)  # torch warns about a tensor that needs gradients
        number = float(detach() if detach else value)
    except Exception:  # noqa: BLE001
        # Raising here would let the start of a capture end a job that ran well without it.
        _agent.note("spans", f"the counter {name!r} was given a value that is not a number")
    else:
        _agent.counter(intern(name), number)
