"""Event trees, from `tracectl tree` or from torch.profiler, in a form that is easy to compare."""

import json
import re
from dataclasses import dataclass, field
from pathlib import Path

from harness import report

SHORT_FORMS = {
    "aten::": "",
    "autograd::engine::evaluate_function:": "EVAL",
    "torch::autograd::AccumulateGrad": "ACC",
}


@dataclass
class Node:
    event: dict
    children: list = field(default_factory=list)

    def __getitem__(self, key):
        return self.event[key]

    @property
    def name(self):
        if self["kind"] == "memory":
            return f"{self['bytes']:+}"
        name = re.sub(r"0x[0-9a-f]+", "0x", self["name"])
        for long, short in SHORT_FORMS.items():
            name = name.replace(long, short)
        return name

    def __repr__(self):
        return self.name + (f"{{{', '.join(map(repr, self.children))}}}" if self.children else "")

    def walk(self):
        pending = self.children[::-1]
        while pending:
            yield (node := pending.pop())
            pending += node.children[::-1]

    def all(self, pattern):
        return [node for node in self.walk() if re.search(pattern, node.name)]

    def one(self, pattern):
        (only,) = self.all(pattern)
        return only

    def keep(self, wanted):
        """A copy in which the children of the other nodes take their places."""
        copies = [child.keep(wanted) for child in self.children]
        kept = [each for copy in copies for each in ([copy] if wanted(copy) else copy.children)]
        return Node(self.event, kept)

    def only(self, *kinds):
        return self.keep(lambda node: node["kind"] in kinds)

    def names(self):
        return [child.name for child in self.children]

    def outline(self, depth=0):
        """The lines of the tree below this node, which give a readable diff."""
        return [
            line
            for child in self.children
            for line in ("  " * depth + child.name, *child.outline(depth + 1))
        ]


def _build(name, events):
    path = [Node({"name": name, "kind": "thread"})]
    for event in events:
        del path[event["depth"] + 1 :]
        path.append(Node(event))
        path[-2].children.append(path[-1])
    return path[0]


def threads(trace, *flags):
    found = report("tree", trace, *flags)["threads"]
    return [_build(f"thread {each['tid']}", each["events"]) for each in found]


def tree(trace, *flags):
    """Of the first thread, without the ends of steps."""
    return threads(trace, *flags)[0].keep(lambda node: node["kind"] != "step")


def oracle(path):
    """Reads what jobs/profiler_tree.py wrote."""
    return _build("oracle", json.loads(Path(path).read_text()))
