"""What it costs to sample, and the daemon's use of the machine over a long flight recording."""

import collections
import contextlib
import json
import math
import os
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import rig

PARTS = ("sampling",)
LONG_PARTS = ("soak",)
HEALTHY = Path(__file__).parents[1] / "e2e/jobs/healthy.py"
SLICE_S = 0.1

WORKER = """
import os, runpy, sys, time
step = runpy.run_path(sys.argv[1])[sys.argv[2]]()
os.sched_setaffinity(0, [max(os.sched_getaffinity(0))])
for line in sys.stdin:
    began = time.perf_counter()
    for _ in range(int(line)):
        step()
    print(time.perf_counter() - began, flush=True)
"""
SPLIT = """
import sys, time
def spin(seconds):
    end = time.perf_counter() + seconds
    while time.perf_counter() < end:
        pass
def most(): spin(0.007)
def some(): spin(0.002)
def little(): spin(0.001)
print(flush=True)
while True:
    most(), some(), little()
"""
PACED = """
import runpy, sys, time
step = runpy.run_path(sys.argv[1])["tiny_ops"]()
while True:
    step()
    time.sleep(0.05)
"""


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


def seconds_for(worker, steps):
    print(steps, file=worker.stdin, flush=True)
    return float(worker.stdout.readline())


def report(*arguments):
    return json.loads(rig.tracectl(*arguments, "--json"))


def wait_for_processes(count):
    while len(report("ps")["processes"]) < count:
        time.sleep(0.1)


@contextlib.contextmanager
def twins(workloads, name, **env):
    """Two processes with the same work, each looking for a daemon in a place of its own."""
    with contextlib.ExitStack() as stack:
        pair = []
        for _ in range(2):
            directory = stack.enter_context(tempfile.TemporaryDirectory(prefix="tracerd-bench-"))
            pair.append(
                stack.enter_context(
                    python("-c", WORKER, workloads, name, TRACERD_RUNTIME_DIR=directory, **env)
                )
            )
            pair[-1].runtime_dir = directory
        for worker in pair:
            seconds_for(worker, 20)
        yield pair, max(2, round(SLICE_S * 10 / seconds_for(pair[0], 10)))


def compare(pair, steps, rounds, watching):
    """The watched twin's time over the other's, and half its 95% interval.

    They take turns on one core, and swap parts halfway. Times are added up, so that the rare
    detailed steps count in full.
    """
    halves = []
    for watched, plain in (pair, pair[::-1]):
        with watching(watched):
            logs = []
            for _ in range(rounds):
                times = collections.Counter()
                for worker in (watched, plain, plain, watched):
                    times[worker] += seconds_for(worker, steps)
                logs.append(math.log(times[watched] / times[plain]))
        halves.append((statistics.fmean(logs), statistics.variance(logs) / rounds))
    (first, first_variance), (second, second_variance) = halves
    return math.exp((first + second) / 2), 1.96 * math.sqrt(first_variance + second_variance) / 2


@contextlib.contextmanager
def py_spy(pid, path, *flags):
    command = [
        "py-spy",
        "record",
        "--rate=100",
        "--format=raw",
        "--idle",
        f"--output={path}",
        f"--pid={pid}",
        *flags,
    ]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as spy:
        spy.stdout.readline()
        yield
        spy.send_signal(signal.SIGINT)
        spy.communicate()


def shares(path):
    counts = collections.Counter()
    for line in Path(path).read_text().splitlines():
        for name in ("most", "some", "little"):
            counts[name] += int(line.rsplit(" ", 1)[1]) * (f";{name} (" in line)
    return [100 * count / counts.total() for count in counts.values()]


def measure_sampling(workloads, scale):
    print("sampling at 100 Hz: time of decode over unsampled")
    samples = collections.Counter()

    @contextlib.contextmanager
    def sampled(worker):
        with rig.daemon(runtime_dir=worker.runtime_dir) as daemon:
            wait_for_processes(1)
            capture = rig.tracectl("start", "--record", "samples").strip()
            yield
            rig.tracectl("stop", capture, "-o", path := daemon.directory / "samples.out")
            (process,) = report("summary", path)["processes"]
            samples.update(good=process["samples"], torn=process["torn_samples"])

    with twins(workloads, "decode") as (pair, steps):
        ours, theirs, unpaused = (
            compare(pair, steps, scale(25), watching)
            for watching in (
                sampled,
                lambda w: py_spy(w.pid, os.devnull),
                lambda w: py_spy(w.pid, os.devnull, "--nonblocking"),
            )
        )
    rig.show("tracerd", "{:.3f} ±{:.3f}".format(*ours), rig.at_most(ours[0], round(theirs[0], 3)))
    rig.show("py-spy", "{:.3f} ±{:.3f}".format(*theirs))
    rig.show("py-spy --nonblocking", "{:.3f} ±{:.3f}".format(*unpaused))
    torn = 100 * samples["torn"] / samples.total()
    rig.show("torn samples", f"{torn:.2f}%", rig.at_most(torn, 2, "%"), f"of {samples.total()}")

    with rig.daemon() as daemon, python("-c", SPLIT) as split:
        split.stdout.readline()
        capture = rig.tracectl("start", "--record", "samples").strip()
        with py_spy(split.pid, peer := daemon.directory / "peer.txt"):
            time.sleep(scale(20))
        rig.tracectl("stop", capture, "-o", trace := daemon.directory / "split.out")
        rig.tracectl(
            "export", trace, "--weight", "samples", "-o", own := daemon.directory / "own.folded"
        )
        for name, found in (("tracerd", shares(own)), ("py-spy", shares(peer))):
            worst = max(abs(share - true) for share, true in zip(found, (70, 20, 10), strict=True))
            rig.show(
                f"a 70/20/10 split, by {name}",
                "{:.1f}/{:.1f}/{:.1f}".format(*found),
                rig.at_most(worst, 3, " off"),
            )


def usage_of(pid):
    """CPU seconds, and resident MiB."""
    fields = Path(f"/proc/{pid}/stat").read_text().rsplit(")", 1)[1].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK"), int(
        fields[21]
    ) * os.sysconf("SC_PAGESIZE") / 2**20


def measure_soak(workloads, scale):
    """The history is ten minutes long, so memory should be flat from then on."""
    minutes = scale(30)
    print(f"the daemon, with 8 processes in the flight recorder for {minutes} minutes")
    with contextlib.ExitStack() as stack:
        judge = stack.enter_context(rig.daemon(flags=("--flight-recorder", "--hang-after=5s")))
        healthy = stack.enter_context(python(HEALTHY, 20 * minutes, 15))
        daemon = stack.enter_context(rig.daemon(flags=("--flight-recorder",)))
        for _ in range(8):
            stack.enter_context(python("-c", PACED, workloads))
        while [each["steps"] > 0 for each in report("ps")["processes"]] != [True] * 8:
            time.sleep(1)
        usages = [usage_of(daemon.pid)]
        for _ in range(minutes):
            time.sleep(60)
            usages.append(usage_of(daemon.pid))
        cpu = 100 * (usages[-1][0] - usages[0][0]) / (60 * minutes)
        rig.show("CPU", f"{cpu:.2f}% of a core", rig.at_most(cpu, 2, "%"))
        marks = (minutes // 6, minutes // 2, 3 * minutes // 4, minutes)
        growth = usages[-1][1] / usages[minutes // 2][1]
        rig.show(
            f"MiB after {marks} minutes",
            " ".join(f"{usages[m][1]:.1f}" for m in marks),
            rig.at_most(growth, 1.05, "x"),
        )
        began = time.perf_counter()
        saved = report("snapshot")
        seconds = time.perf_counter() - began
        rig.show(
            "a snapshot of all",
            f"{seconds:.2f} s",
            rig.at_most(seconds, 1, " s"),
            f"{saved['events']} events",
        )

        os.environ["TRACERD_RUNTIME_DIR"] = str(judge.directory)
        if healthy.wait() != 0:
            raise RuntimeError("the healthy job failed")
        triggers = collections.Counter(each["trigger"] for each in report("list")["captures"])
        label = f"false hangs in a healthy job of {minutes // 3} minutes"
        rig.show(
            label,
            triggers["hang"],
            rig.at_most(triggers["hang"], 0),
            f"slow steps saved: {triggers['slow']}",
        )


def measure(parts, workloads, scale):
    if "sampling" in parts:
        measure_sampling(workloads, scale)
    if "soak" in parts:
        measure_soak(workloads, scale)
