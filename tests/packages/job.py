"""Multiplies 25 times, and prints which of tracerd's libraries it loaded."""

import sys
from pathlib import Path

import torch

if "--wait" in sys.argv:
    print("ready", flush=True)
    sys.stdin.readline()

x = torch.ones(8, 8)
for _ in range(25):
    torch.mm(x, x)

mapped = {line.split()[-1] for line in Path("/proc/self/maps").read_text().splitlines()}
print(*(path for path in mapped if "tracerd" in path and ".so" in path), sep="\n")
