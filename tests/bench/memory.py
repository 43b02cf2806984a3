"""Memory that the agent adds to a job of 16 threads."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import rig

# A line is a number of steps for the threads to share, or "attach".
JOB = """
import runpy, sys, threading
from concurrent.futures import ThreadPoolExecutor
build, count = runpy.run_path(sys.argv[1])["tiny_ops"], 16
steps, together = [build() for _ in range(count)], threading.Barrier(count)

def work(step, times):
    together.wait()
    for _ in range(times):
        step()

with ThreadPoolExecutor(count) as pool:
    for line in sys.stdin:
        if line == "attach\\n":
            import tracerd
        else:
            list(pool.map(work, steps, [int(line) // count] * count))
        print(flush=True)
"""
STEPS_PER_MILLION_OPS = 2200


def resident_mib_after(job, line):
    print(line, file=job.stdin, flush=True)
    if not job.stdout.readline():
        raise RuntimeError("the job failed")
    pages = int(Path(f"/proc/{job.pid}/statm").read_text().split()[1])
    return pages * os.sysconf("SC_PAGESIZE") / 2**20


def measure(workloads, scale):
    print("memory added to the job (tiny_ops on 16 threads, default sources)")
    command = [sys.executable, "-c", JOB, workloads]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with rig.daemon() as daemon, subprocess.Popen(command, **pipes) as job:
        base = resident_mib_after(job, STEPS_PER_MILLION_OPS)

        def show(label, line, has_target=True):
            added = resident_mib_after(job, line) - base
            target = rig.at_most(added, 32, " MiB") if has_target else None
            rig.show(label, f"{added:.1f} MiB", target, f"{added / base:.1%} of {base:.0f} MiB")

        show("idle", "attach")
        capture = rig.tracectl("start").strip()
        show("after 1 million events", STEPS_PER_MILLION_OPS)
        millions = scale(10)
        show(f"after {millions} million more", millions * STEPS_PER_MILLION_OPS)
        daemon.send_signal(signal.SIGSTOP)
        try:
            show("with the daemon stalled and the rings full", STEPS_PER_MILLION_OPS, False)
        finally:
            daemon.send_signal(signal.SIGCONT)
        if not json.loads(rig.tracectl("stop", capture, "--json"))["lost"]:
            raise RuntimeError("the rings never filled")
