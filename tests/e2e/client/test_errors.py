"""Each mistake gets its cause and a next step, before any work is wasted."""

import os
import pty
import subprocess
from pathlib import Path

import pytest

from harness import BUILD, C_JOB, FIXTURES, read_terminal, run, tracectl

pytestmark = pytest.mark.native


@pytest.mark.parametrize("command", ["ps", "start", "stop", "status", "list", "get x", "rm x"])
def test_no_daemon(command):
    stderr = tracectl(*command.split(), status=1).stderr
    assert f"no daemon is running in {os.environ['TRACERD_RUNTIME_DIR']}" in stderr
    assert "tracerd &" in stderr


@pytest.mark.usefixtures("daemon")
def test_each_way_of_matching_no_process_has_its_own_message(serve):
    exited = subprocess.Popen(["true"])
    exited.wait()

    assert "no job is attached" in tracectl("start", status=1).stderr
    assert "may have exited" in tracectl("start", "--pid", exited.pid, status=1).stderr
    assert "has no agent" in tracectl("start", "--pid", os.getpid(), status=1).stderr
    serve()
    assert "tracectl ps" in tracectl("start", "--job", "other", status=1).stderr
    assert os.listdir("state") == []


@pytest.mark.usefixtures("daemon")
def test_unknown_and_ambiguous_captures(serve):
    serve()
    assert "no capture to stop" in tracectl("stop", status=1).stderr
    for command in ("stop", "get", "rm"):
        assert "tracectl list" in tracectl(command, "../nothing", status=1).stderr
    ids = [tracectl("start").stdout.strip() for _ in range(2)]
    assert ", ".join(reversed(ids)) in tracectl("stop", status=1).stderr  # the newest first

    assert "cannot write" in tracectl("stop", ids[0], "-o", "no/such/t.trd", status=1).stderr
    assert "still running" in tracectl("rm", ids[0], status=1).stderr


@pytest.mark.parametrize(
    ("flags", "status", "message"),
    [
        (["--record", "ops,kernel"], 2, 'no source called "kernel". Choose from'),
        (["--duration", "soon"], 2, "Write it like 500ms"),
        (["--steps", "0"], 2, "--steps cannot be"),
        (["--steps", "1.5"], 2, "--steps cannot be"),
        (["--ranks", "3-1"], 2, "Write it like 0 or 0,4-7"),
        (["--max-size", "1k"], 2, "at least 128.0 KiB"),
        (["--step-on", ""], 2, "is empty"),
        (["--no-such-flag"], 2, "tracectl run --help"),
        (["-o", "no/such/t.trd"], 1, "Create its directory"),
        (["-o", "/proc/t.trd"], 1, "cannot write /proc/t.trd"),
    ],
)
def test_a_bad_flag_stops_run_before_the_command_starts(flags, status, message):
    assert message in tracectl("run", *flags, "--", "touch", "ran", status=status).stderr
    assert os.listdir() == []


def test_a_missing_command():
    assert "no such program" in tracectl("run", "--", "no-such-program", status=127).stderr


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "it is empty"),
        (b"step,loss\n1,0.5\n", "it is not a trace"),
        (b'{"nodes": []}', 'no "traceEvents"'),
        (b'{"traceEvents": [{"ph": "X", "ts": "soon"}]}', '"ts" is soon'),
        (b'{"traceEvents": [{"ph": "X" "ts": 1}]}', "at byte 17"),
        (b'{"traceEvents": [{"args": ' + b"[" * 1_000_000, "more than 64 deep"),
        ('{"traceEvents": []}'.encode("utf-16"), "UTF-16"),
        (b"\x1f\x8b\x08\0\0\0\0\0\0\3" + b"\xff" * 50, "gzip data is corrupt"),
        (b"\x89TRD\r\n\x1a\n\3\0\0\0\0\0\0\0", "format version 3"),
        (b"\x89TRD\n\x1a\n" + bytes(50), "binary mode"),
        (b"\x89TRD\r\n\x1a\n\1\0\0\0\0\0\0\0garbage", "damaged"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_that_cannot_be_read(content, message):
    Path("bad").write_bytes(content)
    result = tracectl("summary", "bad", status=1)
    assert message in result.stderr and result.stdout == ""


def test_a_missing_file_and_an_empty_directory():
    assert "No such file" in tracectl("info", "missing.trd", status=1).stderr
    assert "holds no trace" in tracectl("info", ".", status=1).stderr


def test_a_failed_export_leaves_the_old_file():
    Path("out.json").write_text("precious")
    tracectl("export", "missing.trd", "-o", "out.json", status=1)

    assert Path("out.json").read_text() == "precious" and os.listdir() == ["out.json"]
    assert "--format" in tracectl("export", FIXTURES / "v1.trd", "-o", "out.txt", status=2).stderr


@pytest.mark.usefixtures("daemon")
def test_a_second_daemon_in_one_directory_is_refused():
    command = [BUILD / "bin/tracerd", "--state-dir", "other"]
    result = subprocess.run(command, capture_output=True, text=True, check=False)

    assert result.returncode == 1 and "another daemon is using" in result.stderr
    tracectl("status")


def test_colour_appears_only_on_a_terminal():
    trace = run(C_JOB, "basics")
    primary, secondary = pty.openpty()
    environment = {**os.environ, "TERM": "xterm", "NO_COLOR": ""}
    summary = subprocess.Popen(
        [BUILD / "bin/tracectl", "summary", trace], stdout=secondary, env=environment
    )
    os.close(secondary)
    shown = read_terminal(primary)
    os.close(primary)
    assert summary.wait() == 0 and b"\x1b[1m" in shown
    assert "\x1b" not in tracectl("summary", trace).stdout
