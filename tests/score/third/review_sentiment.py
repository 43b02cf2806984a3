"""Review sentiment classifier: the collate function finds token ids with list.index."""

import os
import random
import re
import time

import torch
from torch import nn
from torch.nn import functional
from torch.utils.data import DataLoader

FIX = os.environ.get("FIX") == "1"
SEED = int(os.environ.get("SEED", "0"))
WORD = re.compile(r"\w+")


class Collator:
    def __init__(self, words):
        self.words = words
        self.ids = {word: i for i, word in enumerate(words)}

    def encode(self, text):
        tokens = WORD.findall(text.lower())
        if FIX:
            return [self.ids[token] for token in tokens]
        return [self.words.index(token) for token in tokens]  # culprit

    def __call__(self, batch):
        ids = [torch.tensor(self.encode(text)) for text, _ in batch]  # culprit
        labels = torch.tensor([label for _, label in batch])
        return nn.utils.rnn.pad_sequence(ids, batch_first=True), labels


class TextCNN(nn.Module):
    def __init__(self, size):
        super().__init__()
        self.embed = nn.Embedding(size, 96, padding_idx=0)
        self.convs = nn.ModuleList(nn.Conv1d(96, 96, k) for k in (3, 4, 5))
        self.head = nn.Linear(288, 2)

    def forward(self, ids):
        x = self.embed(ids).transpose(1, 2)
        return self.head(torch.cat([conv(x).relu().amax(2) for conv in self.convs], dim=1))


def main():
    torch.manual_seed(SEED)
    rng = random.Random(SEED)
    words = ["<pad>"] + [f"word{i}" for i in range(3000)]
    texts = [" ".join(rng.choices(words[1:], k=rng.randint(30, 50))) for _ in range(4800)]
    reviews = [(text, rng.randrange(2)) for text in texts]
    loader = DataLoader(reviews, batch_size=32, shuffle=True, collate_fn=Collator(words))
    model = TextCNN(len(words))
    opt = torch.optim.Adam(model.parameters())
    start = time.process_time()
    for ids, labels in loader:
        loss = functional.cross_entropy(model(ids), labels)
        opt.zero_grad()
        loss.backward()
        opt.step()
    print(f"loss {loss.item():.4f}, {time.process_time() - start:.2f} cpu s")


if __name__ == "__main__":
    main()
