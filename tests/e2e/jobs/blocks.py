"""Trains four equal blocks. `blocks.py STEPS BLOCK WIDTH` makes one of them wider.

A further argument makes each step a tenth slower: `sleep`, `python`, `op` or `batch`.
"""

import sys
import time

import torch
from torch import nn

steps, odd_block, odd_width = map(int, sys.argv[1:4])
extra = sys.argv[4] if len(sys.argv) > 4 else None


class Block(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.up, self.down = nn.Linear(128, width), nn.Linear(width, 128)

    def forward(self, x):
        hidden = self.up(x)
        hidden = torch.relu(hidden)
        return x + self.down(hidden)  # down


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        widths = (odd_width if index == odd_block else 320 for index in range(4))
        self.blocks = nn.Sequential(*map(Block, widths))

    def forward(self, x):
        return self.blocks(x)


torch.set_num_threads(1)
model, batch = Model(), torch.randn(152 if extra == "batch" else 128, 128)
optimizer = torch.optim.SGD(model.parameters(), lr=1e-6)
for _ in range(steps):
    began = time.perf_counter()
    optimizer.zero_grad()
    model(batch).square().mean().backward()
    optimizer.step()
    tenth = (time.perf_counter() - began) / 10
    if extra == "sleep":
        time.sleep(max(tenth - 0.00006, 0))
    while extra in ("python", "op") and time.perf_counter() < began + 11 * tenth:
        if extra == "op":
            batch.exp()
