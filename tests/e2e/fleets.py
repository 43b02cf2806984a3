"""Jobs, receivers and stores, for the tests of the history and of what is done with it."""

import contextlib
import http.server
import json
import queue
import sqlite3
import ssl
import threading
import urllib.request
from pathlib import Path

from prometheus_client.parser import text_string_to_metric_families

from cluster import port_of
from harness import PATIENCE_S, PYTHON, ROOT, report, wait_until

OBEDIENT = ROOT / "tests/e2e/fleet/obedient.py"
WASTEFUL = ROOT / "tests/e2e/fleet/wasteful.py"
DAY_US = 86_400_000_000
# A job that waits for the test's next line is no incident.
QUIET = ("--flight-recorder", "--slow-factor", "0")


def obedient(spawn, name=None, **env):
    """It is being recorded by the time that this returns."""
    process = spawn(PYTHON, OBEDIENT, env={"TRACERD": "1", "TRACERD_JOB": name or "", **env})
    process.ask("recorded")
    return process


def jobs(*flags, **options):
    return {job["job"]: job for job in report("jobs", *flags, **options)["jobs"]}


def ended(name):
    return wait_until(lambda: (job := jobs().get(name)) and job["ending"] and job)


def stop_daemon(daemon):
    daemon.terminate()
    assert daemon.wait(PATIENCE_S) == 0


def metrics(daemon):
    """By name, and by name and job."""
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with opener.open(f"http://127.0.0.1:{port_of(daemon, 'metrics')}/metrics") as page:
        families = text_string_to_metric_families(page.read().decode())
    return {
        (each.name, each.labels["job_id"]) if "job_id" in each.labels else each.name: each.value
        for family in families
        for each in family.samples
    }


@contextlib.contextmanager
def history(state="state"):
    path = Path(state, "history/history.db")
    with contextlib.closing(sqlite3.connect(path, timeout=PATIENCE_S)) as database, database:
        yield database


def move_back(days):
    """Makes all of a stopped daemon's history older."""
    with history() as database:
        for table in ("digests", "losses", "incidents", "ends"):
            database.execute(f"UPDATE {table} SET time_us = time_us - ?", (days * DAY_US,))
        database.execute("UPDATE jobs SET last_us = last_us - ?", (days * DAY_US,))
        database.execute("UPDATE days SET day = day - ?", (days,))


class Receiver(http.server.ThreadingHTTPServer):
    """Queues each request's path and body, and answers with the status that `answer` returns."""

    def __init__(self, answer=lambda: 200, tls=None):
        self.requests = requests = queue.Queue()
        self.headers = headers = []

        class Handler(http.server.BaseHTTPRequestHandler):
            protocol_version = "HTTP/1.1"

            def do_POST(self):
                headers.append(self.headers)
                requests.put((self.path, self.rfile.read(int(self.headers["Content-Length"]))))
                with contextlib.suppress(ConnectionError):
                    self.send_response(answer())
                    self.send_header("Content-Length", "0")
                    self.send_header("Connection", "close")
                    self.end_headers()

            do_PUT = do_POST  # noqa: N815

            def log_message(self, *_):
                pass

        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.server_port}"
        if tls:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(tls / "tls.crt", tls / "tls.key")
            self.socket = context.wrap_socket(self.socket, server_side=True)

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def next_json(self):
        return json.loads(self.requests.get(timeout=PATIENCE_S)[1])
