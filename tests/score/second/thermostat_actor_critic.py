"""Train an actor-critic on a batch of simulated buildings. It is healthy."""

import os

import torch
from torch import nn
from torch.nn import functional

SEED = int(os.environ.get("SEED", "0"))
STEPS = 180
BUILDINGS = 320
ROOMS = 32
ACTIONS = 5


class Buildings:
    def __init__(self):
        self.state = torch.randn(BUILDINGS, ROOMS)
        self.effects = 0.2 * torch.randn(ACTIONS, ROOMS)

    def step(self, actions):
        weather = 0.2 * torch.randn_like(self.state)
        self.state = 0.9 * self.state + self.effects[actions] + weather
        return -self.state.square().mean(1)


class Agent(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(nn.Linear(ROOMS, 512), nn.ReLU(), nn.Linear(512, 512), nn.ReLU())
        self.policy = nn.Linear(512, ACTIONS)
        self.value = nn.Linear(512, 1)

    def forward(self, state):
        hidden = self.body(state)
        return self.policy(hidden).log_softmax(1), self.value(hidden).squeeze(1)


def main():
    torch.manual_seed(SEED)
    buildings = Buildings()
    agent = Agent()
    optimizer = torch.optim.Adam(agent.parameters(), lr=2e-4, fused=True)
    for step in range(STEPS):
        log_probs, values = agent(buildings.state)
        probs = log_probs.exp()
        actions = torch.multinomial(probs.detach(), 1)
        rewards = buildings.step(actions.squeeze(1))
        with torch.no_grad():
            returns = rewards + 0.9 * agent(buildings.state)[1]
        advantage = returns - values.detach()
        policy_loss = -(log_probs.gather(1, actions).squeeze(1) * advantage).mean()
        entropy = -(probs * log_probs).sum(1).mean()
        loss = policy_loss + 0.5 * functional.mse_loss(values, returns) - 0.02 * entropy
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        if step % 45 == 0:
            print(f"step {step} reward {rewards.mean().item():.3f}")


if __name__ == "__main__":
    main()
