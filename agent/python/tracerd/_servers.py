"""Finds the HTTP requests of uvicorn and gunicorn.

Of a request it reads the method, the path without its query, the length of the body and the
``traceparent`` header, and of a response the status.
"""

from __future__ import annotations

import sys
from _operator import getitem

from tracerd import _hooks, _requests, _tasks
from tracerd._requests import ENDED, HTTP, RAISED, RESPONDED

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Awaitable, Callable
    from typing import Any

    Scope = dict[str, Any]
    Send = Callable[[Scope], Awaitable[None]]
    App = Callable[[Scope, Any, Send], Awaitable[Any]]

_ASGI = _hooks.Feature("spans", "finding ASGI requests")
_WSGI = _hooks.Feature("spans", "finding WSGI requests")
# Each name takes memory for good, and a client can make a method up.
_METHODS = frozenset(["GET", "HEAD", "POST", "PUT", "DELETE", "OPTIONS", "PATCH"])

native: Any = _tasks.native()


def _time_in_socket(send: object) -> int:
    transport = getattr(getattr(send, "__self__", None), "transport", None)
    connection = transport and transport.get_extra_info("socket")
    return native.time_in_socket(connection.fileno()) if connection else 0


def _begin(method: str, path: str | bytes, parent: object, size: str | bytes, waited: int) -> int:
    length = int(size) if size and len(size) < 16 and size.isascii() and size.isdigit() else 0
    name = method if method in _METHODS else "OTHER"
    key: int = native.begin(HTTP, name, path, None, parent, length, waited)
    _requests.enter(native, key)
    return key


@_ASGI.guard
def _begin_asgi(scope: Scope, send: Send) -> int:
    if scope["type"] != "http":
        return 0
    if not native.is_in_step():
        _tasks.follow_running_task()
    parent, size = None, b""
    for name, value in scope["headers"]:
        if name == b"traceparent":
            parent = value
        elif name == b"content-length":
            size = value
    # While the loop is held up, it reads no socket.
    waited = _time_in_socket(send) if native.was_loop_busy() else 0
    return _begin(scope["method"], scope["path"], parent, size, waited)


@_ASGI.guard
def _end_asgi(key: int, scope: Scope, news: int) -> None:
    _requests.leave(native, key, news, getattr(scope.get("route"), "path", None))


async def _serve(app: App, scope: Scope, receive: object, send: Send) -> Any:
    key = _begin_asgi(scope, send)
    if not key:
        return await app(scope, receive, send)
    has_ended = False

    # The request ends with its response, and not with the background work that may follow.
    async def follow_send(message: Scope) -> None:
        nonlocal has_ended
        await send(message)
        if message.get("type") == "http.response.start":
            native.tell(key, RESPONDED, message.get("status"), None)
        elif message.get("type") == "http.response.body" and not message.get("more_body"):
            has_ended = True
            _end_asgi(key, scope, ENDED)

    news = RAISED
    try:
        result = await app(scope, receive, follow_send)
        news = ENDED
        return result
    finally:
        if not has_ended:
            _end_asgi(key, scope, news)


class FollowedApp:
    """It has the application's attributes, and is pickled as the application."""

    def __init__(self, app: App) -> None:
        self.__wrapped__ = app

    def __call__(self, scope: Scope, receive: object, send: Send) -> Awaitable[None]:
        if native.is_recording():
            return _serve(self.__wrapped__, scope, receive, send)
        return self.__wrapped__(scope, receive, send)

    def __getattr__(self, name: str) -> object:
        return getattr(self.__wrapped__, name)

    def __reduce__(self) -> tuple[object, ...]:
        return getitem, ([self.__wrapped__], 0)


def hook_uvicorn() -> None:
    def follow(_result: None, config: Any) -> None:
        config.loaded_app = FollowedApp(config.loaded_app)

    _ASGI.wrap(sys.modules["uvicorn.config"].Config, "load", after=follow)


def hook_running_uvicorn() -> None:
    """Its application is loaded, and its connections have that already."""

    def follow(cycle: object, app: App) -> object:
        return None if type(app) is FollowedApp else (cycle, FollowedApp(app))

    for name, module in sys.modules.copy().items():
        if name.startswith("uvicorn.protocols.http.") and hasattr(module, "RequestResponseCycle"):
            _ASGI.wrap(module.RequestResponseCycle, "run_asgi", substitute=follow)


def hook_gunicorns_asgi() -> None:
    def follow(_result: None, worker: Any) -> None:
        worker.asgi = FollowedApp(worker.asgi)

    _ASGI.wrap(sys.modules["gunicorn.workers.gasgi"].ASGIWorker, "load_wsgi", after=follow)


_environs: dict[int, Scope] = {}  # of the open requests, by key


def _begin_wsgi(made: tuple[object, Scope], *_args: object, **_kwargs: object) -> None:
    if not native.is_recording():
        return
    _end_wsgi()
    _tasks.follow_pools()
    _, environ = made
    connection = environ.get("gunicorn.socket")
    key = _begin(
        environ["REQUEST_METHOD"],
        (environ["SCRIPT_NAME"] + environ["PATH_INFO"]).encode("latin-1", "replace"),
        environ.get("HTTP_TRACEPARENT"),
        environ.get("CONTENT_LENGTH", ""),
        native.time_in_socket(connection.fileno()) if connection else 0,
    )
    if key:
        _environs[key] = environ


def _respond_wsgi(_write: object, response: Any, *_args: object, **_kwargs: object) -> None:
    key = native.request.get()
    if key in _environs:
        # Flask forgets its request before the response ends.
        rule = getattr(_environs[key].get("werkzeug.request"), "url_rule", None)
        native.tell(key, RESPONDED, response.status_code, getattr(rule, "rule", None))


def _end_wsgi(*_args: object, **_kwargs: object) -> None:
    key = native.request.get()
    if _environs.pop(key, None) is not None:
        _requests.leave(native, key, ENDED if sys.exc_info()[0] is None else RAISED)
        native.request.set(0)


def hook_gunicorns_wsgi() -> None:
    wsgi = sys.modules["gunicorn.http.wsgi"]
    _WSGI.wrap(wsgi, "create", after=_begin_wsgi)
    _WSGI.wrap(wsgi.Response, "start_response", after=_respond_wsgi)
    _WSGI.wrap(wsgi.Response, "close", after=_end_wsgi)


def hook_gunicorns_worker(module: str, name: str) -> None:
    """An exception ends a request without closing its response."""
    worker = getattr(sys.modules[f"gunicorn.workers.{module}"], name)
    _WSGI.wrap(worker, "handle_request", always=_end_wsgi)
