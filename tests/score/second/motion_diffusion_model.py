"""Train a diffusion model on poses, with averaged weights and a JSON log. It is healthy."""

import copy
import json
import os

import torch
from torch import nn
from torch.nn import functional

SEED = int(os.environ.get("SEED", "0"))
STEPS = 180
BATCH = 288
LEVELS = 200


class Denoiser(nn.Module):
    def __init__(self):
        super().__init__()
        self.inputs = nn.Linear(72, 416)
        self.levels = nn.Embedding(LEVELS, 416)
        self.blocks = nn.ModuleList([nn.Linear(416, 416) for _ in range(2)])
        self.outputs = nn.Linear(416, 72)

    def forward(self, poses, levels):
        hidden = self.inputs(poses) + self.levels(levels)
        for block in self.blocks:
            hidden = hidden + block(functional.silu(hidden))
        return self.outputs(hidden)


@torch.no_grad()
def update_average(average, model):
    for kept, current in zip(average.parameters(), model.parameters(), strict=True):
        kept.lerp_(current, 0.01)


def main():
    torch.manual_seed(SEED)
    poses = torch.randn(20000, 12) @ torch.randn(12, 72) / 3.5
    signal = torch.cumprod(1 - torch.linspace(1e-4, 0.04, LEVELS), 0).unsqueeze(1)
    model = Denoiser()
    average = copy.deepcopy(model)
    optimizer = torch.optim.AdamW(model.parameters(), lr=5e-4, fused=True)
    with open("motion_log.jsonl", "w") as log:
        for step in range(STEPS):
            clean = poses[torch.randint(len(poses), (BATCH,))]
            levels = torch.randint(LEVELS, (BATCH,))
            noise = torch.randn_like(clean)
            share = signal[levels]
            noisy = share.sqrt() * clean + (1 - share).sqrt() * noise
            loss = functional.mse_loss(model(noisy, levels), noise)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            update_average(average, model)
            log.write(json.dumps({"step": step, "loss": loss.item()}) + "\n")
    torch.save(average.state_dict(), "motion_average.pt")


if __name__ == "__main__":
    main()
