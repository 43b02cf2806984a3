"""`tracectl run` as a wrapper: signals, exit codes and output."""

import os
import pty
import signal
import subprocess
from pathlib import Path

import pytest

from harness import BUILD, C_JOB, PYTHON, counts, info, run, tracectl, wait_until

pytestmark = pytest.mark.native
RUN = (BUILD / "bin/tracectl", "run", "-o", "t.trd")


@pytest.fixture
def running(spawn):
    wrapper = spawn(*RUN, "--", C_JOB, "serve")
    wrapper.read()
    wrapper.ask("spans work 4")
    return wrapper


def test_it_exits_as_the_command_did_and_keeps_stdout_for_it():
    result = tracectl("run", "--", "sh", "-c", f"{C_JOB} basics; echo mine; exit 7", status=7)

    assert result.stdout == "mine\n"
    assert "outer" in result.stderr
    assert os.listdir() == ["trace.trd"]


def test_the_commands_own_flags_are_not_ours():
    assert tracectl("run", "echo", "--steps", "-o", "--help").stdout == "--steps -o --help\n"


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT, signal.SIGUSR1])
def test_a_signal_is_forwarded_and_the_trace_is_still_written(running, number):
    running.send_signal(number)

    assert running.wait() == -number
    assert counts("t.trd") == {"work": 4}
    assert info("t.trd")["processes"][0]["exit"] == {"code": None, "signal": number}


def test_ctrl_c_on_a_terminal_leaves_a_trace():
    primary, secondary = pty.openpty()
    wrapper = subprocess.Popen(
        ["setsid", "--ctty", *RUN, "--", C_JOB, "serve"], stdin=secondary, stdout=subprocess.PIPE
    )
    os.write(primary, b"spans work 4\n")
    assert [wrapper.stdout.readline() for _ in range(2)] == [b"ready\n", b"done\n"]
    os.write(primary, b"\x03")

    assert wrapper.wait() == -signal.SIGINT
    assert counts("t.trd") == {"work": 4}
    os.close(primary)
    os.close(secondary)


def test_if_tracectl_is_killed_its_daemon_saves_the_trace_and_exits(spawn):
    running = spawn(BUILD / "bin/tracectl", "run", "-o", "out/", "--", C_JOB, "serve")
    running.read()
    running.ask("spans work 4")
    running.kill()

    wait_until(lambda: list(Path().glob(".tracerd-partial-*/*/*.info")))
    wait_until(lambda: info("out")["complete"])
    assert counts("out") == {"work": 4}
    assert os.listdir("out") == []
    assert "was killed or still runs" in tracectl("info", "out").stderr


def test_a_window_that_ends_first_is_saved_while_the_job_goes_on(spawn):
    wrapper = spawn(*RUN, "--skip-steps", "1", "--steps", "2", "--", C_JOB, "serve")
    wrapper.read()
    wrapper.ask("steps work 10")

    wait_until(Path("t.trd").exists)
    assert counts("t.trd") == {"work": 2}
    assert wrapper.ask("spans more 1") == "done"
    wrapper.finish()


@pytest.mark.parametrize("output", ["t.json", "t.json.gz", "new/folder/"])
def test_the_output_name_picks_the_format(output):
    tracectl("run", "-o", output, "--", C_JOB, "basics")

    assert counts(output) == {"outer": 3, "my::op": 3}
    assert info(output)["imported"] == ("json" in output)


def test_a_command_without_an_agent_gets_a_warning():
    assert "no process was traced" in tracectl("run", "--", "true").stderr


def test_ranks_that_were_not_asked_for_are_left_out():
    both = f"RANK=0 {C_JOB} basics; RANK=1 {C_JOB} basics"
    trace = run("sh", "-c", both, flags=["--ranks", "1"])
    assert [process["rank"] for process in info(trace)["processes"]] == [1]


@pytest.mark.parametrize("send", [os.kill, os.killpg])
def test_the_job_gets_a_signal_once_whether_we_or_the_group_were_sent_it(spawn, send):
    # Blocked, so that each delivery is seen. SIGUSR2 follows through us, and so comes last.
    source = """
import signal
wanted = {signal.SIGUSR1, signal.SIGUSR2}
signal.pthread_sigmask(signal.SIG_BLOCK, wanted)
print("ready", flush=True)
while True:
    print(signal.sigwait(wanted).name, flush=True)
"""
    wrapper = spawn(*RUN, "--", PYTHON, "-I", "-c", source, start_new_session=True)
    wrapper.read()
    for _ in range(3):
        send(wrapper.pid, signal.SIGUSR1)
        assert wrapper.read() == "SIGUSR1"
        wrapper.send_signal(signal.SIGUSR2)
        assert wrapper.read() == "SIGUSR2"
    wrapper.terminate()
    assert wrapper.wait() == -signal.SIGTERM
