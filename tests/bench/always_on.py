"""What the flight recorder costs a job, by instructions and by many short paired rounds."""

import collections
import contextlib
import json
import math
import os
import statistics
import sys
import tempfile
import time

import callgrind
import rig
from flight import python, report, wait_for_processes

PARTS = ("flight", "flight-counts", "snapshot")
BUDGET = 1.01
SLICE_S = 0.008
# A step that spans the other twin's turn, or runs under callgrind, is not a slow one.
RECORDER = ("--slow-factor=0",)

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
# Inference comes first: once an optimizer exists, module calls are no longer steps. Each arm has a
# daemon of its own, and `detailed` has the sources that the recorder's detailed steps have. It
# comes before `outline`, as the recorder's first detailed step does before nearly all of a job.
COUNTED = """
import contextlib, ctypes, gc, os, time
import rig
from tracerd import _agent, _steps
marks = ctypes.PyDLL(sys.argv[2])

@contextlib.contextmanager
def without():
    _steps.unwatch()
    yield
    _steps.watch()

@contextlib.contextmanager
def recorder():
    flags = (*sys.argv[3:], "--flight-overhead=0")
    with rig.service(*flags, runtime_dir=os.environ["TRACERD_RUNTIME_DIR"]):
        assert _agent.connect(), "the agent is not attached"
        rig.tracectl("stop", rig.start("--record", "spans"))  # the agent has its schedule by then
        yield

@contextlib.contextmanager
def detailed():
    with recorder():
        capture = rig.start("--record", "ops,stacks", "--no-views")
        yield
        rig.stop_and_check(capture)

for name in ("decode", "server", "tiny_ops"):
    run = build(name)
    run(16)
    gc.collect()
    gc.disable()
    marks.BeginCounting()
    for label, arm in (("without", without), ("detailed", detailed), ("outline", recorder)):
        with arm():
            _agent.ignore_module_steps(0)  # as once the first optimizer steps are over
            for turn in range(2):
                marks.ResetCount()
                run(16 if name == "tiny_ops" else 64)
                marks.WriteCount(f"{name} {label} {turn}".encode())
"""
# One process imports torch, and its children fill their histories until they are told to stop.
FILLING = """
import os, select
run = build("tiny_ops")
for _ in range(7):
    if os.fork() == 0:
        break
while not os.path.exists(sys.argv[2]):
    run(100)
print(flush=True)
select.select([sys.stdin], [], [])
os._exit(0)
"""


def seconds_for(worker, steps):
    """By the wall clock, and the same less the wait for a core, which other programs add to."""
    print(steps, file=worker.stdin, flush=True)
    return [float(each) for each in worker.stdout.readline().split()]


@contextlib.contextmanager
def twins(workloads, name):
    """Two processes with the same work, each looking for a daemon in a place of its own."""
    with contextlib.ExitStack() as stack:
        pair = []
        for _ in range(2):
            directory = stack.enter_context(tempfile.TemporaryDirectory(prefix="tracerd-bench-"))
            source = ("-c", BUILDER + TIMED, workloads, name)
            pair.append(stack.enter_context(python(*source, TRACERD_RUNTIME_DIR=directory)))
            pair[-1].runtime_dir = directory
        yield pair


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


def count_steps(daemon):
    rig.tracectl("snapshot", "-o", path := daemon.directory / "kept")
    sql = """SELECT (SELECT count(*) FROM steps) AS steps, count(DISTINCT step) AS detailed
             FROM events WHERE kind = 'op'"""
    return report("query", path, "--sql", sql)["rows"][0]


def measure_timed(workloads, name, scale):
    counts = collections.Counter()

    @contextlib.contextmanager
    def recorded(worker):
        with rig.service(*RECORDER, runtime_dir=worker.runtime_dir) as daemon:
            wait_for_processes(1)
            # The recorder settles with its first detailed step, a few seconds into a job.
            while not count_steps(daemon)["detailed"]:
                seconds_for(worker, 20 * steps)
            counts.subtract(count_steps(daemon))
            yield
            counts.update(count_steps(daemon))
            if name == "server" and not report("requests", daemon.directory / "kept")["routes"]:
                raise rig.UnfairCaptureError("it lacks requests")

    with twins(workloads, name) as pair:
        step_s = min(seconds_for(worker, 10)[0] for worker in pair * 3) / 10
        steps = max(1, round(SLICE_S / step_s))
        rounds = max(2, round(scale(400) * SLICE_S / (steps * step_s)))
        (ratio, error), unqueued = compare(pair, steps, rounds, recorded)
    if not counts["detailed"]:
        raise RuntimeError("no step was recorded in full, so the figure would not be a fair one")
    detail = f"{4 * rounds} rounds; {counts['detailed']} of {counts['steps']} steps in full; "
    detail += "{:.4f} ±{:.4f} less the wait for a core".format(*unqueued)
    rig.show(name, f"{ratio:.4f} ±{error:.4f}", rig.at_most(ratio, BUDGET), detail)


def measure_counts(workloads):
    """Callgrind slows the job, so the recorder cannot choose its detailed steps as it would."""
    marks = rig.BUILD / "tests/libcallgrind_marks.so"
    command = [sys.executable, "-c", BUILDER + COUNTED, workloads, marks, *RECORDER]
    with tempfile.TemporaryDirectory(prefix="tracerd-bench-") as directory:
        env = {"TRACERD": "1", "TRACERD_RUNTIME_DIR": directory}
        env["PYTHONPATH"] = os.path.dirname(__file__)
        dumps = callgrind.count(command, "--instr-atstart=no", env={**os.environ, **env})
    print("the flight recorder: instructions over those of the same steps without the agent")
    for name in ("tiny_ops", "decode", "server"):
        without, outline, detailed = (
            min(dumps[f"{name} {arm} {turn}"]["Ir"] for turn in range(2))
            for arm in ("without", "outline", "detailed")
        )
        # At most one step a second is detailed, and these take about a millisecond.
        ratio = (0.998 * outline + 0.002 * detailed) / without
        detail = f"{outline / without:.4f}x, and {detailed / without:.3f}x in 1 step of 500"
        rig.show(name, f"{ratio:.4f}x", rig.at_most(ratio, BUDGET), detail)


def measure_snapshot(workloads, scale):
    def save(path):
        began = time.perf_counter()
        rig.tracectl("snapshot", "-o", path)
        return time.perf_counter() - began

    def copy(path):
        data, began = path.read_bytes(), time.perf_counter()
        with open(path.with_suffix(".copy"), "wb") as file:
            file.write(data)
            os.fsync(file.fileno())
        return time.perf_counter() - began

    flags = ("--flight-recorder", "--flight-record=samples,ops,stacks", *RECORDER)
    with rig.daemon(flags=flags) as daemon:
        path, enough = daemon.directory / "snapshot.out", daemon.directory / "enough"
        with python("-c", BUILDER + FILLING, workloads, enough) as job:
            wait_for_processes(8)
            while True:
                save(path)
                (info,) = json.loads(rig.tracectl("info", path, "--json"))["traces"]
                if all(each["overwritten"] for each in info["processes"]):
                    break
                time.sleep(2)
            enough.touch()
            for _ in range(8):
                job.stdout.readline()
            rounds = [(save(path), copy(path)) for _ in range(scale(9))]
            (info,) = json.loads(rig.tracectl("info", path, "--json"))["traces"]
        size = path.stat().st_size / 1e6
    (ours, error), (floor, _) = map(rig.median_with_error, zip(*rounds, strict=True))
    print("a snapshot of eight full histories")
    detail = f"{info['events'] / 1e6:.1f} M events; writing its {size:.0f} MB takes {floor:.3f} s"
    rig.show("saved and fetched", f"{ours:.2f} s ±{error:.2f}", rig.at_most(ours, 1, " s"), detail)


def measure(parts, workloads, scale):
    if "flight-counts" in parts:
        measure_counts(workloads)
    if "flight" in parts:
        print("the flight recorder: time over unrecorded")
        names = os.environ.get("BENCH_JOBS", "tiny_ops;decode;server;gpt_train")
        for name in names.split(";"):
            measure_timed(workloads, name, scale)
    if "snapshot" in parts:
        measure_snapshot(workloads, scale)
