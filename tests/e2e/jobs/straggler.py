"""Four ranks under DDP, of which the seed makes one slow. Then the same without the delay.

The ranks are forked, which saves importing torch four times. They sleep, since spinning on few
cores would make stragglers of its own.
"""

import json
import os
import random
import sys
import time
from pathlib import Path

import torch
import torch.distributed as dist
from torch import nn

RANKS = 4


def augment(seconds):
    time.sleep(seconds)  # straggler 0


def tokenize(seconds):
    time.sleep(seconds)  # straggler 1


def train(rank, seed, is_planted):
    choose = random.Random(seed)
    slow_rank, seconds, period = choose.randrange(RANKS), choose.uniform(0.08, 0.12), 1 + seed % 2
    dist.init_process_group(
        "gloo", f"file://{Path('store').resolve()}", rank=rank, world_size=RANKS
    )
    model = nn.parallel.DistributedDataParallel(nn.Sequential(nn.Linear(32, 32), nn.Linear(32, 1)))
    optimizer, times = torch.optim.SGD(model.parameters(), lr=0.001), []
    for step in range(24):
        if is_planted and rank == slow_rank and step % period == 0:
            start = time.perf_counter()
            [augment, tokenize][seed % 2](seconds)
            times.append(time.perf_counter() - start)
        time.sleep(0.01)
        model(torch.ones(4, 32)).sum().backward()  # backward
        optimizer.step()
    if rank == slow_rank:
        Path("facts.json").write_text(json.dumps({"rank": rank, "times": times}))
    dist.barrier()


torch.set_num_threads(1)
torch.optim.SGD([torch.ones(1)])  # It imports much of torch.
for rank in range(RANKS):
    os.environ.update(RANK=str(rank), WORLD_SIZE=str(RANKS))
    if os.fork() == 0:
        train(rank, int(sys.argv[1]), sys.argv[2] == "planted")
        os._exit(0)
assert all(os.wait()[1] == 0 for _ in range(RANKS))
