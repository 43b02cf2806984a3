"""Plants a fault, and records it beside its healthy twin: `faults.py NAME short|full SEED...`.

For every seed it writes NAME-SEED.trd and NAME-SEED-healthy.trd, and in NAME-SEED.json what its own
timers saw. The seed picks the fault's line, period and size. `kinds` records steps of two kinds.
"""

import gc
import json
import random
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import torch
from torch import nn
from torch.utils.data import DataLoader

import tracerd

torch.set_num_threads(1)
now = time.perf_counter


class Trainer:
    def __init__(self):
        self.model = nn.Sequential(nn.Linear(64, 64), nn.Tanh(), nn.Linear(64, 64), nn.ReLU())
        self.optimizer = torch.optim.SGD(self.model.parameters(), lr=0.001)
        self.x = torch.randn(32, 64)

    def step(self, pause=0.005):
        self.model(self.x).sum().backward()
        time.sleep(pause)
        self.optimizer.step()


def read_shard(seconds):
    time.sleep(seconds)  # input 0


def decode_image(seconds):
    time.sleep(seconds)  # input 1


class Shards:
    def __init__(self, period, offset, seconds, slow):
        self.period, self.offset, self.seconds, self.slow = period, offset, seconds, slow

    def __len__(self):
        return 5 * self.period

    def __getitem__(self, index):
        if self.seconds and index >= self.period and index % self.period == self.offset:
            self.slow(self.seconds)
        return torch.zeros(8)


def stalling_input(choose, place, is_planted, record):
    period, worker = choose.choice([6] if IS_SHORT else [10, 16, 20]), choose.randrange(2)
    seconds = choose.uniform(0.25, 0.4) * is_planted
    shards = Shards(period, worker, seconds, [read_shard, decode_image][place])
    batches, trainer, waits = (
        iter(DataLoader(shards, num_workers=2, prefetch_factor=1)),
        Trainer(),
        [],
    )
    with record("ops,stacks," + ["samples", "python"][place]):
        for _ in range(len(shards)):
            start = now()
            next(batches)
            waits.append(now() - start)
            trainer.step(0.01)
    return {"times": waits[period + worker :: period], "period": period, "worker": worker}


def sum_rows(x):
    return sum(x[i].sum() for i in range(len(x)))  # backward 0


def sum_columns(x):
    return sum(x[:, i].sum() for i in range(len(x)))  # backward 1


def slow_backward(choose, place, is_planted, record):
    rows = choose.choice([128] if IS_SHORT else [128, 192, 256])
    x = torch.randn(rows, 1024, requires_grad=True)
    optimizer, times = torch.optim.SGD([x], lr=0.001), []
    with record("ops,stacks"):
        for _ in range(8 if IS_SHORT else 12):
            loss = [sum_rows, sum_columns][place](x) if is_planted else x.sum()
            start = now()
            loss.backward()
            times.append(now() - start)
            optimizer.step()
    return {"times": times, "rows": rows}


def encode(x):
    return x.exp()  # leak 0


def project(x):
    return x.sin()  # leak 1


def leak(choose, place, is_planted, record):
    size, period = choose.choice([1, 2, 4]) << 20, choose.choice([1, 2])
    x, kept, recent, trainer = torch.zeros(size // 4), [], [], Trainer()
    trainer.optimizer = torch.optim.Adam(trainer.model.parameters())
    with record("ops,stacks,memory"):
        for step in range(42):
            torch.empty(200 << 18)
            recent = [*recent[-7:], x.cos()]
            activations = encode(x), project(x)
            if is_planted and step % period == 0:
                kept.append(activations[place].detach())
            del activations
            trainer.step(0)
        kept.clear()
    return {"bytes_per_step": size / period}


def evict():
    gc.collect()  # collect 0


def reload():
    gc.collect()  # collect 1


def timed(function, times):
    start = now()
    function()
    times.append(now() - start)


def slow_request(choose, place, is_planted, record):
    heap = [[] for _ in range(choose.randrange(1_500_000, 2_500_000))]
    period, times, model = choose.choice([40, 50, 60]), [], Trainer().model
    alone = threading.Lock()

    def serve(number):
        with tracerd.span(f"request {number}"), torch.no_grad():
            model(torch.ones(4, 64))
            time.sleep(0.008)
            if is_planted and number % period == period // 2:
                with alone:
                    timed([evict, reload][place], times)

    with record("ops,stacks"), ThreadPoolExecutor(2) as pool:
        list(pool.map(serve, range(3 * period)))
    del heap
    return {"times": times, "period": period}


def collections(choose, place, is_planted, record):
    heap = [[] for _ in range(choose.randrange(1_000_000, 2_000_000))]
    period, times, trainer = choose.choice([8, 10, 12]), [], Trainer()
    with record("ops,stacks"):
        for step in range(4 * period):
            if is_planted and step % period == period - 1:
                timed([evict, reload][place], times)
            trainer.step()
    del heap
    return {"times": times, "period": period}


def save_checkpoint(seconds):
    time.sleep(seconds)  # outlier 0


def upload_metrics(seconds):
    time.sleep(seconds)  # outlier 1


def slow_step(choose, place, is_planted, record):
    slow, seconds = choose.randrange(10, 35), choose.uniform(0.4, 0.7)
    times, trainer = [], Trainer()
    with record("ops,stacks," + ["python", "samples"][place]):
        for step in range(40):
            if is_planted and step == slow:
                timed(lambda: [save_checkpoint, upload_metrics][place](seconds), times)
            trainer.step()
    return {"times": times}


def to_rows(x):
    return x.t().contiguous()  # layout 0


def to_vector(x):
    return x.t().reshape(-1)  # layout 1


def layout(choose, place, is_planted, record):
    x = torch.randn(choose.choice([1024, 1536, 2048]), 2048)
    x, times, trainer = x if is_planted else x.t().contiguous().t(), [], Trainer()
    with record("ops,stacks"):
        for _ in range(20):
            start = now()
            result = [to_rows, to_vector][place](x)
            times.append(now() - start)
            del result
            trainer.step(0.001)
    return {"times": times}


def run_short(compiled, x):
    return compiled(x)  # recompile 0


def run_long(compiled, x):
    return compiled(x)  # recompile 1


def recompilation(choose, place, is_planted, record):
    def slow_backend(graph, _inputs):
        time.sleep(0.2)
        return graph

    torch.compiler.reset()
    compiled = torch.compile(lambda x: x.sin() + 1, backend=slow_backend, dynamic=False)
    period, times, trainer = choose.choice([6, 8, 10]), [], Trainer()
    with record("ops,stacks"):
        for step in range(4 * period):
            x = torch.ones(2 + step // period * is_planted)
            start = now()
            [run_short, run_long][place](compiled, x)
            times.append(now() - start)
            trainer.step()
    return {"times": times[period::period]}


def record_kinds():
    model = nn.Sequential(nn.Embedding(100, 256), nn.Linear(256, 4096))

    def generate(tokens):
        return model(torch.zeros(1, tokens, dtype=torch.int64))

    with tracerd.capture("shapes.trd", "shapes,stacks"), torch.no_grad():
        for step in range(61):
            generate(1 if step % 10 else 2048)
    with tracerd.capture("lines.trd"), torch.no_grad():
        for step in range(61):
            if step % 10:
                model(torch.zeros(1, 1, dtype=torch.int64))  # decode
            else:
                model(torch.zeros(1, 2048, dtype=torch.int64))  # prefill
    trainer = Trainer()
    with tracerd.capture("evaluation.trd"):
        for step in range(41):
            if step % 10 == 9:
                with torch.no_grad():
                    generate(2048)
            trainer.step()


def record_twins(fault, seed):
    name = f"{fault.__name__}-{seed}"
    for is_planted, path in [(True, name), (False, f"{name}-healthy")]:
        facts = fault(
            random.Random(name),
            seed % 2,
            is_planted,
            lambda sources, path=path: tracerd.capture(f"{path}.trd", sources),
        )
        Path(f"{path}.json").write_text(json.dumps(facts))


FAULTS = (slow_request, stalling_input, slow_backward, leak, collections, slow_step, layout)
FAULTS += (recompilation,)
IS_SHORT = sys.argv[2] == "short"  # which keeps the committed recordings small

gc.disable()
if sys.argv[1] == "kinds":
    record_kinds()
else:
    (chosen,) = (fault for fault in FAULTS if fault.__name__ == sys.argv[1])
    for seed in map(int, sys.argv[3:]):
        record_twins(chosen, seed)
