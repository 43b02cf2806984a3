"""What tracing costs a torch job. Every arm runs in this one process, in shuffled rounds."""

import contextlib
import ctypes
import gc
import random
import statistics
import subprocess
import time

import rig
from torch.profiler import ProfilerActivity, profile

from tracerd import _steps

OPS_TARGETS = {"tiny_ops": 0.65, "decode": 0.55}
BLOCK_S = 0.02


@contextlib.contextmanager
def without_agent():
    """The control thread stays, asleep. Nothing else of the agent is left in torch."""
    _steps.unwatch()
    yield
    _steps.watch()


@contextlib.contextmanager
def empty_callback():
    library = ctypes.CDLL(rig.BUILD / "tests/libempty_callback.so")
    with without_agent():
        library.SetEmptyCallback(True)
        yield
        library.SetEmptyCallback(False)


@contextlib.contextmanager
def torch_profiler(**options):
    with without_agent(), profile(activities=[ProfilerActivity.CPU], **options):
        yield


@contextlib.contextmanager
def capture(record):
    capture_id = rig.start("--record", record)
    yield
    rig.stop_and_check(capture_id)


ARMS = {
    "no tracing": without_agent,
    "empty callback": empty_callback,
    "torch.profiler": torch_profiler,
    "tracerd, ops": lambda: capture("ops"),
    "torch.profiler, with_stack": lambda: torch_profiler(with_stack=True),
    "tracerd, default": lambda: capture("ops,stacks,gpu"),
}


def seconds_per_step(step, count):
    start = time.perf_counter()
    for _ in range(count):
        step()
    return (time.perf_counter() - start) / count


def interleave(arms, step, rounds, steps):
    """For each arm, the mean step time of each round's block. Switching is not timed."""
    times = {name: [] for name in arms}
    generator = random.Random(0)
    for _ in range(rounds):
        for name in generator.sample(list(arms), len(arms)):
            with arms[name]():
                seconds_per_step(step, max(1, steps // 4))
                times[name].append(seconds_per_step(step, steps))
    return times


def paired_ratios(times, arm):
    return [ours / base for ours, base in zip(times[arm], times["no tracing"], strict=True)]


def measure_workload(name, build, scale):
    step = build()
    seconds_per_step(step, 20)
    # Otherwise a full collection of torch's own objects lands in some arm's block.
    gc.collect()
    gc.freeze()
    steps = max(1, round(BLOCK_S / seconds_per_step(step, 5)))
    is_slow = steps == 1

    idle_arms = {"no tracing": without_agent, "idle": contextlib.nullcontext}
    idle = interleave(idle_arms, step, scale(200 if is_slow else 2000), max(1, steps // 10))
    times = interleave(ARMS, step, scale(40 if is_slow else 120), steps)

    print(f"{name}: {statistics.median(times['no tracing']) * 1e6:,.0f} us a step untraced")
    ratio, error = rig.median_with_error(paired_ratios(idle, "idle"))
    rig.show("idle agent", f"{ratio:.3f}x ±{error:.3f}", rig.at_most(ratio, 1.01, "x"))
    ratios = {arm: rig.median_with_error(paired_ratios(times, arm)) for arm in list(ARMS)[1:]}
    for arm, (ratio, error) in ratios.items():
        rig.show(arm, f"{ratio:.3f}x ±{error:.3f}")
    for label, arm, peer, limit in [
        ("time added: empty callback / torch.profiler", "empty callback", "torch.profiler", None),
        ("time added: ops / torch.profiler", "tracerd, ops", "torch.profiler", OPS_TARGETS.get(name)),
        ("time added: default / with_stack", "tracerd, default", "torch.profiler, with_stack", None),
    ]:
        share = (ratios[arm][0] - 1) / (ratios[peer][0] - 1)
        base = min(times["no tracing"])
        by_minima = (min(times[arm]) - base) / (min(times[peer]) - base)
        rig.show(label, f"{share:.2f}", limit and rig.at_most(share, limit), f"by minima {by_minima:.2f}")


def longest_step_while(step, is_busy):
    longest = seconds_per_step(step, 1)
    while is_busy():
        longest = max(longest, seconds_per_step(step, 1))
    return longest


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
        for results, arguments in [(pauses, ["stop", capture_id]), (floors, ["status"])]:
            client = subprocess.Popen([rig.BUILD / "bin/tracectl", *arguments], stdout=subprocess.DEVNULL)
            results.append(longest_step_while(step, lambda client=client: client.poll() is None))
        rig.stop_and_check(capture_id)
    with torch_profiler():
        run_ops(step, ops_per_step, 1_000_000)
        stopping = time.perf_counter()
    peer = time.perf_counter() - stopping

    print("stopping after a million events (tiny_ops)")
    worst = max(pauses) * 1e3
    rig.show("tracerd: longest step", f"{worst:.1f} ms", rig.at_most(worst, 10, " ms"), f"worst of {len(pauses)}")
    rig.show("floor: longest step during `tracectl status`", f"{max(floors) * 1e3:.1f} ms")
    rig.show("torch.profiler: pause", f"{peer * 1e3:,.0f} ms")
