"""What CUPTI holds back, leaves out or reports as something else, against the stand-in."""

import signal

import pytest

from harness import (
    events,
    fetch,
    info,
    listed,
    report,
    run,
    snapshots,
    start,
    stop,
    tracectl,
    wait_until,
)
from replay_script import (
    GRAPH_LAUNCH,
    LAUNCH,
    UNSEEN_LAUNCH,
    device_times,
    kernel,
    op,
    placed,
    script,
)
from standin_job import SERVE, ask, kernel_names, notes, on_standin
from stress_harness import attached

native = pytest.mark.native
AN_HOUR_US = 3_600_000_000
PER_THREAD = {"STANDIN_PER_THREAD": "1"}


def unfinished(trace):
    return [e["name"] for e in events(trace, "kernel") if e["args"].get("unfinished")]


@native
@pytest.mark.parametrize("version", ["18", "130001"])
def test_a_poll_is_a_call_and_no_wait(version):
    lines = ["R 7 5", "Q 5 0", "Q 5 1", f"Y 1 {2**32 - 1} 5"]
    trace = run(*script("T", *op("add"), *lines), env={"STANDIN_VERSION": version})

    assert [event["name"] for event in events(trace, "cuda_sync")] == ["Event Sync"]
    assert ask(trace, "SELECT name FROM events WHERE role = 'poll'") == [("cudaEventQuery",)] * 2


@native
def test_only_the_oldest_kernel_of_a_stream_is_unfinished_and_it_follows_the_one_before():
    untimed = (kernel("untimed"), placed(has_times=False), LAUNCH)
    other_stream = (f"W 0 9 {AN_HOUR_US}000 0 0 0 other", LAUNCH)
    lines = [*untimed, *op("quick"), *op("hung", AN_HOUR_US), *op("queued", AN_HOUR_US)]
    trace = run(*script("T", *lines, *other_stream), env=PER_THREAD)

    assert sorted(unfinished(trace)) == ["hung_kernel", "other"]
    assert kernel_names(trace) == ["quick_kernel", "hung_kernel", "other"]
    summary = report("summary", trace)
    assert (summary["lost"], summary["device"]["with_op"]) == (2, 2)
    assert "2 events on the GPU had not ended" in tracectl("summary", trace).stdout


@pytest.mark.usefixtures("daemon")
def test_a_kill_loses_only_the_few_hundred_kernels_that_a_running_one_holds_back(spawn):
    python = attached(spawn(*on_standin(SERVE), env={**PER_THREAD, "STANDIN_LAG_MS": "0"}))
    capture = start("--record", "gpu")
    # The slow ones keep every buffer from being flushed before it is full.
    python.ask(f"[launch(us=500_000) for _ in range(900)] and launch(us={AN_HOUR_US})")
    wait_until(lambda: listed(capture)["events"] >= 2 * 600)
    python.send_signal(signal.SIGKILL)

    assert len(kernel_names(stop(capture))) >= 600


@pytest.mark.slow
def test_the_snapshot_of_a_hang_has_the_kernel_that_hangs_and_those_it_held_back(
    start_daemon, spawn
):
    flags = ("--flight-record", "samples,kernels", "--hang-after", "3s", "--slow-factor", "0")
    start_daemon("--flight-recorder", *flags)
    python = attached(spawn(*on_standin(SERVE), env=PER_THREAD))
    python.ask(
        "tracerd._agent.add_gpu_source(), [tracerd.step() for _ in range(5)], "
        f"launch('slow', 300_000), launch('hung', {AN_HOUR_US}), tracerd.span('waits').__enter__()"
    )
    trace = fetch(wait_until(lambda: snapshots("hang"))[0])

    assert kernel_names(trace) == ["slow", "hung"] and unfinished(trace) == ["hung"]
    (finding, *_) = report("explain", trace)["findings"]
    assert any("hung had not ended after" in line for line in finding["evidence"])
    python.finish()


def test_a_capture_that_ends_inside_another_says_if_its_last_kernels_are_held_back(daemon, spawn):
    python = attached(spawn(*on_standin(SERVE), env=PER_THREAD))
    start()
    inner = start()
    python.ask(f"launch(us={AN_HOUR_US})")

    assert "lacks its last kernels" in notes(stop(inner))["gpu"]


@native
def test_a_kernel_whose_times_lie_far_outside_the_capture_is_counted_as_lost():
    trace = run(*script("T", *op("add"), kernel("stray"), placed(delay_us=-AN_HOUR_US), LAUNCH))

    assert kernel_names(trace) == ["add_kernel"]
    (loss,) = info(trace)["processes"][0]["losses"]
    assert loss["events"] == 1 and "no usable times" in loss["cause"]


@native
def test_a_graphs_kernel_finds_its_op_without_its_launch():
    replay = (kernel("node", 5), placed(graph_node=1), UNSEEN_LAUNCH)
    trace = run(*script("T", "B 1 linear", "N 1 0", "E", *replay))

    assert device_times(trace) == {"linear": 5}
    assert "1 launched by an op, 0 by a span, 0 by neither, 0 with" in (
        tracectl("summary", trace).stdout
    )


@native
def test_a_replay_of_a_graph_that_has_no_kernels_is_noted():
    whole = (kernel("node"), placed(graph_node=1), GRAPH_LAUNCH)

    assert notes(run(*script("T", *whole))) == {}
    trace = run(*script("T", *whole, GRAPH_LAUNCH, GRAPH_LAUNCH))
    assert "no kernels for 2 replays" in notes(trace)["gpu"]
