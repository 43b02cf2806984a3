"""Runs each kind of collective on two ranks with gloo. Rank 1 misses one."""

import os

import torch
import torch.distributed as dist

dist.init_process_group("gloo")
rank, x = dist.get_rank(), torch.ones(6)
pair = dist.new_group([0, 1])
dist.all_reduce(x)
dist.broadcast(torch.ones(2, dtype=torch.int64), 0)
dist.all_gather([torch.empty(6), torch.empty(6)], x, group=pair)
dist.send(x, 1) if rank == 0 else dist.recv(x, 0)
assert x.tolist() == [2] * 6
if rank == 0:
    dist.all_reduce(x, group=pair, async_op=True)
dist.barrier()
if rank == 1:
    # Its exit would end rank 0's wait.
    os.read(os.open("rank-0-lives", os.O_RDONLY), 1)
else:
    os.open("rank-0-lives", os.O_WRONLY)
os._exit(0)
