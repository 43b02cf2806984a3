"""Trains at a set pace, and misbehaves on request.

usage: rough_training.py WORKLOADS PAUSE_S [STEPS]

Each line on stdin names an act, and is answered after that act and one more step. At the end, or
after the given number of steps, it prints the count and a digest of the losses."""

import hashlib
import os
import runpy
import select
import signal
import sys
import threading

import torch
from torch.profiler import record_function

step = runpy.run_path(sys.argv[1])["tiny_ops"]()
losses = hashlib.sha256()
steps = 0


def train():
    global steps
    losses.update(step().item().hex().encode())
    steps += 1


def fork():
    with record_function("fork"):
        if (child := os.fork()) == 0:
            torch.ones(2).sum()
            os._exit(7)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 7


def spawn():
    assert os.system("exec true") == 0


def threads():
    started = [threading.Thread(target=torch.ones, args=[2]) for _ in range(30)]
    for thread in started:
        thread.start()
    for thread in started:
        thread.join()


def signals():
    signal.signal(signal.SIGALRM, lambda *_: torch.ones(2))
    signal.setitimer(signal.ITIMER_REAL, 0.0005, 0.005)
    train()
    signal.setitimer(signal.ITIMER_REAL, 0)


def close_all():
    os.closerange(3, 1024)


def long_name():
    with record_function("n" * 2**20):
        train()


def recurse(depth=10_000):
    return recurse(depth - 1) if depth else train()


def unbalanced():
    with record_function("outer"):
        left_open = record_function("left open").__enter__()
        train()
    ender = threading.Thread(target=left_open.__exit__, args=[None] * 3)
    ender.start()
    ender.join()


def profiler():
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        train()
    assert [event.name for event in profile.events()].count("aten::mse_loss") == 1


sys.setrecursionlimit(20_000)
print("ready", flush=True)
if len(sys.argv) > 3:
    while steps < int(sys.argv[3]):
        train()
while len(sys.argv) == 3:
    if not select.select([sys.stdin], [], [], float(sys.argv[2]))[0]:
        train()
    elif act := sys.stdin.readline().strip():
        globals()[act]()
        train()
        print(steps, flush=True)
    else:
        break
print(steps, losses.hexdigest())
