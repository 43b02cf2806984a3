"""Why a thread was not running, and what the machine allowed it, as real jobs show them."""

import os
from pathlib import Path

import pytest

from harness import (
    attached_pids,
    fetch,
    job,
    line_of,
    report,
    run,
    snapshots,
    so_far,
    start,
    stop,
    wait_until,
    wait_until_finished,
)
from stress_harness import query

CGROUPS = Path("/sys/fs/cgroup")
WAITERS = """
    import os, socket, subprocess, threading, time
    held, (ours, theirs), (reading, writing) = threading.Lock(), socket.socketpair(), os.pipe()
    held.acquire()
    child = subprocess.Popen(["cat"], stdin=subprocess.PIPE)
    for wait in (
        lambda: time.sleep(999),  # sleep
        lambda: ours.recv(1),  # socket
        lambda: os.read(reading, 1),  # pipe
        lambda: held.acquire(),  # lock
        lambda: os.waitpid(child.pid, 0),  # child
    ):
        threading.Thread(target=wait, daemon=True).start()
    def spin():
        while True:
            pass
    threading.Thread(target=spin, daemon=True).start()
    while True:
        time.sleep(0)  # gil
"""


def attach(spawn, source):
    command = job(source, preamble="import tracerd\n")
    process = spawn(*command)
    wait_until(lambda: process.pid in attached_pids())
    return process, command[1]


@pytest.fixture
def cgroup():
    """Makes a group below ours in version 1. Its processes must end before the test does."""
    made = []

    def make(controller, setting, value):
        lines = (line.split(":") for line in Path("/proc/self/cgroup").read_text().splitlines())
        ours = next((path for _, names, path in lines if controller in names.split(",")), None)
        group = Path(f"{CGROUPS}/{controller}{ours}/tracerd-test-{os.getpid()}")
        try:
            group.mkdir()
        except OSError:
            pytest.skip(f"it needs to make a group in cgroup v1's {controller} controller")
        made.append(group)
        (group / setting).write_text(str(value))
        return group / "cgroup.procs"

    yield make
    for group in made:
        wait_until(lambda group=group: not (group / "cgroup.procs").read_text())
        group.rmdir()


def test_each_kind_of_wait_is_told_from_the_others(daemon, spawn):
    if not Path("/proc/self/wchan").exists():
        pytest.skip("this kernel does not name its functions")
    _, path = attach(spawn, WAITERS)
    kinds = ("sleep", "socket", "pipe", "lock", "child", "gil")
    expected = {(kind, line_of(path, kind)) for kind in kinds}
    sql = "SELECT waits_for, line FROM samples"

    def has_all():
        wait_until_finished(capture := start("--record", "samples", "--duration", "0.5s"))
        return expected <= set(query(stop(capture), sql))

    wait_until(has_all)


def test_a_quota_is_named_and_no_line_is_blamed_for_it(cgroup):
    members = cgroup("cpu", "cpu.cfs_quota_us", 5000)
    source = f"""
        import os, time, tracerd
        with open("{members}", "w") as members:
            print(os.getpid(), file=members)
        for _ in range(30):
            began = time.process_time()
            while time.process_time() < began + 0.005:
                pass
            tracerd.step()
        os._exit(0)
    """
    findings = report("explain", run(*job(source, preamble="")))["findings"]
    (quota,) = (each for each in findings if each["kind"] == "cpu_quota")

    assert quota["text"].startswith("a CPU quota of 0.05 cores throttles the job")
    assert all(each["cost_us"] < quota["cost_us"] / 3 for each in findings if each["file"]), (
        findings
    )


def test_a_kill_at_the_memory_limit_has_the_rss_and_the_limit(cgroup, daemon, spawn):
    members = cgroup("memory", "memory.limit_in_bytes", 200 << 20)
    if (swap := members.with_name("memory.memsw.limit_in_bytes")).exists():
        swap.write_text(str(200 << 20))
    source = """
        kept = []
        while True:
            kept.append(b"x" * (int(input()) << 20))
            tracerd.step()
            print(flush=True)
    """
    process, _ = attach(spawn, source)
    members.write_text(str(process.pid))
    capture = start("--record", "samples")
    process.ask(170)
    sql = "SELECT 1 FROM counters WHERE name = 'RSS (bytes)' AND value > 170e6"
    wait_until(lambda: query(so_far(capture), sql))
    print(100, file=process.stdin, flush=True)
    assert process.wait() == -9

    death = report("explain", stop(capture))["findings"][0]
    assert "most likely ran out of memory" in death["text"]
    assert death["text"].endswith("of its cgroup's limit of 200.0 MiB")


def test_a_deadlock_names_each_threads_line(start_daemon, spawn):
    source = """
        import threading, time
        while not tracerd._agent.active():
            time.sleep(0.01)
        tracerd.step()
        first, second, both = threading.Lock(), threading.Lock(), threading.Barrier(2)
        def log():
            with second:
                both.wait()
                first.acquire()  # logger
        threading.Thread(target=log, daemon=True).start()
        with first:
            both.wait()
            second.acquire()  # loop
    """
    start_daemon("--flight-recorder", "--hang-after", "3s")
    _, path = attach(spawn, source)
    (saved,) = wait_until(lambda: snapshots("hang"))
    hang = report("explain", fetch(saved))["findings"][0]

    assert "it looks like a deadlock, as 2 threads each wait for a lock" in hang["text"]
    for marker in ("logger", "loop"):
        assert Path(line_of(path, marker)).name in hang["text"].partition("deadlock")[2]


def test_plain_python_gets_its_line_and_that_lines_text_until_the_file_changes():
    source = """
        import time
        for _ in range(10):
            time.sleep(0.2)  # slow
    """
    command = job(source, preamble="")
    first = report("explain", trace := run(*command))["findings"][0]

    assert f"{first['file']}:{first['line']}" == line_of(command[1], "slow")
    assert first["source"] == "time.sleep(0.2)  # slow"
    command[1].write_text("\n" + command[1].read_text())
    assert report("explain", trace)["findings"][0]["source"] is None
