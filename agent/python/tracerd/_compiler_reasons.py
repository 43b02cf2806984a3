"""Records why torch.compile broke a graph, and why it compiles a function again."""

from __future__ import annotations

import re
import sys
from collections.abc import Iterable
from typing import Any

from tracerd import _agent, _hooks

_MAX_REASON_LENGTH = 200
# A guard reads "0/1: self.stage == 2  # return x / self.stage  # net.py:27 in forward".
_GUARD = re.compile(r"(?:\d+/\d+: )?(.*?)(?:\s+#.*?(?:# (\S+):(\d+) in (\S+).*)?)?$")

_BREAKS = _hooks.Feature("stacks", "recording torch.compile's graph breaks")
_GUARDS = _hooks.Feature("stacks", "recording why torch.compile recompiles")


def _record(name: str, frames: Iterable[tuple[str, str, int]]) -> None:
    stack = 0
    for file, function, line in frames:
        stack = _agent.intern_frame(stack, _agent.encode(file), _agent.encode(function), line)
    _agent.instant(_agent.intern_text(name.partition("\n")[0][:_MAX_REASON_LENGTH]), stack)


def _note_break(_result: object, why: Any, *_args: object, **_kwargs: object) -> None:
    if why.graph_break and _agent.active():
        frames = ((each.filename, each.name, each.lineno or 0) for each in why.user_stack)
        _record(f"graph break: {why.reason.strip()}", frames)


def _note_guard(reasons: list[str], *args: Any, **kwargs: Any) -> None:
    match = _GUARD.match(reasons[0].partition("\n")[0]) if reasons and _agent.active() else None
    if match is None:
        return
    condition, file, line, function = match.groups()
    frames = []
    if file:
        # Dynamo shortens the path.
        compiled = [each.f_code for each in (*args, *kwargs.values()) if hasattr(each, "f_code")]
        whole = (code.co_filename for code in compiled if code.co_filename.endswith(file))
        frames.append((next(whole, file), function, int(line)))
    _record(f"guard failed: {condition}", frames)


def _watch_breaks() -> None:
    reason = sys.modules["torch._dynamo.output_graph"].GraphCompileReason
    _BREAKS.wrap(reason, "__post_init__", after=_note_break)


def _watch_guards() -> None:
    converter = sys.modules["torch._dynamo.convert_frame"]
    # Before torch 2.7 the name is in the singular.
    for name in ("reasons", "reason"):
        if hasattr(converter, f"get_and_maybe_log_recompilation_{name}"):
            _GUARDS.wrap(converter, f"get_and_maybe_log_recompilation_{name}", after=_note_guard)


def watch() -> None:
    _BREAKS.when_imported("torch._dynamo", _watch_breaks)
    _GUARDS.when_imported("torch._dynamo", _watch_guards)
