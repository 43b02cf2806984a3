"""Tide forecaster: every sample selects columns from the whole DataFrame before slicing it."""

import os
import time

import numpy as np
import pandas as pd
import torch
from torch import nn
from torch.nn import functional
from torch.utils.data import DataLoader, Dataset

FIX = os.environ.get("FIX") == "1"
SEED = int(os.environ.get("SEED", "0"))
COLUMNS = ["level", "wind", "pressure", "temperature"]
WINDOW = 48


class TideWindows(Dataset):
    def __init__(self, frame):
        self.frame = frame
        self.values = frame[COLUMNS].to_numpy(dtype=np.float32)

    def __len__(self):
        return len(self.frame) - WINDOW - 1

    def __getitem__(self, i):
        if FIX:
            rows = self.values[i : i + WINDOW + 1]
        else:
            rows = self.frame[COLUMNS].iloc[i : i + WINDOW + 1].to_numpy(np.float32)  # culprit
        return torch.tensor(rows[:-1]), torch.tensor(rows[-1, 0])


class Forecaster(nn.Module):
    def __init__(self):
        super().__init__()
        self.gru = nn.GRU(len(COLUMNS), 96, batch_first=True)
        self.head = nn.Linear(96, 1)

    def forward(self, x):
        return self.head(self.gru(x)[0][:, -1]).squeeze(1)


def main():
    torch.manual_seed(SEED)
    rng = np.random.default_rng(SEED)
    hours = np.arange(4200)
    frame = pd.DataFrame({name: rng.normal(size=len(hours)) for name in COLUMNS})
    frame["level"] = np.sin(hours / 1.98) + 0.1 * frame["wind"]
    frame["station"] = "north pier"
    loader = DataLoader(TideWindows(frame), batch_size=32, shuffle=True)
    model = Forecaster()
    opt = torch.optim.Adam(model.parameters(), lr=2e-3)
    start = time.process_time()
    for x, y in loader:
        loss = functional.mse_loss(model(x), y)
        opt.zero_grad()
        loss.backward()
        opt.step()
    print(f"loss {loss.item():.4f}, {time.process_time() - start:.2f} cpu s")


if __name__ == "__main__":
    main()
