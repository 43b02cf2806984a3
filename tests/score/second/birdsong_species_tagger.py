"""Tag birdsong clips. An unbounded feature cache is keyed on a random gain, so it only grows."""

import functools
import json
import os
import random
from pathlib import Path

import numpy as np
import torch
from torch import nn
from torch.nn import functional
from torch.utils.data import DataLoader, Dataset

FIX = os.environ.get("FIX") == "1"
SEED = int(os.environ.get("SEED", "0"))
FRAMES = 64 + 4 * (SEED % 4)
BINS = 256
STEPS = 180
BATCH = 32


class Clips(Dataset):
    def __init__(self):
        self.power = np.random.default_rng(SEED).random((400, FRAMES, BINS), dtype=np.float32)
        self.features = functools.lru_cache(maxsize=64 if FIX else None)(self.scale)  # culprit

    def scale(self, clip, gain):
        return self.power[clip] * np.float32(gain)  # culprit

    def __len__(self):
        return STEPS * BATCH

    def __getitem__(self, index):
        clip = index % len(self.power)
        features = self.features(clip, random.uniform(0.7, 1.3))  # culprit
        return torch.from_numpy(features), clip % 16


def main():
    torch.manual_seed(SEED)
    random.seed(SEED)
    model = nn.Sequential(
        nn.Linear(BINS, 192), nn.ReLU(), nn.Linear(192, 64), nn.ReLU(), nn.Linear(64, 16)
    )
    optimizer = torch.optim.AdamW(model.parameters(), lr=3e-4, fused=True)
    batches = iter(DataLoader(Clips(), batch_size=BATCH, shuffle=True))
    for step in range(STEPS):
        features, species = next(batches)  # culprit
        loss = functional.cross_entropy(model(features).mean(1), species)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        if step % 36 == 0:
            print(f"step {step} loss {loss.item():.3f}")
    leak = 0 if FIX else BATCH * FRAMES * BINS * 4
    Path("truth.json").write_text(json.dumps({"leak": leak}))


if __name__ == "__main__":
    main()
