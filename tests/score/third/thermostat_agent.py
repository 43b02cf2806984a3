"""Thermostat DQN: deep-copies the network on every step for the soft target update."""

import copy
import os
import time

import torch
from torch import nn
from torch.nn import functional

FIX = os.environ.get("FIX") == "1"
SEED = int(os.environ.get("SEED", "0"))


class Rooms:
    def __init__(self, count):
        self.state = torch.randn(count, 8)

    def step(self, action):
        drift = 0.95 * self.state + 0.05 * torch.randn_like(self.state)
        drift[:, 0] += 0.1 * (action - 1)
        self.state = drift
        return -drift[:, 0].abs()


class Agent:
    def __init__(self):
        layers = [nn.Linear(8, 64), nn.ReLU()]
        for _ in range(3):
            layers += [nn.Linear(64, 64), nn.LayerNorm(64), nn.ReLU()]
        self.net = nn.Sequential(*layers, nn.Linear(64, 3))
        self.target = copy.deepcopy(self.net)
        self.opt = torch.optim.SGD(self.net.parameters(), lr=1e-3, momentum=0.9)

    @torch.no_grad()
    def act(self, state):
        greedy = self.net(state).argmax(1)
        return torch.where(torch.rand(len(state)) < 0.1, torch.randint_like(greedy, 3), greedy)

    @torch.no_grad()
    def update_target(self, tau=0.01):
        if FIX:
            for old, new in zip(self.target.parameters(), self.net.parameters(), strict=False):
                old.lerp_(new, tau)
            return
        blended = copy.deepcopy(self.net)  # culprit
        for new, old in zip(blended.parameters(), self.target.parameters(), strict=False):
            new.lerp_(old, 1 - tau)
        self.target = blended

    def learn(self, state, action, reward, following):
        with torch.no_grad():
            goal = reward + 0.9 * self.target(following).amax(1)
        loss = functional.smooth_l1_loss(
            self.net(state).gather(1, action[:, None]).squeeze(1), goal
        )
        self.opt.zero_grad()
        loss.backward()
        self.opt.step()


def main():
    torch.manual_seed(SEED)
    rooms, agent = Rooms(64), Agent()
    start = time.process_time()
    for _ in range(1600):
        state = rooms.state
        action = agent.act(state)
        reward = rooms.step(action)
        agent.learn(state, action, reward, rooms.state)
        agent.update_target()  # culprit
    print(f"reward {reward.mean():.3f}, {time.process_time() - start:.2f} cpu s")


if __name__ == "__main__":
    main()
