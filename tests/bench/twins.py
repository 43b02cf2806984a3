"""Times a job that is watched against its twin that is not, in many short paired rounds."""

import contextlib
import math
import statistics
import tempfile

import rig

# `build(name)` gives a function that runs so many steps. A step of the server is one request, which
# goes through uvicorn's loaded application as a task, and runs a step of `decode`.
BUILDER = """
import runpy, sys
workloads = runpy.run_path(sys.argv[1])["WORKLOADS"]
def build(name):
    step = workloads["decode" if name == "server" else name]()
    def run(count):
        for _ in range(count):
            step()
    if name != "server":
        return run
    import asyncio, uvicorn, uvloop
    async def app(scope, receive, send):
        body = str(step().item()).encode()
        await send({"type": "http.response.start", "status": 200, "headers": []})
        await send({"type": "http.response.body", "body": body})
    async def nothing(message=None):
        pass
    async def serve(count):
        for _ in range(count):
            scope = {"type": "http", "method": "GET", "path": "/next", "scheme": "http",
                     "headers": [(b"host", b"shop"), (b"accept", b"*/*")], "query_string": b""}
            await asyncio.create_task(config.loaded_app(scope, nothing, nothing))
    (config := uvicorn.Config(app, proxy_headers=False, log_level="error")).load()
    loop = uvloop.new_event_loop()
    return lambda count: loop.run_until_complete(serve(count))
"""
TIMED = """
import gc, os, time
run = build(sys.argv[2])
run(128)
gc.collect()
gc.freeze()
os.sched_setaffinity(0, [max(os.sched_getaffinity(0))])
schedule = os.open("/proc/thread-self/schedstat", os.O_RDONLY)
def waited():
    return int(os.pread(schedule, 100, 0).split()[1]) / 1e9
for line in sys.stdin:
    began, waited_before = time.perf_counter(), waited()
    run(int(line))
    wait, seconds = waited() - waited_before, time.perf_counter() - began
    print(seconds, seconds - wait, flush=True)
"""


def seconds_for(worker, steps):
    """By the wall clock, and the same less the wait for a core, which other programs add to."""
    print(steps, file=worker.stdin, flush=True)
    return [float(each) for each in worker.stdout.readline().split()]


@contextlib.contextmanager
def start(workloads, name, **env):
    """Two processes with the same work, each looking for a daemon in a place of its own."""
    with contextlib.ExitStack() as stack:
        pair = []
        for _ in range(2):
            directory = stack.enter_context(tempfile.TemporaryDirectory(prefix="tracerd-bench-"))
            source = ("-c", BUILDER + TIMED, workloads, name)
            pair.append(
                stack.enter_context(rig.python(*source, TRACERD_RUNTIME_DIR=directory, **env))
            )
            pair[-1].runtime_dir = directory
        yield pair


def steps_in(seconds, pair):
    """How many steps take about that long, and how long those take."""
    step_s = min(seconds_for(worker, 10)[0] for worker in pair * 3) / 10
    steps = max(1, round(seconds / step_s))
    return steps, steps * step_s


def mean_with_error(parts):
    """The geometric mean of each part's ratios, and half its 95% interval.

    Every round counts, so that the rare detailed steps do too. Neighbouring rounds are not
    independent, so the interval comes from the means of batches.
    """
    means, variances = [], []
    for ratios in parts:
        logs, size = list(map(math.log, ratios)), max(1, len(ratios) // 20)
        batches = [statistics.fmean(logs[at : at + size]) for at in range(0, len(logs), size)]
        means.append(statistics.fmean(logs))
        variances.append(statistics.variance(batches) / len(batches))
    return math.exp(statistics.fmean(means)), 1.96 * math.sqrt(sum(variances)) / len(variances)


def compare(pair, steps, rounds, watching):
    """The watched twin's time over the other's, for each of the two kinds of time.

    They take turns on one core, and swap parts three times, which cancels what their memory's
    layout gives one of them.
    """

    def ratios(watched, plain):
        times = [seconds_for(worker, steps) for worker in (watched, plain, plain, watched)]
        return [(a + d) / (b + c) for a, b, c, d in zip(*times, strict=True)]

    parts = []
    for watched, plain in (pair, pair[::-1], pair[::-1], pair):
        with watching(watched):
            parts.append(zip(*(ratios(watched, plain) for _ in range(rounds)), strict=True))
    return [mean_with_error(kind) for kind in zip(*parts, strict=True)]
