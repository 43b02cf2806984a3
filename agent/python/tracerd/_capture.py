"""Traces a block of a script or a notebook, by driving tracectl from inside the job."""

from __future__ import annotations

import os
import sys
import time

from tracerd import _agent, _layout, _stdlib

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Mapping
    from subprocess import Popen
    from types import TracebackType


# Agents look for a new daemon at least once a second.
_ATTACH_SECONDS = 1.1
# `python -m` would put the current directory before the standard library.
_BUILD_ADAPTER = """
import sys
sys.path[:] = filter(None, sys.path)
from tracerd._adapter import main
main([])
"""
# How long a busy daemon may take to refuse the agent.
_REFUSAL_SECONDS = 10


class CaptureError(RuntimeError):
    """A capture could not start or be saved. The message has the cause and the next step."""


def _joined(names: str | Iterable[str]) -> str:
    return names if isinstance(names, str) else ",".join(names)


def _has_children() -> bool:
    try:
        os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
    except ChildProcessError:
        return False
    return True


def _set_environment(values: Mapping[str, str | None]) -> dict[str, str | None]:
    """None unsets. Return what was there before."""
    before = {name: os.environ.get(name) for name in values}
    for name, value in values.items():
        if value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = value
    return before


def _environment_for_children(runtime_dir: str) -> dict[str, str]:
    python_path = filter(None, [_layout.PYTHON_PATH, os.environ.get("PYTHONPATH")])
    return {
        "TRACERD": "1",
        "TRACERD_RUNTIME_DIR": runtime_dir,
        "PYTHONPATH": os.pathsep.join(python_path),
    }


def _helper_environment() -> dict[str, str]:
    """The helper sees this process's torch, but no file of the job in place of a standard one."""
    standard = os.path.dirname(os.__file__)
    first = [_layout.PYTHON_PATH, standard, os.path.join(standard, "lib-dynload")]
    python_path = os.pathsep.join(filter(None, [*first, *sys.path]))
    return {**os.environ, "TRACERD": "0", "PYTHONPATH": python_path}


def _ensure_adapter() -> None:
    """Build it in another process, if need be. If that fails, the trace says what is missing."""
    with _stdlib.imports():
        import subprocess

    hooks = sys.modules.get("tracerd._torch")
    if not (hooks and hooks.adapter_loaded):
        subprocess.run(
            [sys.executable, "-c", _BUILD_ADAPTER],
            env=_helper_environment(),
            stdout=subprocess.DEVNULL,
            check=False,
        )
    if hooks:
        hooks.load_adapter()


def _attach(runtime_dir: str) -> None:
    """Attach to that daemon. One that refuses the agent lets go only once it reads the hello."""
    wanted = os.fsencode(runtime_dir)
    deadline = time.monotonic() + _REFUSAL_SECONDS
    while (found := _agent.connect(wanted)) and os.path.abspath(found) != os.path.abspath(wanted):
        if time.monotonic() > deadline:
            return
        time.sleep(0.01)


class capture:  # noqa: N801
    """Trace this process and its children while the block runs, and write the trace to ``path``.

    The path's ending picks a format of ``tracectl export``, or else ``.trd``. ``record``,
    ``scopes``, ``outermost`` and ``no_views`` are as the flags of ``tracectl run``. In a notebook
    the summary appears under the cell, unless ``show`` is false.
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        record: str | Iterable[str] = "ops,stacks,samples,gpu",
        *,
        scopes: str | Iterable[str] = (),
        outermost: bool = False,
        no_views: bool = False,
        show: bool = True,
    ) -> None:
        self.path = os.path.abspath(path)
        self._show = show
        sources = _joined(record) or "spans"
        self._records_memory = "memory" in sources or "all" in sources.split(",")
        self._flags = [
            f"--record={sources}",
            *([f"--scopes={names}"] if (names := _joined(scopes)) else []),
            *(["--outermost"] if outermost else []),
            *(["--no-views"] if no_views else []),
        ]
        self._session: Popen[str] | None = None
        self._owner = os.getpid()
        self._environment: dict[str, str | None] = {}

    def __enter__(self) -> capture:
        with _stdlib.imports():
            import subprocess

        if os.environ.get("TRACERD") == "0":
            raise CaptureError("TRACERD=0 turns the agent off; unset it to capture")
        self._owner = os.getpid()
        attached_to = os.fsdecode(_agent.connect())
        has_children = _has_children()
        self._session = subprocess.Popen(
            [
                os.path.join(_layout.BIN_DIR, "tracectl"),
                "serve-block",
                *self._flags,
                f"--output={self.path}",
                f"--private-dir={_agent.private_runtime_dir()}",
                *([f"--attached-to={attached_to}"] if attached_to else []),
            ],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            errors="surrogateescape",
            start_new_session=True,  # Ctrl-C ends the block, and must not end its recording.
        )
        try:
            runtime_dir = self._next_line()
            _ensure_adapter()
            _attach(runtime_dir)
            if has_children and runtime_dir != attached_to:
                time.sleep(_ATTACH_SECONDS)
            self._send("start")
            self._next_line()
            _agent.await_gpu()
            if self._records_memory and (hooks := sys.modules.get("tracerd._torch")):
                hooks.adopt_tensors()
        except BaseException:
            self._close("cancel")
            raise
        self._environment = _set_environment(_environment_for_children(runtime_dir))
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        if os.getpid() != self._owner:
            return
        _set_environment(self._environment)
        failure = self._close("stop")
        if failure and error is None:
            raise CaptureError(failure)
        if self._show and not failure and "IPython" in sys.modules:
            from tracerd import _notebook

            _notebook.show(self.path)

    def _send(self, command: str) -> None:
        assert self._session and self._session.stdin
        print(command, file=self._session.stdin, flush=True)

    def _next_line(self) -> str:
        assert self._session and self._session.stdout
        if line := self._session.stdout.readline():
            return line.rstrip("\n")
        raise CaptureError(self._close("cancel"))

    def _close(self, command: str) -> str:
        """End the session. Return its complaint if it failed."""
        with _stdlib.imports():
            import warnings

        session, self._session = self._session, None
        if session is None:
            return ""
        _, complaint = session.communicate(command + "\n")
        if session.returncode == 0:
            for line in complaint.splitlines():
                warnings.warn(line.removeprefix("tracectl: "), RuntimeWarning, stacklevel=3)
            return ""
        return complaint.strip().removeprefix("tracectl: ") or "tracectl ended unexpectedly"
