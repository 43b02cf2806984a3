"""Classify ECG strips. The dataset indexes an open .npz, which rereads the array per item."""

import os

import numpy as np
import torch
from torch import nn
from torch.nn import functional
from torch.utils.data import DataLoader, Dataset, RandomSampler

FIX = os.environ.get("FIX") == "1"
SEED = int(os.environ.get("SEED", "0"))
RECORDS = 256 + 16 * (SEED % 4)
STEPS = 140
BATCH = 32


class Strips(Dataset):
    def __init__(self, path):
        self.archive = np.load(path)
        if FIX:
            self.archive = dict(self.archive)
        self.labels = self.archive["labels"]

    def __len__(self):
        return len(self.labels)

    def __getitem__(self, index):
        strip = self.archive["signals"][index]  # culprit
        return torch.from_numpy(strip - strip.mean()), int(self.labels[index])


class RhythmNet(nn.Module):
    def __init__(self):
        super().__init__()
        self.windows = nn.Sequential(
            nn.Linear(32, 384), nn.ReLU(), nn.Linear(384, 384), nn.ReLU(), nn.Linear(384, 128)
        )
        self.head = nn.Linear(128, 5)

    def forward(self, strips):
        return self.head(self.windows(strips.view(len(strips), -1, 32)).mean(1))


def main():
    torch.manual_seed(SEED)
    rng = np.random.default_rng(SEED)
    signals = rng.standard_normal((RECORDS, 512), dtype=np.float32)
    np.savez("ecg.npz", signals=signals, labels=rng.integers(0, 5, RECORDS))
    dataset = Strips("ecg.npz")
    sampler = RandomSampler(dataset, replacement=True, num_samples=STEPS * BATCH)
    batches = iter(DataLoader(dataset, batch_size=BATCH, sampler=sampler))
    model = RhythmNet()
    optimizer = torch.optim.AdamW(model.parameters(), lr=2e-4, fused=True)
    for step in range(STEPS):
        strips, labels = next(batches)  # culprit
        loss = functional.cross_entropy(model(strips), labels)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        if step % 35 == 0:
            print(f"step {step} loss {loss.item():.3f}")


if __name__ == "__main__":
    main()
