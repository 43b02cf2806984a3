"""A daemon for the benchmarks, and the statistics that they share."""

import contextlib
import ctypes
import json
import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

BUILD = Path(__file__).resolve().parents[2] / "build/release"


def tracectl(*arguments, meanwhile=None):
    """`meanwhile` is called until it exits. A job does not wait for tracectl, and one that slept
    here would begin its next block with cold caches."""
    command = [BUILD / "bin/tracectl", *map(str, arguments)]
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
    ) as client:
        while meanwhile and client.poll() is None:
            meanwhile()
        stdout, stderr = client.communicate()
    if client.returncode != 0:
        raise RuntimeError(stderr)
    return stdout


@contextlib.contextmanager
def daemon(*prefix, flags=(), runtime_dir=None):
    """Agents and clients that start inside the block use this daemon."""
    with tempfile.TemporaryDirectory(prefix="tracerd-bench-") as directory:
        os.environ["TRACERD_RUNTIME_DIR"] = runtime_dir or directory
        command = [
            *prefix,
            BUILD / "bin/tracerd",
            "--private",
            "--log-level=warning",
            "--state-dir",
            directory,
            *flags,
        ]
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
            process.stdout.readline()
            process.directory = Path(directory)
            yield process


@contextlib.contextmanager
def service(*flags, runtime_dir):
    """A host's daemon with the flight recorder, which keeps the jobs' history and ships it."""
    with tempfile.TemporaryDirectory(prefix="tracerd-bench-") as directory:
        os.environ["TRACERD_RUNTIME_DIR"] = runtime_dir
        command = [BUILD / "bin/tracerd", "--log-level=error", "--flight-recorder", *flags]
        command += ["--state-dir", f"{directory}/state", "--ship-to", f"{directory}/shipped"]
        with subprocess.Popen(command) as process:
            try:
                status = [BUILD / "bin/tracectl", "status"]
                while subprocess.run(status, capture_output=True, check=False).returncode != 0:
                    if process.poll() is not None:
                        raise RuntimeError("the daemon did not start")
                process.directory = Path(directory)
                yield process
            finally:
                process.terminate()


@contextlib.contextmanager
def python(*arguments, **env):
    command, environment = (
        [sys.executable, *map(str, arguments)],
        {**os.environ, "TRACERD": "1", **env},
    )
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, env=environment
    ) as process:
        try:
            yield process
        finally:
            process.kill()


def report(*arguments):
    return json.loads(tracectl(*arguments, "--json"))


def wait_for_processes(count):
    while len(report("ps")["processes"]) < count:
        time.sleep(0.1)


def start(*flags, meanwhile=None):
    return tracectl("start", "--pid", os.getpid(), *flags, meanwhile=meanwhile).strip()


class UnfairCaptureError(RuntimeError):
    pass


def stop_and_check(capture, meanwhile=None):
    """A capture that recorded nothing, or dropped events, would look cheap."""
    result = json.loads(tracectl("stop", capture, "--json", meanwhile=meanwhile))
    if result["lost"] or not result["events"] or result["notes"].keys() - {"gpu"}:
        raise UnfairCaptureError(f"the capture is not a fair one: {result}")
    return result


def cpu_seconds(pid):
    """Of all its threads, the ended ones too."""
    clock = ctypes.c_int()
    if ctypes.CDLL(None).clock_getcpuclockid(pid, ctypes.byref(clock)) != 0:
        raise ProcessLookupError(pid)
    return time.clock_gettime(clock.value)


def usage_of(pid):
    """CPU seconds, and resident MiB."""
    fields = Path(f"/proc/{pid}/stat").read_text().rsplit(")", 1)[1].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK"), int(
        fields[21]
    ) * os.sysconf("SC_PAGESIZE") / 2**20


def median_with_error(values):
    """The median, and half the width of its 95% bootstrap interval."""
    generator = random.Random(0)
    resampled = sorted(
        statistics.median(generator.choices(values, k=len(values))) for _ in range(400)
    )
    return statistics.median(values), (resampled[389] - resampled[10]) / 2


def show(figure, value, target=None, detail=""):
    print(f"  {figure:<56}{value:>18}  {target or '':<16}{detail}".rstrip(), flush=True)


def at_most(value, limit, unit=""):
    return f"{'ok' if value <= limit else 'MISS'} <= {limit}{unit}"


def at_least(value, limit, unit=""):
    return f"{'ok' if value >= limit else 'MISS'} >= {limit}{unit}"
