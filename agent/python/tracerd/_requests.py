"""Requests that a job marks itself, and the batches that serve them."""

from __future__ import annotations

import os

from tracerd import _agent, _annotations, _attributes, _hooks, _tasks

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable
    from typing import Any

# As abi::RequestKind, abi::News and abi::PackMember have them.
HTTP, OWN, ENGINE, GENERATION = range(4)
RESPONDED, ENDED, RAISED, PREEMPTED = range(4)
PREFILLS, GETS_TOKEN = 1, 2
_MOST_TOKENS = (1 << 22) - 1


def member(key: int, tokens: int = 0, flags: int = 0) -> int:
    return key << 24 | min(tokens, _MOST_TOKENS) << 2 | flags


def recorder() -> _tasks.Native | None:
    """None unless something records."""
    return _tasks.native() if not _hooks.is_compiling() and _agent.active() else None


def current_request() -> int:
    """A handle of the request that this code serves, for ``batch``. It is 0 if there is none."""
    native = recorder()
    return native.request.get() if native else 0


class request(_annotations.span):  # noqa: N801
    """One request, in a server that tracerd does not find by itself.

    It is used like ``span``. The name is its route, and the attribute ``id`` its id.
    ``traceparent`` takes the caller's W3C header. Inside another request it is only a span.
    """

    __slots__ = ("_served",)
    _lasts_between_items = True

    def __init__(self, title: str | None = None, /, **attributes: Any) -> None:
        super().__init__(title, **attributes)
        self._served: list[tuple[_tasks.Native, int, int] | None] = []

    def __enter__(self) -> None:
        if _hooks.is_compiling():
            return
        native = recorder()
        if native is None or _open.get(outer := native.request.get()):
            self._served.append(None)
            super().__enter__()
            return
        _tasks.follow_running_task() if _tasks.is_in_loop() else _tasks.follow_pools()
        attributes = dict(self._attributes)
        parent = attributes.pop("traceparent", None)
        packed = _attributes.pack(attributes, _annotations.intern)
        key = native.begin(OWN, self._name, None, packed, parent, 0, 0)
        enter(native, key)
        self._served.append((native, key, outer))

    def __exit__(self, raised: object = None, _error: object = None, _trace: object = None) -> None:
        if _hooks.is_compiling() or not self._served:
            return
        served = self._served.pop()
        if served is None:
            super().__exit__(raised)
            return
        native, key, outer = served
        leave(native, key, ENDED if raised is None else RAISED)
        native.request.set(outer)


# A task that outlives the request which made it still has that one's key.
_open: dict[int, bool] = {}
os.register_at_fork(after_in_child=_open.clear)


def enter(native: _tasks.Native, key: int) -> None:
    native.request.set(key)
    _open[key] = key != 0


def leave(native: _tasks.Native, key: int, news: int, route: object = None) -> None:
    if _open.pop(key, False):
        native.tell(key, news, 0, route)


class batch:  # noqa: N801
    """Work that is done for several requests at once: ``with batch("infer", handles):``.

    Each handle is what ``current_request()`` gave in one of those requests.
    """

    def __init__(self, name: str, requests: Iterable[int]) -> None:
        self._name = _annotations.check_name(name)
        self._members = [member(key) for key in requests]
        self._began = 0

    def __enter__(self) -> None:
        if native := recorder():
            self._began = native.stamp()

    def __exit__(self, *_exception: object) -> None:
        if self._began and (native := recorder()):
            native.end_batch(self._name, self._began, self._members)
