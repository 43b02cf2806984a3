"""Goes past the limits on what is recorded of Python and torch, and then waits on stdin."""

import sys
import threading

import torch
from torch.profiler import record_function

sys.setrecursionlimit(20_000)


def recurse(depth):
    return recurse(depth - 1) if depth else torch.ones(1).cumsum(0)  # innermost


def wait(depth):
    return wait(depth - 1) if depth else (print("waiting", flush=True), input())


print("ready", flush=True)
input()
recurse(10_000)
one = torch.ones(1)
torch.cat([one] * 30)
torch.stack([one] * 31)
torch._foreach_neg([torch.ones([1] * 60)] * 30)
torch.hstack([one] * 5000)
with record_function("long text", "t" * 10_000):
    pass
with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
    for _ in range(100):
        one.exp()
print([event.name for event in profile.events()].count("aten::exp"), flush=True)

input()
threading.stack_size(1 << 17)
for _ in range(int(sys.argv[1])):
    threading.Thread(target=threading.Event().wait, daemon=True).start()
threading.stack_size(0)
wait.__code__ = wait.__code__.replace(co_name="w" * 5000)
threading.Thread(target=wait, args=[1000]).start()
