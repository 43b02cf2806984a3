"""Predict churn. The progress AUC is recomputed each step over every prediction made so far."""

import os

import torch
from torch import nn
from torch.nn import functional

FIX = os.environ.get("FIX") == "1"
SEED = int(os.environ.get("SEED", "0"))
STEPS = 150 + 4 * (SEED % 4)
BATCH = 256


class RunningAuc:
    def __init__(self):
        self.pairs = []

    def update(self, scores, labels):
        if FIX:
            self.pairs.clear()
        self.pairs.extend(zip(scores.tolist(), labels.tolist(), strict=True))

    def compute(self):
        ranked = sorted(self.pairs)  # culprit
        ranks = [rank for rank, pair in enumerate(ranked, 1) if pair[1] > 0.5]  # culprit
        positives = len(ranks)
        negatives = len(ranked) - positives
        return (sum(ranks) - positives * (positives + 1) / 2) / max(positives * negatives, 1)


def main():
    torch.manual_seed(SEED)
    features = torch.randn(40000, 128)
    churned = (features[:, :8].sum(1) + 3 * torch.randn(40000) > 1).float()
    model = nn.Sequential(
        nn.Linear(128, 512),
        nn.ReLU(),
        nn.Linear(512, 512),
        nn.ReLU(),
        nn.Linear(512, 160),
        nn.ReLU(),
        nn.Linear(160, 1),
    )
    optimizer = torch.optim.Adam(model.parameters(), lr=2e-4, fused=True)
    metric = RunningAuc()
    for step in range(STEPS):
        rows = torch.randint(len(features), (BATCH,))
        labels = churned[rows]
        scores = model(features[rows]).squeeze(1)
        loss = functional.binary_cross_entropy_with_logits(scores, labels)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        metric.update(scores.detach(), labels)
        auc = metric.compute()  # culprit
        if step % 25 == 0:
            print(f"step {step} loss {loss.item():.3f} auc {auc:.3f}")


if __name__ == "__main__":
    main()
