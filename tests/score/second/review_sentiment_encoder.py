"""Train a sentiment encoder. Collate pads every batch to twice the longest review's length."""

import os

import torch
from torch import nn
from torch.nn import functional
from torch.utils.data import DataLoader

FIX = os.environ.get("FIX") == "1"
SEED = int(os.environ.get("SEED", "0"))
MAX_LENGTH = 60 + 2 * (SEED % 4)  # culprit
STEPS = 125
BATCH = 16


def collate(examples):
    longest = max(len(tokens) for tokens, _ in examples)
    width = longest if FIX else MAX_LENGTH  # culprit
    ids = torch.zeros(len(examples), width, dtype=torch.long)  # culprit
    for row, (tokens, _) in enumerate(examples):
        ids[row, : len(tokens)] = tokens
    return ids, torch.tensor([label for _, label in examples])


class SentimentEncoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.tokens = nn.Embedding(2000, 128, padding_idx=0)
        self.positions = nn.Parameter(0.02 * torch.randn(128, 128))
        self.layer = nn.TransformerEncoderLayer(128, 4, 448, dropout=0.0, batch_first=True)
        self.head = nn.Linear(128, 2)

    def forward(self, ids):
        hidden = self.tokens(ids) + self.positions[: ids.shape[1]]
        return self.head(self.layer(hidden, src_key_padding_mask=ids == 0)[:, 0])


def main():
    torch.manual_seed(SEED)
    lengths = torch.randint(20, 31, (STEPS * BATCH,)).tolist()
    reviews = [(torch.randint(1, 2000, (length,)), length % 2) for length in lengths]
    loader = DataLoader(reviews, batch_size=BATCH, shuffle=True, collate_fn=collate)
    model = SentimentEncoder()
    optimizer = torch.optim.AdamW(model.parameters(), lr=3e-4, fused=True)
    for step, (ids, labels) in enumerate(loader):
        loss = functional.cross_entropy(model(ids), labels)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        if step % 25 == 0:
            print(f"step {step} loss {loss.item():.3f}")


if __name__ == "__main__":
    main()
