"""Simulates the ranks of a GPU job, and writes their traces as torch.profiler would.

Each rank has one stream, and launches a step's work ahead of it. Times are microseconds.
"""

import itertools
import json
import random
from dataclasses import dataclass, field
from pathlib import Path

TRANSFER = 150
WORK = {"forward": 1000, "backward": 2000, "optimizer": 600}
OPS = {
    "forward": ("aten::mm", 20),
    "backward": ("autograd::engine::evaluate_function: MmBackward0", 21),
    "optimizer": ("aten::_foreach_add_", 22),
}
PAUSE_LINE = 12


@dataclass
class Rank:
    number: int
    events: list = field(default_factory=list)
    host: float = 1e9
    gpu: float = 1e9
    ids: itertools.count = field(default_factory=lambda: itertools.count(1))

    def add(self, category, name, start, length, place=(1, 1), **args):
        pid, tid = place
        event = {"ph": "X", "cat": category, "name": name, "pid": pid, "tid": tid, "args": args}
        self.events.append(event | {"ts": round(start, 3), "dur": round(length, 3)})

    def op(self, name, line, length, **args):
        args["Call stack"] = f"train.py({line}): main"
        self.add("cpu_op", name, self.host, length, **args)
        self.host += length

    def launch(self, op, line, kernel, end_of, **args):
        correlation, start = next(self.ids), max(self.gpu, self.host + 4)
        self.add("cuda_runtime", "cudaLaunchKernel", self.host + 1, 1, correlation=correlation)
        self.gpu = end_of(start)
        self.add("kernel", kernel, start, self.gpu - start, (0, 7), correlation=correlation, **args)
        self.op(op, line, 3)


@dataclass
class Cluster:
    """`pace(rank, step, phase)` multiplies GPU work, and `pause(rank, step)` is the host's."""

    size: int
    steps: int = 12
    layers: int = 4
    tensor_parallel: int = 1
    is_pipeline: bool = False
    ranks_a_host: int = 8
    seed: int = 0
    pace: object = lambda _rank, _step, _phase: 1
    pause: object = lambda _rank, _step: 0
    kernels_a_layer: int = 1

    def __post_init__(self):
        self.ranks = [Rank(number) for number in range(self.size)]
        self.noise, self.sequences = random.Random(self.seed), {}
        for step in range(self.steps):
            self.take_step(step)

    def compute(self, rank, step, phase):
        op, line = OPS[phase]
        began = rank.host
        for _ in range(self.kernels_a_layer):
            length = WORK[phase] * self.pace(rank.number, step, phase) / self.kernels_a_layer
            length *= self.noise.uniform(0.99, 1.01)
            first = len(rank.events)
            rank.launch(op, line, "gemm", lambda start, length=length: start + length)
            if phase == "backward":
                rank.events[first + 2]["args"] |= {"Sequence number": 1, "Fwd thread id": 1}
        if phase == "optimizer":
            rank.add(
                "user_annotation", "Optimizer.step#SGD.step", began - 0.5, rank.host - began + 1
            )
            rank.host += 1

    def meet(self, group, name, kind="allreduce", line=30):
        end = max(max(rank.gpu, rank.host + 4) for rank in group) + TRANSFER
        args = {"Collective name": kind, "Process Group Name": name, "Group size": len(group)}
        args |= {"In msg nelems": 1 << 20, "dtype": "Float"}
        if kind == "allreduce":
            args["Seq"] = self.sequences[name] = self.sequences.get(name, 0) + 1
        kernel = "ncclDevKernel_AllReduce" if kind == "allreduce" else "ncclDevKernel_SendRecv"
        for index, rank in enumerate(group):
            own = args | {"Collective name": ("send", "recv")[index]} if kind == "send" else args
            rank.launch(f"c10d::{own['Collective name']}_", line, kernel, lambda _: end, **own)

    def run_layers(self, step, phase):
        width = self.tensor_parallel
        for _ in range(self.layers):
            for rank in self.ranks:
                self.compute(rank, step, phase)
            for first in range(0, self.size if width > 1 else 0, width):
                self.meet(self.ranks[first : first + width], f"tp{first}", line=31)

    def run_stages(self, step, phase):
        stages = self.ranks if phase == "forward" else self.ranks[::-1]
        for _ in range(4 * self.size):
            for index, rank in enumerate(stages):
                self.compute(rank, step, phase)
                if index + 1 < self.size:
                    self.meet(stages[index : index + 2], "pp", "send", 32)

    def take_step(self, step):
        starts = [rank.host for rank in self.ranks]
        for rank in self.ranks:
            rank.host += 1
            if pause := self.pause(rank.number, step):
                rank.op("aten::sort", PAUSE_LINE, pause)
        for phase in ("forward", "backward"):
            (self.run_stages if self.is_pipeline else self.run_layers)(step, phase)
        for first in range(0 if self.is_pipeline else self.tensor_parallel):
            self.meet(self.ranks[first :: self.tensor_parallel], f"dp{first}")
        for rank, start in zip(self.ranks, starts, strict=True):
            rank.host += 1
            self.compute(rank, step, "optimizer")
            wait = max(rank.gpu - rank.host, 0) + 2
            rank.add("cuda_runtime", "cudaStreamSynchronize", rank.host, wait)
            rank.op("aten::item", 40, wait)
            rank.add("user_annotation", f"ProfilerStep#{step}", start, rank.host - start)

    @property
    def time(self):
        return max(rank.host for rank in self.ranks) - Rank(0).host

    def document(self, rank, number=None):
        number = rank.number if number is None else number
        return {
            "distributedInfo": {"rank": number},
            "host_name": f"node-{number // self.ranks_a_host}",
            "traceEvents": rank.events,
        }

    def write(self, folder):
        Path(folder).mkdir(parents=True, exist_ok=True)
        for rank in self.ranks:
            Path(folder, f"rank-{rank.number}.json").write_text(json.dumps(self.document(rank)))
        return folder
