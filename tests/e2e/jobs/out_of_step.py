"""One gloo all_reduce a step. usage: out_of_step.py skip|skip-and-go-on|kill RANK STEP"""

import datetime
import os
import queue
import signal
import sys
import time
from pathlib import Path

import torch
import torch.distributed as dist

import tracerd

fault, culprit, when = sys.argv[1], int(sys.argv[2]), int(sys.argv[3])
world, rank = int(os.environ["WORLD_SIZE"]), int(os.environ["RANK"])
store = dist.FileStore("store", world)
dist.init_process_group(
    "gloo", store=store, rank=rank, world_size=world, timeout=datetime.timedelta(hours=1)
)
while not tracerd._agent.active():
    time.sleep(0.01)
for step in range(when + 20):
    is_faulty = (rank, step) == (culprit, when)
    with tracerd.span("step"):
        if is_faulty and fault == "kill":
            with tracerd.span("checkpoint"):  # saves
                os.kill(os.getpid(), signal.SIGKILL)  # dies
        if is_faulty and fault == "skip":
            Path("stalled").write_text(str(time.time()))
            queue.Queue().get()  # waits
        if not is_faulty:
            dist.all_reduce(torch.ones(8))  # reduces
    tracerd.step()
queue.Queue().get()  # ends
