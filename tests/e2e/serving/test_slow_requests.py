"""What explain and diff say of a server."""

import re
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import job, line_of, report, run, tracectl, wait_until
from served import SHOP, Server, finish, only, place_of, requests_of, under_run


def first_of(findings, kind):
    """A loaded machine may be a finding too."""
    return next(each for each in findings if each["kind"] == kind)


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
    finding = first_of(explanation["findings"], "blocked_loop")
    text = tracectl("explain", "t.trd").stdout

    assert holds.rpartition("/")[2] in finding["text"] and "/block" in finding["text"]
    for number in range(900, 903):
        parts = only(requests, f"/items/{number}")["parts"]
        waits = [part for part in parts if part["behind"] == only(requests, "/block")["id"]]
        assert place_of(waits[0]) == holds and waits[0]["state"] in ("backlog", "loop")
    assert "p50" in text and not re.search(r"\b(steps?|training|optimizer|loader)\b", text)


def test_work_after_a_response_is_named_when_it_holds_others_up():
    with Server("uvloop", under_run("t.trd")) as server:
        ask_for_items(server, 20)
        server.get("/later")
        wait_until(server.is_held)
        victim = server.begin("/items/900")
        server.release()
        finish(victim)
    findings = report("explain", "t.trd")["findings"]

    assert line_of(SHOP, "holds").rpartition("/")[2] in first_of(findings, "blocked_loop")["text"]


def test_a_request_that_came_before_the_server_had_started_is_left_out():
    with Server("gthread", under_run("t.trd"), env={"START_SECONDS": "0.5"}) as server:
        ask_for_items(server, 20)

    assert only(requests_of("t.trd"), "/ready")["warm_up"]
    assert tracectl("explain", "t.trd").stdout.startswith("GET /items/<int:number>: p50")


def test_a_model_that_each_request_builds_is_named():
    command = job("""
        import tracerd
        for _ in range(10):
            with tracerd.request("predict"):
                model = torch.nn.Linear(3000, 3000)  # builds
                model(torch.ones(3000))
    """)
    finding = first_of(report("explain", run(*command))["findings"], "slow_request")

    assert line_of(command[1], "builds").rpartition("/")[2] in finding["text"]
    assert "setting a model up" in finding["text"]


def test_requests_that_were_given_up_point_to_the_task_that_died():
    source = """
        async def engine(waiting):
            for _ in range(10):
                (await waiting.get()).set_result(None)
            raise KeyError  # dies
        async def handle(waiting):
            with tracerd.request("predict"):
                waiting.put_nowait(answer := asyncio.Future())
                await answer
        async def main():
            await asyncio.sleep(0)
            tasks = [asyncio.create_task(engine(waiting := asyncio.Queue()))]
            began = time.monotonic()
            for _ in range(10):
                await handle(waiting)
            tasks.append(asyncio.create_task(handle(waiting)))
            await asyncio.sleep(0.6 + 10 * (time.monotonic() - began))
        asyncio.run(main())
    """
    command = job(source, "import asyncio, time, tracerd\n")
    finding = report("explain", run(*command))["findings"][0]

    assert finding["kind"] == "hang" and "died of KeyError" in finding["text"]
    assert line_of(command[1], "dies").rpartition("/")[2] in finding["text"]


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
