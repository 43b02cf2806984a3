"""A backend that enqueues its collectives as NCCL does, on the CUDA stand-in in the given folder.

With `hang` after that, it is one of two ranks. Rank 1 makes only the first two collectives.
"""

import ctypes
import os
import sys

driver = ctypes.CDLL(f"{sys.argv[1]}/libcuda.so.1")
cupti = ctypes.CDLL(f"{sys.argv[1]}/libcupti-standin.so")
cupti.StandinLaunchKernel.argtypes = [ctypes.c_char_p, ctypes.c_uint64]
driver.cuInit(0)

import torch  # noqa: E402
import torch.distributed as dist  # noqa: E402
from torch.testing._internal.distributed.fake_pg import FakeStore  # noqa: E402

hangs = sys.argv[2:] == ["hang"]
rank = int(os.environ.get("RANK", "1"))
dist.init_process_group("fake", rank=rank, world_size=2, store=FakeStore())
backend = dist.group.WORLD._get_backend(torch.device("cpu"))
FOR_EVER = 3_600_000_000_000  # It waits for a rank that never comes.
durations = [5000, 7000, FOR_EVER, FOR_EVER]


def enqueue(tensors, *_):
    cupti.StandinLaunchKernel(b"ncclDevKernel_AllReduce_Sum_f32_RING_LL", durations.pop(0))
    return tensors, backend.barrier(dist.BarrierOptions()).boxed()  # a work that is done


library = torch.library.Library("c10d", "IMPL")
library.impl("allreduce_", enqueue, "CPU")

if hangs:
    import tracerd

    input("ready\n")
for _ in range((4, 2)[rank] if hangs else 3):
    dist.all_reduce(torch.ones(6))
    if hangs:
        tracerd.step()
if hangs:
    input("enqueued\n")  # elsewhere
