"""Two runs of a real job: what changed is named, and noise is not.

The checks of real runs read committed recordings, and as `timed` tests ones that they make on the
spot. Both come from tests/fixtures/recordings/scenes.py.
"""

import itertools
import json
import os
import subprocess
from pathlib import Path

import pytest

import json_traces
from harness import FIXTURES, PATIENCE_S, job, report, run_once, tracectl
from json_traces import launch, span

RECORDED = FIXTURES / "recordings"
COMMITTED = pytest.param("recorded", marks=pytest.mark.native)
LIVE = pytest.param("live", marks=pytest.mark.timed)


@pytest.fixture(scope="module", params=[COMMITTED, LIVE])
def runs(request, tmp_path_factory):
    if request.param == "recorded":
        return RECORDED / "blocks"
    seed = os.environ.get("TRACERD_SEED", "0")
    return run_once(RECORDED / "scenes.py", tmp_path_factory.mktemp("blocks"), "blocks", seed)


def read(path):
    return json.loads(path.read_text())


def test_ten_pairs_of_identical_runs_show_no_change(runs):
    pairs = itertools.combinations(sorted(runs.glob("same-*.trd")), 2)
    results = [tracectl("diff", *pair, "--fail-above", "0%").stdout for pair in pairs]

    assert len(results) == 10
    assert all(each.startswith(("no change beyond noise", "inconclusive")) for each in results), (
        results
    )


def test_a_step_made_a_tenth_slower_by_one_module_fails_the_gate_and_names_it(runs):
    usual, slower = runs / "same-0.trd", runs / "wider.trd"
    block = read(runs / "facts.json")["block"]
    (kind,) = report("diff", usual, slower)["kinds"]

    assert kind["module"] == f"blocks.{block}"
    assert kind["text"].endswith(f"in module blocks.{block}")
    assert 0.06 < kind["share"] < 0.2
    assert "allows 5%" in tracectl("diff", usual, slower, "--fail-above", "5%", status=1).stderr
    tracectl("diff", usual, slower, "--fail-above", "25%")
    tracectl("diff", slower, usual, "--fail-above", "5%")


def test_a_new_copy_is_named_though_the_lines_moved_and_the_run_is_longer(runs):
    copies, place = read(runs / "facts.json")["copies"], read(runs / "places.json")["copy"]
    (kind,) = report("diff", runs / "same-0.trd", runs / "copies.trd")["kinds"]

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
    if runs.is_relative_to(RECORDED):
        assert lines[0]["change_us"] == pytest.approx(kind["change_us"], rel=0.25)


def test_a_loader_that_becomes_far_slower_fails_the_gate():
    """The live smoke test. The new wait is hundreds of times as long as the step's own work."""
    source = """
        import time, tracerd
        model = torch.nn.Linear(2, 2)
        for path, seconds, steps in [("a.trd", 0, 64), ("b.trd", 0.2, 10)]:
            def collate(_):
                if seconds:
                    time.sleep(seconds)
                return torch.ones(2)
            with tracerd.capture(path, "ops,stacks"):
                for batch in torch.utils.data.DataLoader(range(steps), collate_fn=collate):
                    model(batch)
    """
    subprocess.run(job(source), check=True, timeout=PATIENCE_S)
    result = tracectl("diff", "a.trd", "b.trd", "--fail-above", "100%", status=1)

    assert "DataLoader" in result.stdout.splitlines()[0]
    assert "allows 100%" in result.stderr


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
@pytest.mark.parametrize("name", [LOADER, None])
def test_without_noise_a_slower_loader_or_slower_python_is_a_change(name):
    def spending(length):
        return lambda _: [(name, length), ("aten::mm", 50_000)]

    assert main_kind(spending(50_000), spending(60_000))["change_us"] == 10_000


def ops(heavy, light, wander=0):
    def parts(step):
        pace = 1 + wander * (step * 7 % 5 - 2)
        return [
            *((f"aten::heavy{index}", round(10_000 * heavy * pace)) for index in range(6)),
            *((f"aten::light{index}", round(500 * light * pace)) for index in range(8)),
        ]

    return parts


@pytest.mark.native
def test_all_ops_slowing_is_a_change_unless_the_machine_was_seen_to_wander_as_far():
    assert main_kind(ops(1, 1), ops(2, 1))["change_us"] == 60_000
    assert main_kind(ops(1, 1), ops(1.2, 1.2))["change_us"] == 12_800
    assert main_kind(ops(1, 1, 0.05), ops(2, 2, 0.05))["share"] == pytest.approx(1)

    unsure = main_kind(ops(1, 1, 0.05), ops(1.2, 1.2, 0.05))
    assert (unsure["change_us"], unsure["inconclusive"]) == (0, True)
    assert unsure["text"].startswith("inconclusive") and unsure["largest_share"] >= 0.2


@pytest.mark.native
def test_an_inconclusive_answer_fails_the_gate_only_on_request():
    gate = "diff", "a.json", "b.json", "--fail-above"
    main_kind(ops(1, 1, 0.05), ops(1.2, 1.2, 0.05))
    tracectl(*gate, "5%")
    tracectl(*gate, "50%", "--fail-inconclusive")
    assert "inconclusive" in tracectl(*gate, "5%", "--fail-inconclusive", status=1).stderr

    assert not main_kind(ops(1, 1), ops(1, 1))["inconclusive"]
    tracectl(*gate, "5%", "--fail-inconclusive")


@pytest.mark.native
def test_several_ranks_have_the_same_allowance_for_noise_as_one():
    def parts(python):
        return lambda step: [("aten::mm", 4000), (None, python + 60 * (step % 3))]

    for run, python in [("a", 1000), ("b", 1300)]:
        Path(run).mkdir()
        for rank in range(3):
            host_run(f"{run}/rank{rank}.json", parts(python))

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
