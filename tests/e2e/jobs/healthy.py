"""Trains, with phases of evaluation and checkpoints. usage: healthy.py SECONDS SECONDS_A_PHASE"""

import io
import sys
import time

import torch

total, phase = map(float, sys.argv[1:])
torch.set_num_threads(1)
model = torch.nn.Sequential(torch.nn.Linear(64, 64), torch.nn.ReLU(), torch.nn.Linear(64, 1))
optimizer = torch.optim.SGD(model.parameters(), lr=0.001)


def repeat(seconds):
    end = time.monotonic() + seconds
    while time.monotonic() < end:
        yield


# Neither of these says by its name what it is.
def score():
    with torch.no_grad():
        for _ in repeat(phase):
            model(torch.randn(256, 64)).sum().item()


def upload():
    with open("/dev/null", "wb", buffering=0) as sink:
        for _ in repeat(phase):
            sink.write(bytes(1 << 20))
            time.sleep(0.05)


def save_checkpoint():
    torch.save(model.state_dict(), io.BytesIO())
    time.sleep(phase)


def keep_and_rest():
    save_checkpoint()
    time.sleep(0.5)  # No event shows that the wait is over.


for _ in repeat(total):
    for side_work in (score, upload, keep_and_rest):
        for _ in repeat(phase / 3):
            optimizer.zero_grad()
            model(torch.randn(32, 64)).square().mean().backward()
            optimizer.step()
        side_work()
