"""Leaf disease classifier: only the head is optimized but the backbone is never frozen."""

import os
import time

import torch
from torch import nn
from torch.nn import functional

FIX = os.environ.get("FIX") == "1"
SEED = int(os.environ.get("SEED", "0"))


def block(inputs, outputs, stride):
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False), nn.BatchNorm2d(outputs), nn.ReLU()
    )


def main():
    torch.manual_seed(SEED)
    images = torch.randn(1024, 3, 32, 32)
    labels = torch.randint(12, (1024,))
    backbone = nn.Sequential(
        block(3, 32, 1),
        block(32, 64, 2),
        block(64, 64, 1),
        block(64, 128, 2),
        nn.AdaptiveAvgPool2d(1),
        nn.Flatten(),
    )
    backbone.eval()  # culprit
    if FIX:
        backbone.requires_grad_(False)
    head = nn.Sequential(
        nn.Linear(128, 768), nn.ReLU(), nn.Linear(768, 768), nn.ReLU(), nn.Linear(768, 12)
    )
    opt = torch.optim.SGD(head.parameters(), lr=0.05, momentum=0.9)  # culprit
    start = time.process_time()
    for _ in range(150):
        rows = torch.randint(len(images), (16,))
        x = images[rows] + 0.05 * torch.randn(16, 3, 32, 32)
        features = backbone(x)  # culprit
        loss = functional.cross_entropy(head(features), labels[rows])
        opt.zero_grad()
        loss.backward()  # culprit
        opt.step()
    print(f"loss {loss.item():.4f}, {time.process_time() - start:.2f} cpu s")


if __name__ == "__main__":
    main()
