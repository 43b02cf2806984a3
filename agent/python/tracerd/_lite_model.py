"""Reads the debug handles of a model that was saved for torch's lite interpreter."""

from __future__ import annotations

import io
import os
import pickle
import zipfile
from typing import Any

Place = tuple[str, int]  # a file and a line


class _PlainUnpickler(pickle.Unpickler):
    """These records hold only tuples, lists, numbers and text. Nothing in them may run."""

    def find_class(self, module: str, name: str) -> Any:
        if (module, name) == ("torch.jit._pickle", "build_intlist"):
            return list
        raise pickle.UnpicklingError(f"it refers to {module}.{name}")


def _load(archive: zipfile.ZipFile, ending: str) -> list[Any]:
    names = [name for name in archive.namelist() if name.endswith(ending)]
    return [_PlainUnpickler(io.BytesIO(archive.read(name))).load() for name in names]


def _places_by_tag(archive: zipfile.ZipFile) -> dict[int, Place]:
    places = {}
    for _format, texts, ranges in _load(archive, ".debug_pkl"):
        for _offset, ((pieces, file, first_line), start, _end), tag in ranges:
            if pieces:
                source = "".join(texts[piece] for piece in pieces).encode()
                places[tag] = texts[file], first_line + source.count(b"\n", 0, start)
    return places


def _origin(top: str, method: str, tag: int, call: Any, places: dict[int, Place]) -> dict[str, str]:
    modules = f"TOP({top})::{method}."
    frames = []
    while call:  # Inlined calls, outermost first. Each has the place that it was called from.
        instance, call_tag, call, callee = call
        frames.append((places.get(call_tag), method))
        method = callee
        if instance:
            modules += f"{instance[1]}({instance[0].rpartition('.')[2]})::{method}."
    frames.append((places.get(tag), method))
    lines = (
        f'  File "{place[0]}", line {place[1]}, in {name}\n' for place, name in frames if place
    )
    return {"module": modules, "stack_trace": "".join(lines)}


def read_handles(model: bytes | str | os.PathLike[str]) -> dict[int, dict[str, str]]:
    try:
        with zipfile.ZipFile(io.BytesIO(model) if isinstance(model, bytes) else model) as archive:
            places = _places_by_tag(archive)
            ((_version, *functions),) = _load(archive, "/mobile_debug_handles.pkl")
            (calls,) = _load(archive, "/callstack_debug_map.pkl")
        owners = {
            handle: name.split(".")[-2:]
            for name, ((_key, (handles,)),) in functions
            for handle in handles
        }
        return {
            handle: _origin(*owners[handle], tag, call, places)  # type: ignore[call-arg]
            for handle, tag, _op, call in calls
            if handle in owners
        }
    except (
        zipfile.BadZipFile,
        pickle.UnpicklingError,
        EOFError,
        IndexError,
        TypeError,
        ValueError,
    ) as error:
        raise ValueError(
            f"this is no lite-interpreter model with debug information ({error}); "
            "save it with _save_mobile_debug_info=True"
        ) from None
