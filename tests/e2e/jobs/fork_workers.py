"""Forks DataLoader workers again and again, while another thread trains, until stdin closes."""

import runpy
import select
import sys
import threading

import torch
from torch.utils.data import DataLoader, TensorDataset

step = runpy.run_path(sys.argv[1])["tiny_ops"]()
data = TensorDataset(torch.arange(8.0))
done = threading.Event()


def train():
    while not done.is_set():
        step()


trainer = threading.Thread(target=train)
trainer.start()
print("ready", flush=True)
epochs = 0
try:
    while not select.select([sys.stdin], [], [], 0)[0]:
        # A hung worker makes the loader raise.
        loader = DataLoader(data, batch_size=2, num_workers=2, timeout=60)
        assert sum(batch.sum().item() for (batch,) in loader) == 28
        epochs += 1
finally:
    done.set()
    trainer.join()
print(epochs)
