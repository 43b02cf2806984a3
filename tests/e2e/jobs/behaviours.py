"""Records each program five times into NAME-N.trd, and under torch.profiler into NAME.tree."""

import functools

import profiler_tree
import torch
from torch import nn
from torch.profiler import record_function

import tracerd


def leaves():
    return [torch.ones(1, requires_grad=True) for _ in range(2)]


def backward(first, second):
    total = torch.add(first, second)  # add
    ones = torch.ones(1)
    difference = ones - total
    loss = torch.pow(difference, 2)  # pow
    loss.backward()
    return total, ones, difference, loss


def annotations():
    with record_function("outer"):
        with record_function("first"):
            ones = torch.ones(1, requires_grad=True)
        never_left = record_function("open").__enter__()
        total = ones + 1
        with record_function("third"):
            total.backward()
    return never_left


class MyModule(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = [nn.ReLU(), nn.Linear(1, 1), nn.ReLU()]

    def forward(self, x):
        for layer in self.layers:
            x = layer(x)
        return x


def modules(model):
    for _ in range(2):
        model(torch.ones(1))


MEMORY, STACK = {"profile_memory": True}, {"with_stack": True}
PROGRAMS = {
    "ops": (backward, leaves, "ops,stacks", {}),
    "annotations": (annotations, tuple, "ops", {}),
    "memory": (backward, leaves, "memory", MEMORY),
    "python": (backward, leaves, "python,memory", MEMORY | STACK),
    "ancestry": (backward, leaves, "python,ops", STACK),
    "modules": (modules, lambda: [MyModule()], "modules,ops", STACK),
    "modules-python": (modules, lambda: [MyModule()], "python,ops", STACK),
}

for name, (program, make_arguments, record, options) in PROGRAMS.items():
    program(*make_arguments())  # The first call of each imports modules and fills caches.
    for run in range(5):
        arguments = make_arguments()
        with tracerd.capture(f"{name}-{run}.trd", record):
            kept = program(*arguments)
        del kept
    profiler, _ = profiler_tree.write(
        f"{name}.tree", functools.partial(program, *make_arguments()), **options
    )
    profiler.export_chrome_trace(f"{name}.json")
