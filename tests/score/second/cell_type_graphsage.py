"""Label cells with GraphSAGE. The unchanging neighbour graph is rebuilt in every forward pass."""

import os

import torch
from torch import nn
from torch.nn import functional

FIX = os.environ.get("FIX") == "1"
SEED = int(os.environ.get("SEED", "0"))
CELLS = 980 + 20 * (SEED % 4)
STEPS = 135


def nearest_neighbours(points):
    distances = torch.cdist(points, points)  # culprit
    return distances.topk(8, largest=False).indices  # culprit


class Sage(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.ModuleList([nn.Linear(256, 192), nn.Linear(384, 160)])
        self.head = nn.Linear(160, 12)
        self.neighbours = None

    def forward(self, expression):
        if self.neighbours is None or not FIX:
            self.neighbours = nearest_neighbours(expression)  # culprit
        hidden = expression
        for layer in self.layers:
            pooled = functional.embedding_bag(self.neighbours, hidden, mode="mean")
            hidden = torch.relu(layer(torch.cat([hidden, pooled], 1)))
        return self.head(hidden)


def main():
    torch.manual_seed(SEED)
    expression = torch.randn(CELLS, 128)
    kinds = expression[:, :12].argmax(1)
    model = Sage()
    optimizer = torch.optim.Adam(model.parameters(), lr=3e-4, fused=True)
    for step in range(STEPS):
        logits = model(expression)  # culprit
        loss = functional.cross_entropy(logits[:700], kinds[:700])
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        if step % 27 == 0:
            print(f"step {step} loss {loss.item():.3f}")


if __name__ == "__main__":
    main()
