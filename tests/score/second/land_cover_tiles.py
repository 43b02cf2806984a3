"""Classify satellite tiles with one loader worker and occasional validation. It is healthy."""

import os
import random

import torch
from torch import nn
from torch.nn import functional
from torch.utils.data import DataLoader, Dataset

SEED = int(os.environ.get("SEED", "0"))
STEPS = 180
BATCH = 40


class Tiles(Dataset):
    def __init__(self):
        self.images = torch.randn(2400, 3, 32, 32)

    def __len__(self):
        return STEPS * BATCH

    def __getitem__(self, index):
        index %= len(self.images)
        image = self.images[index]
        return image.flip(2) if random.random() < 0.5 else image, index % 10


def block(inputs, outputs):
    convolution = nn.Conv2d(inputs, outputs, 3, stride=2, padding=1, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.ReLU())


@torch.no_grad()
def validate(model, images, labels):
    model.eval()
    accuracy = (model(images).argmax(1) == labels).float().mean().item()
    model.train()
    return accuracy


def main():
    torch.manual_seed(SEED)
    held_out = torch.randn(80, 3, 32, 32), torch.randint(10, (80,))
    model = nn.Sequential(
        block(3, 32), block(32, 64), block(64, 96), nn.Flatten(), nn.Linear(96 * 16, 10)
    )
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.9)
    loader = DataLoader(Tiles(), batch_size=BATCH, shuffle=True, num_workers=1)
    for step, (images, labels) in enumerate(loader, 1):
        loss = functional.cross_entropy(model(images), labels)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        if step % 60 == 0:
            print(f"step {step} accuracy {validate(model, *held_out):.3f}")


if __name__ == "__main__":
    main()
