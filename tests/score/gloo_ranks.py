"""`gloo_ranks.py CASE SEED FIX`: four forked ranks on gloo, of which the seed picks the late ones.

Their work is mostly sleep, since spinning on few cores would make stragglers of its own. The two
cases that compute have two ranks.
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

CASE, SEED, IS_FIXED = sys.argv[1], int(sys.argv[2]), sys.argv[3] == "1"
RANKS = 2 if CASE in ("UnevenInputs", "Pipeline") else 4
STEPS = 30
choose = random.Random(SEED)
DELAY = choose.uniform(0.03, 0.06)
LATE = sorted(choose.sample(range(RANKS), 2 if CASE == "TwoLate" else 1))
TURNS = [rank for _ in range(STEPS) for rank in choose.sample(range(RANKS), RANKS)]


def is_late(rank, step):
    if CASE == "Turns":
        return rank == TURNS[step]
    return rank in LATE and CASE != "Healthy" and (CASE != "Sometimes" or step % 5 == 0)


def mlp(layers):
    return nn.Sequential(*(nn.Linear(512, 512) for _ in range(layers)))


def sleeper(rank):
    pairs = [dist.new_group([0, 1]), dist.new_group([2, 3])] if CASE == "Groups" else None
    columns = [dist.new_group([0, 2]), dist.new_group([1, 3])] if pairs else [None, None]
    model = nn.parallel.DistributedDataParallel(nn.Linear(32, 1), process_group=columns[rank % 2])
    optimizer = torch.optim.SGD(model.parameters(), lr=0.001)
    for step in range(STEPS):
        if is_late(rank, step) and not IS_FIXED:
            time.sleep(DELAY * (3 if CASE == "Sometimes" else 1))  # culprit
        output = model(torch.ones(4, 32))
        if pairs:
            dist.all_reduce(torch.ones(4), group=pairs[rank // 2])
        output.sum().backward()
        optimizer.step()


def uneven_inputs(rank):
    model = nn.parallel.DistributedDataParallel(mlp(2))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.001)
    rows = 1280 if IS_FIXED else 2304 if rank in LATE else 256
    for _ in range(STEPS):
        model(torch.ones(rows, 512)).sum().backward()
        optimizer.step()


def pipeline(rank):
    from torch.distributed.pipelining import PipelineStage, Schedule1F1B

    model = mlp(5 if IS_FIXED else 9 if rank in LATE else 1)
    stage = PipelineStage(model, rank, RANKS, torch.device("cpu"))
    schedule = Schedule1F1B(stage, 8, loss_fn=nn.functional.mse_loss)
    optimizer, batch = torch.optim.SGD(model.parameters(), lr=0.001), torch.ones(512, 512)
    for _ in range(STEPS):
        schedule.step(batch) if rank == 0 else schedule.step(target=batch)
        optimizer.step()


def train(rank):
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    dist.init_process_group("gloo", f"file://{Path.cwd()}/store", rank=rank, world_size=RANKS)
    {"UnevenInputs": uneven_inputs, "Pipeline": pipeline}.get(CASE, sleeper)(rank)
    dist.barrier()


if __name__ == "__main__":
    torch.set_num_threads(1)
    torch.optim.SGD([torch.ones(1)])  # It imports much of torch.
    for each in range(RANKS):
        if os.fork() == 0:
            train(each)
            os._exit(0)
    assert all(os.wait()[1] == 0 for _ in range(RANKS))
    at_fault = sorted(set(TURNS[:STEPS])) if CASE == "Turns" else LATE
    Path("truth.json").write_text(json.dumps({"ranks": at_fault}))
