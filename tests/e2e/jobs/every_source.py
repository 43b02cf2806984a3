"""On request, does a little of everything that a summary has a row or a key for."""

import time

import torch
import torch.distributed as dist
from torch import nn

import tracerd

dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
graph = torch.fx.symbolic_trace(lambda x: x.neg())
model = nn.Sequential(nn.Linear(2, 2))
print("ready", flush=True)
while input():
    with tracerd.span("load"):
        time.sleep(0.05)
    dist.all_reduce(model(graph(torch.ones(2))).detach())
    tracerd.step()
    print("done", flush=True)
