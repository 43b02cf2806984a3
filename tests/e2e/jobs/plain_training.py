"""Trains until its stdin closes, with no way to import tracerd. Under torchrun it has workers."""

import os
import select
import sys
import time

import torch

sys.path[:] = [entry for entry in sys.path if "lib/tracerd" not in entry]


def log_metrics():
    time.sleep(0.04)  # logs


torch.set_num_threads(1)
model = torch.nn.Sequential(torch.nn.Linear(16, 16), torch.nn.ReLU(), torch.nn.Linear(16, 1))
is_rank = "RANK" in os.environ
if is_rank:
    torch.distributed.init_process_group("gloo")
    model = torch.nn.parallel.DistributedDataParallel(model)
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
loader = torch.utils.data.DataLoader(torch.ones(100_000, 16), 4, num_workers=is_rank)
for step, batch in enumerate(loader):
    optimizer.zero_grad()
    model(batch).sum().backward()
    log_metrics()
    optimizer.step()
    if step == 3:
        os.write(1, b"ready\n")
    if not is_rank and select.select([0], [], [], 0)[0]:
        break
