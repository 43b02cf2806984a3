"""What the flight recorder costs a job and the daemon."""

import collections
import contextlib
import json
import os
import time
from pathlib import Path

import rig
import twins

PARTS = ("flight", "snapshot")
LONG_PARTS = ("soak",)
HEALTHY = Path(__file__).parents[1] / "e2e/jobs/healthy.py"
BUDGET = 1.01
SLICE_S = 0.008
# A step that spans the other twin's turn is not a slow one.
RECORDER = ("--slow-factor=0",)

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
PACED = """
import runpy, sys, time
step = runpy.run_path(sys.argv[1])["tiny_ops"]()
while True:
    step()
    time.sleep(0.05)
"""


def count_steps(daemon):
    rig.tracectl("snapshot", "-o", path := daemon.directory / "kept")
    sql = """SELECT (SELECT count(*) FROM steps) AS steps, count(DISTINCT step) AS detailed
             FROM events WHERE kind = 'op'"""
    return rig.report("query", path, "--sql", sql)["rows"][0]


def measure_timed(workloads, name, scale):
    counts = collections.Counter()

    @contextlib.contextmanager
    def recorded(worker):
        with rig.service(*RECORDER, runtime_dir=worker.runtime_dir) as daemon:
            rig.wait_for_processes(1)
            # The recorder settles with its first detailed step, a few seconds into a job.
            while not count_steps(daemon)["detailed"]:
                twins.seconds_for(worker, 20 * steps)
            counts.subtract(count_steps(daemon))
            yield
            counts.update(count_steps(daemon))
            if name == "server" and not rig.report("requests", daemon.directory / "kept")["routes"]:
                raise rig.UnfairCaptureError("it lacks requests")

    with twins.start(workloads, name) as pair:
        steps, seconds = twins.steps_in(SLICE_S, pair)
        rounds = max(2, round(scale(400) * SLICE_S / seconds))
        (ratio, error), unqueued = twins.compare(pair, steps, rounds, recorded)
    if not counts["detailed"]:
        raise RuntimeError("no step was recorded in full, so the figure would not be a fair one")
    detail = f"{4 * rounds} rounds; {counts['detailed']} of {counts['steps']} steps in full; "
    detail += "{:.4f} ±{:.4f} less the wait for a core".format(*unqueued)
    rig.show(name, f"{ratio:.4f} ±{error:.4f}", rig.at_most(ratio, BUDGET), detail)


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
        with rig.python("-c", twins.BUILDER + FILLING, workloads, enough) as job:
            rig.wait_for_processes(8)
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


def measure_soak(workloads, scale):
    """The history is ten minutes long, so memory should be flat from then on."""
    minutes = scale(30)
    print(f"the daemon, with 8 processes in the flight recorder for {minutes} minutes")
    with contextlib.ExitStack() as stack:
        judge = stack.enter_context(rig.daemon(flags=("--flight-recorder", "--hang-after=5s")))
        healthy = stack.enter_context(rig.python(HEALTHY, 20 * minutes, 15))
        daemon = stack.enter_context(rig.daemon(flags=("--flight-recorder",)))
        for _ in range(8):
            stack.enter_context(rig.python("-c", PACED, workloads))
        while [each["steps"] > 0 for each in rig.report("ps")["processes"]] != [True] * 8:
            time.sleep(1)
        usages = [rig.usage_of(daemon.pid)]
        for _ in range(minutes):
            time.sleep(60)
            usages.append(rig.usage_of(daemon.pid))
        cpu = 100 * (usages[-1][0] - usages[0][0]) / (60 * minutes)
        rig.show("CPU", f"{cpu:.2f}% of a core", rig.at_most(cpu, 2, "%"))
        marks = (minutes // 6, minutes // 2, 3 * minutes // 4, minutes)
        growth = usages[-1][1] / usages[minutes // 2][1]
        rig.show(
            f"MiB after {marks} minutes",
            " ".join(f"{usages[m][1]:.1f}" for m in marks),
            rig.at_most(growth, 1.05, "x"),
        )
        began = time.perf_counter()
        saved = rig.report("snapshot")
        seconds = time.perf_counter() - began
        rig.show(
            "a snapshot of all",
            f"{seconds:.2f} s",
            rig.at_most(seconds, 1, " s"),
            f"{saved['events']} events",
        )

        os.environ["TRACERD_RUNTIME_DIR"] = str(judge.directory)
        if healthy.wait() != 0:
            raise RuntimeError("the healthy job failed")
        triggers = collections.Counter(each["trigger"] for each in rig.report("list")["captures"])
        label = f"false hangs in a healthy job of {minutes // 3} minutes"
        rig.show(
            label,
            triggers["hang"],
            rig.at_most(triggers["hang"], 0),
            f"slow steps saved: {triggers['slow']}",
        )


def measure(parts, workloads, scale):
    if "flight" in parts:
        print("the flight recorder: time over unrecorded")
        names = os.environ.get("BENCH_JOBS", "tiny_ops;decode;server;gpt_train")
        for name in names.split(";"):
            measure_timed(workloads, name, scale)
    if "snapshot" in parts:
        measure_snapshot(workloads, scale)
    if "soak" in parts:
        measure_soak(workloads, scale)
