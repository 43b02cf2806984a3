"""Runs the built programs, and reads what they write."""

import errno
import importlib.metadata
import json
import os
import shutil
import subprocess
import sys
import textwrap
import time
from decimal import Decimal
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("TRACERD_BUILD_DIR", ROOT / "build/release"))
C_JOB = BUILD / "tests/c_api_job"
FIXTURES = ROOT / "tests/fixtures"
JOBS = ROOT / "tests/e2e/jobs"
WORKLOADS = ROOT / "tests/bench/workloads.py"
RECORDINGS = Path(os.environ.get("TRACERD_RECORDINGS", ROOT.parent / "shared/traces"))
RELEASED = Path(os.environ.get("TRACERD_RELEASED", RECORDINGS.parent / "released"))
PYTHON = sys.executable
# The default sources, but for the one that adds events of its own.
UNSAMPLED = ("--record", "ops,stacks,gpu")
TORCH = tuple(map(int, importlib.metadata.version("torch").split(".")[:2]))
PATIENCE_S = int(os.environ.get("TRACERD_PATIENCE_S", "180"))


def tracectl(*arguments, status=0, env=None, via=(), prefix=BUILD, **options):
    result = subprocess.run(
        [*via, prefix / "bin/tracectl", *map(str, arguments)],
        capture_output=True,
        text=True,
        timeout=PATIENCE_S,
        check=False,
        env={**os.environ, **(env or {})},
        **options,
    )
    assert result.returncode == status, result.stdout + result.stderr
    return result


def report(*arguments, **options):
    return json.loads(tracectl(*arguments, "--json", **options).stdout)


def run(*command, flags=(), **options):
    """Trace a command, and return the trace's path."""
    tracectl("run", *flags, "-o", "t.trd", "--", *command, **options)
    return Path("t.trd")


def job(source, preamble="import torch\n"):
    """The command that runs this source."""
    path = Path("job.py").resolve()
    path.write_text(preamble + textwrap.dedent(source))
    return PYTHON, path


def run_once(script, directory, *arguments):
    """Runs a job that records its own traces, for several tests to read."""
    environment = {**os.environ, "TRACERD_RUNTIME_DIR": str(directory / "no-daemon")}
    command = [PYTHON, JOBS / script, *arguments]
    subprocess.run(command, cwd=directory, env=environment, check=True, timeout=3 * PATIENCE_S)
    return directory


def rows(trace, by="op"):
    return {row["name"]: row for row in report("summary", trace, "--by", by)["rows"]}


def counts(trace):
    return {name: row["count"] for name, row in rows(trace).items()}


def info(trace):
    (only,) = report("info", trace)["traces"]
    return only


def read_events(path):
    """Times are Decimals: at 10^12 microseconds a float cannot tell nanoseconds apart."""
    text = Path(path).read_bytes()
    found = json.loads(text)["traceEvents"]
    for event, exact in zip(
        found, json.loads(text, parse_float=Decimal)["traceEvents"], strict=True
    ):
        event.update({key: exact[key] for key in ("ts", "dur") if key in exact})
    return found


def events(trace, category=None):
    tracectl("export", trace, "-o", "exported.json")
    return [event for event in read_events("exported.json") if category in (None, event.get("cat"))]


def wait_until(condition):
    began = time.monotonic()
    while not (result := condition()):
        waited = time.monotonic() - began
        assert waited < PATIENCE_S, "the condition never came true"
        # Asking often starts a program, which must not starve what is waited for.
        time.sleep(min(max(waited / 10, 0.01), 0.1))
    return result


def read_terminal(primary):
    """All that is written to a terminal, until its other end is closed everywhere."""
    pieces = []
    try:
        while piece := os.read(primary, 65536):
            pieces.append(piece)
    except OSError as error:
        if error.errno != errno.EIO:
            raise
    return b"".join(pieces)


def attached_pids():
    return {process["pid"] for process in report("ps")["processes"]}


def start(*flags, **options):
    """Tests count a capture's events, and wait for its first, so it has samples only if asked."""
    if not any(str(flag).startswith(("--record", "--sample-rate")) for flag in flags):
        flags = (*UNSAMPLED, *flags)
    return tracectl("start", *flags, **options).stdout.strip()


def stop(capture, path="t.trd"):
    tracectl("stop", capture, "-o", path)
    return Path(path)


def listed(capture):
    return next(each for each in report("list")["captures"] if each["id"] == capture)


def wait_until_finished(capture):
    wait_until(lambda: listed(capture)["state"] == "finished")
    return listed(capture)


def snapshots(trigger=None):
    captures = report("list")["captures"]
    return [each for each in captures if each["trigger"] and trigger in (None, each["trigger"])]


def fetch(capture):
    tracectl("get", capture["id"], "-o", path := Path(f"{capture['id']}.trd"))
    return path


def so_far(capture):
    """A copy of what the test's daemon has written of a capture that is still running."""
    (stored,) = Path("state").rglob(f"{capture}.trd")
    return Path(shutil.copy(stored, "so-far.trd"))


def line_of(path, marker):
    """The name of the row for the line of that file which ends with `# marker`."""
    lines = Path(path).read_text().splitlines()
    (number,) = (n for n, line in enumerate(lines, 1) if line.endswith(f"# {marker}"))
    return f"{path}:{number}"


def expected_values():
    """The recordings and their reference values, as pytest parameters."""
    path = RECORDINGS / "expected.json"
    if not path.exists():
        reason = f"there are no GPU recordings in {RECORDINGS}; set TRACERD_RECORDINGS"
        return [pytest.param(None, None, marks=pytest.mark.skip(reason=reason))]
    values = json.loads(path.read_text())
    return [pytest.param(RECORDINGS / n, v, id=n) for n, v in values.items() if n != "_method"]


def assert_matches_reference(trace, expected):
    def near(microseconds):
        return pytest.approx(microseconds, abs=0.001, rel=0)

    def top(found, key):
        ranked = sorted((r for r in found if r[key] > 0), key=lambda r: (-r[key], r["name"]))
        return [(row["name"], row[key]) for row in ranked[:3]]

    def wanted(key):
        return [(row["name"], near(row["total_us"])) for row in expected[key]]

    summary = report("summary", trace)
    assert summary["lost"] == 0
    for ours, theirs in [("ops", "cpu_ops"), ("calls", "runtime_calls")]:
        assert summary["counts"][ours] == expected[theirs]
    for kind in ("kernels", "memcpys", "memsets"):
        assert summary["counts"][kind] == expected[kind]
    device = summary["device"]
    assert device["events"] == expected["kernels"] + expected["memcpys"] + expected["memsets"]
    assert device["with_launch"] == expected["device_events_with_launch"]
    assert device["with_op"] == expected["device_events_with_op"]
    assert device["kernel_us"] == near(expected["kernel_time_us"])
    assert top(summary["rows"], "device_us") == wanted("top_ops_by_device_time")
    kernels = [row for row in rows(trace, "kernel").values() if row["kind"] == "kernel"]
    assert top(kernels, "total_us") == wanted("top_kernels")


class Job(subprocess.Popen):
    """A process that a test talks to in lines."""

    def __init__(self, *command, env=None, **options):
        super().__init__(
            list(map(str, command)),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            env={**os.environ, **(env or {})},
            **options,
        )

    def read(self):
        line = self.stdout.readline()
        assert line, f"the job ended with {self.wait()}"
        return line.rstrip("\n")

    def ask(self, line):
        print(line, file=self.stdin, flush=True)
        return self.read()

    def finish(self):
        """Close its stdin, and return the rest of its stdout and its stderr."""
        output = self.communicate(timeout=PATIENCE_S)
        assert self.returncode == 0, output
        return output
