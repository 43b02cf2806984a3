"""What recording a request costs, beside OpenTelemetry, and what a million leave in memory."""

import json
import os
import subprocess
import sys
from pathlib import Path
from statistics import median

import rig

PARTS = ("requests",)

# A line names a variant and a number of requests. Each is a task, as under uvicorn, and goes
# through uvicorn's loaded application. No socket is involved, since its noise would hide the cost.
JOB = """
import asyncio, sys, time, uvicorn, uvloop
from opentelemetry.instrumentation.asgi import OpenTelemetryMiddleware
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, SpanExporter

async def app(scope, receive, send):
    await send({"type": "http.response.start", "status": 200, "headers": []})
    await send({"type": "http.response.body", "body": b"{}"})

async def nothing(message=None):
    pass

class Discard(SpanExporter):
    def export(self, spans):
        pass

provider = TracerProvider()
provider.add_span_processor(BatchSpanProcessor(Discard(), max_queue_size=1 << 14))
(config := uvicorn.Config(app, proxy_headers=False, log_level="error")).load()
apps = {"bare": app, "ours": config.loaded_app,
        "otel": OpenTelemetryMiddleware(app, tracer_provider=provider)}
HEADERS = [(b"host", b"shop"), (b"accept", b"*/*"), (b"user-agent", b"bench"),
           (b"traceparent", b"00-4bf92f3577b34da6a3ce929d0e0e4736-00f067aa0ba902b7-01")]

async def serve(app, first, count):
    began = time.perf_counter()
    for n in range(first, first + count):
        scope = {"type": "http", "method": "GET", "path": f"/items/{n}", "headers": HEADERS,
                 "scheme": "http", "query_string": b"", "server": ("127.0.0.1", 80)}
        await asyncio.create_task(app(scope, nothing, nothing))
    return (time.perf_counter() - began) / count

served = 0
for line in sys.stdin:
    name, count = line.split()
    print(uvloop.run(serve(apps[name], served, int(count))), flush=True)
    served += int(count)
"""


def start_job():
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    return subprocess.Popen([sys.executable, "-c", "import tracerd" + JOB], **pipes)


def microseconds_each(job, variant, count):
    print(variant, count, file=job.stdin, flush=True)
    return 1e6 * float(job.stdout.readline())


def measure_cost(scale):
    count, added = 5000, {"idle": [], "recorded": [], "otel": []}
    with rig.daemon(), start_job() as job:
        microseconds_each(job, "otel", count)
        for _ in range(scale(15)):
            bare = microseconds_each(job, "bare", count)
            added["idle"].append(microseconds_each(job, "ours", count) - bare)
            added["otel"].append(microseconds_each(job, "otel", count) - bare)
            capture = rig.tracectl("start", "--pid", job.pid).strip()
            added["recorded"].append(microseconds_each(job, "ours", count) - bare)
            if rig.stop_and_check(capture)["events"] < 2 * count:
                raise rig.UnfairCaptureError("it lacks requests")
    (idle, _), (ours, error), (otel, _) = map(rig.median_with_error, added.values())
    rig.show("added to a request, nothing recording", f"{idle:.2f} us")
    rig.show(
        "added to a recorded request",
        f"{ours:.2f} us",
        rig.at_most(ours, 10, " us"),
        f"±{error:.2f}",
    )
    rig.show(
        "of what OpenTelemetry's ASGI middleware adds",
        f"{ours / otel:.3f}",
        rig.at_most(ours / otel, 0.2),
        f"it adds {otel:.1f} us",
    )


def resident_mib(pid):
    return (
        int(Path(f"/proc/{pid}/statm").read_text().split()[1]) * os.sysconf("SC_PAGESIZE") / 2**20
    )


def measure_memory(scale):
    """The first million fill the history. A size is a median of ten, as buffers come and go."""
    flags = ("--flight-recorder", "--slow-factor", "0")
    with rig.daemon(flags=flags) as daemon, start_job() as job:

        def sizes_after(count):
            microseconds_each(job, "ours", count)
            return resident_mib(job.pid), resident_mib(daemon.pid)

        def sizes_in_a_million():
            sizes = [sizes_after(scale(100) * 1000) for _ in range(10)]
            return [median(each) for each in zip(*sizes, strict=True)]

        _, before, after = (sizes_in_a_million() for _ in range(3))
        rig.tracectl("snapshot", "-o", kept := daemon.directory / "kept.trd")
        routes = json.loads(rig.tracectl("requests", kept, "--json"))["routes"]
        if [each["route"] for each in routes] != ["GET /items/{id}"]:
            raise rig.UnfairCaptureError(f"the routes are {routes}")
    for who, first, second in zip(("server", "daemon"), before, after, strict=True):
        rig.show(
            f"flight recorder: the {who}'s growth over a million",
            f"{second - first:.1f} MiB",
            rig.at_most(second - first, 2, " MiB"),
            f"from {first:.0f} MiB",
        )


def measure(only, scale):
    if "requests" in only:
        print("requests: an ASGI application that only answers")
        measure_cost(scale)
        measure_memory(scale)
