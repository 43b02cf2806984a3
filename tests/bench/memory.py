"""Memory that the agent adds to a job, against the same job without it."""

import contextlib
import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import rig

JOB = """
import runpy, sys
step = runpy.run_path(sys.argv[1])["tiny_ops"]()
for line in sys.stdin:
    for _ in range(int(line)):
        step()
    print(flush=True)
"""
STEPS_PER_MILLION_OPS = 2200


@contextlib.contextmanager
def job(workloads, agent):
    command = [sys.executable, "-c", JOB, workloads]
    environment = {**os.environ, "TRACERD": agent}
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, env=environment
    ) as process:
        yield process


def resident_mib_after(process, steps):
    print(steps, file=process.stdin, flush=True)
    process.stdout.readline()
    pages = int(Path(f"/proc/{process.pid}/statm").read_text().split()[1])
    return pages * os.sysconf("SC_PAGESIZE") / 2**20


def measure(workloads, scale):
    print("memory added to the job (tiny_ops, default sources)")
    with job(workloads, "0") as untraced:
        base = resident_mib_after(untraced, STEPS_PER_MILLION_OPS)

    def show(label, mib):
        rig.show(label, f"{mib - base:.1f} MiB", rig.at_most(mib - base, 64, " MiB"))

    with rig.daemon() as daemon, job(workloads, "1") as traced:
        show("idle", resident_mib_after(traced, 100))
        capture = rig.tracectl("start").strip()
        show("after 1 million events", resident_mib_after(traced, STEPS_PER_MILLION_OPS))
        millions = scale(30)
        show(
            f"after {millions} million more",
            resident_mib_after(traced, millions * STEPS_PER_MILLION_OPS),
        )
        daemon.send_signal(signal.SIGSTOP)
        try:
            show(
                "with the daemon stalled and the ring full",
                resident_mib_after(traced, STEPS_PER_MILLION_OPS),
            )
        finally:
            daemon.send_signal(signal.SIGCONT)
        if not json.loads(rig.tracectl("stop", capture, "--json"))["lost"]:
            raise RuntimeError("the ring never filled")
