"""The daemon's disk, descriptors, clients or agents fail it. Other jobs lose nothing."""

import os
import random
import resource
import subprocess
import time
from pathlib import Path

import pytest

from harness import (
    BUILD,
    PATIENCE_S,
    attached_pids,
    counts,
    info,
    listed,
    report,
    start,
    stop,
    tracectl,
    wait_until,
)
from stress_harness import (
    BAD_AGENT,
    SEED,
    STRESS_JOB,
    Stressor,
    attached,
    cap,
    check_accounts,
    cpu_seconds,
    freeze,
    limit,
    open_files,
    query,
    status_of,
    thaw,
    times,
)

pytestmark = [
    pytest.mark.native,
    pytest.mark.skipif(BUILD.name == "tsan", reason="TSan cannot follow forks of threads"),
]


@pytest.fixture
def job(daemon, spawn):
    return Stressor(spawn(STRESS_JOB))


def test_stopped_at_random_moments_under_several_threads(daemon, job):
    chance = random.Random(SEED)
    capture = start()
    for _ in range(times(3, 40)):
        job.send("together", chance.randint(2, 6), 200_000)
        time.sleep(chance.uniform(0, 0.01))  # Picks the moment; nothing waits on it.
        freeze(daemon)
        job.collect()
        thaw(daemon)
        job.do("churn", 16, 100)
    # Each of those moments may have come too late to cost an event, but this one cannot.
    freeze(daemon)
    job.do("together", 4, 200_000)
    thaw(daemon)
    assert check_accounts(stop(capture), job.written) > 0


@pytest.mark.timed
def test_after_a_kill_the_trace_opens_says_so_and_lacks_at_most_a_second(start_daemon, spawn):
    chance = random.Random(SEED)
    daemon = start_daemon()
    job = Stressor(spawn(STRESS_JOB))
    for _ in range(times(1, 20)):
        capture = start()
        written_at = []
        deadline = time.monotonic() + chance.uniform(1.2, 2)
        while (now := time.monotonic()) < deadline:
            job.do("spans", 1)
            written_at.append(time.monotonic())
            time.sleep(0.005)
        daemon.kill()
        daemon.wait()
        daemon = start_daemon()
        wait_until(lambda: job.pid in attached_pids())

        tracectl("get", capture, "-o", "t.trd")
        assert "incomplete" in tracectl("summary", "t.trd").stderr
        due = sum(moment < now - 1 for moment in written_at)
        assert due <= counts("t.trd")[str(job.pid)] <= len(written_at)


def test_the_empty_file_of_a_daemon_that_died_while_starting_a_capture_is_not_listed(start_daemon):
    Path("state").mkdir()
    Path("state/0000abcd.trd").touch()
    start_daemon()
    assert report("list")["captures"] == []


@pytest.fixture
def small_disk(spawn):
    """A daemon that keeps its traces on a 128 KiB disk, and a way to run commands beside it."""
    isolated = ("unshare", "--user", "--map-root-user", "--mount")
    if subprocess.call([*isolated, "true"]) != 0:
        pytest.skip("this machine allows no user namespaces, so no disk can be made")
    Path("disk").mkdir()
    script = 'mount -t tmpfs -o size=128k disk disk && exec "$0" --state-dir disk --min-free 0 2>&1'
    daemon = spawn(*isolated, "sh", "-c", script, BUILD / "bin/tracerd")
    while "listening" not in daemon.read():
        pass
    enter = ("nsenter", f"--target={daemon.pid}", "--user", "--mount", "--preserve-credentials")
    return lambda *command: subprocess.check_call([*enter, *command, Path("disk").resolve()])


def test_a_full_disk_ends_the_capture_without_a_hole_and_rm_makes_room(small_disk, spawn):
    job = Stressor(spawn(STRESS_JOB))
    capture = start()
    wait_until(lambda: job.do("spans", 20_000) or listed(capture)["state"] == "incomplete")

    assert "No space left" in listed(capture)["end_reason"]
    assert "incomplete" in tracectl("summary", stop(capture)).stderr
    assert query("t.trd", "SELECT min(id), max(id) = count(*) FROM events") == [(1, 1)]
    tracectl("rm", capture)
    job.written.clear()
    capture = start()
    job.do("spans", 100)
    assert check_accounts(stop(capture), job.written) == 0


def test_a_read_only_disk_refuses_captures_and_still_serves_the_old_ones(small_disk, spawn):
    job = Stressor(spawn(STRESS_JOB))
    capture = start()
    job.do("spans", 100)
    tracectl("stop", capture)
    small_disk("mount", "-o", "remount,bind,ro")

    assert "Read-only file system" in tracectl("start", status=1).stderr
    assert "Read-only file system" in tracectl("rm", capture, status=1).stderr
    assert check_accounts(stop(capture), job.written) == 0
    small_disk("mount", "-o", "remount,bind,rw")
    assert report("stop", start())["state"] == "finished"


def test_without_descriptors_it_goes_on_recording_and_serves_those_who_waited(daemon, job, spawn):
    capture = start()
    usual = limit(daemon, resource.RLIMIT_NOFILE, 3)
    began, cpu_before = time.monotonic(), cpu_seconds(daemon)
    newcomer = spawn(STRESS_JOB)
    client = spawn(BUILD / "bin/tracectl", "status", stderr=subprocess.DEVNULL)
    wait_until(lambda: daemon.log.read_text().count("out of file descriptors") >= 2)
    job.do("spans", 1000)
    time.sleep(1)  # CPU time is counted in ticks, which a short stretch has too few of.
    assert cpu_seconds(daemon) - cpu_before < (time.monotonic() - began) / 2, "it spins"
    limit(daemon, resource.RLIMIT_NOFILE, usual)

    client.wait(PATIENCE_S)
    attached(newcomer)
    assert check_accounts(stop(capture), job.written) == 0


@pytest.mark.parametrize("command", ["start", "stop", "top"])
def test_a_client_that_is_killed_during_its_call(daemon, job, spawn, command):
    chance = random.Random(SEED)
    capture = start()
    files = len(open_files(daemon))
    for _ in range(times(4, 100)):
        arguments = [start()] if command == "stop" else ["--count", 0] if command == "top" else []
        client = spawn(BUILD / "bin/tracectl", command, *arguments)
        time.sleep(chance.uniform(0, 0.04))
        client.kill()
        client.wait()
        job.do("spans", 100)
        for other in report("status")["running"]:
            if other["id"] != capture:
                assert info(stop(other["id"]))["complete"]

    wait_until(lambda: len(open_files(daemon)) <= files + len(report("status")["running"]))
    assert check_accounts(stop(capture), job.written) == 0


def test_a_download_that_stalls_and_then_vanishes_holds_up_nothing(daemon, job, spawn):
    tracectl("stop", large := start())
    # Far more than the connection holds, and a hole, so that it takes no disk.
    (stored,) = Path("state").rglob(f"{large}.trd")
    os.truncate(stored, 2**32)
    os.mkfifo("slow.trd")
    pipe = os.open("slow.trd", os.O_RDWR)
    client = spawn(BUILD / "bin/tracectl", "get", large, "-o", "slow.trd")
    assert os.read(pipe, 4) == b"\x89TRD"

    capture = start()
    job.do("spans", 100_000)
    assert check_accounts(stop(capture), job.written) == 0
    assert status_of(daemon)["VmHWM"] < 512 * 1024 or BUILD.name != "release"
    client.kill()
    wait_until(lambda: str(stored.resolve()) not in open_files(daemon))
    os.close(pipe)


def test_256_processes_at_once_and_nothing_is_left_of_them(daemon, job):
    files = len(open_files(daemon))
    capture = start()
    job.send("children", 256, 100)
    assert job.job.read() == "all alive"
    wait_until(lambda: len(attached_pids()) == 257)
    assert report("stop", start())["processes"] == 257
    print(".", file=job.job.stdin, flush=True)  # Lets them exit.
    job.collect()

    assert check_accounts(stop(capture), job.written) == 0 and len(job.written) == 256
    wait_until(lambda: len(open_files(daemon)) <= files)


# What the attacker's own trace must say of it.
ATTACKS = {
    "garbage": "overwrote its shared memory",
    "scribble": "",
    "flood": "",
    "stray-ends": "too many were open",
    "circle": "overwrote its shared memory",
    "symbol": "",
    "names": "",
    "handles": "more than 16 MiB",
    "shapes": "more text than",
    "punch": "",
}


@pytest.mark.parametrize("attack", ATTACKS)
def test_a_bad_agent_costs_only_its_own_events(daemon, job, spawn, attack):
    cap(daemon, cpu_s=times(10, 120))
    for seed in range(SEED, SEED + times(1, 50 if attack in ("garbage", "scribble") else 1)):
        attacker = attached(spawn(BAD_AGENT))
        job.written.clear()
        own, shared = start("--pid", job.pid), start("--record", "shapes,python,memory,graph,gpu")
        job.send("spans", 50_000)
        attacker.ask(f"{attack} {seed}")
        job.collect()
        job.do("spans", 50_000)

        assert check_accounts(stop(own), job.written) == 0
        assert check_accounts(stop(shared), job.written, {job.pid}) == 0
        trace = info("t.trd")
        assert trace["complete"] and ATTACKS[attack] in str(trace["processes"][1]["notes"])
        attacker.finish()
        wait_until(lambda: len(attached_pids()) == 1)
