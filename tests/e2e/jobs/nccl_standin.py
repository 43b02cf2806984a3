"""A backend that enqueues its collectives as NCCL does, on the CUDA stand-in in the given folder."""

import ctypes
import sys

driver = ctypes.CDLL(f"{sys.argv[1]}/libcuda.so.1")
cupti = ctypes.CDLL(f"{sys.argv[1]}/libcupti-standin.so")
cupti.StandinLaunchKernel.argtypes = [ctypes.c_char_p, ctypes.c_uint64]
driver.cuInit(0)

import torch  # noqa: E402
import torch.distributed as dist  # noqa: E402
from torch.testing._internal.distributed.fake_pg import FakeStore  # noqa: E402

dist.init_process_group("fake", rank=1, world_size=4, store=FakeStore())
durations = [5000, 7000, 3_600_000_000_000]  # The last waits for a rank that never comes.


def enqueue(tensors, *_):
    cupti.StandinLaunchKernel(b"ncclDevKernel_AllReduce_Sum_f32_RING_LL", durations.pop(0))
    return tensors, torch._C._distributed_c10d.FakeWork().boxed()


library = torch.library.Library("c10d", "IMPL")
library.impl("allreduce_", enqueue, "CPU")


for _ in range(3):
    dist.all_reduce(torch.ones(6))
