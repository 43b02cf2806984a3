"""Two ranks whose environment does not say who they are. Each line of stdin lets them go on."""

import multiprocessing
import os
import sys
from concurrent.futures import ProcessPoolExecutor
from multiprocessing.pool import ThreadPool
from pathlib import Path

import torch
import torch.distributed as dist

import tracerd

RANKS = 2


class Pids(torch.utils.data.IterableDataset):
    def __iter__(self):
        while True:
            yield os.getpid()


def train(rank, barrier, pids):
    os.dup2(2, 1)  # Gloo prints in torch 2.9, and the tests read the launcher's lines.
    # The loader comes first, so its worker cannot have inherited the rank.
    loader = iter(torch.utils.data.DataLoader(Pids(), None, num_workers=1))
    worker = next(loader)
    pids.put((rank, os.getpid(), worker))
    barrier.wait()
    store = f"file://{Path('store').resolve()}"
    dist.init_process_group("gloo", store, rank=rank, world_size=RANKS)
    fork = multiprocessing.get_context("fork")
    with fork.Pool(1) as pool, ProcessPoolExecutor(1, fork) as executor, ThreadPool(1) as threads:
        threads.apply(os.getpid)
        pids.put((rank, pool.apply(os.getpid), executor.submit(os.getpid).result()))
        barrier.wait()
        with tracerd.span(f"work of {rank}"):
            dist.barrier()
    dist.destroy_process_group()


def release(barrier, pids):
    print(*(pid for _, *both in sorted(pids.get() for _ in range(RANKS)) for pid in both))
    sys.stdout.flush()
    sys.stdin.readline()
    barrier.wait()


if __name__ == "__main__":
    multiprocessing.set_start_method(method := sys.argv[1])
    barrier, pids = multiprocessing.Barrier(RANKS + 1), multiprocessing.SimpleQueue()
    ranks = torch.multiprocessing.start_processes(
        train, (barrier, pids), RANKS, join=False, start_method=method
    )
    release(barrier, pids)
    release(barrier, pids)
    while not ranks.join():
        pass
