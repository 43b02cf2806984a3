"""Rank products by clicks. The large item table gets a dense gradient on every step."""

import os

import torch
from torch import nn
from torch.nn import functional

FIX = os.environ.get("FIX") == "1"
SEED = int(os.environ.get("SEED", "0"))
ITEMS = 135000 + 4000 * (SEED % 4)
STEPS = 125
BATCH = 256


class Ranker(nn.Module):
    def __init__(self):
        super().__init__()
        self.items = nn.Embedding(ITEMS, 64, sparse=FIX)  # culprit
        self.tower = nn.Sequential(
            nn.Linear(256, 640), nn.ReLU(), nn.Linear(640, 448), nn.ReLU(), nn.Linear(448, 1)
        )

    def forward(self, items):
        vectors = self.items(items)  # culprit
        return self.tower(vectors.flatten(1)).squeeze(1)


def main():
    torch.manual_seed(SEED)
    sessions = torch.randint(ITEMS, (STEPS, BATCH, 4))
    clicks = (torch.rand(STEPS, BATCH) < 0.2).float()
    model = Ranker()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.05)
    for step in range(STEPS):
        loss = functional.binary_cross_entropy_with_logits(model(sessions[step]), clicks[step])
        optimizer.zero_grad()
        loss.backward()  # culprit
        optimizer.step()  # culprit
        if step % 25 == 0:
            print(f"step {step} loss {loss.item():.3f}")


if __name__ == "__main__":
    main()
