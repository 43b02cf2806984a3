"""The torch jobs of the checks. usage: jobs.py DEVICE NAME [ARGUMENT...]"""

import json
import os
import signal
import statistics
import sys
import time
from pathlib import Path

from devices import device, torch

import tracerd

LAUNCHES = 10
KERNELS_A_STEP = 20


def say(**facts):
    print(json.dumps(facts), flush=True)


def launch_and_wait():
    device.launch(LAUNCHES)
    device.synchronize()


def busy_step():
    for _ in range(KERNELS_A_STEP):
        device.spin(0.002)
    device.synchronize()
    tracerd.step()


def used_bytes():
    pages = int(Path("/proc/self/statm").read_text().split()[1])
    return pages * os.sysconf("SC_PAGE_SIZE"), device.used_bytes()


def say_growth(before):
    say(growth=[now - then for then, now in zip(before, used_bytes(), strict=True)])


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.up, self.down = torch.nn.Linear(256, 512), torch.nn.Linear(512, 256)

    def forward(self, x):
        hidden = torch.sin(self.up(x)) + 1
        return self.down(hidden).square().mean()


def make_step(wrap=lambda model: model):
    model = Model().to(device.name)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    forward, batch = wrap(model), torch.randn(64, 256, device=device.name)

    def step(count=1):
        for _ in range(count):
            optimizer.zero_grad()
            forward(batch).backward()
            optimizer.step()
        device.synchronize()

    step(3)
    return step


def eager():
    step = make_step()
    with tracerd.capture("eager.trd", "stacks,modules,memory,gpu"):
        step(10)
    with device.profile("eager-peer.json"):
        step(10)
    maps = Path("/proc/self/maps").read_text().split()
    say(cupti=sorted({path for path in maps if "libcupti" in path}))


def beside_profiler(order, activity):
    def profile():
        with device.profile(f"{activity}-peer.json", activity == "cuda"):
            launch_and_wait()

    launch_and_wait()
    if order == "before":
        profile()
    with tracerd.capture(f"{activity}.trd"):
        launch_and_wait()
        if order == "inside":
            profile()
            launch_and_wait()
    if order == "after":
        launch_and_wait()
        profile()
    with device.profile(f"{activity}-last-peer.json"):
        launch_and_wait()


def compiled():
    backend = "inductor" if device.name == "cuda" else "aot_eager"
    step = make_step(lambda model: torch.compile(model, backend=backend))
    with tracerd.capture("compiled.trd"):
        step(10)


def busy():
    busy_step()
    say(ready=True)
    while True:
        busy_step()


def only_kernels():
    busy_step()
    with tracerd.capture("kernels.trd", "kernels"):
        for _ in range(5):
            busy_step()


def replay_five_times(replay):
    with tracerd.span("replay"):
        for _ in range(5):
            replay()
    device.synchronize()


def graph_across():
    launch_and_wait()
    with tracerd.capture("first.trd"):
        replay_five_times(replay := device.make_graph(LAUNCHES))
    replay_five_times(replay)
    with tracerd.capture("second.trd"):
        replay_five_times(replay)


def graph_ops():
    model, batch, graph = Model().cuda(), torch.randn(64, 256).cuda(), torch.cuda.CUDAGraph()
    with torch.no_grad():
        model(batch)
        with tracerd.capture("graph.trd", "stacks,modules,gpu"):
            with torch.cuda.graph(graph):
                model(batch)
            replay_five_times(graph.replay)


def start_in_graph_capture():
    launch_and_wait()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph), tracerd.capture("in-graph-capture.trd"):
        for _ in range(5):
            device.launch(1)
            time.sleep(0.1)  # for the agent's flushes
    with tracerd.capture("older-graph.trd"):
        replay_five_times(graph.replay)
    say(is_right=device.one.item() == -1)


def graph_soak():
    launch_and_wait()
    replay = device.make_graph(1000)
    for step in range(3000):
        if step == 100:
            before = used_bytes()
        for _ in range(10):
            replay()
        device.synchronize()
        tracerd.step()
    say_growth(before)


def streams():
    first, second, event = torch.cuda.Stream(), torch.cuda.Stream(), torch.cuda.Event()
    device.spin(0.001)
    device.synchronize()
    with tracerd.capture("streams.trd"):
        for stream in (first, second):
            with torch.cuda.stream(stream):
                device.spin(0.3)
        event.record(first)
        second.wait_event(event)
        while not event.query():
            time.sleep(0.01)
        device.synchronize()
        time.sleep(1)  # for NVML's samples
    say(uuid=str(torch.cuda.get_device_properties(0).uuid))


def long_kernel():
    launch_and_wait()
    device.spin(0.001)
    device.synchronize()
    with tracerd.capture("long-kernel.trd"):
        launch_and_wait()
        device.spin(15)
        stopping = time.perf_counter()
    say(stop_s=time.perf_counter() - stopping)
    os._exit(0)


def nccl(rank):
    import torch.distributed as dist

    rank, gpus = int(rank), torch.cuda.device_count()
    if gpus == 1:
        if torch.cuda.nccl.version()[:3] < (2, 30, 3):
            return say(cannot_share=True)
        os.environ["NCCL_MULTI_RANK_GPU_ENABLE"] = "1"
    torch.cuda.set_device(rank % gpus)
    store = dist.FileStore("store", 2)
    dist.init_process_group("nccl", store=store, rank=rank, world_size=2)
    ours, theirs = (torch.ones(1 << 16, device="cuda") for _ in range(2))

    def plain():
        dist.all_reduce(ours)

    def coalesced():
        with dist._coalescing_manager(device=ours.device):
            dist.all_reduce(ours)
            dist.all_reduce(theirs)

    def batched():
        pair = [dist.P2POp(dist.isend, ours, 1 - rank), dist.P2POp(dist.irecv, theirs, 1 - rank)]
        for work in dist.batch_isend_irecv(pair):
            work.wait()

    for kind in (plain, coalesced, batched):
        kind()
        device.synchronize()
        with tracerd.capture(f"{kind.__name__}-{rank}.trd"):
            for _ in range(3):
                kind()
            device.synchronize()
    return dist.destroy_process_group()


def killed():
    """The GPU never runs dry: each kernel outlasts the pause before the next."""
    for _ in range(2000):
        device.spin(0.002)
        time.sleep(0.001)
    # This one is still running at the kill, and holds back the buffer that it is in.
    device.spin(30)
    time.sleep(5)
    say(launched=2000)
    os.kill(os.getpid(), signal.SIGKILL)


def hangs():
    busy_step()
    say(ready=True)
    while not tracerd._agent.active():
        busy_step()
    tracerd._agent.await_gpu()
    for _ in range(20):
        busy_step()
    with tracerd.span("hangs"):
        device.launch(LAUNCHES)
        device.spin(60)
        device.synchronize()


def forks():
    for _ in torch.utils.data.DataLoader(range(8), num_workers=2):
        launch_and_wait()
    launch_and_wait()


def outlives_daemon():
    for _ in range(2):
        launch_and_wait()
        say(ready=True)
        input()
    for _ in range(100):
        launch_and_wait()


def flood():
    with tracerd.capture("flood.trd", "ops" if sys.argv[1] == "cpu" else "gpu"):
        device.launch(200_000)
        device.synchronize()


def cycles(count):
    for cycle in range(10 + int(count)):
        if cycle == 10:
            before = used_bytes()
        with tracerd.capture("cycle.trd"):
            launch_and_wait()
    say_growth(before)


def overhead(workload, tool):
    if workload == "gpu-bound":
        matrix = torch.randn(4096, 4096, device=device.name, dtype=torch.bfloat16)

    def block():
        start = time.perf_counter()
        if workload == "gpu-bound":
            for _ in range(300):
                matrix @ matrix
        else:
            device.launch(2000)
        device.synchronize()
        return time.perf_counter() - start

    def measure():
        return statistics.median(block() for _ in range(21))

    measure()
    before = measure()
    starting = time.perf_counter()
    with device.profile(None) if tool == "torch.profiler" else tracerd.capture("cost.trd", tool):
        start_ms = (time.perf_counter() - starting) * 1e3
        during = measure()
    say(during=during / before, after=measure() / before, start_ms=start_ms)


if __name__ == "__main__":
    globals()[sys.argv[2]](*sys.argv[3:])
