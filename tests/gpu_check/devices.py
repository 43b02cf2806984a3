"""What jobs.py does on a GPU, and what takes its place on a CPU or the CUDA stand-in."""

import contextlib
import ctypes
import os
import sys
import time

if sys.argv[1] == "stand-in":
    # Before torch, so that Kineto finds these and not the real libraries.
    _driver, _cupti, _ = (
        ctypes.CDLL(f"{os.environ['STANDIN_DIR']}/{name}", ctypes.RTLD_GLOBAL)
        for name in ("libcuda.so.1", "libcupti-standin.so", "libruntime-standin.so")
    )
    _driver.cuInit(0)

import torch
from torch.profiler import ProfilerActivity


class Cpu:
    name = "cpu"

    def __init__(self):
        self.one = torch.ones(1, device=self.name)

    def launch(self, count):
        """That many of the shortest kernels."""
        for _ in range(count):
            self.one.neg_()

    def synchronize(self):
        pass

    def used_bytes(self):
        return 0

    def activities(self, with_cuda):
        return {ProfilerActivity.CPU}

    @contextlib.contextmanager
    def profile(self, path, with_cuda=True):
        with torch.profiler.profile(activities=self.activities(with_cuda)) as peer:
            yield
        if path:
            peer.export_chrome_trace(path)


class Gpu(Cpu):
    name = "cuda"

    def spin(self, seconds):
        """One kernel that takes about this long."""
        torch.cuda._sleep(int(seconds * 1.5e9))

    def synchronize(self):
        torch.cuda.synchronize()

    def used_bytes(self):
        free, total = torch.cuda.mem_get_info()
        return total - free

    def activities(self, with_cuda):
        return {ProfilerActivity.CPU, *[ProfilerActivity.CUDA] * with_cuda}

    def make_graph(self, kernels):
        """Returns what replays it."""
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            self.launch(kernels)
        return graph.replay


class StandIn(Cpu):
    activities = Gpu.activities
    _busy_until = 0.0

    def launch(self, count):
        for _ in range(count):
            self.spin(1e-6)

    def spin(self, seconds):
        _cupti.StandinLaunchKernel(b"kernel", ctypes.c_uint64(int(seconds * 1e9)))
        self._busy_until = max(self._busy_until, time.monotonic()) + seconds

    def synchronize(self):
        time.sleep(max(self._busy_until - time.monotonic(), 0) + 1e-4)

    def make_graph(self, kernels):
        return lambda: _cupti.StandinLaunchGraph(ctypes.c_uint64(1), ctypes.c_size_t(kernels))

    @contextlib.contextmanager
    def profile(self, path, with_cuda=True):
        """torch.profiler itself would synchronise a GPU that is not there."""
        low, activities = torch.autograd.profiler, self.activities(with_cuda)
        config = low.profile().config()
        low._prepare_profiler(config, activities)
        low._enable_profiler(config, activities)
        yield
        result = low._disable_profiler()
        if path:
            result.save(path)


device = {"cpu": Cpu, "cuda": Gpu, "stand-in": StandIn}[sys.argv[1]]()
