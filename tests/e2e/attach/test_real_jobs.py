"""What `attach` finds in jobs that have set everything up."""

import os
import signal
from pathlib import Path

import pytest

from attaching import PATIENT, attach, in_a_container
from harness import (
    BUILD,
    JOBS,
    PYTHON,
    counts,
    line_of,
    report,
    tracectl,
    wait_until,
)
from served import Server, requests_of

TRAINING = JOBS / "plain_training.py"
TORCHRUN = PYTHON, "-m", "torch.distributed.run", "--nproc-per-node", "2", "--local-addr=127.0.0.1"
TORCHRUN += "--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0"


def describe(trace):
    def query(sql):
        return report("query", trace, "--sql", sql)["rows"]

    findings = report("explain", trace)["findings"]
    return {
        "steps": query("SELECT rank, count(*) AS n FROM steps WHERE NOT partial GROUP BY 1"),
        "ops": query(
            "SELECT e.rank, name, line, count(*) FROM events e JOIN steps s USING (process, step) "
            "WHERE e.kind = 'op' AND NOT partial AND name LIKE 'aten::%' GROUP BY 1, 2, 3"
        ),
        # A loaded machine is a finding too, but has no line.
        "finding": next(f"{each['file']}:{each['line']}" for each in findings if each["file"]),
    }


def under_run_and_attached(spawn, *command):
    options = {"env": {"GLOO_SOCKET_IFNAME": "lo"}, "start_new_session": True}
    window = "--skip-steps", "4", "--steps", "5", "-o", "run.trd"
    jobs = [spawn(BUILD / "bin/tracectl", "run", *window, "--", *command, **options)]
    try:
        wait_until(lambda: os.path.exists("run.trd"))
        jobs.append(spawn(*command, **options))
        for _ in range(1 + ("--nproc-per-node" in command)):
            assert jobs[1].read() == "ready"
        assert "only sampled" not in attach(jobs[1].pid, "--steps", "5", *PATIENT)
    finally:
        for each in jobs:
            os.killpg(each.pid, signal.SIGTERM)
            each.wait()
    return describe("run.trd"), describe("t.trd")


@pytest.mark.matrix
def test_a_training_job_gives_what_it_does_under_run(spawn):
    expected, found = under_run_and_attached(spawn, PYTHON, TRAINING)

    assert found == expected and found["ops"]
    assert (found["steps"], found["finding"]) == (
        [{"rank": None, "n": 5}],
        line_of(TRAINING, "logs"),
    )


@pytest.mark.skipif(os.geteuid() != 0, reason="it needs root, for namespaces")
def test_a_job_in_a_container_has_its_operators(spawn):
    process = spawn(*in_a_container(), PYTHON, TRAINING)
    assert process.read() == "ready"
    attach(process.pid, "--steps", "2", *PATIENT)

    assert counts("t.trd")["aten::relu"] == 2
    process.finish()


@pytest.mark.slow
def test_so_do_two_ranks_with_workers(spawn):
    expected, found = under_run_and_attached(spawn, *TORCHRUN, TRAINING)
    sql = "SELECT rank FROM processes WHERE worker = 'dataloader'"
    workers = [row["rank"] for row in report("query", "t.trd", "--sql", sql)["rows"]]

    assert found == expected and found["steps"] == [{"rank": rank, "n": 5} for rank in (0, 1)]
    assert sorted(workers) == [0, 1]
    assert "gloo" in tracectl("query", "t.trd", "--sql", "SELECT backend FROM collectives").stdout


@pytest.mark.parametrize("kind", ["asyncio", "uvloop", "sync"])
def test_an_idle_server_gives_the_requests_that_follow(spawn, kind):
    with Server(kind) as server:
        children = Path(f"/proc/{server.pid}/task/{server.pid}/children")
        wait_until(lambda: kind != "sync" or len(children.read_text().split()) == 2)
        command = BUILD / "bin/tracectl", "attach", server.pid, *PATIENT, "-o", "t.trd"
        client = spawn("sh", "-c", 'exec "$@" 2>&1', "sh", *command)
        wait_until(lambda: "recording" in client.read())
        for number in range(5):
            assert server.get(f"/items/{number}").status == 200
        server.get("/ready")
        client.terminate()
        client.finish()

    assert {each["name"] for each in requests_of("t.trd")} >= {f"GET /items/{n}" for n in range(5)}
