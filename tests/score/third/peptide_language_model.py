"""Masked peptide language model with gradient accumulation and clipping; no mistake."""

import os
import time

import torch
from torch import nn
from torch.nn import functional

SEED = int(os.environ.get("SEED", "0"))
MASK = 20
ACCUMULATE = 4


class PeptideModel(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(21, 128)
        self.position = nn.Parameter(0.02 * torch.randn(48, 128))
        layer = nn.TransformerEncoderLayer(128, 4, 384, dropout=0.0, batch_first=True)
        self.encoder = nn.TransformerEncoder(layer, 2)
        self.head = nn.Linear(128, 20)

    def forward(self, ids):
        return self.head(self.encoder(self.embed(ids) + self.position))


def main():
    torch.manual_seed(SEED)
    peptides = torch.randint(20, (4096, 48))
    model = PeptideModel()
    opt = torch.optim.AdamW(model.parameters(), lr=5e-4)
    warmup = torch.optim.lr_scheduler.LinearLR(opt, 0.1, total_iters=10)
    start = time.process_time()
    for step in range(64):
        for _ in range(ACCUMULATE):
            ids = peptides[torch.randint(len(peptides), (8,))]
            hidden = torch.rand(ids.shape) < 0.15
            loss = functional.cross_entropy(
                model(ids.masked_fill(hidden, MASK))[hidden], ids[hidden]
            )
            (loss / ACCUMULATE).backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        opt.step()
        opt.zero_grad()
        warmup.step()
        if step % 16 == 0:
            print(f"step {step} loss {loss.item():.3f}")
    print(f"loss {loss.item():.3f}, {time.process_time() - start:.2f} cpu s")


if __name__ == "__main__":
    main()
