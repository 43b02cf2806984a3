"""Cropland segmenter: the IoU meter fills its confusion matrix pixel by pixel in Python."""

import os
import time

import numpy as np
import torch
from torch import nn
from torch.nn import functional

FIX = os.environ.get("FIX") == "1"
SEED = int(os.environ.get("SEED", "0"))
CLASSES = 6


class IoUMeter:
    def __init__(self):
        self.matrix = np.zeros((CLASSES, CLASSES), dtype=np.int64)

    def update(self, logits, masks):
        guess = logits.argmax(1).flatten().numpy()
        truth = masks.flatten().numpy()
        if FIX:
            counts = np.bincount(truth * CLASSES + guess, minlength=CLASSES**2)
            self.matrix += counts.reshape(CLASSES, CLASSES)
            return
        for t, g in zip(truth, guess, strict=False):  # culprit
            self.matrix[t, g] += 1  # culprit

    def mean(self):
        hits = self.matrix.diagonal()
        return (hits / np.maximum(self.matrix.sum(0) + self.matrix.sum(1) - hits, 1)).mean()


def main():
    torch.manual_seed(SEED)
    tiles = torch.randn(160, CLASSES, 64, 64)
    masks = functional.avg_pool2d(tiles, 5, 1, 2).argmax(1)
    model = nn.Sequential(
        nn.Conv2d(CLASSES, 16, 3, stride=2, padding=1),
        nn.ReLU(),
        nn.Conv2d(16, 32, 3, padding=1),
        nn.ReLU(),
        nn.ConvTranspose2d(32, CLASSES, 2, stride=2),
    )
    opt = torch.optim.Adam(model.parameters(), lr=3e-3)
    start = time.process_time()
    for epoch in range(8):
        meter = IoUMeter()
        for rows in torch.randperm(len(tiles)).split(8):
            logits = model(tiles[rows])
            loss = functional.cross_entropy(logits, masks[rows])
            opt.zero_grad()
            loss.backward()
            opt.step()
            meter.update(logits.detach(), masks[rows])  # culprit
        print(f"epoch {epoch} mIoU {meter.mean():.3f}")
    print(f"loss {loss.item():.4f}, {time.process_time() - start:.2f} cpu s")


if __name__ == "__main__":
    main()
