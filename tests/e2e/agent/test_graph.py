"""The execution graph, and its export in the format of torch's execution trace."""

import pytest

from graphs import data_flow, exported_graph
from harness import FIXTURES, events, info, job, run, run_once, tracectl

pytestmark = pytest.mark.matrix
PROCESS, THREAD = (f"[pytorch|profiler|execution_trace|{each}]" for each in ("process", "thread"))


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    return run_once("graph.py", tmp_path_factory.mktemp("graph"))


def named(nodes, *names):
    return sorted((node for node in nodes if node["name"] in names), key=lambda node: node["id"])


def test_every_node_is_whole_and_hangs_under_its_thread_and_process(recorded):
    nodes = exported_graph(recorded / "program.trd")
    ids = {node["id"] for node in nodes}
    (process,), (thread,) = named(nodes, PROCESS), named(nodes, THREAD)

    assert len(ids) == len(nodes) and all(node["ctrl_deps"] in ids for node in nodes)
    assert (
        process is nodes[-1] and process["ctrl_deps"] == thread["ctrl_deps"] == process["id"] == 1
    )
    for root in (process, thread):
        assert [root[key] for key in ("rf_id", "fw_parent", "seq_id", "scope")] == [0, 0, -1, 7]
    for node in nodes:
        assert {"rf_id", "fw_parent", "seq_id", "scope", "tid", "fw_tid", "op_schema"} <= set(node)
        for side in (node["inputs"], node["outputs"]):
            assert len({len(side[key]) for key in ("values", "shapes", "types", "strides")}) == 1
    assert named(nodes, "aten::randn")[0]["op_schema"].startswith("aten::randn(SymInt[] size")


def test_an_annotations_arguments_are_typed_and_one_tensor_has_one_id(recorded):
    nodes = exported_graph(recorded / "program.trd")
    outer, inner = named(nodes, "outer", "inner")
    pair = "[Tensor(float),Tensor(float)]"
    (u,) = named(nodes, "aten::randn")[0]["outputs"]["values"]

    assert inner["ctrl_deps"] == outer["id"] and outer["inputs"]["values"] == ["1, 2, 3"]
    assert inner["inputs"]["types"] == [
        *("Int", "Bool", "Double", f"GenericList{pair}", f"Tuple{pair}", "String", "Tensor(float)")
    ]
    assert inner["inputs"]["values"] == [1, False, 2.5, [u, u], [u, u], 'a"\n', u]
    assert u[2:] == [0, 60, 4, "cpu"] and inner["inputs"]["strides"][-1] == [20, 5, 1]
    assert not {u[0], u[1]} & {node["id"] for node in nodes}


def test_sequence_numbers_pair_each_backward_node_with_its_op(recorded):
    nodes = exported_graph(recorded / "program.trd")
    (inner,) = named(nodes, "inner")
    forward = [n for n in named(nodes, "aten::add", "aten::mul") if n["ctrl_deps"] == inner["id"]]
    backward = named(nodes, "AddBackward0", "MulBackward0")
    first = forward[0]["seq_id"]

    assert [node["seq_id"] - first for node in forward] == [0, 1, 2, 3, 4]
    assert [(n["fw_tid"], n["seq_id"], n["scope"]) for n in backward] == [
        (n["tid"], n["seq_id"], 1) for n in reversed(forward)
    ]
    others = named(nodes, "aten::randn", "outer", "inner", "torch::autograd::AccumulateGrad")
    assert len(others) == 7 and {node["seq_id"] for node in others} == {-1}


def test_long_lists_and_odd_values_are_kept(recorded):
    nodes = exported_graph(recorded / "long.trd")
    (negate,) = named(nodes, "aten::_foreach_neg")

    assert negate["inputs"]["shapes"] == negate["outputs"]["shapes"] == [[[2, 2]] * 500]
    assert named(nodes, "aten::full")[0]["inputs"]["values"][1] == "inf"
    assert named(nodes, "aten::to_sparse")[0]["outputs"]["shapes"] == [[1]]


def test_a_capture_lists_only_its_own_work_and_none_is_still_valid(recorded):
    assert [n["name"] for n in exported_graph(recorded / "next.trd")] == [
        THREAD,
        "aten::empty",
        PROCESS,
    ]
    assert [node["name"] for node in exported_graph(recorded / "idle.trd")] == [PROCESS]


def test_the_graph_survives_kineto_json(recorded):
    tracectl("export", recorded / "program.trd", "-o", "t.json")
    assert data_flow(exported_graph("t.json")) == data_flow(
        exported_graph(recorded / "program.trd")
    )


def test_a_single_json_file_has_the_step_spans_that_chakras_linker_needs():
    command = job("""
        import tracerd
        for _ in range(3):
            torch.ones(1)
            tracerd.step()
    """)
    trace = run(*command, flags=["--record", "graph"])

    steps = [e for e in events(trace, "user_annotation") if e["name"].startswith("ProfilerStep#")]
    ops = [e for e in events(trace, "cpu_op") if e["name"] == "aten::ones"]
    assert len(ops) == 3
    for op in ops:
        assert sum(s["ts"] <= op["ts"] <= s["ts"] + s["dur"] for s in steps) == 1


def test_an_export_says_what_to_do_without_a_graph_or_with_several():
    export = ("export", "-o", "graph.json", "--format", "chakra")
    assert "--record graph" in tracectl(*export, FIXTURES / "v1.trd", status=1).stderr

    command = job("""
        import os
        torch.empty(1) if os.fork() else (torch.zeros(1), os._exit(0))
        os.wait()
    """)
    trace = run(*command, flags=["--record", "graph"])
    child = info(trace)["processes"][1]["pid"]
    assert str(child) in tracectl(*export, trace, status=1).stderr
    assert named(exported_graph(trace, "--pid", child), "aten::zeros")
