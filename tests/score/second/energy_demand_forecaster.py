"""Forecast energy demand. Every step waits for an HTTP post to the experiment tracker."""

import json
import os
import threading
import time
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, HTTPServer

import torch
from torch import nn
from torch.nn import functional

FIX = os.environ.get("FIX") == "1"
SEED = int(os.environ.get("SEED", "0"))
LATENCY = 0.012 + 0.002 * (SEED % 4)
STEPS = 150


class TrackerStub(BaseHTTPRequestHandler):
    def do_POST(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        time.sleep(LATENCY)
        self.send_response(204)
        self.end_headers()

    def log_message(self, *args):
        pass


class Tracker:
    def __init__(self, port):
        self.port = port
        self.pending = []
        self.flush_every = 75 if FIX else 1  # culprit

    def log(self, **values):
        self.pending.append(values)
        if len(self.pending) >= self.flush_every:
            self.flush()  # culprit

    def flush(self):
        connection = HTTPConnection("127.0.0.1", self.port, timeout=10)
        connection.request("POST", "/metrics", json.dumps(self.pending).encode())  # culprit
        connection.getresponse().read()  # culprit
        connection.close()
        self.pending.clear()


def train(tracker):
    series = torch.sin(torch.arange(50000) * 0.26) + 0.3 * torch.randn(50000)
    windows = series.unfold(0, 192, 1)
    model = nn.Sequential(
        nn.Linear(168, 640), nn.ReLU(), nn.Linear(640, 512), nn.ReLU(), nn.Linear(512, 24)
    )
    optimizer = torch.optim.AdamW(model.parameters(), lr=3e-4, fused=True)
    for step in range(STEPS):
        batch = windows[torch.randint(len(windows), (256,))]
        loss = functional.smooth_l1_loss(model(batch[:, :168]), batch[:, 168:])
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        tracker.log(step=step, loss=loss.item())  # culprit


def main():
    torch.manual_seed(SEED)
    server = HTTPServer(("127.0.0.1", 0), TrackerStub)
    thread = threading.Thread(target=server.serve_forever, args=(0.1,), daemon=True)
    thread.start()
    try:
        train(Tracker(server.server_address[1]))
    finally:
        server.shutdown()
        server.server_close()
        thread.join()


if __name__ == "__main__":
    main()
