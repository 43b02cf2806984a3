"""The functions of libtracerd.so."""

from __future__ import annotations

import os

from tracerd import _layout
from tracerd._native import (
    Library,
    c_char,
    c_char_p,
    c_double,
    c_int,
    c_int64,
    c_size_t,
    c_uint32,
    c_uint64,
    c_void_p,
    py_object,
)

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

SPAN = 0
ASYNC = 2

# Quick calls keep the GIL: giving it up can cost a thread its turn.
_quick = Library(_layout.AGENT_LIBRARY, keeps_gil=True)
_slow = Library(_layout.AGENT_LIBRARY, keeps_gil=False)


def _bind(library: Library, name: str, result: Any, *arguments: Any) -> Callable[..., Any]:
    return library.bind("tracerd_" + name, result, *arguments)


active = _bind(_quick, "active", c_int)
intern = _bind(_quick, "intern_n", c_uint32, c_char_p, c_size_t)
begin = _bind(_quick, "python_begin_span", c_uint64, c_uint32, c_int, c_int64)
begin_with_attributes = _bind(
    _quick,
    "python_begin_span_with_attributes",
    c_uint64,
    c_uint32,
    c_int,
    c_int64,
    c_char_p,
    c_size_t,
)
declare_role = _bind(_quick, "declare_role", None, c_uint32, c_int)
declare_unit = _bind(_quick, "declare_unit", None, c_uint32, c_char_p)
describe_handle = _bind(_quick, "describe_handle", None, c_int64, c_char_p, c_char_p)
end = _bind(_quick, "end", None, c_uint64)
end_raised = _bind(_quick, "python_end_raised_span", None, c_uint64)
counter = _bind(_quick, "counter", None, c_uint32, c_double)
step = _bind(_quick, "step", None)

init = _bind(_quick, "python_init", None)
join_late = _bind(_quick, "python_join_late", None)
plugin_api = _bind(_quick, "plugin_api", c_void_p)
add_gpu_source = _bind(_slow, "python_add_gpu_source", None)
adapter_is_loaded = _bind(_quick, "python_adapter_is_loaded", None)
watch_for_cuda = _bind(_slow, "python_watch_for_cuda", None, c_char_p)
await_gpu = _bind(_slow, "python_await_gpu", None)
yield_gpu = _bind(_slow, "python_yield_gpu", None, c_int, c_int)
begin_compiling = _bind(_quick, "python_begin_compiling", None, c_uint32, c_uint64)
end_compiling = _bind(_quick, "python_end_compiling", None, c_uint64)
optimizer_step = _bind(_quick, "python_optimizer_step", None, py_object)
count_module_steps = _bind(_quick, "python_count_module_steps", None, c_int)
ignore_module_steps = _bind(_quick, "python_ignore_module_steps", None, c_int)
count_job_threads = _bind(_quick, "python_count_job_threads", c_int)
count_own_threads = _bind(_quick, "python_count_own_threads", c_int)
set_rank = _bind(_quick, "python_set_rank", None, c_int, c_int)
set_worker = _bind(_quick, "python_set_worker", None, c_char_p)
start_python = _bind(_quick, "python_start", c_int, c_int)
# These need start_python to have succeeded.
stop_python = _bind(_quick, "python_stop", None)
classify_directory = _bind(_quick, "python_classify_directory", None, c_char_p, c_int)
add_import_root = _bind(_quick, "python_add_import_root", None, c_char_p)
describe_code = _bind(_quick, "python_describe_code", None, py_object, py_object)
know_modules = _bind(_quick, "python_know_modules", None, py_object, py_object, py_object)
make_optimizer_step = _bind(_quick, "python_optimizer_step_function", py_object)
make_collection_callback = _bind(_quick, "python_collection_callback", py_object)
intern_frame = _bind(
    _quick, "python_intern_frame", c_uint32, c_uint32, c_char_p, c_char_p, c_uint32
)
uncaught = _bind(_quick, "python_uncaught", None, c_uint32, c_uint32)
instant = _bind(_quick, "python_instant", None, c_uint32, c_uint32)
make_filtered = _bind(_quick, "python_filtered_function", py_object, py_object)
make_op = _bind(_quick, "python_op_function", py_object, py_object)
make_turn_functions = _bind(_quick, "python_turn_functions", py_object, py_object)
make_request_functions = _bind(_quick, "python_request_functions", py_object)
list_tasks_with = _bind(_quick, "python_list_tasks_with", None, py_object)

_note = _bind(_quick, "python_note", None, c_char_p, c_char_p)
_connect = _bind(_quick, "python_connect", c_size_t, c_char_p, c_char_p, c_size_t)


def encode(text: str) -> bytes:
    return text.encode("utf-8", "backslashreplace")


def intern_text(text: str) -> int:
    encoded = encode(text)
    return int(intern(encoded, len(encoded)))


def note(source: str, text: str | None) -> None:
    """Put in the trace why a source is unavailable; None withdraws it."""
    _note(source.encode(), None if text is None else encode(text))


def connect(runtime_dir: bytes = b"") -> bytes:
    """Try to reach a daemon now. Return the runtime directory of the one in use, if any."""
    buffer = (c_char * 4096)()
    _connect(runtime_dir, buffer, len(buffer) - 1)
    return bytes(buffer.value)


def private_runtime_dir() -> str:
    """Where capture() puts its daemon. It never changes, so that older children find it too."""
    return f"/tmp/tracerd-{os.geteuid()}-capture-{os.getpid()}"
