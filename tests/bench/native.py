"""The C API's cost, and the daemon's throughput."""

import json
import os
import statistics
from pathlib import Path

import rig

SPANS = rig.BUILD / "tests/spans"


def trace(daemon, *command, record="ops"):
    path = daemon.directory / "bench.out"
    output = rig.tracectl("run", "--record", record, "-o", path, "--", *command)
    (info,) = json.loads(rig.tracectl("info", path, "--json"))["traces"]
    return output, info, path.stat().st_size


def measure_span():
    with rig.daemon() as daemon:
        output, info, _ = trace(daemon, SPANS, "cost")
    if info["lost"]:
        raise RuntimeError("spans were dropped, which is cheaper than writing them")
    pairs = [[float(field) for field in line.split()] for line in output.splitlines()]
    span, clocks = (statistics.median(column) for column in zip(*pairs, strict=True))
    ratio, error = rig.median_with_error([ours / floor for ours, floor in pairs])
    print("C API")
    rig.show(
        "a span / its two clock reads",
        f"{ratio:.2f}x ±{error:.2f}",
        rig.at_most(ratio, 2, "x"),
        f"{span:.1f} ns / {clocks:.1f} ns",
    )


def cpu_seconds(pid):
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def measure_daemon(scale):
    """The producer outruns the daemon, so what is stored shows the daemon's limit."""
    first_core, *_, last_core = sorted(os.sched_getaffinity(0)) * 2
    with rig.daemon("taskset", "-c", str(first_core)) as daemon:
        flood = ("taskset", "-c", last_core, SPANS, "flood", scale(100) * 1_000_000)
        _, info, size = trace(daemon, *flood)
        cpu = cpu_seconds(daemon.pid)
    events = info["events"]
    rate = events / max(cpu, info["duration_us"] / 1e6) / 1e6
    offered = (events + info["lost"]) / info["duration_us"]
    print("daemon, ring to disk, on one core")
    target = f"{'ok' if rate >= 5 else 'MISS'} >= 5 M/s"
    rig.show(
        "events stored",
        f"{rate:.1f} M/s",
        target,
        f"of {offered:.1f} M/s offered; {size / events:.1f} bytes each",
    )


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
    rig.show(
        "fastest with none lost", f"{best:.1f} M/s", f"{'ok' if best >= 2 else 'MISS'} >= 2 M/s"
    )
