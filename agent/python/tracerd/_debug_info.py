"""Tables that resolve debug handles and FX markers after the run."""

from __future__ import annotations

from tracerd import _agent, _annotations, _stdlib

TYPE_CHECKING = False
if TYPE_CHECKING:
    import os
    from collections.abc import Mapping
    from typing import Any

    # By handle: its "module" and its "stack_trace".
    Handles = Mapping[int, Mapping[str, str]]
    HandleSource = Handles | bytes | str | os.PathLike[str]


def _read_handles(source: HandleSource) -> dict[int, dict[str, str]]:
    with _stdlib.imports():
        from collections.abc import Mapping

    if isinstance(source, bytes | str) or hasattr(source, "__fspath__"):
        with _stdlib.imports():
            from tracerd import _lite_model

        return _lite_model.read_handles(source)
    if not isinstance(source, Mapping):
        raise TypeError(
            f"{type(source).__name__} has no debug information. Pass a dict of handles, a "
            "lite-interpreter model's path or bytes or, to save_debug_info, an FX graph module."
        )
    table = {}
    for handle, origin in source.items():
        if not isinstance(origin, Mapping) or set(origin) - {"module", "stack_trace"}:
            raise ValueError(f'handle {handle} needs a dict with "module" or "stack_trace"')
        table[_annotations.check_handle(handle)] = {key: str(origin[key]) for key in origin}
    return table


def register_debug_handles(source: HandleSource) -> None:
    """Say what debug handles stand for, in every trace of this process.

    ``source`` maps each handle to a dict with ``module`` and ``stack_trace``. It may also be the
    path or the bytes of a lite-interpreter model that was saved with its debug information.
    """
    for handle, origin in _read_handles(source).items():
        texts = (_agent.encode(origin.get(key, "")) for key in ("module", "stack_trace"))
        _agent.describe_handle(handle, *texts)


def save_debug_info(path: str | os.PathLike[str], *sources: Any) -> None:
    """Write a table for ``tracectl --debug-info``.

    Each source is an FX graph module, or anything that ``register_debug_handles`` takes.
    """
    with _stdlib.imports():
        import json

    handles: dict[int, dict[str, str]] = {}
    nodes: dict[str, dict[str, str]] = {}
    for given in sources:
        source = getattr(given, "graph_module", given)  # of an ExportedProgram
        if not hasattr(source, "recompile"):
            handles |= _read_handles(source)
            continue
        with _stdlib.imports():
            from tracerd import _generated

        generated_file = type(source).forward.__code__.co_filename
        for index, node in enumerate(source.graph.nodes):
            if node.op.startswith("call_"):
                nodes[node.name] = nodes[f"{generated_file}:{index}"] = {
                    "name": node.name,
                    "module": _generated.modules_of(node),
                    "stack_trace": node.stack_trace or "",
                }
    with open(path, "w", encoding="utf-8") as file:
        json.dump({"handles": handles, "nodes": nodes}, file, indent=1)
