"""Camera trap tagger that runs batch inference and appends JSON lines; no mistake."""

import json
import os
import time

import torch
from torch import nn

SEED = int(os.environ.get("SEED", "0"))
SPECIES = ["empty", "deer", "fox", "boar", "badger", "hare"]


def frames(count, size):
    for first in range(0, count, size):
        yield first, torch.randint(256, (size, 3, 48, 48), dtype=torch.uint8)


def main():
    torch.manual_seed(SEED)
    layers = []
    for inputs, outputs, stride in [(3, 32, 2), (32, 64, 1), (64, 128, 2), (128, 128, 1)]:
        layers += [nn.Conv2d(inputs, outputs, 3, stride, 1), nn.ReLU(inplace=True)]
    model = nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(128, 6)).eval()
    start = time.process_time()
    with torch.inference_mode(), open("tags.jsonl", "w") as out:
        for first, images in frames(5280, 16):
            scores, tags = model(images / 255).softmax(1).max(1)
            for i, (score, tag) in enumerate(
                zip(scores.tolist(), tags.tolist(), strict=False), first
            ):
                out.write(json.dumps({"frame": i, "tag": SPECIES[tag], "score": score}) + "\n")
    print(f"{i + 1} frames, {time.process_time() - start:.2f} cpu s")


if __name__ == "__main__":
    main()
