"""How fast, and in how little memory, traces are read, against the tools that users have."""

import gzip
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import big_traces
import rig
from memory import STEPS_PER_MILLION_OPS

# Its imports are left out of its time, and our start is not left out of ours.
HTA = """
import sys, time
from hta.trace_analysis import TraceAnalysis
start = time.perf_counter()
TraceAnalysis(trace_dir=sys.argv[1]).get_temporal_breakdown(visualize=False)
print(time.perf_counter() - start)
"""
PROFILED = """
import runpy, sys, time, torch
step = runpy.run_path(sys.argv[1])["tiny_ops"]()
with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profiler:
    for _ in range(int(sys.argv[2])):
        step()
profiler.export_chrome_trace(sys.argv[3])
start = time.perf_counter()
averages = profiler.key_averages()
print(time.perf_counter() - start)
"""
TRACED = """
import runpy, sys
step = runpy.run_path(sys.argv[1])["tiny_ops"]()
for _ in range(int(sys.argv[2])):
    step()
"""
PARTS = ("hta", "key_averages", "summary", "ranks", "growth")


def run_measured(*command):
    """Its output, seconds and peak MiB. time starts it, or it would inherit our own peak."""
    with tempfile.NamedTemporaryFile("r") as peak:
        start = time.perf_counter()
        result = subprocess.run(
            ["time", "-f", "%M", "-o", peak.name, *map(str, command)],
            capture_output=True,
            text=True,
            check=False,
        )
        seconds = time.perf_counter() - start
        if result.returncode != 0:
            raise RuntimeError(result.stderr)
        return result.stdout, seconds, int(peak.read()) / 1024


def summarize(path):
    """Its events, seconds and peak MiB."""
    output, seconds, mib = run_measured(rig.BUILD / "bin/tracectl", "summary", path, "--json")
    return json.loads(output)["events"], seconds, mib


def typical_summary(path, rounds=3):
    return [
        statistics.median(each)
        for each in zip(*(summarize(path) for _ in range(rounds)), strict=True)
    ]


def show_size(label, trd, gzipped):
    ours, theirs = trd.stat().st_size, gzipped.stat().st_size
    detail = f"{ours / 1e6:.1f} MB / {theirs / 1e6:.1f} MB"
    rig.show(label, f"{ours / theirs:.2f}", rig.at_most(ours / theirs, 0.333), detail)


def write_json(path, events):
    path.parent.mkdir(exist_ok=True)
    with gzip.open(path, "wt", compresslevel=6) as file:
        big_traces.write(file, events)
    return path


def measure_against_hta(directory, scale):
    path = write_json(directory / "hta/rank-0.json.gz", 200_000)
    rounds = []
    for _ in range(scale(3)):
        output, _, peer_mib = run_measured(sys.executable, "-c", HTA, path.parent)
        events, seconds, mib = typical_summary(path)
        rounds.append((float(output) / seconds, float(output), seconds, peer_mib, mib))
    ratio, peer_seconds, seconds, peer_mib, mib = map(statistics.median, zip(*rounds, strict=True))
    print(f"summary of gzipped GPU JSON with {events:,} events, and HTA's load and breakdown")
    rig.show(
        "HTA's time / ours",
        f"{ratio:.1f}x",
        rig.at_least(ratio, 20, "x"),
        f"{peer_seconds:.1f} s / {seconds:.2f} s",
    )
    rig.show(
        "our memory / HTA's",
        f"{mib / peer_mib:.3f}",
        rig.at_most(mib / peer_mib, 0.1),
        f"{mib:.0f} MiB / {peer_mib:.0f} MiB",
    )
    rig.tracectl("export", path, "-o", directory / "imported.trd")
    show_size("converted .trd / the gzipped JSON", directory / "imported.trd", path)


def measure_against_key_averages(directory, workloads):
    job, ours, theirs = (
        (workloads, STEPS_PER_MILLION_OPS),
        directory / "t.trd",
        directory / "t.json",
    )
    with rig.daemon():
        rig.tracectl("run", "--record", "ops", "-o", ours, "--", sys.executable, "-c", TRACED, *job)
    before = [summarize(ours) for _ in range(3)]
    peer_seconds = float(run_measured(sys.executable, "-c", PROFILED, *job, theirs)[0])
    events, seconds, _ = map(statistics.median, zip(*before, typical_summary(ours), strict=True))
    peer_events = summarize(theirs)[0]
    if abs(events / peer_events - 1) > 0.02:
        raise RuntimeError(f"the traces differ: {events} and {peer_events} events")
    ratio = peer_seconds / seconds
    print(f"summary of a capture with {events:,.0f} events, and torch.profiler on the same job")
    rig.show(
        "key_averages()'s time / ours",
        f"{ratio:.0f}x",
        rig.at_least(ratio, 200, "x"),
        f"{peer_seconds:.1f} s / {seconds:.3f} s",
    )
    subprocess.run(["gzip", theirs], check=True)
    show_size("captured .trd / its gzipped JSON", ours, directory / "t.json.gz")


def show_growth(label, small, big, rounds):
    """Scaled to exactly ten times the events. Returns the big one's events and MiB."""
    ratios = []
    for _ in range(rounds):
        few, short, small_mib = typical_summary(small)
        many, long, big_mib = summarize(big)
        ratios.append(long / short * 10 * few / many)
    ratio, error = rig.median_with_error(ratios)
    detail = f"{many / 1e6:.1f} M in {long:.1f} s, {big_mib:.0f} MiB; "
    detail += f"{few / 1e6:.1f} M in {short:.2f} s, {small_mib:.0f} MiB"
    rig.show(label, f"{ratio:.1f}x ±{error:.1f}", rig.at_most(ratio, 11, "x"), detail)
    return many, big_mib


def record_spans(path, at_least_events):
    """The producer outruns the daemon, so it takes a few tries to have enough stored."""
    offered = at_least_events
    while True:
        with rig.daemon():
            rig.tracectl(
                "run",
                "--record",
                "ops",
                "-o",
                path,
                "--",
                rig.BUILD / "tests/spans",
                "flood",
                offered,
            )
        stored = json.loads(rig.tracectl("info", path, "--json"))["traces"][0]["events"]
        if stored >= at_least_events:
            return path
        offered = int(offered * 1.1 * at_least_events / stored)


def measure_summary(directory, workloads, scale):
    path, steps = directory / "ops.trd", 10 * STEPS_PER_MILLION_OPS
    with rig.daemon():
        job = (sys.executable, "-c", TRACED, workloads, steps)
        rig.tracectl("run", "--record", "ops", "-o", path, "--", *job)
    info = (rig.BUILD / "bin/tracectl", "info", path)
    rounds = [(summarize(path), run_measured(*info)[1]) for _ in range(scale(15))]
    rate, error = rig.median_with_error([events / s / 1e6 for (events, s, _), _ in rounds])
    floor = statistics.median(seconds for _, seconds in rounds)
    events = rounds[0][0][0]
    print(f"summary of a .trd with {events / 1e6:.0f} million of tiny_ops' operators")
    detail = f"{events / rate / 1e6 / floor:.1f}x the {floor * 1e3:.0f} ms of `info`'s checksums"
    rig.show("events read", f"{rate:.1f} M/s ±{error:.1f}", rig.at_least(rate, 30, " M/s"), detail)


def measure_ranks(directory, scale, count=8):
    first = write_json(directory / "ranks/rank-0.json.gz", 200_000)
    for rank in range(1, count):
        first.with_name(f"rank-{rank}.json.gz").hardlink_to(first)
    cores = os.sched_getaffinity(0)
    command = (rig.BUILD / "bin/tracectl", "summary", first.parent, "--json")
    rounds = [
        (run_measured("taskset", "-c", min(cores), *command)[1], run_measured(*command)[1])
        for _ in range(scale(3))
    ]
    speedup, error = rig.median_with_error([one / all_cores for one, all_cores in rounds])
    print(f"summary of {count} ranks' gzipped JSON")
    detail = f"{statistics.median(seconds for _, seconds in rounds):.1f} s"
    rig.show(f"speed on {len(cores)} cores / on one", f"{speedup:.1f}x ±{error:.1f}", None, detail)


def measure_growth(directory, scale):
    print("summary of ten times the events")
    small, big = (write_json(directory / f"{n}.json.gz", n) for n in (200_000, 2_000_000))
    show_growth("JSON: time", small, big, scale(3))
    small, big = (record_spans(directory / f"{n}.trd", n) for n in (10_000_000, 100_000_000))
    events, mib = show_growth(".trd: time", small, big, scale(3))
    rig.show(
        f"memory for {events / 1e6:.0f} million events",
        f"{mib:.0f} MiB",
        rig.at_most(mib, 1024, " MiB"),
    )


def measure(parts, workloads, scale):
    with tempfile.TemporaryDirectory(prefix="tracerd-bench-") as name:
        if "hta" in parts:
            measure_against_hta(Path(name), scale)
        if "key_averages" in parts:
            measure_against_key_averages(Path(name), workloads)
        if "summary" in parts:
            measure_summary(Path(name), workloads, scale)
        if "ranks" in parts:
            measure_ranks(Path(name), scale)
        if "growth" in parts:
            measure_growth(Path(name), scale)
