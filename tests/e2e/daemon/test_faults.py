"""The job, the daemon or the disk fails."""

import os
import resource
import signal
from pathlib import Path

import pytest

from harness import (
    BUILD,
    C_JOB,
    attached_pids,
    counts,
    events,
    fetch,
    info,
    listed,
    report,
    snapshots,
    start,
    stop,
    tracectl,
    wait_until,
)
from stress_harness import BAD_AGENT, IS_LONG, freeze, open_files, wait_until_asleep

pytestmark = pytest.mark.native


def test_a_job_attaches_when_a_daemon_appears(spawn, start_daemon):
    job = spawn(C_JOB, "serve")
    job.read()
    job.ask("spans early 1")
    start_daemon()
    wait_until(lambda: job.pid in attached_pids())

    capture = start()
    job.ask("spans early 2")
    assert counts(stop(capture)) == {"early": 2}


def test_a_killed_jobs_last_events_are_kept_even_if_none_had_been_read(daemon, serve):
    job = serve()
    capture = start()
    freeze(daemon)
    job.ask("spans work 1000")
    job.ask("open last 1")
    job.kill()
    job.wait()
    os.kill(daemon.pid, signal.SIGCONT)

    trace = stop(capture)
    assert counts(trace) == {"work": 1000, "last": 1}
    assert events(trace, "user_annotation")[-1]["args"]["unfinished"]
    # Kernels before 6.15 tell only the parent.
    assert info(trace)["processes"][0]["exit"] in [{"code": None, "signal": s} for s in (9, None)]


def test_after_the_daemon_is_killed_the_job_runs_on_and_both_traces_open(start_daemon, serve):
    first = start_daemon()
    job = serve()
    interrupted = start()
    job.ask("spans work 10")
    wait_until(lambda: listed(interrupted)["events"] == 10)
    first.kill()
    first.wait()
    assert job.ask("spans unseen 100000") == "done"

    start_daemon()
    wait_until(lambda: job.pid in attached_pids())
    capture = start()
    job.ask("spans work 3")
    assert counts(stop(capture)) == {"work": 3}
    assert info("t.trd")["lost"] == 0

    assert listed(interrupted)["state"] == "incomplete"
    tracectl("get", interrupted, "-o", "old.trd")
    assert "incomplete" in tracectl("info", "old.trd").stderr
    assert counts("old.trd") == {"work": 10}


def test_a_terminated_daemon_finishes_its_captures_and_the_next_lists_them(start_daemon, serve):
    first = start_daemon()
    job = serve()
    capture = start()
    job.ask("spans work 10")
    first.terminate()
    assert first.wait() == 0

    start_daemon()
    assert (listed(capture)["state"], listed(capture)["events"]) == ("finished", 10)


def test_with_a_stalled_daemon_every_event_is_stored_or_counted(daemon, serve):
    job = serve()
    capture = start()
    job.ask("open outer 1")
    freeze(daemon)
    job.ask("spans flood 1000000")
    os.kill(daemon.pid, signal.SIGCONT)
    wait_until(lambda: listed(capture)["lost"] > 0)
    job.ask("spans afterwards 5")

    trace = stop(capture)
    stored, (process,) = counts(trace), info(trace)["processes"]
    (loss,) = process["losses"]
    assert stored["flood"] + loss["events"] == 1_000_000 and stored["afterwards"] == 5
    assert loss["tid"] == str(job.pid) and "ring was full" in loss["cause"]
    assert "lost" in tracectl("summary", trace).stderr


@pytest.mark.skipif(BUILD.name == "tsan", reason="closing another thread's socket is the point")
@pytest.mark.usefixtures("daemon")
def test_a_program_that_closes_every_descriptor_keeps_its_files_and_is_found_again(serve):
    job = serve()
    wait_until_asleep(job)
    job.ask("close_all own.txt 0")
    tracectl("stop", start())  # Wakes the agent, which finds its socket gone.
    wait_until(lambda: job.pid in attached_pids())

    capture = start()
    job.ask("spans again 3")
    assert counts(stop(capture)) == {"again": 3}
    job.ask("check_fds - 0")
    job.finish()
    assert Path("own.txt").read_bytes() == b""


def test_a_capture_is_refused_below_the_floor_of_free_disk(start_daemon, serve):
    start_daemon("--min-free", "900TB")
    serve()
    assert "is free in" in tracectl("start", status=1).stderr


def test_below_that_floor_only_a_death_gets_a_snapshot(start_daemon, serve):
    start_daemon("--min-free", "900TB", "--flight-recorder")
    job = serve()
    assert "is free in" in tracectl("snapshot", status=1).stderr
    job.kill()
    (death,) = wait_until(lambda: snapshots("death"))
    assert info(fetch(death))["processes"][0]["exit"]["signal"] == signal.SIGKILL


def test_a_failing_disk_ends_the_capture_with_the_cause(start_daemon, serve):
    daemon = start_daemon()
    resource.prlimit(daemon.pid, resource.RLIMIT_FSIZE, (100_000, 100_000))
    job = serve()
    capture = start()
    wait_until(lambda: job.ask("spans work 100000") and listed(capture)["state"] == "incomplete")

    assert "File too large" in listed(capture)["end_reason"]
    assert counts(stop(capture))["work"] > 0


BAD_HELLOS = {
    "short": "malformed",
    "long": "malformed",
    "version": "speaks version",
    "unsealed": "not a sealed memfd",
    "size": "wrong size",
    "header": "wrong header",
    "past-the-end": "wrong size",
    "wrapping": "larger than this daemon accepts",
    "misaligned": "impossible layout",
    **({"silent": "no hello"} if IS_LONG else {}),  # It is given ten seconds.
}


@pytest.mark.parametrize("fault", BAD_HELLOS)
def test_a_bad_agent_is_turned_away_with_a_reason_and_leaves_no_descriptor(daemon, spawn, fault):
    files = len(open_files(daemon))
    assert spawn(BAD_AGENT, "hello", fault).read() == "refused"

    assert BAD_HELLOS[fault] in daemon.log.read_text()
    wait_until(lambda: len(open_files(daemon)) <= files)
    assert report("status")["processes"] == 0
