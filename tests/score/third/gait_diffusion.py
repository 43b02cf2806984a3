"""Gait pose diffusion model with an EMA copy and an occasional checkpoint; no mistake."""

import copy
import os
import time

import torch
from torch import nn
from torch.nn import functional

SEED = int(os.environ.get("SEED", "0"))


class Ema:
    def __init__(self, model, decay=0.99):
        self.model = copy.deepcopy(model).requires_grad_(False)
        self.decay = decay

    @torch.no_grad()
    def update(self, model):
        for average, p in zip(self.model.parameters(), model.parameters(), strict=False):
            average.lerp_(p, 1 - self.decay)


def main():
    torch.manual_seed(SEED)
    poses = torch.randn(8192, 8) @ torch.randn(8, 63) / 3
    alphas = torch.cumprod(1 - torch.linspace(1e-4, 0.02, 500), 0)
    model = nn.Sequential(
        nn.Linear(64, 384), nn.SiLU(), nn.Linear(384, 384), nn.SiLU(), nn.Linear(384, 63)
    )
    ema = Ema(model)
    opt = torch.optim.Adam(model.parameters(), lr=1e-3)
    start = time.process_time()
    for step in range(1, 361):
        clean = poses[torch.randint(len(poses), (640,))]
        t = torch.randint(500, (640, 1))
        noise = torch.randn_like(clean)
        noisy = alphas[t].sqrt() * clean + (1 - alphas[t]).sqrt() * noise
        loss = functional.mse_loss(model(torch.cat([noisy, t / 500], dim=1)), noise)
        opt.zero_grad()
        loss.backward()
        opt.step()
        ema.update(model)
        if step % 120 == 0:
            torch.save(ema.model.state_dict(), "ema.pt")
            print(f"step {step} loss {loss.item():.4f}")
    print(f"loss {loss.item():.4f}, {time.process_time() - start:.2f} cpu s")


if __name__ == "__main__":
    main()
