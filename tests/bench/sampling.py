"""What it costs to sample, and how true the samples are."""

import collections
import contextlib
import os
import signal
import subprocess
import time
from pathlib import Path

import rig
import twins

PARTS = ("sampling",)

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


def slowdowns(workloads, scale, samplers, **env):
    """Of `decode` by the wall clock, with their errors. A turn outlasts several samples."""
    with twins.start(workloads, "decode", **env) as pair:
        steps, _ = twins.steps_in(0.1, pair)
        return [twins.compare(pair, steps, scale(12), each)[0] for each in samplers]


def measure(parts, workloads, scale):
    if "sampling" not in parts:
        return
    print("sampling at 100 Hz: time of decode over unsampled")
    samples = collections.Counter()

    @contextlib.contextmanager
    def sampled(worker):
        with rig.daemon(runtime_dir=worker.runtime_dir) as daemon:
            rig.wait_for_processes(1)
            capture = rig.tracectl("start", "--record", "samples").strip()
            yield
            rig.tracectl("stop", capture, "-o", path := daemon.directory / "samples.out")
            (process,) = rig.report("summary", path)["processes"]
            samples.update(good=process["samples"], torn=process["torn_samples"])

    ours, theirs, unpaused = slowdowns(
        workloads,
        scale,
        [
            sampled,
            lambda worker: py_spy(worker.pid, os.devnull),
            lambda worker: py_spy(worker.pid, os.devnull, "--nonblocking"),
        ],
    )
    rig.show("tracerd", "{:.3f} ±{:.3f}".format(*ours), rig.at_most(ours[0], round(theirs[0], 3)))
    rig.show("py-spy", "{:.3f} ±{:.3f}".format(*theirs))
    rig.show("py-spy --nonblocking", "{:.3f} ±{:.3f}".format(*unpaused))
    torn = 100 * samples["torn"] / samples.total()
    rig.show("torn samples", f"{torn:.2f}%", rig.at_most(torn, 2, "%"), f"of {samples.total()}")

    with rig.daemon() as daemon, rig.python("-c", SPLIT) as split:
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
