"""`standoffs.py CASE TIMEOUT_S`: three ranks on gloo that end up waiting for each other.

Without RANK it forks them. When its wait ends, each dumps torch's flight recorder in both forms.
"""

import datetime
import os
import sys
import time
from pathlib import Path

import torch
import torch.distributed as dist

RANKS = 3
CASE, TIMEOUT = sys.argv[1], datetime.timedelta(seconds=float(sys.argv[2]))
os.environ |= {"GLOO_SOCKET_IFNAME": "lo", "TORCH_FR_BUFFER_SIZE": "100"}


def stand_off(rank, groups):
    tensor = torch.ones(4)
    if CASE == "left" and rank == 1:
        dist.barrier()  # left
    elif CASE == "absent" and rank == 2:
        time.sleep(TIMEOUT.total_seconds() * 2)  # absent
    elif CASE == "sizes":
        dist.all_reduce(torch.ones(4096 if rank == 0 else 4))  # sizes
    elif CASE == "sends":
        dist.send(tensor, (rank + 1) % RANKS)  # sends
    elif CASE == "groups":
        dist.all_reduce(tensor, group=groups[rank == 0])  # groups
    else:
        dist.all_reduce(tensor)  # usual


def dump(rank):
    recorder = torch._C._distributed_c10d
    for name, data in [
        ("pickles", recorder._dump_fr_trace),
        ("json", recorder._dump_fr_trace_json),
    ]:
        Path(name).mkdir(exist_ok=True)
        Path(name, f"trace_{rank}").write_bytes(data())


def train(rank):
    store = f"file://{Path.cwd()}/store"
    dist.init_process_group("gloo", store, datetime.timedelta(minutes=5), RANKS, rank)
    groups = [dist.new_group() for _ in range(2 * (CASE == "groups"))]
    model = torch.nn.Linear(4, 1)
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    for _ in range(20):
        model(torch.ones(4)).sum().backward()
        dist.all_reduce(model.weight.grad)
        optimizer.step()
    dist.distributed_c10d._set_pg_timeout(TIMEOUT)
    try:
        stand_off(rank, groups)
    finally:
        dump(rank)


def fork_ranks():
    torch.optim.SGD([torch.ones(1)])  # It imports much of torch.
    for rank in range(RANKS):
        if os.fork() == 0:
            return train(rank)
    for _ in range(RANKS):
        os.wait()
    return None


torch.set_num_threads(1)
train(int(os.environ["RANK"])) if "RANK" in os.environ else fork_ranks()
