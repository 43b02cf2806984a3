"""Two runs of a real job: what changed is named, and noise is not."""

import itertools
import os
import random
import subprocess
from pathlib import Path

import pytest

import json_traces
from harness import BUILD, JOBS, PATIENCE_S, PYTHON, line_of, report, tracectl
from json_traces import launch, span

pytestmark = pytest.mark.timed

BLOCKS = JOBS / "blocks.py"
SEED = int(os.environ.get("TRACERD_SEED", "0"))


def record(path, steps=200, block=0, width=320, script=BLOCKS):
    command = ["run", "--record", "ops,stacks,modules", "-o", path, "--", PYTHON, script]
    subprocess.run(
        [BUILD / "bin/tracectl", *command, *map(str, (steps, block, width))],
        env={**os.environ, "TRACERD_RUNTIME_DIR": str(Path(path).parent / "no-daemon")},
        capture_output=True,
        timeout=PATIENCE_S,
        check=True,
    )
    return path


@pytest.fixture(scope="module")
def same(tmp_path_factory):
    directory = tmp_path_factory.mktemp("same")
    return [record(directory / f"{index}.trd") for index in range(5)]


def test_ten_pairs_of_identical_runs_show_no_change(same):
    pairs = list(itertools.combinations(same, 2))
    results = [tracectl("diff", *pair, "--fail-above", "0%").stdout for pair in pairs]

    assert len(results) == 10
    assert all(result.startswith("no change beyond noise") for result in results), results


def test_a_step_made_a_tenth_slower_by_one_module_fails_the_gate_and_names_it(same, tmp_path):
    block = random.Random(SEED).randrange(4)
    slower = record(tmp_path / "slower.trd", block=block, width=576)
    (kind,) = report("diff", same[0], slower)["kinds"]

    assert kind["module"] == f"blocks.{block}"
    assert kind["text"].endswith(f"in module blocks.{block}")
    assert 0.06 < kind["share"] < 0.2
    assert "allows 5%" in tracectl("diff", same[0], slower, "--fail-above", "5%", status=1).stderr
    tracectl("diff", same[0], slower, "--fail-above", "25%")
    tracectl("diff", slower, same[0], "--fail-above", "5%")


def test_a_new_copy_is_named_though_the_lines_moved_and_the_run_is_longer(same, tmp_path):
    choose = random.Random(SEED)
    copies, edited = choose.choice([4, 6]), tmp_path / "blocks.py"
    copy = "hidden.detach()" + ".t().contiguous()" * copies
    anchor = choose.choice(["hidden = self.up(x)\n", "hidden = torch.relu(hidden)\n"])
    source = BLOCKS.read_text().replace(anchor, f"{anchor}        {copy}  # copy\n")
    edited.write_text("\n" * choose.randrange(1, 9) + source)
    (kind,) = report("diff", same[0], record(tmp_path / "b.trd", 300, script=edited))["kinds"]
    place = line_of(edited, "copy")

    assert (
        f"is aten::copy_, {4 * copies} new calls per step, from {Path(place).name}" in kind["text"]
    )
    lines = [row for row in kind["rows"] if row["by"] == "line"]
    assert f"{lines[0]['file']}:{lines[0]['line']}" == place
    assert lines[0]["change_us"] == pytest.approx(kind["change_us"], rel=0.2)
    assert all(row["calls_before"] and row["calls_after"] for row in lines[1:]), lines


def gpu_run(path, slow_us):
    events, time = [], 0
    for step in range(20):
        events.append(span(f"ProfilerStep#{step}", time, 2100 + slow_us, "user_annotation"))
        events += [span("aten::mm", time, 20), *launch("gemm", time + 1, 2 * step + 1, dur=1000)]
        events += [span("aten::gelu", time + 30, 20)]
        events += launch("gelu", time + 31, 2 * step + 2, delay=975, dur=1000 + slow_us)
        time += 2100 + slow_us
    return json_traces.write(path, events)


@pytest.mark.native
def test_a_slower_kernel_is_found_in_imported_traces():
    (kind,) = report("diff", gpu_run("a.json", 0), gpu_run("b.json", 210))["kinds"]

    assert kind["text"] == "step 2.1 ms -> 2.3 ms (+10%); the 210.0 us is aten::gelu"
    kernels = [(row["name"], row["change_us"]) for row in kind["rows"] if row["by"] == "kernel"]
    assert kernels == [("gelu", 210)]


@pytest.mark.native
def test_an_empty_trace_cannot_be_compared_and_does_not_pass_the_gate():
    traces = json_traces.write("empty.json", []), gpu_run("a.json", 0)

    assert tracectl("diff", *traces).stdout.startswith("not applicable")
    assert "nothing to judge" in tracectl("diff", *traces, "--fail-above", "5%", status=1).stderr


@pytest.mark.native
@pytest.mark.parametrize("arguments", [["a", "b", "--fail-above", "0.05"], ["a"], ["a", "b", "c"]])
def test_wrong_usage_is_refused_before_any_file_is_read(arguments):
    assert " takes " in tracectl("diff", *arguments, status=2).stderr
