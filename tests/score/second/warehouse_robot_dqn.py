"""Train a DQN from replay. Batches are built by torch.tensor on lists of NumPy arrays."""

import copy
import os
import random

import numpy as np
import torch
from torch import nn
from torch.nn import functional

FIX = os.environ.get("FIX") == "1"
SEED = int(os.environ.get("SEED", "0"))
OBSERVATION = 480 + 16 * (SEED % 4)
STEPS = 140


def to_tensor(arrays):
    if FIX:
        return torch.from_numpy(np.stack(arrays))
    return torch.tensor(list(arrays))  # culprit


class Replay:
    def __init__(self, size):
        rng = np.random.default_rng(SEED)
        frames = rng.standard_normal((size + 1, OBSERVATION), dtype=np.float32)
        self.transitions = [
            (frames[i], random.randrange(6), random.random(), frames[i + 1]) for i in range(size)
        ]

    def sample(self, count):
        chosen = random.sample(self.transitions, count)
        states, actions, rewards, following = zip(*chosen, strict=True)
        states = to_tensor(states)  # culprit
        following = to_tensor(following)  # culprit
        return states, torch.tensor(actions), torch.tensor(rewards), following


def main():
    torch.manual_seed(SEED)
    random.seed(SEED)
    replay = Replay(8000)
    online = nn.Sequential(
        nn.Linear(OBSERVATION, 640), nn.ReLU(), nn.Linear(640, 576), nn.ReLU(), nn.Linear(576, 6)
    )
    target = copy.deepcopy(online)
    optimizer = torch.optim.Adam(online.parameters(), lr=1e-4, fused=True)
    for step in range(STEPS):
        states, actions, rewards, following = replay.sample(128)  # culprit
        with torch.no_grad():
            goal = rewards + 0.95 * target(following).amax(1)
        values = online(states).gather(1, actions.unsqueeze(1)).squeeze(1)
        loss = functional.smooth_l1_loss(values, goal)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        if step % 40 == 0:
            target.load_state_dict(online.state_dict())
            print(f"step {step} loss {loss.item():.4f}")


if __name__ == "__main__":
    main()
