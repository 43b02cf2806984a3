"""The C API's cost, and the daemon's throughput."""

import contextlib
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time

import callgrind
import rig

PARTS = ("span", "daemon", "graph", "scaling", "device")
SPANS = rig.BUILD / "tests/spans"


def trace(daemon, *command, record="ops"):
    path = daemon.directory / "bench.out"
    output = rig.tracectl("run", "--record", record, "-o", path, "--", *command)
    (info,) = json.loads(rig.tracectl("info", path, "--json"))["traces"]
    return output, info, path.stat().st_size


@contextlib.contextmanager
def lttng_session():
    """Yields the LTTNG_HOME of the programs to record. A snapshot session is LTTng's
    cheapest, as nothing drains it. As root, LTTng would use the machine's own daemon."""
    with tempfile.TemporaryDirectory() as home:
        ordinary = ["unshare", "--map-user=65534", "--map-group=65534"] if os.geteuid() == 0 else []
        prefix = [*ordinary, "env", f"LTTNG_HOME={home}"]

        def lttng(*arguments, check=True):
            command = [*prefix, "lttng", "--no-sessiond", *arguments]
            return subprocess.run(command, capture_output=True, check=check, timeout=20).returncode

        with subprocess.Popen([*prefix, "lttng-sessiond", "--no-kernel", "--quiet"]) as daemon:
            try:
                for _ in range(100):
                    if lttng("list", check=False) == 0:
                        break
                    time.sleep(0.05)
                lttng("create", "bench", "--snapshot")
                lttng("enable-event", "--userspace", "bench:*")
                lttng("start")
                yield home
            finally:
                daemon.terminate()


def measure_span():
    with rig.daemon() as daemon, lttng_session() as home:
        peer = rig.BUILD / "tests/liblttng_span.so"
        output, info, _ = trace(daemon, "env", f"LTTNG_HOME={home}", SPANS, "cost", peer)
    if info["lost"]:
        raise RuntimeError("spans were dropped, which is cheaper than writing them")
    rounds = [[float(field) for field in line.split()] for line in output.splitlines()]
    medians = [statistics.median(column) for column in zip(*rounds, strict=True)]
    print("C API")
    for column, peer, limit in ((1, "its two clock reads", 1.4), (2, "LTTng's two events", 0.25)):
        ratio, error = rig.median_with_error([each[0] / each[column] for each in rounds])
        detail = f"{medians[0]:.1f} ns / {medians[column]:.1f} ns"
        rig.show(f"a span / {peer}", f"{ratio:.2f} ±{error:.2f}", rig.at_most(ratio, limit), detail)
    measure_span_while_off()


def measure_span_while_off(count=100_000):
    def counted(function):
        flags = ("--cache-sim=yes", "--branch-sim=yes", f"--toggle-collect={function}")
        return callgrind.count([SPANS, "off", count], *flags)[""]

    with rig.daemon():
        spans, loop = counted("SpansWhileOff"), counted("EmptyLoop")
    loads, branches, instructions = (
        round((spans[event] - loop[event]) / count, 2) for event in ("Dr", "Bc", "Ir")
    )
    rig.show(
        "a span while nothing records, over an empty loop",
        f"{loads:g} load, {branches:g} branch",
        rig.at_most(max(loads, branches), 1),
        f"{instructions:g} instructions, by callgrind",
    )


def measure_daemon(scale):
    """The producer outruns the daemon, so what is stored shows the daemon's limit."""
    first_core, *_, last_core = sorted(os.sched_getaffinity(0)) * 2
    with rig.daemon("taskset", "-c", str(first_core)) as daemon:
        flood = ("taskset", "-c", last_core, SPANS, "flood", scale(100) * 1_000_000)
        _, info, size = trace(daemon, *flood)
        cpu = rig.cpu_seconds(daemon.pid)
    events = info["events"]
    rate = events / max(cpu, info["duration_us"] / 1e6) / 1e6
    offered = (events + info["lost"]) / info["duration_us"]
    print("daemon, ring to disk, on one core")
    rig.show(
        "events stored",
        f"{rate:.1f} M/s",
        rig.at_least(rate, 20, " M/s"),
        f"of {offered:.1f} M/s offered; {size / events:.1f} bytes each",
    )


def measure_graph(workloads, scale):
    """The job runs for many times as long as its ring could hold its records."""
    print("`graph` on an unpaced loop")
    for name in ("tiny_ops", "decode"):
        with rig.daemon() as daemon:
            job = (sys.executable, workloads, name, "--steps", scale(4000))
            _, info, size = trace(daemon, *job, record="graph")
            cpu = rig.cpu_seconds(daemon.pid)
        events = info["events"]
        detail = f"of {events / 1e6:.1f} M; {cpu / events * 1e9:.0f} ns of the daemon's"
        detail += f" and {size / events:.0f} bytes each"
        rig.show(f"{name}: events lost", info["lost"], rig.at_most(info["lost"], 0), detail)


def daemon_ns_per_event(processes, threads, events):
    """At 4 million events a second in all, which is ten dispatch-bound jobs' worth."""
    writers = processes * threads
    flood = f"{SPANS} flood {events // writers} {threads} {4e6 / writers} &"
    with rig.daemon() as daemon:
        before = rig.cpu_seconds(daemon.pid)
        path = daemon.directory / "bench.trd"
        script = f"{flood * processes} wait"
        rig.tracectl("run", "--record", "ops", "-o", path, "--", "sh", "-c", script)
        cpu = rig.cpu_seconds(daemon.pid) - before
        (info,) = json.loads(rig.tracectl("info", path, "--json"))["traces"]
    if info["lost"]:
        raise RuntimeError("events were dropped, which is cheaper than storing them")
    return cpu / info["events"] * 1e9


def measure_scaling(scale):
    million = 1_000_000
    shapes = [(1, 1, 4), (1, 16, 4), (1, 256, 4), (16, 1, 4), (256, 1, 4), (1, 1, 40)]
    rounds = [
        [daemon_ns_per_event(p, t, m * million) for p, t, m in shapes] for _ in range(scale(3))
    ]
    costs = [statistics.median(column) for column in zip(*rounds, strict=True)]
    print("the daemon's CPU time for each event")
    for (processes, threads, millions), cost in zip(shapes, costs, strict=True):
        label = f"{processes} x {threads} processes and threads, {millions} million events"
        rig.show(label, f"{cost:.0f} ns", detail=f"{cost / costs[0]:.2f}x the first")


def measure_device_records(scale):
    """Offers more and more, as graph replays, until some are lost or the job falls behind."""
    seconds = scale(3)
    script = [
        "T",
        "B 1 replay",
        *(f"W 0 {7 + n % 2} 1000 0 0 0 kernel_{n % 20}" for n in range(200)),
    ]
    os.environ["STANDIN_LAG_MS"] = "0"
    best = 0
    with rig.daemon() as daemon:
        for millions in (1, 2, 2.5, 3, 4, 6, 8):
            offered = int(millions * 1e6)
            (path := daemon.directory / "flood").write_text(
                "\n".join([*script, f"F {seconds} {offered}", "E"])
            )
            _, info, _ = trace(daemon, rig.BUILD / "tests/replay", path, record="ops,gpu")
            device = json.loads(rig.tracectl("summary", daemon.directory / "bench.out", "--json"))[
                "device"
            ]
            if info["lost"] or device["with_op"] != offered * seconds:
                break
            best = max(best, device["events"] / info["duration_us"])
    print("device records, from the CUPTI stand-in to the store")
    rig.show("fastest with none lost", f"{best:.1f} M/s", rig.at_least(best, 2, " M/s"))


def measure(parts, workloads, scale):
    if "span" in parts:
        measure_span()
    if "daemon" in parts:
        measure_daemon(scale)
    if "graph" in parts:
        measure_graph(workloads, scale)
    if "scaling" in parts:
        measure_scaling(scale)
    if "device" in parts:
        measure_device_records(scale)
