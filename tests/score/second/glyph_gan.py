"""Train a GAN on small glyphs. A gzipped generator snapshot is written every few steps."""

import gzip
import io
import os
from pathlib import Path

import torch
from torch import nn
from torch.nn import functional

FIX = os.environ.get("FIX") == "1"
SEED = int(os.environ.get("SEED", "0"))
SNAPSHOT_EVERY = 140 if FIX else 4 + SEED % 3  # culprit
STEPS = 140
BATCH = 160


def save_snapshot(generator):
    buffer = io.BytesIO()
    torch.save(generator.state_dict(), buffer)  # culprit
    Path("generator.pt.gz").write_bytes(gzip.compress(buffer.getvalue()))  # culprit


def main():
    torch.manual_seed(SEED)
    glyphs = torch.tanh(torch.randn(8000, 16) @ torch.randn(16, 256) / 4)
    generator = nn.Sequential(
        nn.Linear(64, 512),
        nn.ReLU(),
        nn.Linear(512, 512),
        nn.ReLU(),
        nn.Linear(512, 256),
        nn.Tanh(),
    )
    critic = nn.Sequential(nn.Linear(256, 320), nn.LeakyReLU(0.2), nn.Linear(320, 1))
    generator_optimizer = torch.optim.Adam(generator.parameters(), lr=2e-4, fused=True)
    critic_optimizer = torch.optim.Adam(critic.parameters(), lr=2e-4, fused=True)
    for step in range(1, STEPS + 1):
        real = glyphs[torch.randint(len(glyphs), (BATCH,))]
        fake = generator(torch.randn(BATCH, 64))
        real_loss = functional.softplus(-critic(real)).mean()
        fake_loss = functional.softplus(critic(fake.detach())).mean()
        critic_optimizer.zero_grad()
        (real_loss + fake_loss).backward()
        critic_optimizer.step()

        loss = functional.softplus(-critic(fake)).mean()
        generator_optimizer.zero_grad()
        loss.backward()
        generator_optimizer.step()
        if step % SNAPSHOT_EVERY == 0:
            save_snapshot(generator)  # culprit
        if step % 35 == 0:
            print(f"step {step} generator loss {loss.item():.3f}")


if __name__ == "__main__":
    main()
