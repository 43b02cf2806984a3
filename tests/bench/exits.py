"""How long a job waits for its trace to be saved, when a private daemon has recorded it."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

import rig

PARTS = ("exits",)

WORK = """
import time
def work():
    def call():
        return len("a")
    for _ in range(580_000):
        call()
"""
IN_A_BLOCK = """
import sys, tracerd
for _ in range(int(sys.argv[1])):
    with tracerd.capture("t.trd", record="python"):
        work()
        ended = time.monotonic()
    print(time.monotonic() - ended)
"""


def copy_seconds(path):
    """The floor: what writing the same bytes to disk takes."""
    data, began = path.read_bytes(), time.monotonic()
    with open(path.with_suffix(".copy"), "wb") as file:
        file.write(data)
        os.fsync(file.fileno())
    return time.monotonic() - began


def measure(only, scale):
    if "exits" not in only:
        return
    with tempfile.TemporaryDirectory(prefix="tracerd-bench-") as directory:
        trace = Path(directory, "t.trd")
        environment = {**os.environ, "TRACERD_RUNTIME_DIR": f"{directory}/no-daemon"}

        def output_of(*command):
            options = {"cwd": directory, "env": environment, "capture_output": True, "text": True}
            return subprocess.run(command, check=True, **options).stdout

        def show(what, waits, limit):
            size, floor = trace.stat().st_size / 1e6, copy_seconds(trace)
            detail = f"median {median(waits):.3f} s; writing its {size:.1f} MB takes {floor:.3f} s"
            longest = max(waits)
            rig.show(
                f"{what}, the longest of {len(waits)}",
                f"{longest:.3f} s",
                rig.at_most(longest, limit, " s"),
                detail,
            )

        def leave_run():
            job = (sys.executable, "-c", WORK + "work(); print(time.monotonic())")
            ended = output_of(
                rig.BUILD / "bin/tracectl", "run", "--record=python", "-o", trace, *job
            )
            return time.monotonic() - float(ended)

        print("exits: from the end of the work until the trace is saved")
        waits = output_of(sys.executable, "-c", WORK + IN_A_BLOCK, str(scale(50))).split()
        show("leaving capture()", list(map(float, waits)), 0.1)
        show("leaving run", [leave_run() for _ in range(scale(50))], 0.5)
