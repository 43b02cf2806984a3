"""The daemon's sampler, and `tracectl stacks`."""

import json
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest

from harness import (
    BUILD,
    PYTHON,
    attached_pids,
    events,
    info,
    job,
    line_of,
    report,
    rows,
    run,
    so_far,
    start,
    stop,
    tracectl,
    wait_until,
)

pytestmark = pytest.mark.matrix

NOBODY = 65534
needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="it takes root to be two users")

SPLIT = """
    import json, time
    spent = dict.fromkeys(("most", "some", "little"), 0.0)
    def spin(seconds):
        end = time.perf_counter() + seconds
        while time.perf_counter() < end:
            pass
    def most(): spin(0.07)  # most
    def some(): spin(0.02)  # some
    def little(): spin(0.01)  # little
    for _ in range(40):
        for part in (most, some, little):
            began = time.perf_counter()
            part()
            spent[part.__name__] += time.perf_counter() - began
    json.dump(spent, open("spent.json", "w"))
"""

DEADLOCK = """
    import ctypes, sys, threading
    lock, started = threading.Lock(), threading.Semaphore(0)
    def größe_測定():
        yield from wait()  # generator
    def wait():
        started.release()
        yield lock.acquire(  # waits
            True,
        )
    lock.acquire()
    for _ in range(3):
        threading.Thread(target=lambda: list(größe_測定()), daemon=True).start()
        started.acquire()
    print("ready", flush=True)
    sys.stdin.readline()
    ctypes.PyDLL(None).pause()  # keeps the GIL
"""


def place(frame):
    return f"{frame['file']}:{frame['line']}"


def stack_at(line, *flags, **options):
    """The group of threads whose innermost Python frame is there, once there is one."""

    def find():
        found = json.loads(tracectl("stacks", *flags, "--json", **options).stdout)["stacks"]
        return [s for s in found if [place(f) for f in s["frames"] if f["line"]][:1] == [line]]

    return wait_until(find)[0]


def wait_until_blocked_at(line, count, pid):
    """Returns the threads, once so many sleep there. One that has just come may still run."""

    def find():
        threads = stack_at(line, "--pid", pid)["threads"]
        return len(threads) == count and not any(each["running"] for each in threads) and threads

    return wait_until(find)


def start_attached(spawn, command):
    """Starts a job that prints a line when it is ready."""
    process = spawn(*command, env={"TRACERD": "1"})
    process.read()
    wait_until(lambda: process.pid in attached_pids())
    return process


def capture_until(is_enough, *flags):
    """Records until the trace has enough, as a busy machine gives fewer samples."""
    capture = start(*flags)
    wait_until(lambda: report("status")["running"][0]["events"] > 0)
    wait_until(lambda: is_enough(so_far(capture)))
    return stop(capture)


def deadlock(spawn, **env):
    command = job(DEADLOCK, "")
    process = spawn(*command, env=env)
    assert process.read() == "ready"
    return process, command[1]


@pytest.mark.timed
def test_samples_give_each_functions_share_of_the_time():
    command = job(SPLIT, "")
    trace = run(*command, flags=["--record", "samples", "--sample-rate", "500"])
    spent = json.loads(Path("spent.json").read_text())
    found = {name: rows(trace, "sample")[line_of(command[1], name)] for name in spent}
    sampled = sum(row["total_us"] for row in found.values())

    for name, row in found.items():
        assert row["function"] == name
        share = spent[name] / sum(spent.values())
        assert row["total_us"] / sampled == pytest.approx(share, abs=0.03)
    (process,) = info(trace)["processes"]
    assert process["samples"] >= 50 * process["torn_samples"]
    assert process["samples"] > 200


CHANGES = """
    import sys, time
    def leaf(): return 1
    def branch(depth): return leaf() + (branch(depth - 1) if depth else 0)
    def other(): return sum(leaf() for _ in range(3))
    print(flush=True)
    end = time.monotonic() + float(sys.argv[1])
    while time.monotonic() < end:
        branch(5), other()
"""


def stacks_of_leaf(trace):
    sql = "SELECT stack, sum(count) AS n FROM samples WHERE stack LIKE '%leaf%' GROUP BY stack"
    return report("query", trace, "--sql", sql)["rows"]


def roots_of_leaf(trace):
    return {row["stack"].split(";")[-1].split(" ")[0] for row in stacks_of_leaf(trace)}


def test_a_stack_that_changes_all_the_time_is_right_or_is_dropped(daemon, spawn):
    start_attached(spawn, (*job(CHANGES, ""), "inf"))

    def is_enough(trace):
        return sum(row["n"] for row in stacks_of_leaf(trace)) >= 100

    trace = capture_until(is_enough, "--record", "samples", "--sample-rate", "1000")
    assert roots_of_leaf(trace) == {"<module>"}


@pytest.mark.timed
def test_a_stack_that_changes_all_the_time_is_seldom_dropped():
    trace = run(*job(CHANGES, ""), 2, flags=["--record", "samples", "--sample-rate", "1000"])
    (process,) = info(trace)["processes"]

    assert roots_of_leaf(trace) == {"<module>"}
    assert process["samples"] >= 50 * process["torn_samples"]


def test_a_deadlocked_job_is_sampled_and_the_gils_holder_is_marked(daemon, spawn):
    process, path = deadlock(spawn, TRACERD="1", PYTHONPATH=str(BUILD / "lib/tracerd/python"))
    wait_until(lambda: process.pid in attached_pids())
    wait_until_blocked_at(line_of(path, "waits"), 3, process.pid)
    print(file=process.stdin, flush=True)
    holders = wait_until_blocked_at(line_of(path, "keeps the GIL"), 1, process.pid)
    capture = start("--record", "samples")
    wait_until(lambda: report("status")["running"][0]["events"] > 8)
    sql = "SELECT line, state, gil, count(DISTINCT tid) AS n FROM samples GROUP BY line, state, gil"
    found = report("query", trace := stop(capture), "--sql", sql)["rows"]

    assert [(t["tid"], t["gil"]) for t in holders] == [(process.pid, True)]
    assert (line_of(path, "keeps the GIL"), "blocked", 1, 1) in [tuple(r.values()) for r in found]
    assert not [row for row in found if row["gil"] and row["line"] == line_of(path, "waits")]
    tracectl("export", trace, "-o", "t.folded", "--weight", "samples")
    assert f"blocked;<module> ({line_of(path, 'keeps the GIL')}) " in Path("t.folded").read_text()
    assert any("größe_測定" in each["args"]["Call stack"] for each in events(trace, "sample"))


def test_stacks_reads_a_process_without_an_agent_or_a_daemon(spawn):
    process, path = deadlock(spawn)
    waiting = line_of(path, "waits")
    wait_until_blocked_at(waiting, 3, process.pid)
    frames = stack_at(waiting, "--pid", process.pid)["frames"]

    assert [frame["function"] for frame in frames[:3]] == ["wait", "größe_測定", "<lambda>"]
    assert place(frames[1]) == line_of(path, "generator")
    assert f"pid {process.pid}, 3 threads:" in tracectl("stacks", "--pid", process.pid).stdout


def test_stacks_groups_the_ranks_of_a_job_and_sees_a_forked_child(daemon, spawn):
    command = job(
        """
        import os, sys, tracerd
        if os.environ["RANK"] == "3" and os.fork() == 0:
            sys.stdin.read()  # child
            os._exit(0)
        print(flush=True)
        if os.environ["RANK"] == "2":
            sys.stdin.read()  # apart
        sys.stdin.read()  # together
        """,
        "",
    )
    for rank in range(4):
        spawn(*command, env={"RANK": str(rank), "TRACERD_JOB": "j"}).read()

    def ranks(marker):
        group = stack_at(line_of(command[1], marker), "--job", "j")
        return [thread["rank"] for thread in group["threads"]]

    wait_until(lambda: ranks("together") == [0, 1, 3])
    assert (ranks("apart"), ranks("child")) == ([2], [3])
    assert "ranks 0-1, 3 (pids" in tracectl("stacks", "--job", "j").stdout


WAITS_AND_COMPRESSES = """
    import ctypes, select, sys, threading, time, zlib
    libc, poller, results = ctypes.CDLL(None), select.epoll(), []
    timeout_ms = int(sys.argv[1])
    if timeout_ms < 0:
        poller.register(sys.stdin, select.EPOLLIN)
    def wait():
        arguments = poller.fileno(), ctypes.c_buffer(16), 1, timeout_ms
        results.append(libc.epoll_wait(*arguments))  # polls
    (waiter := threading.Thread(target=wait)).start()
    def rest(): time.sleep(600)
    threading.Thread(target=rest, daemon=True).start()
    data = bytes(range(256)) * 4096
    print(flush=True)
    while waiter.is_alive():
        zlib.compress(data)  # compresses
    assert results == [1 if timeout_ms < 0 else 0], "the call was interrupted"
"""


def missing_native_frames(trace):
    note = info(trace)["processes"][0]["notes"].get("native", "")
    if "ptrace_scope" in note or "container" in note:
        pytest.skip(note)
    assert not note
    found = report("query", trace, "--sql", "SELECT state, function, stack FROM samples")["rows"]

    def functions(state, caller):
        stacks = [r["stack"] for r in found if (r["state"], r["function"]) == (state, caller)]
        return {frame.split(" (")[0] for stack in stacks for frame in stack.split(";")}

    seen = {
        "deflate": "deflate" in functions("running", "<module>"),
        "epoll_wait": "epoll_wait" in functions("blocked", "wait"),
        "sleep": any("sleep" in name or "select" in name for name in functions("blocked", "rest")),
    }
    return [name for name, is_seen in seen.items() if not is_seen]


def test_native_stacks_of_running_and_blocked_threads_and_no_call_is_interrupted(daemon, spawn):
    command = job(WAITS_AND_COMPRESSES, "")
    process = start_attached(spawn, (*command, -1))
    wait_until_blocked_at(line_of(command[1], "polls"), 1, process.pid)
    trace = capture_until(lambda trace: not missing_native_frames(trace), "--record", "native")
    process.finish()

    assert missing_native_frames(trace) == []
    assert rows(trace, "sample")[line_of(command[1], "compresses")]["function"] == "<module>"


@pytest.mark.timed
def test_a_run_of_three_seconds_has_native_stacks_and_no_call_is_interrupted():
    command = job(WAITS_AND_COMPRESSES, "")
    trace = run(*command, 3000, flags=["--record", "native"])

    assert missing_native_frames(trace) == []
    assert line_of(command[1], "compresses") in rows(trace, "sample")


HOLDS_AND_WRITES = """
    import sys, time
    kept = b"x" * (200 << 20)
    print(flush=True)
    end = time.monotonic() + float(sys.argv[1])
    with open("/dev/null", "wb", buffering=0) as sink:
        while time.monotonic() < end:
            sink.write(kept[:4096])
"""


def usage(trace):
    sql = """SELECT name, iif(name LIKE 'CPU%', min(nullif(value, 0)), max(value)) AS figure
             FROM events WHERE kind = 'counter' GROUP BY name"""
    return {row["name"]: row["figure"] for row in report("query", trace, "--sql", sql)["rows"]}


def test_cpu_memory_and_io_become_counters(daemon, spawn):
    start_attached(spawn, (*job(HOLDS_AND_WRITES, ""), "inf"))

    def has_rates(trace):
        found = usage(trace)
        return found.get("CPU (%)") and found.get("written (bytes/s)")

    found = usage(capture_until(has_rates, "--record", "samples"))
    assert 200 << 20 < found["RSS (bytes)"] < 300 << 20


@pytest.mark.timed
def test_the_counters_of_a_busy_writer_have_its_rates():
    found = usage(run(*job(HOLDS_AND_WRITES, ""), 1.5, flags=["--record", "samples"]))

    assert 200 << 20 < found["RSS (bytes)"] < 300 << 20
    assert 0 < found["CPU (%)"] < 150
    assert found["written (bytes/s)"] > 1 << 20


def test_a_collection_is_recorded_with_its_line_and_generation():
    command = job("import gc\nheap = [[] for _ in range(1_000_000)]\ngc.collect()  # collects", "")
    last = events(run(*command), "gc")
    file, line = line_of(command[1], "collects").rsplit(":", 1)

    assert any(
        each["args"]["generation"] == 2
        and each["args"].get("Call stack", "").startswith(f"{file}({line})")
        for each in last
    )


@needs_root
def test_an_unprivileged_daemon_samples_another_users_job_and_explains_what_it_cannot(spawn):
    # An agent trusts a daemon under /tmp only if it is its own user's, or root's.
    directory = tempfile.mkdtemp(dir="/dev/shm", prefix="tracerd-test-")
    try:
        os.chown(directory, NOBODY, NOBODY)
        os.environ["TRACERD_RUNTIME_DIR"] = directory
        as_nobody = {"user": NOBODY, "group": NOBODY, "extra_groups": [], "cwd": "/"}
        programs = shutil.copytree(BUILD / "bin", Path(directory, "prefix/bin"))
        daemon = spawn(programs / "tracerd", "--private", "--state-dir", directory, **as_nobody)
        daemon.stdout.readline()
        process, path = deadlock(spawn, TRACERD="1", PYTHONPATH=str(BUILD / "lib/tracerd/python"))
        wait_until(lambda: process.pid in attached_pids())

        def stacks(*flags):
            command = [programs / "tracectl", "stacks", *map(str, flags)]
            return subprocess.run(command, capture_output=True, text=True, check=False, **as_nobody)

        stack_at(line_of(path, "waits"), "--pid", process.pid)
        assert line_of(path, "waits") in stacks().stdout
        capture = start("--record", "native")
        wait_until(lambda: "native" in report("status")["running"][0]["notes"])
        assert line_of(path, "waits") in rows(stop(capture), "sample")
        partly = stacks("--native")
        assert (partly.returncode, "it belongs to uid 0" in partly.stderr) == (3, True)
        refused = stacks("--pid", spawn("cat").pid)
        assert (refused.returncode, "CAP_SYS_PTRACE" in refused.stderr) == (1, True)
        daemon.finish()
    finally:
        shutil.rmtree(directory)


def test_a_job_in_its_own_pid_namespace_is_sampled(daemon, spawn):
    unshare = ("unshare", "--user", "--map-root-user", "--pid", "--fork", "--kill-child")
    if subprocess.run([*unshare, "true"], capture_output=True, check=False).returncode != 0:
        pytest.skip("this machine allows no pid namespace")
    command = job("import sys, tracerd\nprint(flush=True)\nsys.stdin.read()  # reads", "")
    spawn(*unshare, *command).read()
    (thread,) = stack_at(line_of(command[1], "reads"))["threads"]

    assert (thread["tid"], thread["name"][:6]) == (1, Path(PYTHON).name[:6])
    assert thread["pid"] != 1


def test_stacks_says_why_it_has_none(spawn):
    cat = spawn("cat")
    assert cat.ask("hello") == "hello"
    assert "--native shows" in tracectl("stacks", "--pid", cat.pid, status=1).stderr
    # It may not yet be back from its answer.
    wait_until(lambda: "read [libc" in tracectl("stacks", "--pid", cat.pid, "--native").stdout)
    cat.finish()
    assert "may have exited" in tracectl("stacks", "--pid", cat.pid, status=1).stderr
    assert "no daemon" in tracectl("stacks", "--job", "j", status=1).stderr
    refused = tracectl("start", "--record", "ops", "--sample-rate", "5", status=2)
    assert "needs `samples`" in refused.stderr
