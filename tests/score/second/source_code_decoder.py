"""Train a small causal decoder with gradient accumulation and warm-up. It is healthy."""

import os

import torch
from torch import nn
from torch.nn import functional

SEED = int(os.environ.get("SEED", "0"))
STEPS = 160
ACCUMULATE = 2
CONTEXT = 48
WIDTH = 128


class Decoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.tokens = nn.Embedding(256, WIDTH)
        self.positions = nn.Parameter(0.02 * torch.randn(CONTEXT, WIDTH))
        self.norm = nn.LayerNorm(WIDTH)
        self.qkv = nn.Linear(WIDTH, 3 * WIDTH)
        self.project = nn.Linear(WIDTH, WIDTH)
        self.mlp = nn.Sequential(
            nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 512), nn.GELU(), nn.Linear(512, WIDTH)
        )
        self.head = nn.Linear(WIDTH, 256)

    def forward(self, ids):
        hidden = self.tokens(ids) + self.positions
        packed = self.qkv(self.norm(hidden)).view(len(ids), CONTEXT, 3, 4, WIDTH // 4)
        query, key, value = packed.permute(2, 0, 3, 1, 4).unbind(0)
        mixed = functional.scaled_dot_product_attention(query, key, value, is_causal=True)
        hidden = hidden + self.project(mixed.transpose(1, 2).flatten(2))
        return self.head(hidden + self.mlp(hidden))


def learning_rate_scale(step):
    return min((step + 1) / 20, 1.0) * (1 - 0.9 * step / STEPS)


def main():
    torch.manual_seed(SEED)
    documents = torch.randint(256, (4000, CONTEXT + 1))
    model = Decoder()
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-3, fused=True)
    schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, learning_rate_scale)
    for step in range(STEPS):
        optimizer.zero_grad()
        for _ in range(ACCUMULATE):
            ids = documents[torch.randint(len(documents), (5,))]
            logits = model(ids[:, :-1])
            loss = functional.cross_entropy(logits.flatten(0, 1), ids[:, 1:].flatten())
            (loss / ACCUMULATE).backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        schedule.step()
        if step % 40 == 0:
            print(f"step {step} loss {loss.item():.3f}")


if __name__ == "__main__":
    main()
