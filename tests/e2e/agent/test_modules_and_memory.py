"""`summary` by module, line and shape, with memory and FLOPs, and the filters of `tree`."""

import subprocess

import pytest

from harness import JOBS, job, line_of, report, rows, run_once, tracectl
from trees import tree

pytestmark = pytest.mark.matrix
JOB = JOBS / "modules_and_memory.py"
MIB = 1 << 20


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    return run_once(JOB.name, tmp_path_factory.mktemp("modules"))


def test_a_module_has_its_path_its_backward_pass_its_flops_and_its_memory(recorded):
    by_module = rows(recorded / "model.trd", "module")
    layer = by_module["blocks.2.mlp.0"]

    assert (layer["class"], layer["model"], layer["count"]) == ("Linear", "Net_0", 1)
    assert layer["flops"] == 3 * 2 * 8 * 32 * 64  # the output, and two gradients
    assert layer["allocated_bytes"] >= 4 * (8 * 64 + 8 * 32 + 32 * 64 + 64)
    assert 0 < layer["backward_us"] < layer["self_us"]
    inside = [row["self_us"] for name, row in by_module.items() if name.startswith("blocks.2")]
    assert by_module["blocks.2"]["total_us"] == pytest.approx(sum(inside))
    assert {"Net_0", "MSELoss"} <= set(by_module)

    backward = tree(recorded / "model.trd").all("EVAL AddmmBackward0")[0]
    assert (backward["module"], backward["line"]) == ("blocks.2.mlp.2", line_of(JOB, "block"))


def test_paths_hold_when_a_model_is_entered_sideways_and_twins_stay_apart(recorded):
    found = report("summary", recorded / "parts.trd", "--by", "module")["rows"]
    counts = {(row["model"], row["name"]): row["count"] for row in found}

    assert counts["Net_0", "blocks.0.mlp.0"] == 2 and counts["Net_1", "blocks.0.mlp.0"] == 1
    assert counts["Tanh", "Tanh"] == 20
    assert tree(recorded / "parts.trd").names()[-20:] == [f"nn.Module: Tanh_{n}" for n in range(20)]


def test_python_code_inside_an_op_has_its_own_lines_and_modules(recorded):
    root = tree(recorded / "checkpoint.trd")
    recomputed = [op for node in root.all("^EVAL") for op in node.all("^relu$")]

    assert [op["module"] for op in recomputed] == ["mlp.1"]
    assert recomputed[0]["line"] == line_of(JOB, "block")
    assert root.one("^Square$").one("^mul$")["line"] == line_of(JOB, "square")


def test_the_free_of_a_block_older_than_the_capture_is_shown_apart():
    command = job("""
        import tracerd
        old = torch.ones(3 << 20)
        with tracerd.capture("first.trd", "memory"):
            del old
            newer = torch.ones(1 << 20)
        with tracerd.capture("second.trd", "memory"):
            del newer
    """)
    subprocess.run(command, check=True)

    (first,), (second,) = (
        report("summary", f"{name}.trd")["memory"] for name in ("first", "second")
    )
    assert (first["older_freed_bytes"], first["end_bytes"]) == (12 << 20, 4 << 20)
    assert (second["older_freed_bytes"], second["end_bytes"]) == (4 << 20, 0)
    assert "12.0 MiB freed of blocks older" in tracectl("summary", "first.trd").stdout


def test_flops_follow_from_shapes_strides_and_groups(recorded):
    flops = {
        name: row["flops"] for name, row in rows(recorded / "flops.trd").items() if row["flops"]
    }
    convolutions = 2 * 2 * 5 * 5 * (6 * 2 * 3 * 3 + 6 * 3 * 2 * 2)
    scores = 2 * 2 * 3 * 16 * 16 * 8
    attention = "aten::_scaled_dot_product_flash_attention_for_cpu"

    assert flops == {
        "aten::convolution": convolutions,
        "aten::convolution_backward": 2 * convolutions,
        "aten::bmm": 2 * 3 * 16 * 8 * 16,
        attention: 2 * scores,
        f"{attention}_backward": 5 * scores,
    }
    by_shape = rows(recorded / "flops.trd", "shape")
    assert by_shape["aten::bmm [[3, 16, 8], [3, 8, 16]]"]["flops"] == flops["aten::bmm"]


def test_what_was_alive_at_the_peak_and_at_the_end_is_given_by_line(recorded):
    summary = report("summary", recorded / "memory.trd", "--by", "line", "--sort", "end")
    keys = ("allocated_bytes", "peak_bytes", "end_bytes")
    found = {row["name"]: [row[key] / MIB for key in keys] for row in summary["rows"]}
    (use,) = summary["memory"]

    assert found == {
        line_of(JOB, "leaked"): [6, 0, 6],
        line_of(JOB, "kept"): [1, 1, 1],
        line_of(JOB, "brief"): [8, 8, 0],
        line_of(JOB, "helper"): [1, 0, 0],
    }
    assert summary["rows"][0]["name"] == line_of(JOB, "leaked")
    assert (use["device"], use["peak_bytes"], use["end_bytes"]) == ("cpu", 9 * MIB, 7 * MIB)
    assert max(point["bytes"] for point in use["timeline"]) == 9 * MIB
    text = tracectl("summary", recorded / "memory.trd", "--by", "line").stdout
    assert "memory on cpu: 9.0 MiB at the peak, 7.0 MiB at the end" in text


def test_fifty_thousand_live_tensors_are_all_followed(recorded):
    summary = report("summary", recorded / "many.trd")
    (use,) = summary["memory"]
    assert (summary["lost"], use["peak_bytes"], use["end_bytes"]) == (0, 200_000, 4000)


@pytest.mark.parametrize("by", ["module", "line", "shape"])
def test_kineto_json_keeps_every_figure(recorded, by):
    tracectl("export", recorded / "model.trd", "-o", "t.json")
    assert rows("t.json", by) == rows(recorded / "model.trd", by)


def test_tree_filters(recorded):
    trace = recorded / "model.trd"

    assert repr(tree(trace, "--only", "modules", "--depth", "2").children[0]) == (
        "nn.Module: Net_0{nn.Module: Block_0, nn.Module: Block_1, nn.Module: Block_2}"
    )
    assert repr(tree(trace, "--match", "ReLU_1", "--only", "modules,ops").children) == (
        "[nn.Module: ReLU_1{relu{clamp_min}}]"
    )
    assert tree(trace, "--match", "blocks.1.mlp.1", "--depth", "1").names() == ["nn.Module: ReLU_1"]
    durations = [node["duration_us"] for node in tree(trace).walk()]
    least = int(max(durations))
    kept = [node["duration_us"] for node in tree(trace, "--min-time", f"{least}us").walk()]
    assert kept == [duration for duration in durations if duration >= least]
    assert tree(trace, "--step", "0", "--depth", "1").names() == ["nn.Module: Net_0"]

    text = tracectl("tree", trace, "--lines", "4")
    assert "nn.Module: Linear_0  blocks.0.mlp.0" in text.stdout and "--lines 0" in text.stderr
    assert "no event matches" in tracectl("tree", trace, "--match", "nothing").stderr
    assert "pid" in tracectl("tree", trace, "--pid", "1", status=1).stderr
    assert "Choose from ops" in tracectl("tree", trace, "--only", "kernels", status=2).stderr
