"""Records a model, and allocations whose sizes and lifetimes are known."""

import copy
import gc
import pickle
import threading
import weakref

import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

import tracerd

MIB = 1 << 20


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.mlp = nn.Sequential(nn.Linear(32, 64), nn.ReLU(), nn.Linear(64, 32))

    def forward(self, x):
        return x + self.mlp(x)  # block


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.blocks = nn.ModuleList(Block() for _ in range(3))

    def forward(self, x):
        for block in self.blocks:
            x = block(x)
        return x

    def first_layers(self, x):
        return self.blocks[0].mlp[:2](x)


class Square(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        return x * x  # square


model, x = Net(), torch.ones(8, 32, requires_grad=True)
with tracerd.capture("model.trd", "modules,shapes,memory"):
    nn.MSELoss()(model(x), x).backward()

with tracerd.capture("parts.trd", "modules"):
    model.first_layers(x)
    model.blocks[0].mlp[0](x)
    twin = copy.deepcopy(model)
    twin(x)
    for _ in range(20):  # Each may get the last one's address.
        nn.Tanh()(x)
    reference = weakref.ref(twin)
    del twin
    gc.collect()
    assert reference() is None and b"tracerd" not in pickle.dumps(model)

with tracerd.capture("checkpoint.trd", "modules,stacks"):
    checkpoint(lambda x: model.blocks[1](x).sin(), x, use_reentrant=False).sum().backward()
    Square.apply(x)

image = torch.ones(2, 4, 9, 9, requires_grad=True)
convolutions = nn.Sequential(
    nn.Conv2d(4, 6, 3, stride=2, padding=1, groups=2), nn.ConvTranspose2d(6, 3, 2, stride=3)
)
query = torch.ones(2, 3, 16, 8, requires_grad=True)
with tracerd.capture("flops.trd", "shapes"):
    convolutions(image).sum().backward()
    torch.bmm(query[0], query[1].mT)
    nn.functional.scaled_dot_product_attention(query, query, query).sum().backward()


def allocate(mebibytes):
    return torch.empty(mebibytes * MIB, dtype=torch.uint8)  # helper


older, leaked, handed_over = allocate(9), [], []
with tracerd.capture("memory.trd", "memory"):
    del older
    kept = torch.empty(MIB, dtype=torch.uint8)  # kept
    brief = torch.empty(8 * MIB, dtype=torch.uint8)  # brief
    del brief
    for _ in range(3):
        leaked += [torch.empty(2 * MIB, dtype=torch.uint8)]  # leaked
    thread = threading.Thread(target=lambda: handed_over.append(allocate(1)))
    thread.start()
    thread.join()
    handed_over.clear()

with tracerd.capture("many.trd", "memory"):
    tensors = [torch.empty(1) for _ in range(50_000)]
    del tensors[1000:]
