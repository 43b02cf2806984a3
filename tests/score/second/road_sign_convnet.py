"""Classify road signs. A pixel-by-pixel shear in the loader's worker starves the loop."""

import os
import random

import numpy as np
import torch
from torch import nn
from torch.nn import functional
from torch.utils.data import DataLoader, Dataset

FIX = os.environ.get("FIX") == "1"
SEED = int(os.environ.get("SEED", "0"))
BATCH = 46 + SEED % 4
STEPS = 125
SIDE = 32


def shear(image, slope):
    if FIX:
        rows = np.arange(SIDE)[:, None]
        columns = (np.arange(SIDE) + (slope * rows).astype(np.int64)) % SIDE
        return np.ascontiguousarray(image[:, rows, columns])
    result = np.empty_like(image)
    for channel in range(3):
        for y in range(SIDE):
            shift = int(slope * y)
            for x in range(SIDE):
                result[channel, y, x] = image[channel, y, (x + shift) % SIDE]  # culprit
    return result


class Signs(Dataset):
    def __init__(self):
        rng = np.random.default_rng(SEED)
        self.images = rng.standard_normal((2000, 3, SIDE, SIDE), dtype=np.float32)

    def __len__(self):
        return STEPS * BATCH

    def __getitem__(self, index):
        index %= len(self.images)
        image = shear(self.images[index], random.uniform(-0.3, 0.3))  # culprit
        return torch.from_numpy(image), index % 43


def main():
    torch.manual_seed(SEED)
    model = nn.Sequential(
        nn.Conv2d(3, 32, 3, stride=2, padding=1),
        nn.ReLU(),
        nn.Conv2d(32, 64, 3, stride=2, padding=1),
        nn.ReLU(),
        nn.Conv2d(64, 80, 3, stride=2, padding=1),
        nn.ReLU(),
        nn.Flatten(),
        nn.Linear(80 * 16, 43),
    )
    optimizer = torch.optim.SGD(model.parameters(), lr=0.02, momentum=0.9)
    batches = iter(DataLoader(Signs(), batch_size=BATCH, shuffle=True, num_workers=1))
    for step in range(STEPS):
        images, labels = next(batches)  # culprit
        loss = functional.cross_entropy(model(images), labels)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        if step % 25 == 0:
            print(f"step {step} loss {loss.item():.3f}")


if __name__ == "__main__":
    main()
