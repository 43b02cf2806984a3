"""What explain and diff say of a server."""

import re
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import line_of, report, tracectl, wait_until
from served import SHOP, Server, finish, only, place_of, requests_of, under_run


def ask_for_items(server, count):
    for number in range(count):
        server.get(f"/items/{number}")


@pytest.mark.parametrize("kind", ["asyncio", "uvloop"])
def test_a_blocked_loop_has_one_culprit_and_its_victims(kind):
    with Server(kind, under_run("t.trd")) as server:
        ask_for_items(server, 20)
        culprit = server.begin("/block")
        wait_until(server.is_held)
        victims = [server.begin(f"/items/{number}") for number in range(900, 903)]
        server.release()
        for client in (culprit, *victims):
            finish(client)
    requests, holds = requests_of("t.trd"), line_of(SHOP, "holds")
    explanation = report("explain", "t.trd")
    finding = next(each for each in explanation["findings"] if each["kind"] == "blocked_loop")
    text = tracectl("explain", "t.trd").stdout

    assert holds.rpartition("/")[2] in finding["text"] and "/block" in finding["text"]
    for number in range(900, 903):
        parts = only(requests, f"/items/{number}")["parts"]
        waits = [part for part in parts if part["behind"] == only(requests, "/block")["id"]]
        assert place_of(waits[0]) == holds and waits[0]["state"] in ("backlog", "loop")
    assert "p50" in text and not re.search(r"\b(steps?|training|optimizer|loader)\b", text)


def test_a_slower_tail_fails_the_gate_and_is_named():
    for name, slow_items in [("before.trd", "0"), ("after.trd", "4")]:
        server = Server("uvloop", under_run(name), env={"SLOW_ITEMS": slow_items})
        with server, ThreadPoolExecutor(4) as pool:
            list(pool.map(server.get, [f"/items/{number}" for number in range(10, 110)]))
    gate = ("--fail-above", "20%")
    failed = tracectl("diff", "before.trd", "after.trd", *gate, status=1)

    assert "GET /items/{number}" in failed.stderr
    assert line_of(SHOP, "awaits stock").rpartition("/")[2] in failed.stdout
    tracectl("diff", "after.trd", "before.trd", *gate)
