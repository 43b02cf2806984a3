"""How long explain takes beside summary, and how well diff tells a change from noise."""

import itertools
import json
import statistics
import sys
import tempfile
from pathlib import Path

import reading
import rig
from memory import STEPS_PER_MILLION_OPS

PARTS = ("explain", "diff")
BLOCKS = Path(__file__).parents[1] / "e2e/jobs/blocks.py"
WIDTH = 320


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
    rig.show(label, f"{ratio:.1f}x ±{error:.1f}", rig.at_most(ratio, 5, "x"), detail)


def measure_explain(directory, workloads, scale):
    print("explain's time / summary's")
    job = sys.executable, "-c", reading.TRACED, workloads, 10 * STEPS_PER_MILLION_OPS
    with rig.daemon():
        rig.tracectl("run", "-o", directory / "cpu.trd", "--", *job)
    show_against_summary("training on the CPU, with stacks", directory / "cpu.trd", scale(7))
    source = reading.write_json(directory / "gpu.json.gz", 1_000_000)
    rig.tracectl("export", source, "-o", directory / "gpu.trd")
    show_against_summary("imported GPU work", directory / "gpu.trd", scale(7))


def measure_diff(directory, scale):
    def record(name, block, width):
        job = sys.executable, BLOCKS, 200, block, width
        with rig.daemon():
            rig.tracectl(
                "run", "--record", "ops,stacks,modules", "-o", directory / name, "--", *job
            )
        return directory / name

    def diff(*pair):
        return json.loads(rig.tracectl("diff", *pair, "--json"))["kinds"][0]

    print("diff of a model with four equal blocks")
    same = [record(f"same-{index}.trd", 0, WIDTH) for index in range(scale(10))]
    results = [diff(*pair) for pair in itertools.combinations(same, 2)]
    alarms = sum(result["change_us"] != 0 for result in results)
    apart = max(abs(result["after_us"] / result["before_us"] - 1) for result in results)
    detail = f"their median steps differ by up to {apart:.0%}"
    rig.show(
        "identical runs said to differ",
        f"{alarms} of {len(results)}",
        rig.at_most(alarms, 0),
        detail,
    )
    for label, width in [("the step", 576), ("one block", 352)]:
        found = []
        for block in (1, 2):
            wider = record("wider.trd", block, width)
            modules = (f"{diff(each, wider)['module']}." for each in same)
            found += [module.startswith(f"blocks.{block}.") for module in modules]
        rig.show(f"the block is named, with {label} 10% larger", f"{sum(found)} of {len(found)}")


def measure(parts, workloads, scale):
    with tempfile.TemporaryDirectory(prefix="tracerd-bench-") as name:
        if "explain" in parts:
            measure_explain(Path(name), workloads, scale)
        if "diff" in parts:
            measure_diff(Path(name), scale)
