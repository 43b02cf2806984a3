"""Fabric defect memory bank: the patch feature bank is grown by torch.cat on every batch."""

import os
import time

import torch
from torch import nn
from torch.nn import functional

FIX = os.environ.get("FIX") == "1"
SEED = int(os.environ.get("SEED", "0"))


def camera_batches(count):
    for _ in range(count):
        yield torch.rand(8, 3, 48, 48)


class MemoryBank:
    def __init__(self, width):
        self.features = torch.empty(0, width)
        self.parts = []

    def add(self, patches):
        if FIX:
            self.parts.append(patches)
        else:
            self.features = torch.cat([self.features, patches])  # culprit

    def result(self):
        return torch.cat(self.parts) if FIX else self.features


def main():
    torch.manual_seed(SEED)
    backbone = nn.Sequential(
        nn.Conv2d(3, 32, 3, padding=1),
        nn.ReLU(),
        nn.Conv2d(32, 64, 3, stride=2, padding=1),
        nn.ReLU(),
        nn.Conv2d(64, 96, 3, stride=2, padding=1),
        nn.AdaptiveAvgPool2d(6),
    ).eval()
    bank = MemoryBank(96)
    start = time.process_time()
    with torch.no_grad():
        for images in camera_batches(315):
            patches = backbone(images).permute(0, 2, 3, 1).reshape(-1, 96)
            bank.add(functional.normalize(patches, dim=1))  # culprit
    features = bank.result()
    print(f"{len(features)} patches, {time.process_time() - start:.2f} cpu s")


if __name__ == "__main__":
    main()
