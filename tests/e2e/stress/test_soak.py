"""Eight PyTorch jobs, a capture every two seconds, and nothing may grow."""

import itertools
import os
import signal
import statistics
import time

import pytest

from harness import JOBS, PATIENCE_S, PYTHON, WORKLOADS, report, start, stop, tracectl, wait_until
from stress_harness import IS_LONG, attached, open_files, status_of

SECONDS = int(os.environ.get("TRACERD_SOAK_S", "1800"))
RECORDS = ["ops,stacks,gpu", "shapes,memory", "python", "graph,modules", "ops,samples"]
# What may be gained from the second sixth of the run to the last. The first is warm-up.
JOB_SLACK = {"private KiB": 256, "shared KiB": 1024, "descriptors": 0, "threads": 0}
# The daemon's heap has holes, and gRPC's threads come and go.
DAEMON_SLACK = {"private KiB": 4096, "shared KiB": 8 * 1024, "descriptors": 0, "threads": 1}


def measure(process):
    status = status_of(process)
    return status["RssAnon"], status["RssShmem"], len(open_files(process)), status["Threads"]


def early_and_late(samples):
    sixth = len(samples) // 6
    return (statistics.median_low(part) for part in (samples[sixth : 2 * sixth], samples[-sixth:]))


@pytest.mark.skipif(not IS_LONG, reason="it takes half an hour; see ./dev test --stress")
def test_memory_descriptors_and_threads_stay_flat(start_daemon, spawn):
    # Small enough to be full, and so at its steady size, by the end of the warm-up.
    daemon = start_daemon("--flight-recorder", "--flight-memory", "64KiB")
    command = (PYTHON, JOBS / "rough_training.py", WORKLOADS, 0.2)
    jobs = [attached(spawn(*command, env={"TRACERD": "1"})) for _ in range(8)]
    history = {process: [] for process in (daemon, *jobs)}
    began, events = time.monotonic(), 0
    for number, record in zip(range(SECONDS // 2), itertools.cycle(RECORDS)):
        signal.alarm(PATIENCE_S)
        time.sleep(max(0, began + 2 * number - time.monotonic()))
        capture = start("--record", record)
        for job in jobs:
            job.ask("train")
        time.sleep(max(0, began + 2 * number + 1 - time.monotonic()))
        summary = report("summary", stop(capture))
        assert summary["lost"] == 0
        assert [process["events"] > 0 for process in summary["processes"]] == [True] * 8
        events += summary["events"]
        tracectl("rm", capture)
        for process, samples in history.items():
            samples.append(measure(process))

    print(f"\n{number + 1} captures of {events} events in {time.monotonic() - began:.0f} s")
    grown = []
    for process, samples in history.items():
        who, slack = ("daemon", DAEMON_SLACK) if process is daemon else ("job", JOB_SLACK)
        for (what, most), series in zip(slack.items(), zip(*samples, strict=True), strict=True):
            early, late = early_and_late(series)
            print(line := f"{who} {process.pid}, {what}: {early} -> {late}")
            grown += [line] * (late - early > most)
    assert not grown
    for job in jobs:
        job.finish()
    wait_until(lambda: not report("ps")["processes"])
