"""The three seeded jobs on which overhead is measured.

WORKLOADS[name]() builds one and returns a function that runs a step. As a program, it runs one.
"""

import argparse

import torch
from torch import nn
from torch.nn import functional
from torch.utils.data import DataLoader, TensorDataset

VOCABULARY, WIDTH, HEADS, DEPTH, POSITIONS = 512, 128, 4, 4, 64


class Attention(nn.Module):
    def __init__(self):
        super().__init__()
        self.project_in = nn.Linear(WIDTH, 3 * WIDTH)
        self.project_out = nn.Linear(WIDTH, WIDTH)

    def forward(self, hidden, memory, position):
        packed = self.project_in(hidden).unflatten(-1, (3, HEADS, WIDTH // HEADS))
        query, key, value = packed.permute(2, 0, 3, 1, 4).unbind()
        if memory is not None:
            key, value = (
                remember(*pair, position) for pair in zip(memory, (key, value), strict=True)
            )
        mixed = functional.scaled_dot_product_attention(query, key, value, is_causal=memory is None)
        return self.project_out(mixed.transpose(1, 2).flatten(2))


def remember(store, newest, position):
    store.narrow(2, position, 1).copy_(newest)
    return store.narrow(2, 0, position + 1)


class Layer(nn.Module):
    def __init__(self):
        super().__init__()
        self.before_attention = nn.LayerNorm(WIDTH)
        self.attention = Attention()
        self.before_mlp = nn.LayerNorm(WIDTH)
        self.widen = nn.Linear(WIDTH, 4 * WIDTH)
        self.narrow = nn.Linear(4 * WIDTH, WIDTH)

    def forward(self, hidden, memory, position):
        hidden = hidden + self.attention(self.before_attention(hidden), memory, position)
        wide = functional.gelu(self.widen(self.before_mlp(hidden)))
        return hidden + self.narrow(wide)


class LanguageModel(nn.Module):
    def __init__(self):
        super().__init__()
        self.words = nn.Embedding(VOCABULARY, WIDTH)
        self.places = nn.Embedding(POSITIONS, WIDTH)
        self.layers = nn.ModuleList([Layer() for _ in range(DEPTH)])
        self.last_norm = nn.LayerNorm(WIDTH)
        self.scores = nn.Linear(WIDTH, VOCABULARY, bias=False)

    def forward(self, text, memories=(None,) * DEPTH, position=0):
        hidden = self.words(text) + self.places(torch.arange(position, position + text.size(1)))
        for layer, memory in zip(self.layers, memories, strict=True):
            hidden = layer(hidden, memory, position)
        return self.scores(self.last_norm(hidden))


def make_repeatable():
    torch.set_num_threads(1)
    torch.manual_seed(7)


def train(optimizer, loss):
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    return loss


def tiny_ops():
    """Training of a 16-wide MLP, where dispatch is nearly all of the time."""
    make_repeatable()
    hidden = [part for _ in range(8) for part in (nn.Linear(16, 16), nn.ReLU())]
    network = nn.Sequential(*hidden, nn.Linear(16, 1))
    optimizer = torch.optim.SGD(network.parameters(), lr=0.001)
    features, wanted = torch.randn(4, 16), torch.randn(4, 1)
    return lambda: train(optimizer, functional.mse_loss(network(features), wanted))


def gpt_train(workers=0):
    """Training of a four-layer transformer from a DataLoader, where arithmetic dominates."""
    make_repeatable()
    network = LanguageModel()
    optimizer = torch.optim.AdamW(network.parameters(), lr=0.0003)
    corpus = TensorDataset(torch.randint(VOCABULARY, (256, POSITIONS + 1)))
    endless = (index % len(corpus) for index in range(1 << 40))
    # From Python 3.14 the default is forkserver, which adds processes of its own.
    forked = {"num_workers": workers, "multiprocessing_context": "fork"} if workers else {}
    batches = iter(DataLoader(corpus, batch_size=4, sampler=endless, **forked))

    def step():
        (text,) = next(batches)
        scores = network(text[:, :-1])
        return train(
            optimizer, functional.cross_entropy(scores.flatten(0, 1), text[:, 1:].flatten())
        )

    return step


def decode():
    """Generation with that transformer, a token a step, with a key and value cache."""
    make_repeatable()
    network = LanguageModel().eval()
    memories = torch.zeros(DEPTH, 2, 1, HEADS, POSITIONS, WIDTH // HEADS)
    memories = [tuple(layer) for layer in memories]

    def tokens():
        token = torch.zeros(1, 1, dtype=torch.int64)
        while True:
            for position in range(POSITIONS):
                with torch.inference_mode():
                    token = network(token, memories, position).argmax(-1)
                yield token

    return tokens().__next__


WORKLOADS = {"tiny_ops": tiny_ops, "gpt_train": gpt_train, "decode": decode}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Run a workload.")
    parser.add_argument("workload", choices=WORKLOADS)
    parser.add_argument("--steps", type=int, default=100)
    parser.add_argument("--workers", type=int, default=0, help="DataLoader workers, for gpt_train")
    arguments = parser.parse_args()
    run_step = WORKLOADS[arguments.workload](*([arguments.workers] if arguments.workers else []))
    for _ in range(arguments.steps):
        run_step()
