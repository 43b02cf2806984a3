"""Starts the sources that read CPython's own structures: stacks, modules, calls and samples."""

from __future__ import annotations

import atexit
import gc
import os
import sys

from tracerd import _agent, _hooks, _layout, _native

SOURCES = ("stacks", "modules", "python", "samples")
MINOR_VERSIONS = range(10, 16)
_MAX_FRAMES = 256
_MAX_MESSAGE_LENGTH = 300
_MAX_OUT_OF_MEMORY_LENGTH = 2000
_EXCEPTION = _hooks.Feature("spans", "recording the uncaught exception")

is_supported = False


def is_main() -> bool:
    """False in a subinterpreter."""
    try:
        python = _native.Library(None, keeps_gil=True)
        this, main = (
            python.bind(f"PyInterpreterState_{name}", _native.c_void_p) for name in ("Get", "Main")
        )
    except (AttributeError, OSError):
        return True  # A Python that hides its C API gets no hooks into the interpreter.
    return bool(this() == main())


def why_unsupported() -> str | None:
    """Judged by the version and the kind of build alone."""
    if (
        sys.implementation.name == "cpython"
        and sys.version_info[1] in MINOR_VERSIONS
        and "t" not in sys.abiflags
        and not hasattr(sys, "getobjects")
    ):
        return None
    version = ".".join(map(str, sys.version_info[:2])) + sys.abiflags
    return f"Python {version} is not supported; use CPython 3.10 to 3.15 with the GIL"


def classify(directory: str, *, is_library: bool) -> None:
    _agent.classify_directory(os.fsencode(os.path.join(directory, "")), is_library)


def _report_uncaught_exception() -> None:
    """Not as sys.excepthook: some libraries change their ways, or warn, if that is replaced."""
    error = getattr(sys, "last_value", None)
    if error is None or hasattr(sys, "ps1") or not _agent.active():
        return
    # No import here: running a module's code makes CPython forget to die of a Ctrl-C.
    entries, entry = [], getattr(sys, "last_traceback", None)
    while entry is not None:
        entries.append((entry.tb_frame, entry.tb_lineno))
        entry = entry.tb_next
    stack = 0
    for frame, line in entries[-_MAX_FRAMES:]:
        file, function = map(_agent.encode, (frame.f_code.co_filename, frame.f_code.co_name))
        stack = _agent.intern_frame(stack, file, function, line or 0)
    try:
        message = str(error).partition("\n")[0]
    except Exception:  # noqa: BLE001
        message = ""
    name = type(error).__name__
    # torch's figures come after a list of the GPU's other processes.
    limit = _MAX_OUT_OF_MEMORY_LENGTH if "out of memory" in message else _MAX_MESSAGE_LENGTH
    message = message[:limit]
    _agent.uncaught(_agent.intern_text(f"{name}: {message}" if message else name), stack)


def start() -> None:
    global is_supported
    trouble = why_unsupported()
    if trouble is None and not _agent.start_python(sys.version_info[1]):
        trouble = "this Python does not export its C API; use a build that can load extensions"
    if trouble:
        for source in SOURCES:
            _agent.note(source, trouble)
        return
    is_supported = True
    atexit.register(_agent.stop_python)
    atexit.register(_EXCEPTION.guard(_report_uncaught_exception))
    gc.callbacks.append(_agent.make_collection_callback())

    import site

    standard_library = os.path.dirname(os.__file__)
    for library in (standard_library, _layout.PACKAGE_DIR):
        classify(library, is_library=True)
    classify(os.path.join(standard_library, "site-packages"), is_library=False)
    for packages in (*site.getsitepackages(), site.getusersitepackages()):
        classify(packages, is_library=False)
        _agent.add_import_root(os.fsencode(packages))
    for generated in (b"<frozen ", b"<eval_with_key>"):
        _agent.classify_directory(generated, True)
