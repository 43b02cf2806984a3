"""Train a fraud detector. A background thread checksums shards in Python and holds the GIL."""

import os
import random
import threading
import zlib

import torch
from torch import nn
from torch.nn import functional

FIX = os.environ.get("FIX") == "1"
SEED = int(os.environ.get("SEED", "0"))
SHARD_BYTES = 600000 + 40000 * (SEED % 4)
STEPS = 150


def accumulate(state, block):
    low, high = state
    for byte in block:
        low, high = (low + byte) % 65521, (high + low + byte) % 65521  # culprit
    return low, high


def checksum(data):
    if FIX:
        return zlib.adler32(data)
    low, high = accumulate((1, 0), data)  # culprit
    return (high << 16) | low


def verify_shards(shard, stop):
    expected = zlib.adler32(shard)
    while not stop.wait(0.08):
        actual = checksum(shard)  # culprit
        if actual != expected:
            print("shard is corrupt")


def train():
    payments = torch.randn(30000, 96)
    fraud = (payments[:, :4].sum(1) + torch.randn(30000) > 3).float()
    model = nn.Sequential(
        nn.Linear(96, 640), nn.ReLU(), nn.Linear(640, 576), nn.ReLU(), nn.Linear(576, 1)
    )
    optimizer = torch.optim.Adam(model.parameters(), lr=2e-4, fused=True)
    shard = random.Random(SEED).randbytes(SHARD_BYTES)
    stop = threading.Event()
    verifier = threading.Thread(target=verify_shards, args=(shard, stop), daemon=True)
    verifier.start()  # culprit
    for step in range(STEPS):
        rows = torch.randint(len(payments), (256,))
        scores = model(payments[rows]).squeeze(1)
        loss = functional.binary_cross_entropy_with_logits(scores, fraud[rows])
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        if step % 30 == 0:
            print(f"step {step} loss {loss.item():.3f}")
    stop.set()
    verifier.join()


if __name__ == "__main__":
    torch.manual_seed(SEED)
    train()
