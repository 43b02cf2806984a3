"""Train a PointNet classifier. A callback forces a full garbage collection every few steps."""

import gc
import os

import torch
from torch import nn
from torch.nn import functional

FIX = os.environ.get("FIX") == "1"
SEED = int(os.environ.get("SEED", "0"))
STEPS = 140


class PointNet(nn.Module):
    def __init__(self):
        super().__init__()
        self.points = nn.Sequential(
            nn.Linear(3, 128), nn.ReLU(), nn.Linear(128, 256), nn.ReLU(), nn.Linear(256, 256)
        )
        self.head = nn.Linear(256, 10)

    def forward(self, clouds):
        return self.head(self.points(clouds).amax(1))


class Housekeeping:
    def __init__(self, every):
        self.every = every

    def on_step_end(self, step, loss):
        if not FIX and step % self.every == 0:
            gc.collect()  # culprit


class Progress:
    def on_step_end(self, step, loss):
        if step % 35 == 0:
            print(f"step {step} loss {loss:.3f}")


def main():
    torch.manual_seed(SEED)
    clouds = torch.randn(2000, 64, 3)
    labels = torch.randint(10, (2000,))
    model = PointNet()
    optimizer = torch.optim.Adam(model.parameters(), lr=5e-4, fused=True)
    callbacks = [Progress(), Housekeeping(6 + SEED % 3)]
    for step in range(STEPS):
        rows = torch.randint(len(clouds), (16,))
        loss = functional.cross_entropy(model(clouds[rows]), labels[rows])
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        for callback in callbacks:
            callback.on_step_end(step, loss.item())  # culprit


if __name__ == "__main__":
    main()
