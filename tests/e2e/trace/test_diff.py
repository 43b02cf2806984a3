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
    (copying,) = [
        row for row in kind["rows"] if (row["by"], row.get("name")) == ("op", "aten::copy_")
    ]
    assert copying["change_us"] < lines[0]["change_us"] < 1.5 * copying["change_us"]
    # The step's change also holds the Python between the new calls, which no line is charged.
    assert lines[0]["change_us"] > kind["change_us"] / 2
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


LOADER = "enumerate(DataLoader)#_Iter.__next__"
OPTIMIZER = "Optimizer.step#SGD.step"


def host_run(path, parts_of, steps=40):
    """`parts_of(step)` gives the name and length of each op or span. None stands for Python."""
    events, time = [], 0
    for step in range(steps):
        start = time
        for name, length in parts_of(step):
            if name:
                category = "cpu_op" if "::" in name else "user_annotation"
                events.append(span(name, time, length, category))
            time += length
        events.append(span(f"ProfilerStep#{step}", start, time - start, "user_annotation"))
    return json_traces.write(path, events)


def main_kind(before, after):
    return report("diff", host_run("a.json", before), host_run("b.json", after))["kinds"][0]


@pytest.mark.native
@pytest.mark.parametrize("name", ["aten::sort", None])
def test_a_stall_in_every_fifth_step_is_a_change_and_a_single_one_is_not(name):
    def stalling(period):
        return lambda step: [("aten::mm", 40_000), (name, 10_000 + 200_000 * (step % period == 4))]

    def steady(_):
        return [("aten::mm", 40_000), (name, 10_000)]

    kind = main_kind(steady, stalling(5))

    assert kind["text"].startswith("mean step 50.0 ms -> 90.0 ms (+80%); the 40.0 ms is ")
    assert kind["text"].endswith(", in some steps")
    tracectl("diff", "a.json", "b.json", "--fail-above", "50%", status=1)
    assert main_kind(steady, stalling(40))["change_us"] == 0
    assert main_kind(stalling(5), stalling(5))["change_us"] == 0


@pytest.mark.native
def test_a_slower_loader_is_a_change_or_at_least_a_note():
    def loading(length):
        return lambda _: [(LOADER, length), ("aten::mm", 50_000)]

    assert main_kind(loading(50_000), loading(95_000))["change_us"] == 45_000
    assert main_kind(loading(50_000), loading(70_000))["change_us"] == 0
    assert "the step is 20% longer" in report("diff", "a.json", "b.json")["notes"][0]


@pytest.mark.native
def test_all_heavy_ops_slowing_is_a_change_and_all_ops_slowing_is_the_machine():
    def ops(heavy, light):
        return lambda _: [
            *((f"aten::heavy{index}", 10_000 * heavy) for index in range(6)),
            *((f"aten::light{index}", 500 * light) for index in range(8)),
        ]

    assert main_kind(ops(1, 1), ops(2, 1))["change_us"] == 60_000
    machine = main_kind(ops(1, 1), ops(2, 2))
    assert (machine["change_us"], machine["pace"]) == (0, 2)


@pytest.mark.native
def test_several_ranks_have_the_same_allowance_for_noise_as_one():
    for run, python in [("a", 1000), ("b", 1300)]:
        Path(run).mkdir()
        for rank in range(3):
            host_run(f"{run}/rank{rank}.json", lambda _, p=python: [("aten::mm", 4000), (None, p)])

    assert not report("diff", "a/rank0.json", "b/rank0.json")["changed"]
    assert not report("diff", "a", "b")["changed"]


@pytest.mark.native
def test_evaluation_is_never_compared_with_training():
    training, evaluation = [("aten::mm", 1000), (OPTIMIZER, 100)], [("aten::mm", 9000)]
    trains = host_run("a.json", lambda _: training)
    both = host_run("b.json", lambda step: evaluation if step % 2 else training)
    evaluates = host_run("c.json", lambda _: evaluation)

    for pair, run in [((trains, both), "second"), ((both, trains), "first")]:
        diff = report("diff", *pair)
        assert [(kind["name"], kind["change_us"]) for kind in diff["kinds"]] == [("training", 0)]
        assert diff["notes"] == [f"only the {run} run has steps of the kind evaluation"]
    assert "no kind of step in common" in tracectl("diff", trains, evaluates).stdout


@pytest.mark.native
def test_runs_without_steps_are_told_to_mark_them():
    trace = json_traces.write("t.json", [span("aten::mm", 0, 1000)])
    (note,) = report("diff", trace, trace)["notes"]

    assert "tracerd.step()" in note


@pytest.mark.native
def test_an_empty_trace_cannot_be_compared_and_does_not_pass_the_gate():
    traces = json_traces.write("empty.json", []), gpu_run("a.json", 0)

    assert tracectl("diff", *traces).stdout.startswith("not applicable")
    assert "nothing to judge" in tracectl("diff", *traces, "--fail-above", "5%", status=1).stderr


@pytest.mark.native
@pytest.mark.parametrize("arguments", [["a", "b", "--fail-above", "0.05"], ["a"], ["a", "b", "c"]])
def test_wrong_usage_is_refused_before_any_file_is_read(arguments):
    assert " takes " in tracectl("diff", *arguments, status=2).stderr
