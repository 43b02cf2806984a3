"""tracectl open, as the Perfetto UI meets it."""

import http.client
import signal
from pathlib import Path
from urllib.parse import urlsplit

import pytest

from harness import BUILD, PATIENCE_S, tracectl
from json_traces import SAMPLE

pytestmark = pytest.mark.native


@pytest.fixture
def server(spawn):
    with open("log", "w") as log:
        command = (BUILD / "bin/tracectl", "open", SAMPLE, "--port", 0, "--no-browser")
        process = spawn(*command, stderr=log)
    ui, _, url = process.read().partition("/#!/?url=")
    assert ui == "https://ui.perfetto.dev"
    process.url = urlsplit(url)
    return process


def fetch(server, path, method="GET"):
    connection = http.client.HTTPConnection(server.url.netloc, timeout=PATIENCE_S)
    connection.request(method, path, headers={"Origin": "https://ui.perfetto.dev"})
    response = connection.getresponse()
    return response.status, response.headers, response.read()


def test_the_ui_can_fetch_the_trace_again_and_again_until_ctrl_c(server):
    tracectl("export", SAMPLE, "-o", "t.pftrace")
    for _ in range(2):
        status, headers, body = fetch(server, server.url.path)
        assert (status, body) == (200, Path("t.pftrace").read_bytes())
        assert headers["Access-Control-Allow-Origin"] == "https://ui.perfetto.dev"
    assert fetch(server, server.url.path, "OPTIONS")[::2] == (200, b"")

    server.send_signal(signal.SIGINT)
    assert server.wait(PATIENCE_S) == 0
    assert f"ssh -N -L {server.url.port}:127.0.0.1:{server.url.port} " in Path("log").read_text()


def test_it_listens_only_on_loopback_and_serves_only_its_link(server):
    listening = [line.split()[1] for line in Path("/proc/net/tcp").read_text().splitlines()]
    assert {each for each in listening if each.endswith(f":{server.url.port:04X}")} == {
        f"0100007F:{server.url.port:04X}"
    }
    for path in ("/", "/kineto.pftrace", "/log", "/status"):
        assert fetch(server, path)[::2] == (404, b"")


def test_a_port_that_is_taken_is_named(server):
    complaint = tracectl("open", SAMPLE, "--port", server.url.port, status=1).stderr
    assert "Address already in use" in complaint and "--port" in complaint
