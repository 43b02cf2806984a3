"""A server under the flight recorder."""

import signal
import urllib.request
from pathlib import Path

import pytest
from prometheus_client.parser import text_string_to_metric_families

from cluster import port_of
from harness import (
    attached_pids,
    fetch,
    info,
    line_of,
    report,
    snapshots,
    tracectl,
    wait_until,
)
from pythons import PACKAGE_PATH
from served import SHOP, Server, requests_of

WATCHED = {"TRACERD": "1", "PYTHONPATH": f"{PACKAGE_PATH}:{SHOP.parent}"}


def snapshot():
    tracectl("snapshot", "-o", "snapshot.trd")
    return "snapshot.trd"


@pytest.fixture
def watch(start_daemon):
    servers = []

    def start(*flags):
        Path("tracerd.toml").write_text('hang-after = "0"')
        daemon = start_daemon("--flight-recorder", "--config", "tracerd.toml", *flags)
        servers.append(server := Server("uvloop", env=WATCHED))
        wait_until(lambda: server.pid in attached_pids())
        wait_until(lambda: server.get("/ready") and "/ready" in sql("SELECT route FROM requests"))
        return daemon, server

    yield start
    for server in servers:
        server.kill()
        server.wait()


def sql(statement):
    return tracectl("query", snapshot(), "--sql", statement).stdout


@pytest.mark.parametrize(("path", "marker"), [("/block", "holds"), ("/stuck", "never comes")])
def test_a_blocked_loop_and_a_stuck_request_are_hangs(watch, path, marker):
    daemon, server = watch()
    client = server.begin(path)
    wait_until(server.is_held)
    Path("tracerd.toml").write_text('hang-after = "1s"')
    daemon.send_signal(signal.SIGHUP)

    # Where the loop still runs, so does the traffic.
    hangs = wait_until(lambda: (path == "/block" or server.get("/ready")) and snapshots("hang"))
    finding = report("explain", fetch(hangs[0]))["findings"][0]

    assert finding["kind"] == "hang", finding
    assert line_of(SHOP, marker).rpartition("/")[2] in finding["text"]
    client.close()


def test_stacks_shows_where_tasks_wait(watch):
    _, server = watch()
    clients = [server.begin("/stuck") for _ in range(3)]

    def waiting():
        (process,) = report("stacks", "--pid", server.pid)["processes"]
        lines = [
            (t["count"], f"{f['file']}:{f['line']}") for t in process["tasks"] for f in t["frames"]
        ]
        return (3, line_of(SHOP, "never comes")) in lines

    wait_until(waiting)
    assert "3 asyncio tasks" in tracectl("stacks", "--pid", server.pid).stdout
    for client in clients:
        client.close()


@pytest.mark.parametrize(("number", "deaths"), [(signal.SIGTERM, 0), (signal.SIGKILL, 1)])
def test_an_orderly_shutdown_is_no_death(watch, number, deaths):
    _, server = watch()
    server.send_signal(number)
    server.wait()
    wait_until(lambda: server.pid not in attached_pids())
    # Snapshots are taken in order, so a later death shows that the first was judged.
    with Server("uvloop", env=WATCHED | {"TRACERD_JOB": "later"}) as later:
        wait_until(lambda: later.pid in attached_pids())
        wait_until(lambda: later.get("/ready") and "/ready" in sql("SELECT route FROM requests"))
        later.kill()

    wait_until(lambda: any(each["job"] == "later" for each in snapshots("death")))
    assert len(snapshots("death")) == deaths + 1


def test_metrics_have_latencies_by_route_and_the_oldest_request(watch):
    daemon, server = watch("--metrics", "127.0.0.1:0")
    client = server.begin("/stuck")
    for number in range(50):
        server.get(f"/items/{number}")
        server.get(f"/no-such-page-{'x' * (number % 20)}")

    def scrape(name):
        with urllib.request.urlopen(
            f"http://127.0.0.1:{port_of(daemon, 'metrics')}/metrics"
        ) as page:
            families = text_string_to_metric_families(page.read().decode())
        samples = [each for family in families for each in family.samples if each.name == name]
        return {each.labels.get("route"): each.value for each in samples}

    wait_until(lambda: scrape("tracerd_request_seconds_count").get("(not found)") == 50)
    counted = scrape("tracerd_request_seconds_count")
    assert counted.pop("GET /ready") and counted == {
        "GET /items/{number}": 50,
        "(not found)": 50,
    }
    wait_until(lambda: scrape("tracerd_oldest_request_seconds")[None] > 0)
    client.close()


def test_the_slowest_request_outlives_the_history(watch):
    _, server = watch("--flight-memory", "256KiB", "--flight-record", "spans")
    server.get("/slow")

    def is_overwritten():
        for number in range(300):
            server.get(f"/users/{number}", "POST")
        return info(snapshot())["processes"][0]["overwritten"] > 1000

    wait_until(is_overwritten)
    assert "GET /slow" in {each["route"] for each in requests_of("snapshot.trd")}
