"""One command, many daemons."""

import contextlib
import os
import signal
from collections import defaultdict
from pathlib import Path

import pytest

from cluster import Host, make_certificates, needs_root, ranks_held, reserved_port
from harness import C_JOB, JOBS, PYTHON, counts, info, report, start, tracectl, wait_until
from stress_harness import freeze

SKEWS_S = (0.9, 0, 2, 1.4)
# A silent host costs a test this long, and the others must answer within it however busy they are.
TIMEOUT = "10s"


def runtime_dir(number):
    return {"TRACERD_RUNTIME_DIR": f"{os.environ['TRACERD_RUNTIME_DIR']}/{number}"}


@pytest.fixture
def addresses():
    with contextlib.ExitStack() as held:
        yield [f"127.0.0.1:{held.enter_context(reserved_port())}" for _ in range(3)]


@pytest.fixture
def three(addresses, start_daemon, spawn, monkeypatch):
    """Three daemons on loopback, of which the first two have a rank of the job "j"."""
    ca = make_certificates("--host", "127.0.0.1,localhost", "--client", "boss")
    monkeypatch.setenv("TRACERD_TLS_DIR", str(ca / "boss"))
    flags = ("--tls-dir", ca / "127.0.0.1", "--tls-operators=boss", "--flight-recorder")
    daemons = [
        start_daemon("--listen", address, *flags, state=f"state-{n}", env=runtime_dir(n))
        for n, address in enumerate(addresses)
    ]
    jobs = [
        spawn(C_JOB, "serve", env={**runtime_dir(n), "RANK": str(n), "TRACERD_JOB": "j"})
        for n in range(2)
    ]
    for job in jobs:
        job.read()
    return daemons, jobs, addresses


def test_a_capture_of_several_hosts_has_one_id_and_becomes_one_trace(three):
    _, jobs, names = three
    hosts = ("--host", ",".join(names[:2]), "--host", names[2], "--host", names[0])
    assert [(p["host"], p["rank"]) for p in report("ps", *hosts)["processes"]] == [
        (names[0], 0),
        (names[1], 1),
    ]
    assert names[1] in tracectl("ps", *hosts).stdout
    assert len(report("status", *hosts)["hosts"]) == 3
    capture = start(*hosts, "--job", "j")
    for rank, job in enumerate(jobs):
        job.ask(f"spans of-{rank} 2")
    assert report("stop", capture, "-o", "t.trd")["processes"] == 2
    assert counts("t.trd") == {"of-0": 2, "of-1": 2}
    for process in info("t.trd")["processes"]:
        # They share a clock, and measuring must not add noise to that.
        assert (process["clock_aligned_by"], process["clock_shift_us"]) == ("measured", 0)
        assert process["clock_error_us"] is not None

    tracectl("get", capture, *hosts, "-o", "t.json", env={"XDG_STATE_HOME": "elsewhere"})
    assert counts("t.json") == counts("t.trd")
    tracectl("export", "t.trd", "--redact", "-o", "r.trd")
    assert {process["host"] for process in info("r.trd")["processes"]} == {""}
    assert [c["key"] for c in report("list", *hosts)["captures"]] == [capture] * 2
    tracectl("rm", capture)
    assert report("list", *hosts)["captures"] == []
    assert "no attached process" in tracectl("start", *hosts, "--job", "other", status=1).stderr


@pytest.mark.parametrize("fate", [signal.SIGKILL, signal.SIGSTOP])
def test_every_command_names_a_dead_host_and_keeps_the_rest(three, fate):
    daemons, jobs, names = three
    hosts = ("--host", ",".join(names[:2]))
    timeout = TIMEOUT if fate == signal.SIGSTOP else "1m"
    capture = start(*hosts)
    jobs[0].ask("spans kept 2")
    if fate == signal.SIGKILL:
        daemons[1].kill()
        daemons[1].wait()
    else:
        freeze(daemons[1])
    commands = [("stop", capture, "-o", "t.trd"), ("ps",), ("top",), ("snapshot",), ("start",)]
    for command in commands if fate == signal.SIGKILL else commands[:1]:
        result = tracectl(*command, *hosts, "--timeout", timeout, "--json", status=3)
        assert f"missing host {names[1]}: " in result.stderr
        assert names[1] in result.stdout
    assert counts("t.trd") == {"kept": 2}
    assert [w.split(": ")[0] for w in info("t.trd")["warnings"]] == [f"missing host {names[1]}"]
    assert names[1] in tracectl("ps", "--host", names[1], "--timeout=1s", status=1).stderr


def test_a_start_that_is_repeated_for_one_host_is_still_stopped_on_all(three):
    _, _, names = three
    for hosts in (names[:2], names[1:2]):
        start("--key", "k", "--host", ",".join(hosts))
    assert report("stop", "k")["processes"] == 2


def test_a_part_that_a_restart_ended_is_kept_and_its_id_finds_every_host(three, start_daemon):
    daemons, jobs, names = three
    hosts = ("--host", ",".join(names[:2]))
    capture = start(*hosts, env={"XDG_STATE_HOME": "elsewhere"})
    for rank, job in enumerate(jobs):
        job.ask(f"spans of-{rank} 1")
    daemons[1].terminate()
    daemons[1].wait()
    tls = ("--tls-dir=ca/127.0.0.1", "--tls-operators=boss")
    start_daemon("--listen", names[1], *tls, state="state-1", env=runtime_dir(1))
    tracectl("stop", *hosts, "-o", "t.trd")
    tracectl("get", capture, "-o", "again.trd")
    assert counts("t.trd") == counts("again.trd") == {"of-0": 1, "of-1": 1}


def test_a_completing_job_is_done_in_part_unless_accounting_knows_its_nodes(three, monkeypatch):
    _, _, names = three
    monkeypatch.setenv("PATH", f"{Path.cwd()}:{os.environ['PATH']}")

    def answer(program, line):
        Path(program).write_text(f"#!/bin/sh\necho '{line}'\n")
        Path(program).chmod(0o755)

    answer("squeue", f"7|{names[0]}|COMPLETING")
    answer("sacct", "")
    assert "still completing" in tracectl("list", "--job", 7, status=3).stderr
    answer("sacct", f"7|{','.join(names)}")
    tracectl("list", "--job", 7)


def test_a_heterogeneous_job_is_on_the_nodes_of_all_its_components(three, monkeypatch):
    _, _, names = three
    monkeypatch.setenv("PATH", f"{Path.cwd()}:{os.environ['PATH']}")
    monkeypatch.setenv("SQUEUE_USERS", "someone-else")
    lines = "\n".join(f"{93 + n}|{name}|RUNNING|93+{n}" for n, name in enumerate(names))
    Path("squeue").write_text(f"#!/bin/sh\n[ -n \"$SQUEUE_USERS\" ] || echo '{lines}'\n")
    Path("squeue").chmod(0o755)

    def running(name):
        return [each["job"] for each in report("list", "--host", name)["captures"]]

    start("--job", "93", "--wait")
    start("--job", "93+1", "--wait")
    assert [running(name) for name in names] == [["93"], ["93", "93"], ["93"]]


def test_every_capture_of_a_job_is_stopped_at_once(three):
    hosts = ("--host", ",".join(three[2][:2]))
    start(*hosts, "--job", "j"), start(*hosts, "--job", "j")
    other = start(*hosts, "--job", "other", "--wait")
    assert "stopped 4 captures" in tracectl("stop", *hosts, "--job", "j", "--all").stderr
    running = [c["key"] for h in report("status", *hosts)["hosts"] for c in h["running"]]
    assert running == [other] * 2
    tracectl("stop", "--all", status=2)


def test_top_goes_on_when_a_host_falls_silent(three, spawn):
    daemons, _, names = three
    top = spawn(
        C_JOB.parents[1] / "bin/tracectl",
        "top",
        "--json",
        "--count=0",
        "--interval=100ms",
        f"--timeout={TIMEOUT}",
        "--host",
        ",".join(names),
    )
    assert top.read().count('"rank"') == 2
    freeze(daemons[1])
    assert names[1] in next(line for line in iter(top.read, None) if line.count('"rank"') == 1)


def test_a_service_is_every_address_of_its_name(three):
    service = three[2][0].replace("127.0.0.1", "localhost")
    assert [p["host"] for p in report("ps", "--service", service)["processes"]] == three[2][:1]


def early_ends(*traces, slack_us=0):
    """How many all-reduces end on one rank before they begin on another, and how many were seen."""
    sql = """SELECT s.step, e.rank, e.start_us, e.start_us + e.dur_us AS end_us FROM events e
             JOIN steps s ON s.rank = e.rank
               AND e.start_us BETWEEN s.start_us AND s.start_us + s.dur_us
             WHERE e.name = 'gloo:all_reduce'"""
    by_step = defaultdict(list)
    for row in report("query", *traces, "--sql", sql)["rows"]:
        by_step[row["step"]].append(row)
    whole = [parts for parts in by_step.values() if len(parts) == 4]
    gaps = [max(p["start_us"] for p in parts) - min(p["end_us"] for p in parts) for parts in whole]
    return sum(gap > slack_us for gap in gaps), len(whole)


@needs_root
@pytest.mark.parametrize(
    "is_exact",
    [pytest.param(False, marks=pytest.mark.slow), pytest.param(True, marks=pytest.mark.timed)],
)
def test_four_hosts_with_wrong_clocks_give_one_true_trace(
    spawn, start_daemon, monkeypatch, is_exact
):
    def slack_us(processes):
        """Only on a quiet machine is the clocks' stated error less than an all-reduce takes."""
        return 0 if is_exact else 2 * max(p["clock_error_us"] + 50 for p in processes)

    login = Host(spawn, "login")
    login.ip("link add hub type bridge", "address add 192.0.2.100/24 dev hub", "link set hub up")
    monkeypatch.setenv("TRACERD_TLS_DIR", str(make_certificates("--client", "boss") / "boss"))
    (faketime,) = Path("/usr/lib").glob("*/faketime/libfaketimeMT.so.1")
    jobs = []
    for rank, skew in enumerate(SKEWS_S):
        host, address = Host(spawn, f"node{rank}"), f"192.0.2.{rank + 1}"
        login.ip(
            f"link add v{rank} type veth peer name eth0 netns {host.holder.pid}",
            f"link set v{rank} master hub up",
        )
        host.ip(f"address add {address}/24 dev eth0", "link set eth0 up")
        env = {
            **runtime_dir(rank),
            "LD_PRELOAD": str(faketime),
            "FAKETIME": f"+{skew}",
            "FAKETIME_DONT_FAKE_MONOTONIC": "1",
            "FAKETIME_DISABLE_SHM": "1",
        }
        tls = ("--tls-dir", make_certificates("--host", address) / address, "--tls-operators=boss")
        start_daemon(
            f"--listen={address}:7461", *tls, via=host.enter, state=f"state-{rank}", env=env
        )
        env |= {
            "TRACERD": "1",
            "TRACERD_JOB": "j",
            "RANK": str(rank),
            "WORLD_SIZE": "4",
            "MASTER_ADDR": "192.0.2.1",
            "MASTER_PORT": "29500",
            "GLOO_SOCKET_IFNAME": "eth0",
        }
        jobs.append(spawn(*host.enter, PYTHON, JOBS / "reduce_for_ever.py", env=env))
    assert [job.read() for job in jobs] == ["training"] * 4

    there, hosts = {"via": login.enter}, ("--host", "192.0.2.[1-4]")
    with ranks_held():
        capture = start(*hosts, "--job", "j", "--steps", 20, **there)
    wait_until(
        lambda: {c["state"] for c in report("list", *hosts, **there)["captures"]} == {"finished"}
    )
    tracectl("stop", capture, "-o", "t.trd", **there)
    processes = info("t.trd")["processes"]
    assert early_ends("t.trd", slack_us=slack_us(processes)) == (0, 20)
    assert [p["host"] for p in processes] == [f"node{rank}" for rank in range(4)]
    assert_aligned_within_their_bounds(processes)
    tracectl("get", capture, "--no-align", "-o", "raw.trd", **there)
    assert early_ends("raw.trd") == (20, 20)

    # As `tracectl run -o DIR/` leaves them: nothing is measured, so only the collectives tell.
    for rank in range(4):
        tracectl("get", capture, "--host", f"192.0.2.{rank + 1}", "-o", "apart/", **there)
    apart = [trace["processes"][0] for trace in report("info", "apart/")["traces"]]
    assert early_ends("apart/", slack_us=slack_us(apart)) == (0, 20)
    assert early_ends("apart/", "--no-align") == (20, 20)
    assert {p["clock_aligned_by"] for p in apart} == {"collectives"}
    assert_aligned_within_their_bounds(apart)

    assert {
        t["host"] for s in report("stacks", *hosts, **there)["stacks"] for t in s["threads"]
    } == {f"192.0.2.{n}" for n in (1, 2, 3, 4)}
    capture = start(*hosts, **there)
    wait_until(
        lambda: all(h["running"][0]["events"] for h in report("status", *hosts, **there)["hosts"])
    )
    login.ip("link set v2 nomaster")
    cut = tracectl("stop", capture, "-o", "cut.trd", "--timeout", TIMEOUT, status=3, **there)
    assert "missing host 192.0.2.3" in cut.stderr
    assert [(p["rank"], p["events"] > 0) for p in report("summary", "cut.trd")["processes"]] == [
        (0, True),
        (1, True),
        (3, True),
    ]


def assert_aligned_within_their_bounds(processes):
    def left_over(process):
        return process["clock_shift_us"] + SKEWS_S[process["rank"]] * 1e6

    reference = min(processes, key=lambda p: p["clock_error_us"])
    for process in processes:
        assert abs(left_over(process) - left_over(reference)) <= process["clock_error_us"] + 50
