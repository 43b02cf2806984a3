"""How long starting and stopping a capture hold the job up."""

import os
import time

import rig
from torch_overhead import count_ops, torch_profiler

EVENTS = 1_000_000


class PauseWatch:
    """Runs steps, and keeps the longest that one of them was blocked, and the longest one's CPU
    time. Time spent waiting for a core is neither: on a small machine tracectl causes much."""

    def __init__(self, step):
        self.step, self.blocked, self.cpu = step, 0, 0

    def __call__(self):
        before = self.clocks()
        self.step()
        wall, cpu, queued = (b - a for a, b in zip(before, self.clocks(), strict=True))
        self.blocked, self.cpu = max(self.blocked, wall - cpu - queued), max(self.cpu, cpu)

    @staticmethod
    def clocks():
        """Read again if it waited for a core between the readings."""
        while True:
            queued, times = time_queued(), (time.perf_counter(), time.thread_time())
            if time_queued() == queued:
                return *times, queued


def time_queued():
    with open("/proc/thread-self/schedstat", "rb") as file:
        return int(file.read().split()[1]) / 1e9


def watched(step, *command):
    watch = PauseWatch(step)
    output = rig.tracectl(*command, meanwhile=watch)
    watch()  # the first steps of a capture meet every name and stack for the first time
    return output.strip(), watch


def measure(name, build, scale):
    step = build()
    steps_to_fill = EVENTS // count_ops(step) + 1
    rounds = []
    for turn in range(scale(20)):
        capture, starting = watched(step, "start", "--pid", os.getpid())
        _, before = watched(step, "status")
        for _ in range(steps_to_fill if turn == 0 else 0):
            step()
        _, after = watched(step, "status")
        _, stopping = watched(step, "stop", capture)
        rig.stop_and_check(capture)
        rounds.append({"start": (starting, before), "stop": (stopping, after)})

    print(f"{name}: the job's longest pause")
    for what in ("start", "stop"):
        pairs = [each[what] for each in rounds]
        blocked, floor = (max(pair[side].blocked for pair in pairs) * 1e3 for side in (0, 1))
        work, error = rig.median_with_error([(ours.cpu - usual.cpu) * 1e3 for ours, usual in pairs])
        pause = blocked + max(work, 0)
        detail = f"blocked {blocked:.2f} (floor {floor:.2f}), extra work {work:.2f} ±{error:.2f}"
        rig.show(f"at {what}", f"{pause:.2f} ms", rig.at_most(pause, 1, " ms"), detail)
    stopping, usual = rounds[0]["stop"]
    pause = (stopping.blocked + max(stopping.cpu - usual.cpu, 0)) * 1e3
    rig.show(
        "at stop after a million events, once", f"{pause:.2f} ms", rig.at_most(pause, 1, " ms")
    )
    if name == "tiny_ops":
        with torch_profiler():
            for _ in range(steps_to_fill):
                step()
            stopping = time.perf_counter()
        rig.show("torch.profiler, likewise", f"{(time.perf_counter() - stopping) * 1e3:,.0f} ms")
