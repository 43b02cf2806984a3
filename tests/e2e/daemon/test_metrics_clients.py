"""Clients of /metrics that are idle, slow or wrong."""

import contextlib
import http.client
import os
import socket
import subprocess

import pytest

from cluster import port_of
from harness import BUILD, PATIENCE_S, tracectl

pytestmark = pytest.mark.native

FIRST_HALF, SECOND_HALF = b"GET /metrics HTTP/1.1\r\nHo", b"st: here\r\n\r\n"


@pytest.fixture
def port(start_daemon):
    return port_of(start_daemon("--metrics", "127.0.0.1:0"), "metrics")


@pytest.fixture
def connect():
    with contextlib.ExitStack() as clients:

        def connect_and_send(port, request):
            client = socket.create_connection(("127.0.0.1", port), PATIENCE_S)
            clients.enter_context(client).sendall(request)
            return client

        yield connect_and_send


def answer(client):
    with http.client.HTTPResponse(client) as response:
        response.begin()
        return response.status, response.read()


def test_a_scrape_is_answered_while_slow_clients_still_wait(port, connect):
    slow = [connect(port, FIRST_HALF) for _ in range(100)]

    assert answer(connect(port, FIRST_HALF + SECOND_HALF))[0] == 200
    # Had the scrape waited for them to be dropped, they could not finish now.
    for client in slow:
        client.sendall(SECOND_HALF)
    assert all(b"tracerd_build_info" in answer(client)[1] for client in slow)


@pytest.mark.parametrize("descriptors", [128, 4096])
def test_a_crowd_of_idle_clients_shuts_nobody_out(start_daemon, connect, descriptors):
    daemon = start_daemon("--metrics", "127.0.0.1:0", via=("prlimit", f"--nofile={descriptors}"))
    port = port_of(daemon, "metrics")
    idle = [connect(port, b"") for _ in range(600)]

    assert answer(connect(port, FIRST_HALF + SECOND_HALF))[0] == 200
    assert all(client.recv(1) == b"" for client in idle[:-256])
    idle[-1].sendall(FIRST_HALF + SECOND_HALF)
    assert answer(idle[-1])[0] == 200
    tracectl("status")
    assert "out of file descriptors" not in daemon.log.read_text()


@pytest.mark.slow
def test_a_client_that_never_finishes_its_request_is_dropped(port, connect):
    assert connect(port, FIRST_HALF).recv(1) == b""


@pytest.mark.parametrize(
    ("line", "status"),
    [
        (b"GET /metrics?name=x HTTP/1.0", 200),
        (b"GET /metrics/more HTTP/1.1", 404),
        (b"DELETE /metrics HTTP/1.1", 404),
        (b"\x16\x03\x01 hello", 400),
    ],
)
def test_only_the_page_is_served(port, connect, line, status):
    assert answer(connect(port, line + b"\r\n\r\n"))[0] == status


def test_head_gives_no_body(port, connect):
    with connect(port, b"HEAD /metrics HTTP/1.1\r\n\r\n").makefile("rb") as stream:
        whole = stream.read()

    assert whole.startswith(b"HTTP/1.1 200 OK\r\n") and whole.endswith(b"\r\n\r\n")


def test_a_port_that_is_taken_is_refused_with_the_cause(port):
    runtime_dir = os.environ["TRACERD_RUNTIME_DIR"] + "/other"
    flags = ["--metrics", f"127.0.0.1:{port}", "--state-dir=other", "--runtime-dir", runtime_dir]
    result = subprocess.run(
        [BUILD / "bin/tracerd", *flags],
        capture_output=True,
        text=True,
        check=False,
        timeout=PATIENCE_S,
    )

    assert result.returncode == 1 and "already in use" in result.stderr
