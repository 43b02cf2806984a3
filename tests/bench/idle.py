"""What the agent costs a job that nothing records."""

import os
import subprocess
import sys

import callgrind
import rig

PARTS = ("idle", "import")

COUNTED = """
import ctypes, gc, runpy, sys
from tracerd import _agent
marks, workloads = ctypes.PyDLL(sys.argv[1]), runpy.run_path(sys.argv[2])["WORKLOADS"]
from tracerd import _steps
assert _agent.connect(), "the agent is not attached"
for name, steps in (("decode", 64), ("tiny_ops", 40)):
    step = workloads[name]()
    for _ in range(128):
        step()
    gc.collect()
    gc.disable()
    marks.BeginCounting()
    for turn in range(2):
        for arm, prepare in (("without", _steps.unwatch), ("with", _steps.watch)):
            prepare()
            _agent.ignore_module_steps(0)  # as once the first optimizer steps are over
            marks.ResetCount()
            for _ in range(steps):
                step()
            marks.WriteCount(f"{name} {arm} {turn}".encode())
"""
IMPORT = "import time; t = time.perf_counter(); import {}; print(time.perf_counter() - t)"


def measure_idle(workloads):
    """Counted, as timed runs cannot tell 0.2% from nothing."""
    command = [sys.executable, "-c", COUNTED, rig.BUILD / "tests/libcallgrind_marks.so", workloads]
    with rig.daemon():
        dumps = callgrind.count(command, "--instr-atstart=no", env={**os.environ, "TRACERD": "1"})
    print("idle agent: instructions over those of the same steps without it")
    for name in ("tiny_ops", "decode"):
        ours, floor = (
            min(dumps[f"{name} {arm} {turn}"]["Ir"] for turn in range(2))
            for arm in ("with", "without")
        )
        rig.show(name, f"{ours / floor:.4f}x", rig.at_most(ours / floor, 1.002, "x"))


def measure_import(scale):
    def milliseconds(module):
        environment = {k: v for k, v in os.environ.items() if k != "PYTHONDONTWRITEBYTECODE"}
        command = [sys.executable, "-c", IMPORT.format(module)]
        return float(subprocess.check_output(command, env=environment)) * 1e3

    with rig.daemon():
        rounds = [(milliseconds("tracerd"), milliseconds("ctypes")) for _ in range(scale(30))]
    (ours, error), (floor, _) = map(rig.median_with_error, zip(*rounds, strict=True))
    print("attaching")
    detail = f"{ours / floor:.1f}x the {floor:.1f} ms of ctypes, which it needs"
    rig.show("import tracerd", f"{ours:.1f} ms ±{error:.1f}", rig.at_most(ours, 10, " ms"), detail)


def measure(parts, workloads, scale):
    if "idle" in parts:
        measure_idle(workloads)
    if "import" in parts:
        measure_import(scale)
