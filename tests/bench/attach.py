"""What attaching costs a job that has no agent."""

import contextlib
import json
import os
import re
import signal
import subprocess
import tempfile
import time
from pathlib import Path
from statistics import median

import rig
import sampling

PARTS = ("attach",)

# It says when the agent's import began, and each time that it was held up for over 0.3 ms. Waiting
# for a core is left out.
JOB = """
import json, os, select, sys, time, torch
torch.set_num_threads(1)
x, gaps, importing = torch.ones(8), [], []
def notice(event, arguments):
    if event == "import" and arguments[0].startswith("tracerd"):
        importing.append(time.monotonic())
sys.addaudithook(notice)
print(flush=True)
schedstat = os.open("/proc/thread-self/schedstat", os.O_RDONLY)
def read():
    return time.monotonic(), int(os.pread(schedstat, 100, 0).split()[1]) / 1e9
last, queued = read()
while not select.select([0], [], [], 0)[0]:
    x.neg_()
    now, total = read()
    if now - last - (total - queued) > 0.0003:
        gaps.append((last, now - (total - queued)))
    last, queued = now, total
print(json.dumps([importing[0], gaps]), flush=True)
"""


@contextlib.contextmanager
def attached(pid, path, *flags):
    """It is entered once the recording has begun."""
    command = [rig.BUILD / "bin/tracectl", "attach", str(pid), "-o", path, *flags]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as client:
        if not re.search("recording 1 process", said := client.stderr.readline()):
            client.kill()
            raise rig.UnfairCaptureError(said)
        yield
        client.send_signal(signal.SIGINT)
        client.communicate()


def unprepared(*arguments):
    return rig.python(*arguments, TRACERD="")


def measure_loading(trace, scale):
    def attach_once():
        with unprepared("-c", JOB) as job:
            job.stdout.readline()
            began = time.monotonic()
            with attached(job.pid, trace):
                recording = time.monotonic()
                print(file=job.stdin, flush=True)
                importing, gaps = json.loads(job.stdout.readline())

        def paused(start, end):
            return 1e3 * sum(max(min(b, end) - max(a, start), 0) for a, b in gaps)

        return paused(began, importing), paused(importing, recording), recording - began

    before, during, delays = zip(*(attach_once() for _ in range(scale(10))), strict=True)
    for label, values, limit, unit in [
        ("paused before the import", before, 50, "ms"),
        ("paused by the import", during, None, "ms"),
        ("until recording begins", delays, 1, "s"),
    ]:
        rig.show(
            f"{label}, the longest of {len(values)}",
            f"{max(values):.2f} {unit}",
            limit and rig.at_most(max(values), limit, f" {unit}"),
            f"median {median(values):.2f} {unit}",
        )


def measure_sampling(trace, workloads, scale):
    def sampled(worker):
        return attached(worker.pid, trace, "--record", "samples")

    samplers = [sampled, lambda worker: sampling.py_spy(worker.pid, os.devnull)]
    ours, theirs = sampling.slowdowns(workloads, scale, samplers, TRACERD="")
    rig.show(
        "decode's time over unsampled",
        "{:.3f} ±{:.3f}".format(*ours),
        rig.at_most(ours[0], round(theirs[0], 3)),
        "py-spy: {:.3f} ±{:.3f}".format(*theirs),
    )
    own, peer = trace.with_name("own.folded"), trace.with_name("peer.txt")
    with unprepared("-c", sampling.SPLIT) as split:
        split.stdout.readline()
        with sampled(split), sampling.py_spy(split.pid, peer):
            time.sleep(scale(30))
    rig.tracectl("export", trace, "--weight", "samples", "-o", own)
    ours, theirs = sampling.shares(own), sampling.shares(peer)
    rig.show(
        "shares of a 70/20/10 split",
        "{:.1f}/{:.1f}/{:.1f}".format(*ours),
        rig.at_most(max(abs(a - b) for a, b in zip(ours, theirs, strict=True)), 3, " off"),
        "py-spy: {:.1f}/{:.1f}/{:.1f}".format(*theirs),
    )


def measure(only, workloads, scale):
    if "attach" not in only:
        return
    print("attach: to a busy torch job without an agent")
    with tempfile.TemporaryDirectory(prefix="tracerd-bench-") as directory:
        os.environ["TRACERD_RUNTIME_DIR"] = f"{directory}/no-daemon"
        measure_loading(Path(directory, "t.trd"), scale)
        measure_sampling(Path(directory, "t.trd"), workloads, scale)
