"""What tracing costs a torch job. Every arm runs in this one process, in shuffled rounds."""

import contextlib
import ctypes
import gc
import math
import os
import random
import statistics
import tempfile
import time

from torch.profiler import ExecutionTraceObserver, ProfilerActivity, profile
from viztracer import VizTracer

import rig
from tracerd import _steps

# The most time that an arm may add, as a share of what its peer adds, on tiny_ops and on decode.
SHARES = [
    ("empty callback", "torch.profiler", None, None),
    ("empty dispatcher fallback", "torch.profiler", None, None),
    ("ops", "torch.profiler", 0.55, 0.42),
    ("ops --no-views", "torch.profiler", 0.35, 0.20),
    ("empty callback with inputs", "record_shapes", None, None),
    ("shapes", "record_shapes", 0.5, 0.5),
    ("empty callback", "with_stack", None, None),
    ("default", "with_stack", 0.30, 0.22),
    ("default --no-views", "with_stack", 0.22, 0.12),
    ("ops,modules", "with_stack", None, None),
    ("ops,python", "with_stack", 0.4, 0.4),
    ("ops,python", "VizTracer", 1, 1),
    ("python", "VizTracer", 1, 1),
    ("memory", "profile_memory", 0.6, 0.6),
    ("graph", "ExecutionTraceObserver", 0.15, 0.15),
]
BLOCK_S = 0.006


@contextlib.contextmanager
def without_agent():
    """The control thread stays, asleep. Nothing else of the agent is left in torch."""
    _steps.unwatch()
    yield
    _steps.watch()


@contextlib.contextmanager
def empty_callback(with_inputs=False):
    library = ctypes.CDLL(rig.BUILD / "tests/libempty_callback.so")
    with without_agent():
        library.SetEmptyCallback(True, with_inputs)
        yield
        library.SetEmptyCallback(False, False)


@contextlib.contextmanager
def empty_fallback():
    library = ctypes.CDLL(rig.BUILD / "tests/libempty_callback.so")
    with without_agent():
        library.SetEmptyFallback(True)
        yield
        library.SetEmptyFallback(False)


@contextlib.contextmanager
def viztracer():
    """It records Python and built-in calls, and no operators."""
    tracer = VizTracer(verbose=0, register_global=False)
    with without_agent():
        tracer.start()
        yield
        tracer.stop()


@contextlib.contextmanager
def torch_profiler(**options):
    with without_agent(), profile(activities=[ProfilerActivity.CPU], **options):
        yield


@contextlib.contextmanager
def capture(record, step, *flags):
    capture_id = rig.start("--record", record, *flags, meanwhile=step)
    yield
    # The daemon is slower at a graph than these jobs, and the rings hold only so much of one.
    rig.stop_and_check(capture_id, meanwhile=None if record == "graph" else step)


@contextlib.contextmanager
def execution_trace_observer():
    with without_agent(), tempfile.NamedTemporaryFile(suffix=".json") as file:
        observer = ExecutionTraceObserver().register_callback(file.name)
        observer.start()
        yield
        observer.stop()
        observer.unregister_callback()


def tracing_arms(step):
    """BENCH_ARMS, with semicolons between names, keeps only those and their peers."""
    arms = {
        "empty callback": empty_callback,
        "empty callback with inputs": lambda: empty_callback(with_inputs=True),
        "empty dispatcher fallback": empty_fallback,
        "torch.profiler": torch_profiler,
        "VizTracer": viztracer,
        "ExecutionTraceObserver": execution_trace_observer,
        "default": lambda: capture("ops,stacks,gpu", step),
        "default --no-views": lambda: capture("ops,stacks,gpu", step, "--no-views"),
        "ops --no-views": lambda: capture("ops", step, "--no-views"),
    }
    for option in ("record_shapes", "with_stack", "profile_memory"):
        arms[option] = lambda option=option: torch_profiler(**{option: True})
    for record in ("ops", "shapes", "ops,modules", "python", "ops,python", "memory", "graph"):
        arms[record] = lambda record=record: capture(record, step)
    chosen = os.environ.get("BENCH_ARMS", ";".join(arms)).split(";")
    return {name: arms[name] for pair in SHARES if pair[0] in chosen for name in pair[:2]}


def seconds_per_step(step, count):
    start = time.perf_counter()
    for _ in range(count):
        step()
    return (time.perf_counter() - start) / count


def interleave(arms, step, rounds, steps):
    """For each arm and round, the mean step time with the arm on, and with no tracing right after
    or before. A machine's speed may wander, so only such neighbours are compared."""

    def block(arm):
        with arm():
            seconds_per_step(step, max(1, steps // 3))
            return seconds_per_step(step, steps)

    def pair(name, order, tries=3):
        try:
            return [block(arm) for arm in [arms[name], without_agent][::order]][::order]
        except rig.UnfairCaptureError:
            if tries == 1:
                raise
            print(f"  a round of {name} is repeated, as the daemon fell behind")
            return pair(name, order, tries - 1)

    pairs = {name: [] for name in arms}
    generator = random.Random(0)
    for _ in range(rounds):
        for name in generator.sample(list(arms), len(arms)):
            pairs[name].append(pair(name, generator.choice([1, -1])))
    return pairs


def slowdown(pairs):
    return rig.median_with_error([traced / untraced for traced, untraced in pairs])


def measure_workload(name, build, scale, daemon):
    step = build()
    seconds_per_step(step, 20)
    steps = max(1, round(BLOCK_S / seconds_per_step(step, 20)))
    is_slow = steps == 1
    # Otherwise a full collection of torch's own objects lands in some arm's block.
    gc.collect()
    gc.freeze()
    pairs = interleave(tracing_arms(step), step, scale(20 if is_slow else 200), steps)
    gc.unfreeze()

    untraced = [untraced for arm in pairs.values() for _, untraced in arm]
    print(f"{name}: {statistics.median(untraced) * 1e6:,.0f} us a step untraced")
    slowdowns = {arm: slowdown(pairs[arm]) for arm in pairs}
    for arm, (ratio, error) in slowdowns.items():
        rig.show(arm, f"{ratio:.3f}x ±{error:.3f}")
    added = {arm: min(traced for traced, _ in pairs[arm]) - min(untraced) for arm in pairs}
    show_shares(name, slowdowns, added)
    if {"ops", "empty callback"} <= added.keys():
        show_costs_of_an_op(step, added, slowdowns, statistics.median(untraced), daemon)


def show_shares(workload, slowdowns, added):
    for arm, peer, *limits in SHARES:
        if not {arm, peer} <= added.keys():
            continue
        limit = dict(zip(("tiny_ops", "decode"), limits, strict=True)).get(workload)
        (ours, our_error), (theirs, their_error) = slowdowns[arm], slowdowns[peer]
        typical = (ours - 1) / (theirs - 1)
        error = math.hypot(our_error, typical * their_error) / abs(theirs - 1)
        share = added[arm] / added[peer]
        rig.show(
            f"time added: {arm} / {peer}",
            f"{share:.2f}",
            limit and rig.at_most(share, limit),
            f"by medians {typical:.2f} ±{error:.2f}",
        )


def show_costs_of_an_op(step, added, slowdowns, usual_step, daemon):
    ops_per_step = count_ops(step)
    floor = added["empty callback"] / ops_per_step * 1e9
    rig.show("an op, with the empty callback", f"{floor:.0f} ns")
    for arm, limit in (("ops", 40), ("default", 60)):
        if arm not in added:
            continue
        above = added[arm] / ops_per_step * 1e9 - floor
        (ours, our_error), (theirs, their_error) = slowdowns[arm], slowdowns["empty callback"]
        typical, error = (
            each * usual_step / ops_per_step * 1e9
            for each in (ours - theirs, math.hypot(our_error, their_error))
        )
        detail = f"by medians {typical:.0f} ±{error:.0f} ns"
        verdict = rig.at_most(above, limit, " ns")
        rig.show(f"an op, above that: {arm}", f"{above:.0f} ns", verdict, detail)
    capture_id, before = rig.start("--record", "ops"), rig.cpu_seconds(daemon.pid)
    began = time.perf_counter()
    while time.perf_counter() - began < 3:
        step()
    result = rig.stop_and_check(capture_id)
    cpu = rig.cpu_seconds(daemon.pid) - before
    rig.show(
        "the daemon's CPU time",
        f"{cpu / result['events'] * 1e9:.0f} ns an op",
        detail=f"{cpu / 3:.1%} of a core",
    )
    size = result["bytes"] / result["events"]
    rig.show("stored size", f"{size:.1f} bytes an op", rig.at_most(size, 6))


def count_ops(step):
    capture_id = rig.start("--record", "ops")
    step()
    return rig.stop_and_check(capture_id)["events"]
