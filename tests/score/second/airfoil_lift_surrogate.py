"""Fit a surrogate for a flow solver. The model follows NumPy's float64 without needing it."""

import os

import numpy as np
import torch
from torch import nn
from torch.nn import functional

FIX = os.environ.get("FIX") == "1"
SEED = int(os.environ.get("SEED", "0"))
BATCH = 240 + 8 * (SEED % 4)
STEPS = 140


def load_simulations():
    rng = np.random.default_rng(SEED)
    shapes = rng.standard_normal((20000, 48))
    forces = np.sin(shapes @ rng.standard_normal((48, 6)) / 7)
    if FIX:
        shapes, forces = shapes.astype(np.float32), forces.astype(np.float32)
    return torch.from_numpy(shapes), torch.from_numpy(forces)  # culprit


def build_model(dtype):
    model = nn.Sequential(
        nn.Linear(48, 512),
        nn.ReLU(),
        nn.Linear(512, 512),
        nn.ReLU(),
        nn.Linear(512, 320),
        nn.ReLU(),
        nn.Linear(320, 6),
    )
    return model.to(dtype)  # culprit


def main():
    torch.manual_seed(SEED)
    shapes, forces = load_simulations()
    model = build_model(shapes.dtype)  # culprit
    optimizer = torch.optim.AdamW(model.parameters(), lr=5e-4, fused=True)
    for step in range(STEPS):
        rows = torch.randint(len(shapes), (BATCH,))
        loss = functional.mse_loss(model(shapes[rows]), forces[rows])
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        if step % 35 == 0:
            print(f"step {step} loss {loss.item():.4f}")


if __name__ == "__main__":
    main()
