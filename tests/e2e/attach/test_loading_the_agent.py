"""`attach` loads the agent at a safe point, or else leaves the process as it was."""

import os
import re
import signal
import subprocess
from pathlib import Path

import pytest

from attaching import (
    HABITS,
    PATIENT,
    assert_unharmed,
    attach,
    has_agent,
    in_a_container,
    start_unprepared,
)
from cluster import ALICE, BOB, as_user, needs_root
from harness import BUILD, PYTHON, attached_pids, info, job, report, tracectl, wait_until
from pythons import MINORS, cpython

CALLS = ("--record", "python", "--duration", "30ms", *PATIENT)


def has_calls():
    sql = "SELECT name FROM events WHERE kind = 'python' AND name LIKE '%is_over%' LIMIT 1"
    return report("query", "t.trd", "--sql", sql)["rows"]


def attach_until_it_has_calls(pid, **options):
    """On a loaded machine, the job may not run at all in a short capture."""
    said = attach(pid, *CALLS, **options)
    assert "only sampled" not in said, said
    wait_until(lambda: has_calls() or not attach(pid, *CALLS, **options))


@pytest.mark.parametrize("minor", MINORS)
@pytest.mark.parametrize("habit", HABITS)
def test_a_busy_job_gets_the_agent_and_goes_on(spawn, habit, minor):
    process = start_unprepared(spawn, habit, cpython(minor), stderr=subprocess.PIPE)
    attach_until_it_has_calls(process.pid)

    assert has_agent(process.pid)
    assert_unharmed(process)


@pytest.mark.parametrize("minor", MINORS)
def test_a_job_does_not_sleep_through_a_signal_that_came_while_the_agent_loaded(spawn, minor):
    process = spawn(cpython(minor), Path(__file__).with_name("missed_signal.py"))
    assert process.read() == "ready"
    subprocess.run([BUILD / "bin/tracectl", "attach", str(process.pid), *CALLS], check=False)

    assert process.finish()[0] == "woken\n"


def test_later_captures_need_no_injection(spawn, start_daemon):
    process = start_unprepared(spawn)
    attach(process.pid, *CALLS)
    assert "older CUDA graphs" in " ".join(info("t.trd")["warnings"])
    assert not os.path.lexists(f"/tmp/tracerd-attach-{process.pid}")

    without_ptrace = ("strace", "-fo", "calls", "-e", "trace=ptrace")
    attach_until_it_has_calls(process.pid, via=without_ptrace)
    assert "ptrace(" not in Path("calls").read_text()

    start_daemon()
    wait_until(lambda: process.pid in attached_pids())
    attach_until_it_has_calls(process.pid)
    assert_unharmed(process)


HANGS = {
    "deadlock": ("lock.acquire(); lock.acquire()", "idle or hung"),
    "sleep": ("time.sleep(600)", "idle or hung"),
    "holds the GIL": ("ctypes.PyDLL(None).pause()", "holds its GIL"),
    "spins with the GIL": ("sum(itertools.repeat(0))", "holds its GIL"),
}


@pytest.mark.parametrize("minor", [10, 11, 14])
@pytest.mark.parametrize("hang", HANGS)
def test_a_hung_job_is_left_as_it_was_and_sampled(spawn, hang, minor):
    statement, reason = HANGS[hang]
    source = f"lock = threading.Lock()\nprint(flush=True)\n{statement}"
    process = spawn(cpython(minor), job(source, "import ctypes, itertools, threading, time\n")[1])
    process.read()
    wait_until(lambda: "job.py:4" in tracectl("stacks", "--pid", process.pid).stdout)

    def state():
        threads = os.listdir(f"/proc/{process.pid}/task")
        return Path(f"/proc/{process.pid}/maps").read_text(), threads

    before = state()
    said = attach(process.pid, "--steps", "5", "--duration", "0.3s", "--patience", "0.3s")

    assert "only sampled" in said and reason in said and reason in info("t.trd")["warnings"][-1]
    assert "job.py:4" in tracectl("summary", "t.trd", "--by", "sample").stdout
    assert state() == before


def test_steps_do_not_wait_for_ever_if_only_a_launcher_has_the_agent(spawn):
    source = """
        rank = subprocess.Popen([sys.executable, "-c", "print(flush=True); input()"])
        while rank.poll() is None:
            time.sleep(0.01)
    """
    launcher = spawn(*job(source, "import subprocess, sys, time\n"))
    launcher.read()

    assert "idle or hung" in attach(launcher.pid, "--steps", "5", "--patience", "1s")
    assert len(info("t.trd")["processes"]) == 2


def test_a_second_attach_only_samples_and_a_hang_up_ends_the_first(spawn):
    process = start_unprepared(spawn)
    command = BUILD / "bin/tracectl", "attach", process.pid, *PATIENT, "-o", "first.trd"
    first = spawn("env", "--default-signal=HUP", *command, stderr=subprocess.PIPE)
    assert "recording" in first.stderr.readline()

    assert "another `tracectl attach` has it" in attach(process.pid, *CALLS)
    first.send_signal(signal.SIGHUP)
    first.finish()
    assert info("first.trd")["processes"][0]["pid"] == process.pid


def test_a_stopped_job_stays_stopped(spawn):
    process = start_unprepared(spawn)
    process.send_signal(signal.SIGSTOP)
    os.waitid(os.P_PID, process.pid, os.WSTOPPED)

    assert "it is stopped" in attach(process.pid, "--duration", "0.1s", "--patience", "0.1s")
    assert re.search(r"State:\tT", Path(f"/proc/{process.pid}/status").read_text())
    process.send_signal(signal.SIGCONT)
    assert_unharmed(process)


@pytest.mark.parametrize(
    ("minor", "variable", "reason"),
    [(11, "TRACERD=0", "TRACERD=0"), (14, "PYTHON_DISABLE_REMOTE_DEBUG=1", "remote debugging")],
)
def test_a_job_that_has_opted_out_is_only_sampled(spawn, minor, variable, reason):
    process = start_unprepared(spawn, python=cpython(minor), via=("env", variable))

    assert reason in attach(process.pid, *CALLS) and not has_agent(process.pid)
    assert_unharmed(process)


def test_no_such_process_and_no_known_interpreter(spawn):
    gone = spawn("true")
    gone.wait()

    assert f"there is no process {gone.pid}" in attach(gone.pid, status=1)
    assert "CPython 3.10 to 3.15" in attach(spawn("cat").pid, status=1)
    assert not os.listdir()


def test_a_debugger_is_named(spawn):
    debugger = start_unprepared(spawn, via=("strace", "-o", os.devnull))
    pid = Path(f"/proc/{debugger.pid}/task/{debugger.pid}/children").read_text().strip()

    assert f"a debugger is attached to it, as process {debugger.pid}" in attach(pid, status=1)
    attach(pid, "--record", "samples", "--duration", "0.1s")
    assert_unharmed(debugger)


def test_start_points_to_attach(spawn, daemon):
    pid = start_unprepared(spawn).pid

    assert f"`tracectl attach {pid}`" in tracectl("start", "--pid", pid, status=1).stderr


def start_as(spawn, uid):
    script = Path("unprepared.py").resolve()
    script.write_text((BUILD.parents[1] / "tests/e2e/jobs/unprepared.py").read_text())
    process = spawn("/usr/bin/python3", script, "compute", **as_user(uid))
    assert process.read() == "ready"
    return process


@needs_root
def test_only_its_user_and_root_may_attach(spawn, public):
    mine, theirs = start_as(spawn, ALICE), start_as(spawn, BOB)
    refusal = attach(theirs.pid, status=1, prefix=public, **as_user(ALICE))
    assert f"belongs to uid {BOB}" in refusal and "SYS_PTRACE" in refusal and "Yama" in refusal

    attach_until_it_has_calls(mine.pid, prefix=public, **as_user(ALICE))
    attach_until_it_has_calls(theirs.pid, prefix=public)
    for process in (mine, theirs):
        assert_unharmed(process)


@needs_root
def test_a_container_that_lacks_the_installation_gets_a_copy(spawn):
    process = start_unprepared(spawn, "threads", os.path.realpath(PYTHON), in_a_container())

    attach_until_it_has_calls(process.pid)
    assert_unharmed(process)
