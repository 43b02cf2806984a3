"""A server without HTTP, which marks its requests and its batches. It needs only the stdlib."""

import asyncio
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import tracerd

(traceparent,) = sys.argv[1:]


def read_features():
    with tracerd.span("in pool"):
        time.sleep(0.2)  # reads features


async def fetch(number):
    with tracerd.span("fetch", number=number):
        await asyncio.sleep(0.1)  # fetches


async def handle(number, waiting, pool):
    with tracerd.request("predict", id=f"r{number}", traceparent=traceparent * (number == 0)):
        with tracerd.span("prepare", number=number):
            await asyncio.create_task(fetch(number))
            await asyncio.get_running_loop().run_in_executor(pool, read_features)
        waiting.put_nowait((tracerd.current_request(), answer := asyncio.Future()))
        await answer
        if number == 2:
            raise KeyError(number)
        return number


async def run_one_batch(waiting):
    items = [await waiting.get() for _ in range(3)]
    with tracerd.batch("infer", [request for request, _ in items]):
        await asyncio.to_thread(time.sleep, 0.1)
    for _, answer in items:
        answer.set_result(None)


async def main():
    waiting, pool = asyncio.Queue(), ThreadPoolExecutor(1)
    work = [run_one_batch(waiting), *(handle(number, waiting, pool) for number in range(3))]
    print(await asyncio.gather(*work, return_exceptions=True))


asyncio.run(main())
