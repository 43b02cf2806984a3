"""Wine spectra regressor: the batch generator parses the same CSV again for each epoch."""

import os
import time

import numpy as np
import torch
from torch import nn
from torch.nn import functional

FIX = os.environ.get("FIX") == "1"
SEED = int(os.environ.get("SEED", "0"))
BANDS = 200


def read_table(path):
    return torch.from_numpy(np.genfromtxt(path, delimiter=",", dtype=np.float32))  # culprit


def batches(path, size, table=None):
    if table is None:
        table = read_table(path)  # culprit
    for rows in torch.randperm(len(table)).split(size):
        yield table[rows, :-1], table[rows, -1]


def main():
    torch.manual_seed(SEED)
    spectra = np.random.default_rng(SEED).normal(size=(2560, BANDS))
    alcohol = spectra[:, 40:60].mean(1)
    np.savetxt("spectra.csv", np.column_stack([spectra, alcohol]), delimiter=",", fmt="%.4f")
    model = nn.Sequential(
        nn.Unflatten(1, (1, BANDS)),
        nn.Conv1d(1, 24, 7),
        nn.ReLU(),
        nn.Conv1d(24, 32, 5, stride=2),
        nn.ReLU(),
        nn.Flatten(),
        nn.Linear(32 * 95, 1),
    )
    opt = torch.optim.Adam(model.parameters(), lr=5e-4)
    start = time.process_time()
    table = read_table("spectra.csv") if FIX else None
    for epoch in range(10):
        for x, y in batches("spectra.csv", 64, table):  # culprit
            loss = functional.mse_loss(model(x).squeeze(1), y)
            opt.zero_grad()
            loss.backward()
            opt.step()
        print(f"epoch {epoch} loss {loss.item():.4f}")
    print(f"loss {loss.item():.4f}, {time.process_time() - start:.2f} cpu s")


if __name__ == "__main__":
    main()
