"""Runs a function under torch.profiler, and writes its tree as `tracectl tree --json` would."""

import json
from pathlib import Path

from torch.profiler import ProfilerActivity, profile

KINDS = {"TorchOp": "op", "Allocation": "memory", "PyCall": "python", "PyCCall": "python"}
USER_SCOPE = 7


def _flatten(events, depth):
    for event in events:
        fields = event.extra_fields
        entry = {"depth": depth, "name": event.name, "kind": KINDS.get(event.tag.name)}
        if entry["kind"] == "op" and int(fields.scope) == USER_SCOPE:
            entry["kind"] = "span"
        if entry["kind"] == "memory":
            entry["bytes"] = fields.alloc_size
        if event.name.startswith("nn.Module: "):
            entry["kind"] = "module"
        yield entry
        yield from _flatten(event.children, depth + 1)


def write(path, function, **options):
    with profile(activities=[ProfilerActivity.CPU], **options) as profiler:
        result = function()
    roots = profiler.profiler.kineto_results.experimental_event_tree()
    Path(path).write_text(json.dumps(list(_flatten(roots, 0))))
    return profiler, result
