"""What happens past each limit in docs/reference/limits.md, under a cap on memory and CPU time.

tests/stress.sh runs the tests of the remaining limits, which are in other files, under caps too."""

import os
import subprocess
from pathlib import Path

import pytest

from harness import (
    BUILD,
    FIXTURES,
    JOBS,
    PYTHON,
    attached_pids,
    counts,
    events,
    info,
    line_of,
    report,
    rows,
    start,
    stop,
    tracectl,
    wait_until,
)
from stress_harness import (
    GIB,
    STRESS_JOB,
    Stressor,
    attached,
    cap,
    check_accounts,
    check_threads,
    freeze,
    status_of,
    thaw,
    times,
    wait_until_asleep,
)


@pytest.fixture
def job(daemon, spawn):
    cap(daemon)
    return Stressor(cap(spawn(STRESS_JOB)))


def test_unread_events_of_one_thread_and_of_a_process(daemon, job):
    capture = start()
    freeze(daemon)
    job.do("spans", 600_000)
    job.do("together", 2, 600_000)
    assert status_of(job)["RssShmem"] < 33 * 1024
    thaw(daemon)

    trace = stop(capture)
    check_accounts(trace, job.written)
    stored = counts(trace)
    assert stored[str(job.pid)] == pytest.approx(24 * 2**20 / 48, rel=0.01)
    assert sum(stored.values()) == pytest.approx(32 * 2**20 / 48, rel=0.01)


def test_four_thousand_live_threads(job):
    capture = start()
    job.do("together", 4000, 5)

    trace = stop(capture)
    assert check_accounts(trace, job.written) == (4000 - 1024) * 5
    check_threads(trace)


def test_names_of_a_megabyte_are_cut_and_then_become_a_placeholder(job):
    capture = start()
    job.do("names", 600, 2**20)

    stored = counts(trace := stop(capture))
    assert stored.pop("(unnamed)") == 600 - 511
    assert set(stored) == {str(number).ljust(16384, ".") for number in range(511)}
    assert "(unnamed)" in info(trace)["processes"][0]["notes"]["names"]


def test_spans_past_the_depth_limit_are_counted_and_the_rest_keep_their_ends(job):
    capture = start()
    job.do("nest", 100_000)

    trace = stop(capture)
    assert check_accounts(trace, job.written) == 100_000 - 16384
    spans = events(trace, "user_annotation")
    assert not any("cut" in span["args"] or "unfinished" in span["args"] for span in spans)


def test_the_seventeenth_capture_is_refused(job):
    captures = [start() for _ in range(16)]
    assert "tracectl stop" in tracectl("start", status=1).stderr
    job.do("spans", 1000)
    for capture in captures:
        assert check_accounts(stop(capture), job.written) == 0


def test_the_flight_recorder_keeps_the_last_32_ended_processes_of_a_job(start_daemon, spawn):
    cap(start_daemon("--flight-recorder"))
    job = Stressor(cap(spawn(STRESS_JOB, env={"TRACERD_JOB": "many"})))
    tracectl("stop", start())  # Returns once the job has its schedule.
    job.do("forks", 50, 1)
    wait_until(lambda: attached_pids() == {job.pid})

    def kept():
        tracectl("snapshot", "--job", "many", "-o", "t.trd")
        return len(info("t.trd")["processes"])

    wait_until(lambda: kept() <= 1 + 32)  # Each stays until it is known how it ended.
    assert kept() == 1 + 32


def test_a_debug_info_file_that_is_too_large_is_refused_unread():
    Path("large.json").touch()
    os.truncate("large.json", 2**28 + 1)
    command = ["summary", FIXTURES / "v1.trd", "--debug-info", "large.json"]
    caps = ["prlimit", f"--data={2**27}", "--cpu=5"]
    result = subprocess.run(
        [*caps, BUILD / "bin/tracectl", *command], capture_output=True, text=True, check=False
    )
    assert result.returncode == 1 and "larger than 256 MiB" in result.stderr


@pytest.mark.slow
def test_stacks_shapes_graph_values_and_samples_beside_torch_profiler(daemon, spawn):
    cap(daemon, cpu_s=60)
    script, threads = JOBS / "past_limits.py", times(0, 4200)
    job = attached(cap(spawn(PYTHON, script, threads, env={"TRACERD": "1"}), 3 * GIB, 120))
    capture = start("--record", "stacks,shapes,graph")
    assert job.ask("") == "100"

    trace = stop(capture)
    assert counts(trace)["aten::exp"] == 100 and info(trace)["lost"] == 0
    assert line_of(script, "innermost") in rows(trace, "line")
    arguments = {event["name"]: event.get("args") for event in reversed(events(trace))}
    assert arguments["aten::cumsum"]["Call stack"].count("recurse") == 256
    assert arguments["aten::cat"]["Input Dims"][0] == [[1]] * 30
    assert arguments["aten::stack"]["Input Dims"][0] == []
    assert "Input Dims" not in arguments["aten::_foreach_neg"]
    assert len(arguments["aten::hstack"]["Inputs"]["values"][0]) == 4096
    assert arguments["long text"]["Inputs"]["values"] == ["t" * 8192]

    assert job.ask("") == "waiting"

    def stacks_of_every_thread():
        """The main thread has no frame for a moment, between its script and its wait at exit."""
        found = report("stacks", "--pid", job.pid)["stacks"]
        return sum(len(stack["threads"]) for stack in found) == min(threads + 2, 4096) and found

    wait_until_asleep(job)
    stacks = wait_until(stacks_of_every_thread)
    assert ["w" * 4096] * 256 in [[frame["function"] for frame in s["frames"]] for s in stacks]
