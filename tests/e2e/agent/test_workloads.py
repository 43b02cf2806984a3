"""The three workloads, as tracerd and as torch's own recorders see them."""

import os
import re

import pytest

from graphs import data_flow, exported_graph, read_graph
from harness import TORCH, WORKLOADS, events, read_events, run_once
from trees import oracle, tree

pytestmark = [
    pytest.mark.matrix,
    pytest.mark.slow,
    pytest.mark.parametrize("name", ["tiny_ops", "gpt_train", "decode"]),
]


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    workloads = os.environ.get("TRACERD_WORKLOADS", WORKLOADS)
    return run_once("against_profiler.py", tmp_path_factory.mktemp("workloads"), workloads)


def nested_ops(trace_events):
    """Each op and span in order, with its depth and the arguments that must agree."""
    spans = [e for e in trace_events if e.get("cat") in ("cpu_op", "user_annotation")]
    open_ends = []
    for span in sorted(spans, key=lambda e: (e["ts"], -e["dur"])):
        while open_ends and open_ends[-1] < span["ts"] + span["dur"]:
            open_ends.pop()
        keys = ("Input Dims", "Input type", "Sequence number")
        arguments = [span["args"].get(key) or None for key in keys]
        yield len(open_ends), span["cat"], span["name"], *arguments
        open_ends.append(span["ts"] + span["dur"])


def test_names_counts_nesting_and_shapes_equal_torch_profilers(recorded, name):
    theirs = list(nested_ops(read_events(recorded / f"{name}.json")))
    assert len(theirs) > 800
    assert list(nested_ops(events(recorded / f"{name}.trd"))) == theirs


def test_the_tree_equals_with_stacks(recorded, name):
    def outline(root):
        # Without the differences that docs/reference/context.md lists.
        steps = root.one(r"\): two_steps").only("op", "python", "module")
        return [re.sub(r"(?<= of )\S+|(?<=\.py\()\d+", "", line) for line in steps.outline()]

    theirs = outline(oracle(recorded / f"{name}.tree"))
    assert len(theirs) > 1500
    assert outline(tree(recorded / f"{name}.python.trd")) == theirs


def test_annotations_hold_the_same_ops_among_python_calls(recorded, name):
    among_calls = tree(recorded / f"{name}.python.trd").only("op", "span")
    assert among_calls.outline() == tree(recorded / f"{name}.trd").outline()


def test_the_graph_equals_execution_trace_observers(recorded, name):
    theirs = data_flow(read_graph(recorded / f"{name}.graph.json"))
    assert len(theirs) > 800
    ours = exported_graph(recorded / f"{name}.graph.trd")
    if TORCH < (2, 5):  # Its observer writes no strides.
        for node in ours:
            del node["inputs"]["strides"], node["outputs"]["strides"]
    assert data_flow(ours) == theirs
