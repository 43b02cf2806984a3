"""Denoise vibration windows. A running metric is summed as a tensor and keeps its graphs."""

import json
import os
from pathlib import Path

import torch
from torch import nn
from torch.nn import functional

FIX = os.environ.get("FIX") == "1"
SEED = int(os.environ.get("SEED", "0"))
BATCH = 224 + 16 * (SEED % 3)
STEPS = 170


def clean_error(model, clean):
    return (model(clean) - clean).pow(2).mean()  # culprit


def main():
    torch.manual_seed(SEED)
    windows = torch.randn(10000, 24) @ torch.randn(24, 256) / 5
    model = nn.Sequential(
        nn.Linear(256, 512),
        nn.ReLU(),
        nn.Linear(512, 128),
        nn.ReLU(),
        nn.Linear(128, 512),
        nn.ReLU(),
        nn.Linear(512, 256),
    )
    optimizer = torch.optim.Adam(model.parameters(), lr=5e-4, fused=True)
    total_error = 0.0
    for step in range(1, STEPS + 1):
        clean = windows[torch.randint(len(windows), (BATCH,))]
        loss = functional.mse_loss(model(clean + 0.2 * torch.randn_like(clean)), clean)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        error = clean_error(model, clean)  # culprit
        total_error = total_error + (error.item() if FIX else error)  # culprit
        if step % 34 == 0:
            print(f"step {step} mean clean error {total_error / step:.4f}")
    # Each graph holds the input, three ReLU outputs and the difference.
    leak = 0 if FIX else BATCH * (256 + 512 + 128 + 512 + 256) * 4
    Path("truth.json").write_text(json.dumps({"leak": leak}))


if __name__ == "__main__":
    main()
