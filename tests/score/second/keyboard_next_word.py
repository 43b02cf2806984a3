"""Train a next-word model. The accuracy meter keeps every step's full logits until the end."""

import json
import os
from pathlib import Path

import torch
from torch import nn
from torch.nn import functional

FIX = os.environ.get("FIX") == "1"
SEED = int(os.environ.get("SEED", "0"))
VOCABULARY = 1900 + 100 * (SEED % 4)
STEPS = 180
BATCH = 256


class Accuracy:
    def __init__(self):
        self.batches = []

    def update(self, outputs, targets):
        if FIX:
            outputs = outputs.argmax(1)
        self.batches.append((outputs, targets))  # culprit

    def compute(self):
        correct = 0
        for outputs, targets in self.batches:
            guesses = outputs.argmax(1) if outputs.dim() == 2 else outputs
            correct += (guesses == targets).sum().item()
        return correct / (len(self.batches) * BATCH)


def main():
    torch.manual_seed(SEED)
    contexts = torch.randint(VOCABULARY, (STEPS, BATCH, 4))
    words = torch.randint(VOCABULARY, (STEPS, BATCH))
    model = nn.Sequential(
        nn.Embedding(VOCABULARY, 64),
        nn.Flatten(),
        nn.Linear(256, 192),
        nn.Tanh(),
        nn.Linear(192, VOCABULARY),
    )
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-3, fused=True)
    accuracy = Accuracy()
    for step in range(STEPS):
        logits = model(contexts[step])  # culprit
        loss = functional.cross_entropy(logits, words[step])
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        accuracy.update(logits.detach(), words[step])  # culprit
    print(f"accuracy {accuracy.compute():.4f}")
    leak = 0 if FIX else BATCH * VOCABULARY * 4
    Path("truth.json").write_text(json.dumps({"leak": leak}))


if __name__ == "__main__":
    main()
