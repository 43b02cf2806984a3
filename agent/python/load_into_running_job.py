"""Imports the agent in a job that is already running. `tracectl attach` appends a call of `start`.

It runs on a thread of its own, while no other thread can import or fork. The job's path
and environment stay as they are.
"""

import _imp
import _thread
import atexit
import os
import sys
import time
from _frozen_importlib import _module_locks, module_from_spec  # type: ignore[attr-defined]
from _frozen_importlib_external import spec_from_file_location

# The agent imports these or hooks them, so none may be half imported.
_NEEDED = {*sys.stdlib_module_names, "anyio", "gunicorn", "torch", "tracerd", "transformers"}
_NEEDED |= {"uvicorn", "vllm"}
_LONGEST_WAIT_SECONDS = 60
_SWITCH_SECONDS = 20e-6


class DeclinedError(Exception):
    pass


def _is_exiting() -> bool:
    threading = sys.modules.get("threading")
    if threading is None or not getattr(threading, "_SHUTTING_DOWN", False):
        return False
    return all(each.daemon or each is threading.main_thread() for each in threading.enumerate())


class _Alone:
    """No other thread imports or forks, and a busy one soon gives the GIL back after each read."""

    def __enter__(self) -> None:
        _imp.acquire_lock()
        self._usual = sys.getswitchinterval()
        sys.setswitchinterval(_SWITCH_SECONDS)
        self._ours = sys.getswitchinterval()

    def __exit__(self, *_exception: object) -> None:
        if sys.getswitchinterval() == self._ours:
            sys.setswitchinterval(self._usual + 1e-9)  # It rounds down to microseconds.
        _imp.release_lock()


def _import_package(folder: str, adapter: str) -> None:
    if "_tracerd" in vars(sys):
        return
    if "tracerd" in sys.modules:
        raise DeclinedError("it has a module of its own that is called tracerd")
    spec = spec_from_file_location("tracerd", os.path.join(folder, "__init__.py"))
    assert spec is not None and spec.loader is not None
    vars(sys)["_tracerd_late"] = adapter
    sys.modules["tracerd"] = package = module_from_spec(spec)
    try:
        spec.loader.exec_module(package)
    except BaseException:
        del sys.modules["tracerd"]
        raise
    finally:
        del vars(sys)["_tracerd_late"]


def _load(script: bytes, package: bytes, adapter: bytes) -> None:
    if os.environ.get("TRACERD") == "0":
        raise DeclinedError("TRACERD=0 in its environment turns the agent off")
    if _is_exiting():
        raise DeclinedError("it is exiting")
    deadline = time.monotonic() + _LONGEST_WAIT_SECONDS
    while True:
        with _Alone():
            # tracectl empties the script when it gives up.
            if not os.path.getsize(script) or time.monotonic() > deadline:
                raise DeclinedError("it is in the middle of an import")
            if _NEEDED.isdisjoint(name.partition(".")[0] for name in list(_module_locks)):
                _import_package(os.fsdecode(package), os.fsdecode(adapter))
                break
        time.sleep(0.001)
    sys.modules["tracerd._late"].finish()


def start(script: bytes, answer: bytes, package: bytes, adapter: bytes) -> None:
    """The answer is this thread's id and a dot, and then a line that is empty if all went well."""
    loading, pid = _thread.allocate_lock(), os.getpid()

    def say(text: str) -> None:
        try:
            with _Alone(), open(answer, "ab") as file:
                file.write(text.encode("utf-8", "replace"))
        except OSError:
            pass  # tracectl has gone.

    def wait_at_exit() -> None:
        if os.getpid() == pid and loading.locked():
            loading.acquire()
            # Python skips the exit handlers that were added since it began to run them.
            interpreter = sys.modules.get("tracerd._interpreter")
            if interpreter and interpreter.is_supported:
                interpreter._agent.stop_python()

    with loading:
        atexit.register(wait_at_exit)
        try:
            say(f"{_thread.get_native_id()}.")
            _load(script, package, adapter)
            say("\n")
        except Exception as error:  # noqa: BLE001
            say(f"{error}\n" if isinstance(error, DeclinedError) else f"{error!r}\n")
