"""The manual's train.py. `forever` keeps it running, and `profile` adds torch.profiler's files."""

import itertools
import sys

import torch

import tracerd

model = torch.nn.Sequential(torch.nn.Linear(8, 8), torch.nn.ReLU(), torch.nn.Linear(8, 1))
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
for _ in itertools.count() if "forever" in sys.argv else range(60):
    optimizer.zero_grad()
    model(torch.ones(4, 8)).sum().backward()
    optimizer.step()

if "profile" in sys.argv:
    graph = torch.fx.symbolic_trace(model)
    with torch.profiler.profile() as profiler:
        graph(torch.ones(4, 8))
    profiler.export_chrome_trace("profile.json")
    tracerd.save_debug_info("table.json", graph)
