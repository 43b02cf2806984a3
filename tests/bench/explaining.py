"""How long explain takes beside summary, and how well diff tells a change from noise."""

import contextlib
import itertools
import json
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import reading
import rig
from memory import STEPS_PER_MILLION_OPS

PARTS = ("explain", "diff")
BLOCKS = Path(__file__).parents[1] / "e2e/jobs/blocks.py"
WIDTH = 320
GATE = 0.05
SLOWER = {
    "a wider block": (1, 576),
    "a sleep": (0, WIDTH, "sleep"),
    "Python": (0, WIDTH, "python"),
    "a new op": (0, WIDTH, "op"),
    "a larger batch": (0, WIDTH, "batch"),
}


def show_against_summary(label, path, rounds):
    times, peaks = [], []
    for _ in range(rounds):
        events, summary_seconds, _ = reading.summarize(path)
        _, seconds, mib = reading.run_measured(
            rig.BUILD / "bin/tracectl", "explain", path, "--json"
        )
        times.append((seconds, summary_seconds))
        peaks.append(mib)
    ratio, error = rig.median_with_error([ours / theirs for ours, theirs in times])
    ours, theirs = map(statistics.median, zip(*times, strict=True))
    detail = f"{events / 1e6:.1f} M events: {ours:.2f} s / {theirs:.2f} s, {max(peaks):.0f} MiB"
    rig.show(label, f"{ratio:.1f}x ±{error:.1f}", rig.at_most(ratio, 3, "x"), detail)


def measure_explain(directory, workloads, scale):
    print("explain's time / summary's")
    job = sys.executable, "-c", reading.TRACED, workloads, 10 * STEPS_PER_MILLION_OPS
    with rig.daemon():
        rig.tracectl("run", "-o", directory / "cpu.trd", "--", *job)
    show_against_summary("training on the CPU, with stacks", directory / "cpu.trd", scale(7))
    source = reading.write_json(directory / "gpu.json.gz", 1_000_000)
    rig.tracectl("export", source, "-o", directory / "gpu.trd")
    show_against_summary("imported GPU work", directory / "gpu.trd", scale(7))


@contextlib.contextmanager
def busy_loops(count):
    spin = (
        sys.executable,
        "-ISc",
        "import os\nparent = os.getppid()\nwhile os.getppid() == parent: pass",
    )
    loops = [subprocess.Popen(spin) for _ in range(count)]
    try:
        yield
    finally:
        for loop in loops:
            loop.kill()
            loop.wait()


def measure_diff(directory, scale):
    def record(name, *arguments):
        tracing = "run", "--record", "ops,stacks,samples,modules", "-o", directory / name
        with rig.daemon():
            rig.tracectl(*tracing, "--", sys.executable, BLOCKS, 200, *arguments)
        return directory / name

    def diff(*pair):
        return json.loads(rig.tracectl("diff", *pair, "--json"))["kinds"][0]

    def show_alarms(label, pairs):
        results = [diff(*pair) for pair in pairs]
        alarms = sum(abs(result["share"]) > GATE for result in results)
        apart = max(abs(result["after_us"] / result["before_us"] - 1) for result in results)
        unsure = sum(result["inconclusive"] for result in results)
        detail = f"{unsure} inconclusive; their median steps differ by up to {apart:.0%}"
        rig.show(label, f"{alarms} of {len(results)}", rig.at_most(alarms, 0), detail)

    print("diff --fail-above 5%, of a model with four equal blocks")
    same = [record(f"same-{index}.trd", 0, WIDTH) for index in range(scale(10))]
    show_alarms("identical runs said to differ", itertools.combinations(same, 2))
    with busy_loops(2):
        loaded = [record(f"loaded-{index}.trd", 0, WIDTH) for index in range(scale(10))]
    show_alarms("the same, beside two busy loops", itertools.combinations(loaded, 2))
    show_alarms("the same, a quiet run against a loaded one", itertools.product(same, loaded))
    for label, arguments in SLOWER.items():
        slower = record("slower.trd", *arguments)
        results = [diff(each, slower) for each in same]
        failed = sum(result["share"] > GATE for result in results)
        unsure = sum(result["inconclusive"] for result in results)
        target = rig.at_least(failed, round(0.9 * len(same)))
        rig.show(
            f"10% slower by {label}: it fails",
            f"{failed} of {len(same)}",
            target,
            f"{unsure} inconclusive",
        )


def measure(parts, workloads, scale):
    with tempfile.TemporaryDirectory(prefix="tracerd-bench-") as name:
        if "explain" in parts:
            measure_explain(Path(name), workloads, scale)
        if "diff" in parts:
            measure_diff(Path(name), scale)
