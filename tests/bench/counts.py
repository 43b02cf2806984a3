"""The instructions that the idle agent and the flight recorder add, which timing cannot resolve."""

import os
import sys
import tempfile

import callgrind
import rig
import twins

PARTS = ("idle", "flight-counts")
JOBS = ("tiny_ops", "decode", "server")

# Inference comes first: once an optimizer exists, module calls are no longer steps. Each arm has a
# daemon of its own, and `detailed` has the sources that the recorder's detailed steps have. It
# comes before `outline`, as the recorder's first detailed step does before nearly all of a job.
COUNTED = """
import contextlib, ctypes, gc, os, time
import rig
from tracerd import _agent, _steps
marks = ctypes.PyDLL(sys.argv[2])

@contextlib.contextmanager
def without():
    _steps.unwatch()
    yield
    _steps.watch()

@contextlib.contextmanager
def idle():
    with rig.daemon(runtime_dir=os.environ["TRACERD_RUNTIME_DIR"]):
        assert _agent.connect(), "the agent is not attached"
        yield

@contextlib.contextmanager
def outline():
    flags = ("--slow-factor=0", "--flight-overhead=0")  # callgrind makes every step slow
    with rig.service(*flags, runtime_dir=os.environ["TRACERD_RUNTIME_DIR"]):
        assert _agent.connect(), "the agent is not attached"
        rig.tracectl("stop", rig.start("--record", "spans"))  # the agent has its schedule by then
        yield

@contextlib.contextmanager
def detailed():
    with outline():
        capture = rig.start("--record", "ops,stacks", "--no-views")
        yield
        rig.stop_and_check(capture)

for name in ("decode", "server", "tiny_ops"):
    run = build(name)
    run(16)
    gc.collect()
    gc.disable()
    marks.BeginCounting()
    for label in sys.argv[3:]:
        with globals()[label]():
            _agent.ignore_module_steps(0)  # as once the first optimizer steps are over
            for turn in range(2):
                marks.ResetCount()
                run(16 if name == "tiny_ops" else 64)
                marks.WriteCount(f"{name} {label} {turn}".encode())
"""


def count(workloads, arms):
    """By job and arm: its instructions over those of the same steps without the agent."""
    marks = rig.BUILD / "tests/libcallgrind_marks.so"
    command = [sys.executable, "-c", twins.BUILDER + COUNTED, workloads, marks, "without", *arms]
    with tempfile.TemporaryDirectory(prefix="tracerd-bench-") as directory:
        env = {"TRACERD": "1", "TRACERD_RUNTIME_DIR": directory}
        env["PYTHONPATH"] = os.path.dirname(__file__)
        dumps = callgrind.count(command, "--instr-atstart=no", env={**os.environ, **env})

    def least(name, arm):
        return min(dumps[f"{name} {arm} {turn}"]["Ir"] for turn in range(2))

    return {(name, arm): least(name, arm) / least(name, "without") for name in JOBS for arm in arms}


def measure(parts, workloads):
    arms = ["idle"] * ("idle" in parts) + ["detailed", "outline"] * ("flight-counts" in parts)
    ratios = count(workloads, arms) if arms else {}
    if "idle" in parts:
        print("idle agent: instructions over those of the same steps without it")
        for name in JOBS:
            ratio = ratios[name, "idle"]
            rig.show(name, f"{ratio:.4f}x", rig.at_most(ratio, 1.002, "x"))
    if "flight-counts" in parts:
        print("the flight recorder: instructions over those of the same steps without the agent")
        for name in JOBS:
            outline, detailed = ratios[name, "outline"], ratios[name, "detailed"]
            # Callgrind slows the job, so the recorder cannot choose its detailed steps as it would.
            # At most one step a second is detailed, and these take about a millisecond.
            ratio = 0.998 * outline + 0.002 * detailed
            detail = f"{outline:.4f}x, and {detailed:.3f}x in 1 step of 500"
            rig.show(name, f"{ratio:.4f}x", rig.at_most(ratio, 1.01), detail)
