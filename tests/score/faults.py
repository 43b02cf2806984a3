"""Ordinary causes of slow or growing jobs, which any shape in shapes.py can be given.

The seed picks each one's size and period. A line that ends with `# culprit NAME` is a right answer.
"""

import gc
import hashlib
import json
import os
import queue
import random
import re
import socket
import subprocess
import sys
import threading
import time
from pathlib import Path

import numpy as np


def torch():
    return sys.modules["torch"]


class Healthy:
    """The hooks that a shape calls, and the settings that it reads."""

    kinds = ()  # of finding that are right without a line
    is_timed = False  # its whole cost is in `after_step`, and the job can time that itself
    leak = 0  # bytes in each step
    workers, persistent, optimizer, recomputes, evaluate_every = 0, True, {}, False, 0

    def __init__(self, seed):
        self.random = random.Random(f"{type(self).__name__}{seed}")
        self.seconds = self.random.uniform(0.008, 0.025)
        self.period = self.random.choice([10, 15, 20])

    def start(self):
        pass

    def wrap(self, model):
        return model

    def start_worker(self, _number):
        pass

    def load(self, index):
        pass

    def after_step(self, step, model, loss):
        pass

    def finish(self):
        pass


class Timed(Healthy):
    is_timed = True


class RateLimit(Timed):
    def after_step(self, step, model, loss):
        time.sleep(self.seconds)  # culprit RateLimit


class Tracker(Timed):
    SERVER = (
        "import socket, sys, time\n"
        "peer = socket.socket(fileno=int(sys.argv[1]))\n"
        "while peer.recv(999): time.sleep(float(sys.argv[2])); peer.send(b'ok\\n')"
    )

    def start(self):
        self.peer, theirs = socket.socketpair()
        arguments = self.SERVER, str(theirs.fileno()), str(self.seconds)
        subprocess.Popen([sys.executable, "-ISc", *arguments], pass_fds=[theirs.fileno()])
        theirs.close()

    def after_step(self, step, model, loss):
        self.peer.send(json.dumps({"step": step}).encode())
        self.peer.recv(99)  # culprit Tracker


class ShellsOut(Timed):
    def after_step(self, step, model, loss):
        subprocess.run(["sleep", f"{self.seconds:.3f}"], check=True)  # culprit ShellsOut


class TextMetric(Timed):
    def start(self):
        self.text = "the quick brown fox " * int(self.seconds * 400_000)

    def after_step(self, step, model, loss):
        counts = {}
        for word in re.findall(r"\w+", self.text):  # culprit TextMetric
            counts[word] = counts.get(word, 0) + 1  # culprit TextMetric


class NumpyMetric(Timed):
    def start(self):
        self.scores = np.random.default_rng(0).random(int(self.seconds * 40e6))

    def after_step(self, step, model, loss):
        np.percentile(self.scores, [50, 90, 99])  # culprit NumpyMetric


class BigLog(Timed):
    def start(self):
        self.history = [{"loss": i / 7, "tag": str(i)} for i in range(int(self.seconds * 250_000))]

    def after_step(self, step, model, loss):
        Path("log.json").write_text(json.dumps(self.history, indent=1))  # culprit BigLog


class Checkpoints(Timed):
    def start(self):
        self.average = {str(i): torch().rand(400, 400) for i in range(self.period * 12)}

    def after_step(self, step, model, loss):
        if step % self.period == self.period - 1:
            torch().save([model.state_dict(), self.average], "last.pt")  # culprit Checkpoints


class Collects(Timed):
    def after_step(self, step, model, loss):
        if step % (self.period // 2) == 3:
            gc.collect()  # culprit Collects


class RareStall(Timed):
    def after_step(self, step, model, loss):
        if step == 3 * self.period:
            time.sleep(50 * self.seconds)  # culprit RareStall


class Drift(Timed):
    def start(self):
        self.seen = []

    def after_step(self, step, model, loss):
        self.seen += [self.random.random() for _ in range(int(self.seconds * 40_000))]
        self.median = sorted(self.seen)[len(self.seen) // 2]  # culprit Drift


class Jump(Timed):
    def start(self):
        self.blob = bytes(1000)

    def after_step(self, step, model, loss):
        if step >= 5 * self.period:
            hashlib.pbkdf2_hmac("sha256", self.blob, b"", int(self.seconds * 3e6))  # culprit Jump


class PerSample(Timed):
    def start(self):
        self.labels = torch().randint(10, (int(self.seconds * 60_000),))

    def after_step(self, step, model, loss):
        self.right = 0
        for index in range(len(self.labels)):
            self.right += (self.labels[index] == 3).item()  # culprit PerSample


class Histogram(Timed):
    def start(self):
        self.values = torch().rand(int(self.seconds * 8e6))

    def after_step(self, step, model, loss):
        self.ranked = self.values.sort()  # culprit Histogram


class Producer(Timed):
    def start(self):
        self.batches = queue.Queue(1)
        threading.Thread(target=self.produce, daemon=True).start()

    def produce(self):
        while True:
            time.sleep(0.03 + self.seconds)  # culprit Producer
            self.batches.put(None)

    def after_step(self, step, model, loss):
        self.batches.get()  # culprit Producer


class Monitor(Healthy):
    def start(self):
        threading.Thread(target=self.watch, daemon=True).start()

    def watch(self):
        while True:
            sum(i * i % 7 for i in range(300_000))  # culprit Monitor
            time.sleep(2 * self.seconds)


class Anomaly(Healthy):
    kinds = ("anomaly_mode",)

    def start(self):
        torch().autograd.set_detect_anomaly(True)  # culprit Anomaly


class Quota(Healthy):
    kinds = ("cpu_quota",)

    def start(self):
        quota = int(self.seconds * 1e6) + 25_000
        self.group = Path(f"/sys/fs/cgroup/cpu/tracerd-score-{os.getpid()}")
        self.group.mkdir()
        (self.group / "cpu.cfs_quota_us").write_text(str(quota))
        (self.group / "cgroup.procs").write_text(str(os.getpid()))

    def finish(self):
        (self.group.parent / "cgroup.procs").write_text(str(os.getpid()))
        self.group.rmdir()


class Neighbours(Healthy):
    kinds = ("busy_cores",)

    def start(self):
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2])
        spin = "import time\nend = time.time() + 60\nwhile time.time() < end: pass"
        self.others = [subprocess.Popen([sys.executable, "-ISc", spin]) for _ in range(3)]

    def finish(self):
        for other in self.others:
            other.kill()


class Threads(Healthy):
    kinds = ("too_many_threads",)

    def start(self):
        os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
        torch().set_num_threads(self.random.choice([24, 48]))


class SlowStart(Healthy):
    def start(self):
        end = time.monotonic() + 6 + 100 * self.seconds
        while time.monotonic() < end:
            self.words = {str(i * 7919 % 5003) for i in range(50_000)}  # culprit SlowStart


class KeptFloats(Healthy):
    def start(self):
        self.values, self.kept = np.random.default_rng(0).random(self.period * 4000), []
        self.leak = len(self.values) * 40

    def after_step(self, step, model, loss):
        self.kept.append(self.values.tolist())  # culprit KeptFloats


class KeptTensors(Healthy):
    def start(self):
        self.features, self.kept = torch().rand(self.period * 30_000), []
        self.leak = self.features.nbytes

    def after_step(self, step, model, loss):
        self.kept.append(self.features.clone())  # culprit KeptTensors


class KeptGraph(Healthy):
    def start(self):
        self.weight, self.total = torch().rand(self.period * 30_000, requires_grad=True), 0
        self.leak = self.weight.nbytes

    def after_step(self, step, model, loss):
        penalty = self.weight.exp().mean()
        self.total += penalty  # culprit KeptGraph


class WorkerCache(Healthy):
    workers = 1

    def start(self):
        self.cache, self.size = {}, self.period * 6000
        self.leak = 16 * self.size

    def load(self, index):
        self.cache[index] = os.urandom(self.size)  # culprit WorkerCache


class SlowDecode(Healthy):
    def load(self, index):
        sum(i % 3 for i in range(int(self.seconds * 900_000)))  # culprit SlowDecode


class SlowStorage(Healthy):
    workers = 2

    def load(self, index):
        time.sleep(0.003 + self.seconds / 8)  # culprit SlowStorage


class Refork(Healthy):
    workers, persistent = 1, False

    def start_worker(self, _number):
        time.sleep(20 * self.seconds)


class Evaluates(Healthy):
    def start(self):
        self.evaluate_every = self.period // 2


class Recomputes(Healthy):
    kinds, recomputes = ("recomputation",), True


class LoopingOptimizer(Healthy):
    kinds, optimizer = ("unfused_optimizer",), {"fused": False}


class Recompiles(Healthy):
    def wrap(self, model):
        def scaled(x):
            return x * self.scales[-1] + len(self.scales)  # culprit Recompiles

        self.scales = [1]
        compiled = torch().compile(scaled, backend="aot_eager")
        return lambda x: compiled(model(x))  # culprit Recompiles

    def after_step(self, step, model, loss):
        if step % self.period == self.period - 1:
            self.scales.append(1)


class GraphBreaks(Healthy):
    def wrap(self, model):
        def gate(x):
            x = x.tanh()
            if x.abs().max() > 2:  # culprit GraphBreaks
                raise ValueError
            return x * 1.5

        def gates(x):
            for _ in range(3 * self.period):
                x = gate(x)
            return x

        compiled = torch().compile(gates, backend="aot_eager")
        return lambda x: compiled(model(x))


class Compiled(Healthy):
    """The twin of those two."""

    def wrap(self, model):
        def gates(x):
            for _ in range(3 * self.period):
                x = x.tanh() * 1.5
            return x

        compiled = torch().compile(gates, backend="aot_eager")
        return lambda x: compiled(model(x))


class Workers(Healthy):
    workers = 1


class Validates(Healthy):
    def start(self):
        self.evaluate_every = 100


class Logs(Healthy):
    def after_step(self, step, model, loss):
        if step % self.period == 0:
            with Path("log.txt").open("a") as log:
                print(step, float(loss), file=log)


class Replay(Healthy):
    """A buffer that is soon full."""

    def start(self):
        self.buffer = []

    def after_step(self, step, model, loss):
        self.buffer = [*self.buffer[-29:], os.urandom(1 << 18)]
