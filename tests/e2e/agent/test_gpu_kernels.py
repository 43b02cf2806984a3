"""The source `kernels`, against the stand-in."""

import pytest

from harness import counts, info, report, run, start, stop, tracectl, wait_until
from replay_script import GRAPH_LAUNCH, kernel, op, placed, script
from standin_job import SERVE, ask, covered, kernel_names, notes, on_standin
from stress_harness import attached

KERNELS = ["--record", "kernels"]


def train(gap_us, kernels=100, waits=True):
    """Kernels of 100 us, in one launch so that their times are exact."""
    work = [
        (kernel("gemm", 100), placed(0, n * (100 + gap_us), True, n + 1)) for n in range(kernels)
    ]
    return script(
        "T",
        *(line for each in work for line in each),
        GRAPH_LAUNCH,
        f"Z {waits * kernels * (100 + gap_us) * 1000}",
    )


@pytest.mark.native
def test_it_has_kernels_and_copies_but_no_calls_and_summary_lists_them():
    lines = [*op("add", 3), "W 1 7 5000 1 2 3", "C 0 41 cudaMemcpyAsync", "Y 3 7 0", "O 1"]
    trace = run(*script("T", *lines), flags=KERNELS)

    kinds = ask(trace, "SELECT kind, count(*) FROM events GROUP BY kind")
    assert kinds == [("kernel", 1), ("memcpy", 1)]
    assert info(trace)["sources"] == ["spans", "kernels"] and notes(trace) == {}
    said = tracectl("summary", trace).stdout
    assert "add_kernel" in said and "--record gpu would tie them" in said


@pytest.mark.native
def test_gpu_implies_it_and_a_filter_leaves_only_it():
    trace = run(*script("T", *op("add")), flags=["--record", "ops,gpu"])
    found = report("summary", trace, "--sources", "kernels")["counts"]

    assert covered(trace, "kernels", "add_kernel")
    assert (found["kernels"], found["calls"]) == (1, 0)


@pytest.mark.native
@pytest.mark.parametrize(("gap_us", "bound"), [(1, "gpu"), (400, "host")])
def test_explain_tells_a_busy_gpu_from_one_that_waits_and_says_what_it_cannot(gap_us, bound):
    trace = run(*train(gap_us), flags=KERNELS)
    explanation = report("explain", trace)

    assert explanation["verdict"]["bound"] == bound
    assert explanation["critical_path"] is None
    assert explanation["processes"][0]["gpu"]["uses_graphs"]
    assert any("--record gpu would" in note for note in explanation["notes"])
    for finding in explanation["findings"]:
        assert finding["kind"] != "launch_bound" or "without launches" in finding["doubt"]


@pytest.mark.native
def test_gaps_between_kernels_that_outlast_the_recording_are_not_idle():
    explanation = report("explain", run(*train(4000, waits=False), flags=KERNELS))
    (process,) = explanation["processes"]

    assert process["causes_us"]["unrecorded"] > 200_000
    assert process["gpu"]["idle_us"] < 396_000 - process["causes_us"]["unrecorded"] + 4000


@pytest.mark.native
def test_its_note_goes_by_its_own_name():
    trace = run(*script("T", *op("add")), flags=KERNELS, env={"STANDIN_SUBSCRIBE_RESULT": "39"})
    assert list(notes(trace)) == ["kernels"] and counts(trace) == {}


def test_the_flight_recorder_keeps_it_on_and_a_capture_adds_calls_only_while_it_runs(
    start_daemon, spawn
):
    start_daemon("--flight-recorder", "--flight-record", "kernels")
    python = attached(spawn(*on_standin(SERVE)))
    python.ask("tracerd._agent.add_gpu_source(), launch('before')")
    assert python.ask("cupti.StandinRecordsCalls() & 1") == "0"

    capture = start()
    python.ask("launch('during', 200_000)")
    trace = stop(capture)
    assert python.ask("cupti.StandinRecordsCalls() & 1") == "0"
    python.ask("launch('after')")

    def snapshot_has_all():
        tracectl("snapshot", "-o", "s.trd")
        return kernel_names("s.trd") == ["before", "during", "after"]

    assert kernel_names(trace) == ["during"]
    assert report("summary", trace)["device"]["with_launch"] == 1
    wait_until(snapshot_has_all)
    assert report("summary", "s.trd")["counts"]["calls"] == 0
    assert ask("s.trd", "SELECT count(*) FROM coverage WHERE source = 'kernels'") == [(1,)]
