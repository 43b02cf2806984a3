"""Trains for SECONDS, and wastes about SHARE of that in one way. Prints what it really wasted."""

import gc
import json
import os
import sys
import time

import torch

kind, share, seconds = sys.argv[1], float(sys.argv[2]), float(sys.argv[3])
torch.set_num_threads(1)
is_distributed = "RANK" in os.environ
is_at_fault = os.environ.get("RANK", "1") == "1"
STEP_S = 0.04
pause = STEP_S * share if is_at_fault else 0
wasted = 0.0


def waste(how):
    global wasted
    began = time.perf_counter()
    how(began + pause)
    wasted += time.perf_counter() - began


def sleep(until):
    time.sleep(max(until - time.perf_counter(), 0))  # sleep


def compute(until):
    while time.perf_counter() < until: sum(range(500))  # fmt: skip # noqa: E701 # compute


def collect(until):
    while time.perf_counter() < until:
        young = [[] for _ in range(50)]
        gc.collect()  # collect
        del young


class Samples(torch.utils.data.IterableDataset):
    def __iter__(self):
        batch = torch.ones(256, 512)
        while True:
            if kind == "input":
                waste(sleep)
            yield batch


model = torch.nn.Sequential(torch.nn.Linear(512, 512), torch.nn.ReLU(), torch.nn.Linear(512, 8))
if is_distributed:
    meeting = f"file://{os.getcwd()}/meeting?rank={os.environ['RANK']}&world_size=2"
    torch.distributed.init_process_group("gloo", init_method=meeting)
    model = torch.nn.parallel.DistributedDataParallel(model)
optimizer = torch.optim.SGD(model.parameters(), lr=1e-4)
if kind == "gc":
    gc.freeze()
    garbage = [[i] for i in range(100_000)]

# Ranks must take the same number of steps.
for step, batch in enumerate(torch.utils.data.DataLoader(Samples(), batch_size=None), 1):
    work_until = time.perf_counter() + STEP_S * (1 - share)
    with torch.no_grad():
        while time.perf_counter() < work_until - 0.008:
            getattr(model, "module", model)(batch)
    model(batch).sum().backward()
    optimizer.step()
    if kind in ("sleep", "compute", "gc"):
        waste({"sleep": sleep, "compute": compute, "gc": collect}[kind])
    if step >= seconds / STEP_S:
        break
print(json.dumps({"wasted_us": wasted * 1e6, "steps": step}))
