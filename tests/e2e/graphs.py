"""Reads torch's execution trace JSON."""

import json
from pathlib import Path

from harness import tracectl


def read_graph(path):
    """The nodes, with their attributes among their keys."""
    nodes = json.loads(Path(path).read_text())["nodes"]
    return [node | {each["name"]: each["value"] for each in node["attrs"]} for node in nodes]


def exported_graph(trace, *flags):
    tracectl("export", trace, "-o", "graph.json", "--format", "chakra", *flags)
    return read_graph("graph.json")


def data_flow(nodes):
    """The nodes in their order, with ids that do not depend on the writer."""
    places = {node["id"]: place for place, node in enumerate(nodes)} | {0: None}
    tensors = {}

    def renumber(value):
        if not isinstance(value, list):
            return round(value, 6) if isinstance(value, float) else value  # as torch writes them
        if len(value) == 6 and isinstance(value[0], int) and isinstance(value[5], str):
            return [tensors.setdefault(value[0], len(tensors)), *value[2:]]
        return list(map(renumber, value))

    def describe(node):
        keys = ("name", "seq_id", "scope", "tid", "fw_tid", "op_schema")
        sides = [
            node[s] | {"values": list(map(renumber, node[s]["values"]))}
            for s in ("inputs", "outputs")
        ]
        return (
            [node[key] for key in keys],
            places[node["ctrl_deps"]],
            places[node["fw_parent"]],
            sides,
        )

    return list(map(describe, nodes))
