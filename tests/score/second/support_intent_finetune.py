"""Fine-tune an intent head. The backbone is not optimized but still has gradients computed."""

import os

import torch
from torch import nn
from torch.nn import functional

FIX = os.environ.get("FIX") == "1"
SEED = int(os.environ.get("SEED", "0"))
BATCH = 240 + 8 * (SEED % 4)
STEPS = 135


class IntentModel(nn.Module):
    def __init__(self):
        super().__init__()
        blocks = [nn.Sequential(nn.Linear(512, 512), nn.GELU()) for _ in range(3)]
        self.backbone = nn.Sequential(*blocks, nn.LayerNorm(512))
        self.head = nn.Sequential(
            nn.Linear(512, 384), nn.ReLU(), nn.Linear(384, 128), nn.ReLU(), nn.Linear(128, 20)
        )

    def forward(self, tickets):
        features = self.backbone(tickets)  # culprit
        return self.head(features)


def main():
    torch.manual_seed(SEED)
    tickets = torch.randn(12000, 512)
    intents = tickets[:, :20].argmax(1)
    model = IntentModel()
    model.backbone.eval()
    if FIX:
        model.backbone.requires_grad_(False)
    optimizer = torch.optim.AdamW(model.head.parameters(), lr=3e-4, fused=True)  # culprit
    for step in range(STEPS):
        rows = torch.randint(len(tickets), (BATCH,))
        loss = functional.cross_entropy(model(tickets[rows]), intents[rows])
        model.zero_grad()
        loss.backward()  # culprit
        optimizer.step()
        if step % 27 == 0:
            print(f"step {step} loss {loss.item():.3f}")


if __name__ == "__main__":
    main()
