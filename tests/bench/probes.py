"""What sampling costs the daemon, with all that it reads of the machine."""

import contextlib
import time

import rig

PARTS = ("probes",)
PROCESSES = 8
# Its stack and its state keep changing, so the sampler can skip none of its reads.
JOB = """
import time, tracerd
def work(depth):
    if depth:
        return work(depth - 1)
    end = time.perf_counter() + 0.002
    while time.perf_counter() < end:
        pass
while True:
    work(20)
    time.sleep(0.008)
    time.sleep(0.008)
    tracerd.step()
"""


def percent_of_a_core(daemon, seconds):
    began, cpu = time.perf_counter(), rig.cpu_seconds(daemon.pid)
    time.sleep(seconds)
    return 100 * (rig.cpu_seconds(daemon.pid) - cpu) / (time.perf_counter() - began)


def measure(parts, scale):
    if "probes" not in parts:
        return
    print(f"the daemon's share of a core, with {PROCESSES} processes")
    for label, flags, sources in [
        ("a capture without samples, the floor", (), "spans"),
        ("a capture with samples at 100 Hz", (), "samples"),
        ("the flight recorder", ("--flight-recorder",), None),
    ]:
        with rig.daemon(flags=flags) as daemon, contextlib.ExitStack() as stack:
            for _ in range(PROCESSES):
                stack.enter_context(rig.python("-c", JOB))
            rig.wait_for_processes(PROCESSES)
            if sources:
                rig.tracectl("start", "--record", sources)
            rig.show(label, f"{percent_of_a_core(daemon, scale(10)):.1f}%")
