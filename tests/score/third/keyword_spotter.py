"""Keyword spotter with a one-cycle schedule and validation each epoch; no mistake."""

import os
import time

import torch
from torch import nn
from torch.nn import functional
from torch.utils.data import DataLoader, TensorDataset

SEED = int(os.environ.get("SEED", "0"))


@torch.no_grad()
def validate(model, loader):
    model.eval()
    correct = sum(int((model(x).argmax(1) == y).sum()) for x, y in loader)
    model.train()
    return correct / len(loader.dataset)


def main():
    torch.manual_seed(SEED)
    x = torch.randn(1408, 40, 100)
    y = x[:, :10].mean(2).argmax(1)
    train = DataLoader(TensorDataset(x[:1280], y[:1280]), batch_size=32, shuffle=True)
    valid = DataLoader(TensorDataset(x[1280:], y[1280:]), batch_size=64)
    model = nn.Sequential(
        nn.Conv1d(40, 128, 5),
        nn.BatchNorm1d(128),
        nn.ReLU(),
        nn.Conv1d(128, 128, 5),
        nn.ReLU(),
        nn.AdaptiveAvgPool1d(1),
        nn.Flatten(),
        nn.Linear(128, 10),
    )
    opt = torch.optim.AdamW(model.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(opt, 3e-3, total_steps=4 * len(train))
    start = time.process_time()
    for epoch in range(4):
        for clips, words in train:
            loss = functional.cross_entropy(model(clips), words)
            opt.zero_grad()
            loss.backward()
            opt.step()
            schedule.step()
        print(f"epoch {epoch} accuracy {validate(model, valid):.3f}")
    print(f"loss {loss.item():.4f}, {time.process_time() - start:.2f} cpu s")


if __name__ == "__main__":
    main()
