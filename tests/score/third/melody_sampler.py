"""Melody sampler that decodes a batch from an LSTM while carrying its state; no mistake."""

import os
import time

import torch
from torch import nn
from torch.nn import functional

SEED = int(os.environ.get("SEED", "0"))
NOTES = 128
LENGTH = 600


class MelodyModel(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(NOTES, 128)
        self.cell = nn.LSTMCell(128, 640)
        self.head = nn.Linear(640, NOTES)

    def forward(self, notes, state):
        state = self.cell(self.embed(notes), state)
        return self.head(state[0]), state


@torch.inference_mode()
def main():
    torch.manual_seed(SEED)
    model = MelodyModel().eval()
    melodies = torch.full((LENGTH + 1, 64), 60)
    state = None
    start = time.process_time()
    for t in range(LENGTH):
        logits, state = model(melodies[t], state)
        melodies[t + 1] = torch.multinomial(functional.softmax(logits / 0.9, dim=1), 1).squeeze(1)
        if t % 200 == 0:
            print(f"note {t} of {LENGTH}")
    torch.save(melodies, "melodies.pt")
    print(f"{melodies.shape[1]} melodies, {time.process_time() - start:.2f} cpu s")


if __name__ == "__main__":
    main()
