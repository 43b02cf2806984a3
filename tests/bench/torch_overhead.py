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

import rig
from tracerd import _steps

# The most time that an arm may add, as a share of what its peer adds, on tiny_ops and on decode.
SHARES = [
    ("empty callback", "torch.profiler", None, None),
    ("ops", "torch.profiler", 0.65, 0.55),
    ("empty callback with inputs", "record_shapes", None, None),
    ("shapes", "record_shapes", 0.5, 0.5),
    ("empty callback", "with_stack", None, None),
    ("default", "with_stack", 0.35, 0.35),
    ("ops,modules", "with_stack", None, None),
    ("ops,python", "with_stack", 0.5, 0.5),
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
def torch_profiler(**options):
    with without_agent(), profile(activities=[ProfilerActivity.CPU], **options):
        yield


@contextlib.contextmanager
def capture(record, step):
    capture_id = rig.start("--record", record, meanwhile=step)
    yield
    rig.stop_and_check(capture_id, meanwhile=step)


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
        "torch.profiler": torch_profiler,
        "ExecutionTraceObserver": execution_trace_observer,
        "default": lambda: capture("ops,stacks,gpu", step),
    }
    for option in ("record_shapes", "with_stack", "profile_memory"):
        arms[option] = lambda option=option: torch_profiler(**{option: True})
    for record in ("ops", "shapes", "ops,modules", "ops,python", "memory", "graph"):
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

    pairs = {name: [] for name in arms}
    generator = random.Random(0)
    for _ in range(rounds):
        for name in generator.sample(list(arms), len(arms)):
            order = generator.choice([1, -1])
            pairs[name].append(
                [block(arm) for arm in [arms[name], without_agent][::order]][::order]
            )
    return pairs


def slowdown(pairs):
    return rig.median_with_error([traced / untraced for traced, untraced in pairs])


def measure_workload(name, build, scale):
    step = build()
    seconds_per_step(step, 20)
    steps = max(1, round(BLOCK_S / seconds_per_step(step, 20)))
    is_slow = steps == 1
    # Otherwise a full collection of torch's own objects lands in some arm's block.
    gc.collect()
    gc.freeze()
    idle_arms = {"no tracing, against itself": without_agent, "idle agent": contextlib.nullcontext}
    pairs = interleave(idle_arms, step, scale(150 if is_slow else 1500), max(1, steps // 2))
    pairs |= interleave(tracing_arms(step), step, scale(20 if is_slow else 200), steps)
    gc.unfreeze()

    untraced = [untraced for arm in tracing_arms(step) for _, untraced in pairs[arm]]
    print(f"{name}: {statistics.median(untraced) * 1e6:,.0f} us a step untraced")
    slowdowns = {arm: slowdown(pairs[arm]) for arm in pairs}
    for arm, (ratio, error) in slowdowns.items():
        target = rig.at_most(ratio, 1.01, "x") if arm == "idle agent" else None
        rig.show(arm, f"{ratio:.3f}x ±{error:.3f}", target)
    for arm, peer, *limits in SHARES:
        if arm not in slowdowns:
            continue
        limit = dict(zip(("tiny_ops", "decode"), limits, strict=True)).get(name)
        (ours, our_error), (theirs, their_error) = slowdowns[arm], slowdowns[peer]
        share = (ours - 1) / (theirs - 1)
        error = math.hypot(our_error, share * their_error) / abs(theirs - 1)
        best, peer_best = (
            min(traced for traced, _ in pairs[a]) - min(untraced) for a in (arm, peer)
        )
        target = limit and rig.at_most(share, limit)
        rig.show(
            f"time added: {arm} / {peer}",
            f"{share:.2f} ±{error:.2f}",
            target,
            f"by minima {best / peer_best:.2f}",
        )


def longest_step_during(step, *command):
    times = []
    rig.tracectl(*command, meanwhile=lambda: times.append(seconds_per_step(step, 1)))
    return max(times)


def run_ops(step, ops_per_step, ops):
    seconds_per_step(step, ops // ops_per_step + 1)


def count_ops(step):
    capture_id = rig.start("--record", "ops")
    step()
    return rig.stop_and_check(capture_id)["events"]


def measure_stop(build, scale):
    step = build()
    ops_per_step = count_ops(step)
    pauses, floors = [], []
    for _ in range(scale(5)):
        capture_id = rig.start()
        run_ops(step, ops_per_step, 1_000_000)
        pauses.append(longest_step_during(step, "stop", capture_id))
        floors.append(longest_step_during(step, "status"))
        rig.stop_and_check(capture_id)
    with torch_profiler():
        run_ops(step, ops_per_step, 1_000_000)
        stopping = time.perf_counter()
    peer = time.perf_counter() - stopping

    print("stopping after a million events (tiny_ops)")
    worst = max(pauses) * 1e3
    rig.show(
        "tracerd: longest step",
        f"{worst:.1f} ms",
        rig.at_most(worst, 10, " ms"),
        f"worst of {len(pauses)}",
    )
    rig.show("floor: longest step during `tracectl status`", f"{max(floors) * 1e3:.1f} ms")
    rig.show("torch.profiler: pause", f"{peer * 1e3:,.0f} ms")
