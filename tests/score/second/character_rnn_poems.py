"""Train a character RNN. Autograd anomaly detection was left on after a hunt for a NaN."""

import os

import torch
from torch import nn
from torch.nn import functional

FIX = os.environ.get("FIX") == "1"
SEED = int(os.environ.get("SEED", "0"))
CONTEXT = 30 + SEED % 4
STEPS = 130


class CharRnn(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(64, 64)
        self.inputs = nn.Linear(64, 256)
        self.recurrent = nn.Linear(256, 256)
        self.readout = nn.Linear(256, 64)

    def forward(self, characters):
        state = torch.zeros(characters.shape[1], 256)
        states = []
        for drive in self.inputs(self.embed(characters)).unbind(0):
            state = torch.tanh(drive + self.recurrent(state))
            states.append(state)
        return self.readout(torch.stack(states))


def configure():
    torch.manual_seed(SEED)
    torch.autograd.set_detect_anomaly(not FIX)  # culprit


def main():
    configure()
    corpus = torch.randint(64, (100000,))
    offsets = torch.arange(CONTEXT + 1).unsqueeze(1)
    model = CharRnn()
    optimizer = torch.optim.Adam(model.parameters(), lr=1e-3, fused=True)
    for step in range(STEPS):
        text = corpus[offsets + torch.randint(len(corpus) - CONTEXT - 1, (1, 32))]
        loss = functional.cross_entropy(model(text[:-1]).flatten(0, 1), text[1:].flatten())
        optimizer.zero_grad()
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        if step % 26 == 0:
            print(f"step {step} loss {loss.item():.3f}")


if __name__ == "__main__":
    main()
