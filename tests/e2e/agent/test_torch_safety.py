"""Captures and failures leave a torch job unharmed."""

import subprocess

import pytest

import harness
from harness import (
    JOBS,
    PYTHON,
    WORKLOADS,
    attached_pids,
    counts,
    events,
    info,
    report,
    run,
    start,
    stop,
    tracectl,
    wait_until,
)

TRAIN = (PYTHON, JOBS / "train_on_request.py", WORKLOADS)


@pytest.fixture
def attach(spawn):
    def start_job(*command):
        job = spawn(*command, env={"TRACERD": "1"}, stderr=subprocess.PIPE)
        assert job.read() == "ready"
        wait_until(lambda: job.pid in attached_pids())
        return job

    return start_job


@pytest.mark.usefixtures("daemon")
@pytest.mark.slow
def test_a_hundred_captures_change_no_loss_and_leak_no_memory(attach):
    job = attach(*TRAIN)
    memory = []
    for round_number in range(100):
        capture = start("--pid", job.pid, *(["--record", "shapes"] if round_number % 2 else []))
        memory.append([int(kib) for kib in job.ask("").split()])
        assert counts(stop(capture))["aten::mse_loss"] >= 1
        tracectl("rm", capture)
    stdout, stderr = job.finish()

    steps, _ = stdout.split()
    untraced = subprocess.check_output([*TRAIN, steps], text=True)
    assert untraced == "ready\n" + stdout and stderr == ""
    # The shared part is as large as the daemon's longest delay has made it, up to the rings' size.
    (private_early, _), (private_late, shared) = memory[10], memory[-1]
    assert private_late - private_early < 256 and shared < 33 * 1024


@pytest.mark.usefixtures("daemon")
@pytest.mark.slow
def test_captures_that_come_and_go_while_workers_fork_hang_no_child(attach):
    job = attach(PYTHON, JOBS / "fork_workers.py", WORKLOADS)

    def count_workers():
        return report("stop", start("--pid", job.pid))["processes"] - 1

    workers_seen = sum(count_workers() for _ in range(60))
    wait_until(lambda: workers_seen > 0 or count_workers() > 0)
    stdout, stderr = job.finish()
    assert int(stdout) > 0 and stderr == ""


def test_a_job_outlives_its_daemon_and_the_next_one_captures_it(start_daemon, attach):
    first = start_daemon()
    job = attach(*TRAIN)
    start()
    job.ask("")
    first.kill()
    first.wait()
    job.ask("")

    start_daemon()
    wait_until(lambda: job.pid in attached_pids())
    capture = start()
    job.ask("")
    assert counts(stop(capture))["aten::mse_loss"] >= 1
    assert job.finish()[1] == ""


def test_a_killed_jobs_trace_ends_with_its_last_op():
    source = """
import os, torch
with torch.profiler.record_function("checkpoint"):
    torch.ones(3).cumsum(0)
    os.kill(os.getpid(), 9)
"""
    trace = run(PYTHON, "-c", source, status=-9)

    assert info(trace)["processes"][0]["exit"] == {"code": None, "signal": 9}
    assert counts(trace)["aten::cumsum"] == 1
    (span,) = events(trace, "user_annotation")
    assert (span["name"], span["args"]["unfinished"]) == ("checkpoint", True)


def test_other_captures_that_come_and_go_neither_hide_nor_repeat_an_op(daemon, spawn):
    # Three bursts fit in the ring even with `graph`, and each `stop` empties it. So nothing is
    # dropped, however late the daemon runs.
    command = harness.job("""
        import select, sys, tracerd
        print("ready", flush=True)
        while input():
            print("running", flush=True)
            count = 0
            while count < 10_000 and not select.select([sys.stdin], [], [], 0)[0]:
                for _ in range(50):
                    torch.ones(1)
                count += 50
            input(), print(count, flush=True)
    """)
    worker = spawn(*command)
    worker.read()
    wait_until(lambda: worker.pid in attached_pids())
    whole = start("--record", "ops")
    count = 0
    for record in ["shapes", "graph"] * 5:
        worker.ask("run")
        other = start("--record", record)
        count += int(worker.ask("rest"))
        worker.ask("run")
        tracectl("stop", other)
        count += int(worker.ask("rest"))

    summary = report("summary", stop(whole))
    assert {row["name"]: row["count"] for row in summary["rows"]} == dict.fromkeys(
        ("aten::ones", "aten::empty", "aten::fill_"), count
    )
    assert (summary["lost"], summary["unfinished"]) == (0, 0)
