"""Vibration GAN: the critic's updates backpropagate into the generator (fakes not detached)."""

import os
import time

import torch
from torch import nn

FIX = os.environ.get("FIX") == "1"
SEED = int(os.environ.get("SEED", "0"))
LATENT = 64
LENGTH = 256


class Trainer:
    def __init__(self):
        self.generator = nn.Sequential(
            nn.Linear(LATENT, 768),
            nn.ReLU(),
            nn.Linear(768, 768),
            nn.ReLU(),
            nn.Linear(768, LENGTH),
        )
        self.critic = nn.Sequential(nn.Linear(LENGTH, 128), nn.LeakyReLU(0.2), nn.Linear(128, 1))
        self.opt_g = torch.optim.RMSprop(self.generator.parameters(), lr=5e-5)
        self.opt_c = torch.optim.RMSprop(self.critic.parameters(), lr=5e-5)

    def critic_step(self, real):
        fake = self.generator(torch.randn(len(real), LATENT))  # culprit
        if FIX:
            fake = fake.detach()
        loss = self.critic(fake).mean() - self.critic(real).mean()  # culprit
        self.opt_c.zero_grad()
        loss.backward()  # culprit
        self.opt_c.step()
        with torch.no_grad():
            for p in self.critic.parameters():
                p.clamp_(-0.01, 0.01)

    def generator_step(self, size):
        loss = -self.critic(self.generator(torch.randn(size, LATENT))).mean()
        self.opt_g.zero_grad()
        loss.backward()
        self.opt_g.step()
        return loss.item()


def main():
    torch.manual_seed(SEED)
    signals = torch.sin(torch.rand(4096, 1) * torch.linspace(0, 60, LENGTH))
    trainer = Trainer()
    start = time.process_time()
    for _ in range(64):
        for _ in range(5):
            trainer.critic_step(signals[torch.randint(len(signals), (128,))])
        loss = trainer.generator_step(128)
    print(f"generator loss {loss:.4f}, {time.process_time() - start:.2f} cpu s")


if __name__ == "__main__":
    main()
