"""Playlist recommender: dense embedding gradients make the manual SGD update touch every row."""

import os
import time

import torch
from torch import nn
from torch.nn import functional

FIX = os.environ.get("FIX") == "1"
SEED = int(os.environ.get("SEED", "0"))
TRACKS = 60_000


class Recommender(nn.Module):
    def __init__(self):
        super().__init__()
        self.tracks = nn.Embedding(TRACKS, 64, sparse=FIX)  # culprit
        self.tower = nn.Sequential(
            nn.Linear(8 * 64, 512), nn.ReLU(), nn.Linear(512, 256), nn.ReLU(), nn.Linear(256, 1)
        )

    def forward(self, ids):
        return self.tower(self.tracks(ids).flatten(1)).squeeze(1)


@torch.no_grad()
def sgd(params, lr):
    for p in params:
        p.sub_(lr * p.grad)  # culprit
        p.grad = None


def main():
    torch.manual_seed(SEED)
    sessions = torch.randint(TRACKS, (50_000, 8))
    skipped = (sessions[:, -1] % 3 == 0).float()
    model = Recommender()
    start = time.process_time()
    for step in range(150):
        rows = torch.randint(len(sessions), (320,))
        loss = functional.binary_cross_entropy_with_logits(model(sessions[rows]), skipped[rows])
        loss.backward()  # culprit
        sgd(model.parameters(), 0.1 / (1 + step / 100))
    print(f"loss {loss.item():.4f}, {time.process_time() - start:.2f} cpu s")


if __name__ == "__main__":
    main()
