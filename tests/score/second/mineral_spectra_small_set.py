"""Classify a small set of spectra. Loader workers are started again for every short epoch."""

import os

import torch
from torch import nn
from torch.nn import functional
from torch.utils.data import DataLoader, Dataset

FIX = os.environ.get("FIX") == "1"
SEED = int(os.environ.get("SEED", "0"))
BATCH = 32
BATCHES_PER_EPOCH = 4 + SEED % 2
EPOCHS = 140 // BATCHES_PER_EPOCH


class Spectra(Dataset):
    def __init__(self, count):
        self.spectra = torch.randn(count, 16, 64)
        self.minerals = torch.randint(8, (count,)).tolist()

    def __len__(self):
        return len(self.minerals)

    def __getitem__(self, index):
        return self.spectra[index] + 0.3 * torch.randn(16, 64), self.minerals[index]


def make_loader(dataset):
    options = {"batch_size": BATCH, "shuffle": True, "num_workers": 2}  # culprit
    return DataLoader(dataset, persistent_workers=FIX, **options)  # culprit


def train_epoch(model, optimizer, loader):
    total = 0.0
    batches = iter(loader)  # culprit
    for spectra, minerals in batches:
        loss = functional.cross_entropy(model(spectra).mean(1), minerals)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        total += loss.item()
    return total / len(loader)


def main():
    torch.manual_seed(SEED)
    loader = make_loader(Spectra(BATCH * BATCHES_PER_EPOCH))
    model = nn.Sequential(
        nn.Linear(64, 448), nn.ReLU(), nn.Linear(448, 384), nn.ReLU(), nn.Linear(384, 8)
    )
    optimizer = torch.optim.AdamW(model.parameters(), lr=2e-4, fused=True)
    for epoch in range(EPOCHS):
        loss = train_epoch(model, optimizer, loader)
        if epoch % 7 == 0:
            print(f"epoch {epoch} loss {loss:.3f}")


if __name__ == "__main__":
    main()
