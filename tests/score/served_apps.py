"""The score's servers, which know nothing of tracerd. CASE, SEED and FIX are in the environment.

Each answers POST /score/N with a small model. A fault's size, and which requests it hits, vary with
the seed.
"""

import asyncio
import concurrent.futures
import contextlib
import gc
import os
import queue
import random
import socket
import threading
import time

import torch

FAULT = "" if os.environ.get("FIX") == "1" else os.environ["CASE"]
choose = random.Random(int(os.environ.get("SEED", "0")))
PAUSE, PERIOD = choose.uniform(0.12, 0.25), choose.randrange(17, 30)
model = torch.nn.Sequential(*(torch.nn.Linear(384, 384) for _ in range(4))).eval()
kept = [[n] for n in range(1_500_000 if os.environ["CASE"] == "Collects" else 0)]


def hits(fault, n):
    return fault == FAULT and n % PERIOD == PERIOD // 2


def infer(sizes):
    with torch.inference_mode():
        return model(torch.ones(max(sizes) * len(sizes), 384)).sum().item()


def rows_of(body):
    return len(body) if FAULT != "Overload" else 400


def ask_feature_store(seconds):
    near, far = socket.socketpair()
    threading.Timer(seconds, far.close).start()
    with near:
        near.recv(1)  # culprit SlowDependency FlaskDependency SmallPool


def count_words(seconds):
    end = time.thread_time() + seconds
    while time.thread_time() < end:  # culprit Computes Monitor
        sum(len(str(n)) for n in range(2000))  # culprit Computes Monitor


def refresh(seconds):
    time.sleep(seconds)  # culprit BlockingCall Background BatcherStall LockHolder


def monitor():
    while True:
        time.sleep(0.5)
        count_words(PAUSE * 2)


class ThreadBatcher:
    def __init__(self):
        self.waiting, self.count = queue.Queue(), 0
        threading.Thread(target=self.run, daemon=True).start()

    def submit(self, rows):
        self.waiting.put((rows, future := concurrent.futures.Future()))
        return future

    def run(self):
        while True:
            items = [self.waiting.get()]
            while len(items) < 4 and not self.waiting.empty():
                items.append(self.waiting.get())
            self.count += 1
            if hits("BatcherStall", self.count):
                refresh(PAUSE)
            result = infer([rows for rows, _ in items])
            for _, future in items:
                future.set_result(result)


def fastapi_app():
    import fastapi

    shape = os.environ["SHAPE"]
    waiting, pool = asyncio.Queue(), concurrent.futures.ThreadPoolExecutor(1)
    limit, batcher = asyncio.Semaphore(1), ThreadBatcher() if shape == "thread" else None

    async def run_batches():
        while True:
            items = [await waiting.get()]
            await asyncio.sleep(PAUSE / 4 if FAULT == "LongWindow" else 0.001)
            while len(items) < (1 if FAULT == "Overload" else 8) and not waiting.empty():
                items.append(waiting.get_nowait())
            sizes = [rows for rows, _ in items]
            result = await asyncio.get_running_loop().run_in_executor(pool, infer, sizes)
            for _, future in items:
                future.set_result(result)

    async def reload_flags():
        while FAULT == "Background":
            await asyncio.sleep(0.8)
            refresh(PAUSE)

    @contextlib.asynccontextmanager
    async def lifespan(_app):
        infer([16])
        if FAULT != "Collects":
            gc.freeze()
        if FAULT == "Monitor":
            threading.Thread(target=monitor, daemon=True).start()
        tasks = [asyncio.create_task(each()) for each in (run_batches, reload_flags)]
        yield
        for task in tasks:
            task.cancel()

    app = fastapi.FastAPI(lifespan=lifespan)

    async def score(n: int, request: fastapi.Request):
        rows, loop = rows_of(await request.body()), asyncio.get_running_loop()
        if hits("BlockingCall", n):
            refresh(PAUSE)
        if hits("Computes", n):
            count_words(PAUSE)
        if hits("Collects", n):
            gc.collect()  # culprit Collects
        if hits("Retries", n):
            await asyncio.sleep(PAUSE)  # culprit Retries
        if hits("SmallPool", n):
            await loop.run_in_executor(pool, ask_feature_store, PAUSE)
        async with limit:
            if hits("Semaphore", n):
                await asyncio.sleep(PAUSE)  # culprit Semaphore
        if batcher:
            return await asyncio.wrap_future(batcher.submit(rows))
        waiting.put_nowait((rows, future := loop.create_future()))
        return await future

    def score_in_pool(n: int):
        if hits("SlowDependency", n):
            ask_feature_store(PAUSE)
        return infer([16])

    app.post("/score/{n}")(score_in_pool if shape == "def" else score)
    return app


def flask_app():
    import flask

    app, lock = flask.Flask(__name__), threading.Lock()
    infer([16])
    gc.freeze()

    @app.post("/score/<int:n>")
    def score(n):
        if hits("FlaskDependency", n):
            ask_feature_store(PAUSE)
        with lock:
            if hits("LockHolder", n):
                refresh(PAUSE)
            return str(infer([rows_of(flask.request.data)]))

    return app
