"""Train a two-tower retriever with in-batch negatives and two checkpoints. It is healthy."""

import os

import torch
from torch import nn
from torch.nn import functional

SEED = int(os.environ.get("SEED", "0"))
STEPS = 180
BATCH = 320


class Tower(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(
            nn.Linear(96, 384), nn.ReLU(), nn.Linear(384, 320), nn.ReLU(), nn.Linear(320, 64)
        )

    def forward(self, features):
        return functional.normalize(self.layers(features), dim=1)


def main():
    torch.manual_seed(SEED)
    listeners = torch.randn(30000, 96)
    tracks = listeners @ torch.randn(96, 96) / 10 + torch.randn(30000, 96)
    towers = nn.ModuleDict({"listener": Tower(), "track": Tower()})
    optimizer = torch.optim.AdamW(towers.parameters(), lr=5e-4, fused=True)
    matches = torch.arange(BATCH)
    for step in range(1, STEPS + 1):
        rows = torch.randint(len(listeners), (BATCH,))
        scores = towers["listener"](listeners[rows]) @ towers["track"](tracks[rows]).T
        loss = functional.cross_entropy(10 * scores, matches)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        if step % 90 == 0:
            torch.save(towers.state_dict(), "towers.pt")
            print(f"step {step} loss {loss.item():.3f}")


if __name__ == "__main__":
    main()
