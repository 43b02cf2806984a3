"""Predict solubility by message passing on batches of varying size. It is healthy."""

import os
import random

import torch
from torch import nn
from torch.nn import functional

SEED = int(os.environ.get("SEED", "0"))
STEPS = 180
ATOMS = 20
WIDTH = 256


class MessagePassing(nn.Module):
    def __init__(self):
        super().__init__()
        self.elements = nn.Embedding(16, WIDTH)
        self.layers = nn.ModuleList([nn.Linear(WIDTH, WIDTH) for _ in range(3)])
        self.head = nn.Linear(WIDTH, 1)

    def forward(self, elements, bonds):
        hidden = self.elements(elements)
        for layer in self.layers:
            hidden = hidden + torch.relu(layer(bonds @ hidden))
        return self.head(hidden.mean(1)).squeeze(1)


def make_molecules(count):
    elements = torch.randint(16, (count, ATOMS))
    bonds = (torch.rand(count, ATOMS, ATOMS) < 0.06).float()
    bonds = (bonds + bonds.transpose(1, 2) + torch.eye(ATOMS)).clamp(max=1)
    solubility = (elements < 4).float().mean(1) + 0.05 * torch.randn(count)
    return elements, bonds / bonds.sum(2, keepdim=True), solubility


def main():
    torch.manual_seed(SEED)
    random.seed(SEED)
    elements, bonds, solubility = make_molecules(5000)
    model = MessagePassing()
    optimizer = torch.optim.AdamW(model.parameters(), lr=3e-4, fused=True)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, STEPS)
    history = []
    for _ in range(STEPS):
        rows = torch.randint(len(elements), (random.randint(24, 36),))
        loss = functional.mse_loss(model(elements[rows], bonds[rows]), solubility[rows])
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        schedule.step()
        history.append(loss.item())
    print(f"final loss {sum(history[-20:]) / 20:.4f}")


if __name__ == "__main__":
    main()
