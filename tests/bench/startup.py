"""What the import and `tracectl run` add to a job that does nothing."""

import os
import statistics
import subprocess
import sys
import tempfile
import time

import rig

PARTS = ("import", "run")
IMPORT = "import time; t = time.perf_counter(); import {}; print(time.perf_counter() - t)"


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


def measure_run(scale):
    job = (sys.executable, "-c", "pass")

    def milliseconds(*command):
        environment = {k: v for k, v in os.environ.items() if k != "PYTHONDONTWRITEBYTECODE"}
        began = time.perf_counter()
        subprocess.run(command, check=True, capture_output=True, env=environment)
        return (time.perf_counter() - began) * 1e3

    def show(label, directory):
        traced = (rig.BUILD / "bin/tracectl", "run", "-o", f"{directory}/t.out", "--", *job)
        milliseconds(*traced)
        rounds = [(milliseconds(*traced), milliseconds(*job)) for _ in range(scale(30))]
        added, error = rig.median_with_error([ours - plain for ours, plain in rounds])
        floor = statistics.median(plain for _, plain in rounds)
        limit = rig.at_most(added, 100, " ms")
        rig.show(label, f"{added:.0f} ms ±{error:.0f}", limit, f"untraced: {floor:.0f} ms")

    print("`run -- python -c pass`, beyond the untraced run")
    with tempfile.TemporaryDirectory(prefix="tracerd-bench-") as directory:
        os.environ["TRACERD_RUNTIME_DIR"] = f"{directory}/no-daemon"
        show("with a private daemon", directory)
        with rig.daemon():
            show("with the host's daemon", directory)


def measure(parts, scale):
    if "import" in parts:
        measure_import(scale)
    if "run" in parts:
        measure_run(scale)
