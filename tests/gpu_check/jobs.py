"""The torch jobs of checks.py. usage: jobs.py NAME DEVICE"""

import contextlib
import json
import os
import signal
import statistics
import subprocess
import sys
import time
from pathlib import Path

import torch
from torch import nn
from torch.profiler import ProfilerActivity, profile

import tracerd

DEVICE = sys.argv[2]
ON_GPU = DEVICE == "cuda"
ACTIVITIES = [ProfilerActivity.CPU, *[ProfilerActivity.CUDA] * ON_GPU]


def synchronize():
    if ON_GPU:
        torch.cuda.synchronize()


def spin(seconds):
    """One kernel that takes about this long."""
    torch.cuda._sleep(int(seconds * 1.5e9))


def say(**facts):
    print(json.dumps(facts), flush=True)


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.up, self.down = nn.Linear(256, 512), nn.Linear(512, 256)

    def forward(self, x):
        hidden = torch.sin(self.up(x)) + 1
        return self.down(hidden).square().mean()


def make_step(wrap=lambda model: model):
    model = Model().to(DEVICE)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    forward, batch = wrap(model), torch.randn(64, 256, device=DEVICE)

    def step(count=1):
        for _ in range(count):
            optimizer.zero_grad()
            forward(batch).backward()
            optimizer.step()
        synchronize()

    step(3)
    return step


def eager():
    """tracerd starts once the context exists; then torch.profiler; then tracerd again."""
    step = make_step()
    with tracerd.capture("eager.trd", "stacks,modules,memory,gpu"):
        step(10)
    with profile(activities=ACTIVITIES) as peer:
        step(10)
    peer.export_chrome_trace("eager-peer.json")
    with tracerd.capture("after-profiler.trd"):
        step(10)
    maps = Path("/proc/self/maps").read_text().split()
    say(cupti=sorted({path for path in maps if "libcupti" in path}))


def beside_profiler():
    step = make_step()
    with tracerd.capture("beside-profiler.trd"):
        step(5)
        with profile(activities=ACTIVITIES) as peer:
            step(5)
    peer.export_chrome_trace("beside-profiler-peer.json")


def compiled():
    step = make_step(
        lambda model: torch.compile(model, backend="inductor" if ON_GPU else "aot_eager")
    )
    with tracerd.capture("compiled.trd"):
        step(10)


def graphs():
    model, batch = Model().cuda(), torch.randn(64, 256, device="cuda")

    def record_graph(while_capturing=lambda: None):
        graph = torch.cuda.CUDAGraph()
        with torch.no_grad(), torch.cuda.graph(graph):
            model(batch)
            while_capturing()
        return graph

    def start_and_stop():
        with tracerd.capture("in-graph-capture.trd"):
            pass

    def replay(graph):
        with tracerd.span("replay"):
            for _ in range(5):
                graph.replay()
        synchronize()

    with torch.no_grad():
        model(batch)
    older = record_graph(start_and_stop)
    with tracerd.capture("older-graph.trd"):
        replay(older)
    with tracerd.capture("graph.trd", "stacks,modules,gpu"):
        replay(record_graph())


def streams():
    first, second = torch.cuda.Stream(), torch.cuda.Stream()
    spin(0.001)
    synchronize()
    with tracerd.capture("streams.trd"):
        for stream in (first, second):
            with torch.cuda.stream(stream):
                spin(0.3)
        second.wait_stream(first)
        synchronize()
        time.sleep(1)  # for NVML's samples
    with tracerd.capture("long-kernel.trd"):
        spin(6)
        stopping = time.perf_counter()
    say(stop_s=time.perf_counter() - stopping, uuid=str(torch.cuda.get_device_properties(0).uuid))
    synchronize()


def cycles():
    def memory():
        host = int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")
        return host, -torch.cuda.mem_get_info()[0] if ON_GPU else 0

    step = make_step()
    for cycle in range(110):
        if cycle == 10:
            before = memory()
        with tracerd.capture("cycle.trd"):
            step()
    say(growth=[after - start for start, after in zip(before, memory(), strict=True)])


def flood():
    x = torch.ones(1, device=DEVICE)
    with tracerd.capture("flood.trd", "gpu" if ON_GPU else "ops"):
        for _ in range(200_000):
            x.neg_()
        synchronize()


def forks():
    step = make_step()
    for _ in torch.utils.data.DataLoader(range(8), num_workers=2):
        step()
    with tracerd.span("last"):
        step()


def killed():
    step = make_step()
    with tracerd.span("last"):
        step()
        time.sleep(1)  # Only the timer can deliver these kernels.
        os.kill(os.getpid(), signal.SIGKILL)


def outlives_daemon():
    step = make_step()
    say(ready=True)
    input()
    step(5)
    say(ready=True)
    input()
    step(100)


@contextlib.contextmanager
def flight_recorder():
    command = [
        "tracerd",
        "--private",
        "--log-level=warning",
        "--flight-recorder",
        "--state-dir",
        "flight",
    ]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL):
        while not tracerd._agent.active():
            time.sleep(0.01)
        yield


def overhead():
    x = torch.ones(1, device=DEVICE)

    def per_launch_us():
        def block():
            start = time.perf_counter()
            for _ in range(2000):
                x.neg_()
            synchronize()
            return (time.perf_counter() - start) / 2000 * 1e6

        return statistics.median(block() for _ in range(15))

    per_launch_us()
    figures = {"idle": per_launch_us()}
    with contextlib.ExitStack() as stack:
        starting = time.perf_counter()
        stack.enter_context(tracerd.capture("overhead.trd"))
        first_start_ms = (time.perf_counter() - starting) * 1e3
        figures["tracerd"] = per_launch_us()
    figures["after tracerd"] = per_launch_us()
    with flight_recorder():
        figures["flight recorder"] = per_launch_us()
    with profile(activities=ACTIVITIES):
        figures["torch.profiler"] = per_launch_us()
    figures["after torch.profiler"] = per_launch_us()
    say(per_launch_us=figures, first_start_ms=first_start_ms)


if __name__ == "__main__":
    globals()[sys.argv[1]]()
