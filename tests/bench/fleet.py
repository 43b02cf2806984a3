"""How long it takes to start a capture of many processes, and of many hosts."""

import contextlib
import json
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import rig

PARTS = ("start", "hosts")
ROOT = Path(__file__).resolve().parents[2]


@contextlib.contextmanager
def job(**env):
    command = [rig.BUILD / "tests/c_api_job", "serve"]
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, env={**os.environ, **env}
    ) as process:
        process.stdout.readline()
        yield process


def timed(call, *arguments):
    began = time.perf_counter()
    result = call(*arguments)
    return result, time.perf_counter() - began


# Run apart, as importing the client would attach the benchmark's own agent too early.
START_AND_STOP = """
import json, sys, time
from tracerd.client import Client, Selector
client, rounds = Client(), []
for _ in range(int(sys.argv[1])):
    times = []
    for selector, expected in ((Selector(), 64), (Selector(ranks=[0]), 1)):
        began = time.perf_counter()
        capture = client.start(selector)
        times.append(time.perf_counter() - began)
        assert (capture.processes, capture.state, capture.warnings) == (expected, "recording", [])
        client.stop(capture.id)
    rounds.append(times)
print(json.dumps(rounds))
"""


def measure_start(scale):
    """The call returns once every agent has confirmed that it records."""
    with rig.daemon(), contextlib.ExitStack() as jobs:
        for rank in range(64):
            jobs.enter_context(job(RANK=str(rank)))
        command = [sys.executable, "-c", START_AND_STOP, str(scale(30))]
        rounds = json.loads(subprocess.check_output(command, env={**os.environ, "TRACERD": "0"}))
    many, one = ([seconds * 1000 for seconds in column] for column in zip(*rounds, strict=True))
    median, error = rig.median_with_error(many)
    print("start")
    floor = statistics.median(one)
    detail = f"{median / floor:.1f}x one process's {floor:.1f} ms; worst {max(many):.1f} ms"
    rig.show(
        "from the call until 64 processes record",
        f"{median:.1f} ms ±{error:.1f}",
        rig.at_most(median, 50, " ms"),
        detail,
    )


def start_host(stack, folder, rank):
    own = folder / str(rank)
    tls = ("--tls-dir", folder / "127.0.0.1", "--tls-operators=bench")
    command = [
        rig.BUILD / "bin/tracerd",
        "--runtime-dir",
        own,
        "--state-dir",
        own,
        "--listen=127.0.0.1:0",
        *tls,
    ]
    daemon = stack.enter_context(subprocess.Popen(command, stderr=subprocess.PIPE, text=True))
    stack.callback(daemon.terminate)
    address = re.search(r"serving gRPC on (\S+)", daemon.stderr.readline())[1]
    return address, stack.enter_context(job(TRACERD_RUNTIME_DIR=str(own), RANK=str(rank)))


def measure_hosts(scale, count=100, spans=10_000):
    """Each round is a new tracectl, and so includes its start-up and every TLS handshake."""
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="tracerd-bench-")))
        os.environ["XDG_STATE_HOME"] = str(folder)
        certificates = [
            ROOT / "deploy/tracerd-test-ca",
            folder,
            "--host",
            "127.0.0.1",
            "--client",
            "bench",
        ]
        subprocess.run(certificates, check=True, stdout=subprocess.DEVNULL)
        addresses, jobs = zip(
            *(start_host(stack, folder, rank) for rank in range(count)), strict=True
        )
        tls, trace = ("--tls-dir", folder / "bench"), folder / "all.trd"
        rig.tracectl("ps", "--host", ",".join(addresses), *tls)
        times = {(size, what): [] for size in (1, count) for what in ("start", "stop")}
        for _ in range(scale(8)):
            for size in (1, count):
                capture, seconds = timed(
                    rig.tracectl, "start", "--host", ",".join(addresses[:size]), *tls
                )
                times[size, "start"].append(seconds)
                for each in jobs[:size]:
                    print(f"spans work {spans}", file=each.stdin, flush=True)
                    each.stdout.readline()
                result, seconds = timed(
                    rig.tracectl, "stop", capture.strip(), "-o", trace, "--json", *tls
                )
                times[size, "stop"].append(seconds)
                if json.loads(result)["events"] != size * spans:
                    raise RuntimeError(f"not every host recorded: {result}")
        size = trace.stat().st_size
    print(f"{count} daemons on loopback, with mutual TLS")
    for what, figure in (
        ("start", "tracectl start"),
        ("stop", f"tracectl stop -o, {count * spans:,} events"),
    ):
        median, error = rig.median_with_error(times[count, what])
        one = statistics.median(times[1, what])
        target = rig.at_most(median, 1, " s") if what == "start" else None
        detail = f"{median / one:.1f}x one daemon's {one * 1000:.0f} ms"
        rig.show(
            figure,
            f"{median:.2f} s ±{error:.2f}",
            target,
            detail + ("" if target else f"; {size / count / spans:.1f} bytes each"),
        )


def measure(parts, scale):
    if "start" in parts:
        measure_start(scale)
    if "hosts" in parts:
        measure_hosts(scale)
