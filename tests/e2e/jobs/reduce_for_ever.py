"""Trains a tiny model with gloo, and says when it has begun. It waits while `hold` exists."""

import itertools
import os
import select

import torch
import torch.distributed as dist


def pause():
    select.select([], [], [], 0.03)  # time.sleep fails under libfaketime


dist.init_process_group("gloo")
model = torch.nn.Linear(8, 8)
optimizer = torch.optim.SGD(model.parameters(), lr=0)
for step in itertools.count():
    optimizer.zero_grad()
    model(torch.ones(8)).sum().backward()
    dist.all_reduce(model.weight.grad)
    optimizer.step()
    if step == 3:
        print("training", flush=True)
    pause()
    while os.path.exists("hold"):
        pause()
