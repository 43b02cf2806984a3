"""The job treats its agent roughly. It is unharmed, and every event is stored or counted."""

import random
import subprocess

import pytest

from harness import (
    BUILD,
    PATIENCE_S,
    attached_pids,
    events,
    info,
    listed,
    report,
    start,
    stop,
    tracectl,
    wait_until,
)
from stress_harness import (
    SEED,
    STRESS_JOB,
    Stressor,
    check_accounts,
    check_threads,
    freeze,
    thaw,
    times,
    wait_until_asleep,
)

pytestmark = [
    pytest.mark.native,
    pytest.mark.skipif(BUILD.name == "tsan", reason="TSan cannot follow forks of threads"),
]


@pytest.fixture
def job(daemon, spawn):
    return Stressor(spawn(STRESS_JOB))


@pytest.mark.parametrize("is_daemon_stopped", [False, True])
def test_two_thousand_short_lived_threads(daemon, job, is_daemon_stopped):
    capture = start()
    if is_daemon_stopped:
        freeze(daemon)
    job.do("churn", 2000, 5)
    thaw(daemon)

    trace = stop(capture)
    lost = check_accounts(trace, job.written)
    check_threads(trace)
    assert job.written.total() == 10_000
    assert not is_daemon_stopped or lost == (2000 - 1024) * 5


def test_a_fork_storm_inside_a_span_beside_a_writing_thread(job):
    capture = start()
    job.do("forks", forks := times(100, 2000), 3)

    trace = stop(capture)
    assert check_accounts(trace, job.written) == 0 and len(info(trace)["processes"]) == 1 + forks
    check_threads(trace)


def test_children_that_die_before_a_stopped_daemon_has_seen_them(daemon, job):
    capture = start()
    freeze(daemon)
    job.do("forks", 50, 3)
    thaw(daemon)
    check_accounts(stop(capture), job.written)


def test_captures_that_start_and_stop_during_a_fork_storm(job):
    for _ in range(times(5, 100)):
        job.send("forks", 30, 3)
        capture = start()
        tracectl("stop", start())
        job.collect()
        assert report("summary", stop(capture))["lost"] == 0


def test_a_capture_of_a_pid_follows_it_through_exec(job):
    capture = start("--pid", job.pid)
    job.do("spans", 10)
    job.send("exec")
    assert job.job.read() == "ready"
    wait_until(lambda: listed(capture)["processes"] == 2 or listed(capture)["end_reason"])
    tracectl("stop", start())  # Returns once the new program has its schedule.
    job.do("spans", 7)

    assert check_accounts(stop(capture), job.written) == 0


def test_closing_every_descriptor_loses_nothing_or_says_so(job):
    capture = start("--pid", job.pid)
    wait_until_asleep(job)  # An agent that is still awake would notice at once, and detach.
    job.do("close_all")
    job.do("spans", 10)
    tracectl("stop", start())  # Wakes the agent, which finds its socket gone.
    wait_until(lambda: listed(capture)["processes"] == 2 or listed(capture)["end_reason"])
    tracectl("stop", start())
    job.do("spans", 7)

    assert check_accounts(stop(capture), job.written) == 0
    assert "closed tracerd's socket" in tracectl("summary", "t.trd").stdout
    assert not report("stop", start())["notes"].get("spans")


def test_a_program_that_waits_for_its_signals_gets_them_all(job):
    capture = start()
    job.do("signals", 500, 10)
    assert check_accounts(stop(capture), job.written) == 0


@pytest.mark.parametrize("during", ["start", "stop"])
def test_exit_while_writing_and_during_a_request_keeps_its_code(daemon, spawn, during):
    chance = random.Random(SEED)
    for _ in range(times(4, 100)):
        job = Stressor(spawn(STRESS_JOB))
        request = ("stop", start()) if during == "stop" else ("start", "--pid", job.pid)
        client = spawn(BUILD / "bin/tracectl", *request, stderr=subprocess.PIPE)
        job.do("signals", chance.randrange(3000), 1)  # About as long as the client takes.
        job.send("exit", 42, 2)

        assert job.exit_code() == 42
        capture, complaint = client.communicate(timeout=PATIENCE_S)
        if client.returncode != 0:
            assert during == "start" and str(job.pid) in complaint
        else:
            assert info(stop(request[1] if during == "stop" else capture.strip()))["complete"]
        wait_until(lambda: not attached_pids())


def test_a_span_whose_end_found_the_ring_full_is_cut_and_not_left_running(daemon, job):
    capture = start()
    job.do("open", 1)
    freeze(daemon)
    job.do("spans", 600_000)
    thaw(daemon)

    trace = stop(capture)
    assert check_accounts(trace, job.written) > 0
    assert report("summary", trace)["unfinished"] == 0


def test_recursion_ten_thousand_deep_keeps_every_level(job):
    capture = start()
    job.do("nest", 10_000)

    spans = events(stop(capture), "user_annotation")
    ends = [span["ts"] + span["dur"] for span in sorted(spans, key=lambda span: span["ts"])]
    assert len(spans) == 10_000 and ends == sorted(ends, reverse=True)
    assert not any("cut" in span["args"] or "unfinished" in span["args"] for span in spans)


def test_spans_that_are_never_ended_are_cut_by_their_parent_and_a_second_end_does_nothing(job):
    capture = start()
    job.do("unbalanced", 500, 4)

    trace = stop(capture)
    assert check_accounts(trace, job.written) == 0
    spans = sorted(events(trace, "user_annotation"), key=lambda span: span["ts"])
    assert ["cut" in span["args"] for span in spans] == [False, True, True, True] * 500


@pytest.mark.parametrize("is_async", [0, 1])
def test_thousands_of_spans_that_end_on_another_thread_keep_their_ends(job, is_async):
    capture = start()
    job.do("hand_off", 5000, is_async)

    spans = sorted(events(stop(capture), "user_annotation"), key=lambda span: span["ts"])
    ends = [span["ts"] + span["dur"] for span in spans]
    assert len(spans) == 5000 and ends == sorted(ends) and ends[0] > spans[-1]["ts"]
    assert not any("cut" in span["args"] or "unfinished" in span["args"] for span in spans)
