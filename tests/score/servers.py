"""The score's servers. `servers.py SHAPE CASE SEED FIX` starts one on loopback, and loads it."""

import contextlib
import http.client
import json
import os
import random
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from jobs import Job, marked

HERE = Path(__file__).resolve().parent
REQUESTS, RATE = 150, 35

FAULTY = {
    "batcher": "BlockingCall Computes Collects Retries Background SmallPool Semaphore LongWindow "
    "LargeBody Overload Monitor",
    "thread": "BatcherStall",
    "def": "SlowDependency",
    "sync": "FlaskDependency",
    "gthread": "LockHolder",
}
# Where no line is at fault.
KINDS = {"LongWindow": "batch_delay", "LargeBody": "large_request", "Overload": "overload"}


def all_jobs(seed):
    def job(shape, case, is_fixed):
        is_faulty = case != "Healthy" and not is_fixed
        culprits = [
            place
            for suffix in culprit_markers(case)
            for place in marked([HERE / "served_apps.py"], suffix)
        ]
        return Job(
            f"server-{shape}-{case}{'-fixed' * is_fixed}",
            [HERE / "servers.py", shape, case, seed, int(is_fixed)],
            is_faulty,
            culprits,
            (KINDS[case],) if case in KINDS else (),
            job(shape, case, True) if is_faulty else None,
        )

    healthy = [job(shape, "Healthy", False) for shape in FAULTY]
    return healthy + [job(shape, case, False) for shape in FAULTY for case in FAULTY[shape].split()]


def culprit_markers(case):
    lines = (HERE / "served_apps.py").read_text().splitlines()
    markers = {line[line.index("# culprit") :] for line in lines if "# culprit" in line}
    return sorted(marker for marker in markers if case in marker.split())


def command(shape, descriptor):
    if shape in ("sync", "gthread"):
        flags = ["--no-control-socket", *["--threads", "8"] * (shape == "gthread")]
        return ["gunicorn", "-b", f"fd://{descriptor}", *flags, "served_apps:flask_app()"]
    return ["uvicorn", "--fd", str(descriptor), "--factory", "served_apps:fastapi_app"]


def post(port, n, body):
    began = time.perf_counter()
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port, timeout=120)) as client:
        client.request("POST", f"/score/{n}", body)
        assert client.getresponse().status == 200
    return time.perf_counter() - began


def load(port, case, seed):
    """An open loop, so that a slow server does not slow its clients down."""
    choose, futures = random.Random(seed), []
    large = range(choose.randrange(10, 20), REQUESTS, 30) if case == "LargeBody" else ()
    with ThreadPoolExecutor(REQUESTS) as pool:
        for n in range(1, REQUESTS):
            futures.append(pool.submit(post, port, n, "x" * (8000 if n in large else 16)))
            time.sleep(choose.expovariate(RATE * (12 if case == "Overload" else 1)))
    return sum(future.result() for future in futures)


def main(shape, case, seed, is_fixed):
    environment = {"SHAPE": shape, "CASE": case, "SEED": seed, "FIX": is_fixed}
    environment["PYTHONPATH"] = os.pathsep.join([str(HERE), os.environ.get("PYTHONPATH", "")])
    with socket.create_server(("127.0.0.1", 0), backlog=REQUESTS) as listener:
        port, descriptor = listener.getsockname()[1], listener.fileno()
        server = subprocess.Popen(
            [sys.executable, "-m", *command(shape, descriptor), "--log-level", "warning"],
            env=os.environ | environment,
            pass_fds=[descriptor],
        )
    try:
        post(port, 0, "x" * 16)
        latency = load(port, "" if is_fixed == "1" else case, int(seed))
    finally:
        server.terminate()
        server.wait()
    Path("truth.json").write_text(json.dumps({"loop_s": latency}))


if __name__ == "__main__":
    main(*sys.argv[1:])
