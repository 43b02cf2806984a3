"""Starts real servers on loopback, and plays their clients."""

import contextlib
import http.client
import os
import socket
import subprocess
import time
from pathlib import Path

from harness import BUILD, JOBS, PATIENCE_S, PYTHON, report

SHOP = JOBS / "shop.py"
TRACE_ID, PARENT_ID = "4bf92f3577b34da6a3ce929d0e0e4736", "00f067aa0ba902b7"
TRACEPARENT = {"traceparent": f"00-{TRACE_ID}-{PARENT_ID}-01"}
_UVICORN = "uvicorn --fd {fd} --factory --no-date-header --log-level critical shop:asgi_app"
_GUNICORN = "gunicorn -b fd://{fd} --no-control-socket --timeout 0 --log-level critical"
SERVERS = {
    "asyncio": f"{_UVICORN} --loop asyncio --http h11",
    "uvloop": f"{_UVICORN} --loop uvloop --http httptools",
    "workers": f"{_UVICORN} --workers 2",
    "sync": f"{_GUNICORN} --workers 2 --preload shop:wsgi_app()",
    "gthread": f"{_GUNICORN} --threads 4 shop:wsgi_app()",
}


def under_run(trace, *flags):
    return BUILD / "bin/tracectl", "run", *flags, "-o", trace, "--"


class Server(subprocess.Popen):
    """It serves jobs/shop.py, and has answered once."""

    def __init__(self, kind, via=(), env=None, cwd="."):
        environment = {**os.environ, "PYTHONPATH": str(JOBS), **(env or {})}
        with socket.create_server(("127.0.0.1", 0)) as listener:
            self.port, fd = listener.getsockname()[1], listener.fileno()
            command = [*via, PYTHON, "-m", *SERVERS[kind].format(fd=fd).split()]
            super().__init__(command, env=environment, pass_fds=[fd], cwd=cwd)
        self.directory = Path(cwd)
        assert self.get("/ready").status == 200

    def __exit__(self, *_exception):
        self.release()
        self.terminate()
        self.wait(PATIENCE_S)

    def begin(self, path, method="GET", body=None, headers=None):
        client = http.client.HTTPConnection("127.0.0.1", self.port, timeout=PATIENCE_S)
        client.began = time.perf_counter()
        client.request(method, path, body, headers or {})
        return client

    def get(self, *arguments, **options):
        return finish(self.begin(*arguments, **options))

    def is_held(self):
        return (self.directory / "held").exists()

    def release(self):
        (self.directory / "released").touch()


def finish(client):
    with contextlib.closing(client):
        response = client.getresponse()
        response.body = response.read()
        response.seconds = time.perf_counter() - client.began
        return response


def requests_of(trace):
    """In the order of their arrival."""
    return sorted(report("requests", trace, "--top", 0)["requests"], key=lambda r: r["start_ns"])


def only(requests, ending):
    (found,) = (each for each in requests if each["name"].endswith(ending))
    return found


def place_of(part):
    return f"{part['file']}:{part['line']}"
