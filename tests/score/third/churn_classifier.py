"""Churn classifier: a callback rewrites the whole growing JSON history after every batch."""

import json
import os
import time

import torch
from torch import nn
from torch.nn import functional

FIX = os.environ.get("FIX") == "1"
SEED = int(os.environ.get("SEED", "0"))


class History:
    def __init__(self, path):
        self.path = path
        self.records = []

    def on_batch_end(self, logs):
        self.records.append(logs)
        if not FIX:
            self.write()  # culprit

    def on_train_end(self):
        self.write()

    def write(self):
        with open(self.path, "w") as f:  # culprit
            json.dump(self.records, f, indent=2)  # culprit


class Progress:
    def on_batch_end(self, logs):
        if logs["step"] % 200 == 0:
            print(logs)

    def on_train_end(self):
        print("finished")


def fit(model, x, y, steps, callbacks):
    opt = torch.optim.Adam(model.parameters(), lr=1e-3)
    start = time.process_time()
    for step in range(steps):
        rows = torch.randint(len(x), (192,))
        logits = model(x[rows])
        loss = functional.cross_entropy(logits, y[rows])
        opt.zero_grad()
        loss.backward()
        opt.step()
        accuracy = (logits.argmax(1) == y[rows]).float().mean().item()
        logs = {"step": step, "loss": loss.item(), "accuracy": accuracy}
        for callback in callbacks:
            callback.on_batch_end(logs)
    for callback in callbacks:
        callback.on_train_end()
    print(f"accuracy {accuracy:.3f}, {time.process_time() - start:.2f} cpu s")


def main():
    torch.manual_seed(SEED)
    x = torch.randn(20_000, 60)
    y = (x[:, :5].sum(1) + torch.randn(len(x)) > 1).long()
    model = nn.Sequential(
        nn.Linear(60, 256), nn.ReLU(), nn.Linear(256, 256), nn.ReLU(), nn.Linear(256, 2)
    )
    fit(model, x, y, 850, [History("history.json"), Progress()])


if __name__ == "__main__":
    main()
