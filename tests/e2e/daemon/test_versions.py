"""Either of an agent and a daemon may be the newer one. If they cannot mix, the user is told."""

import contextlib
import os
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc
import pytest

from cluster import ALICE, BOB, as_user, generated, needs_root
from harness import (
    C_JOB,
    JOBS,
    PYTHON,
    counts,
    events,
    fetch,
    info,
    job,
    report,
    run,
    snapshots,
    start,
    stop,
    tracectl,
    wait_until,
)

FUTURE_AGENT = (PYTHON, "-I", "-S", JOBS / "future_agent.py")
NEXT_MINOR, NEXT_MAJOR = "3.999", "4.0"
CAUSE, NEXT_STEP = "its agent speaks version 4.0", "Upgrade tracerd on the host"


def explains_the_refusal(text):
    return CAUSE in text and NEXT_STEP in text


def daemon_check(**options):
    checks = report("doctor", "--python", "true", **options)["checks"]
    return next(check for check in checks if check["name"] == "daemon")


@pytest.fixture
def refused(spawn):
    def launch(*uid, version=NEXT_MAJOR, **env):
        agent = spawn(*FUTURE_AGENT, version, *uid, env=env)
        assert agent.read() == "refused"
        return agent

    return launch


def test_an_agent_of_a_newer_minor_version_is_recorded_and_what_is_skipped_is_counted(
    daemon, spawn
):
    agent = spawn(*FUTURE_AGENT, NEXT_MINOR)
    assert agent.read() == "served"
    capture = start()
    agent.ask("write")
    trace = stop(capture)

    assert counts(trace) == {"known": 1}
    assert not {"cut", "unfinished"} & events(trace, "user_annotation")[0]["args"].keys()
    assert info(trace)["warnings"] == []
    (process,) = info(trace)["processes"]
    assert (process["pid"], process["rank"]) == (agent.pid, 3)
    assert process["notes"].keys() == {"protocol"}
    assert "skipped 3 records and 1 dictionary entry" in process["notes"]["protocol"]
    assert "upgrade tracerd on the host" in process["notes"]["protocol"]


@pytest.mark.parametrize("how", ["private", "shared", "flight"])
def test_run_and_its_trace_say_why_a_process_was_refused(start_daemon, how):
    if how == "shared":
        start_daemon()
    flags = ["--flight-recorder"] if how == "flight" else []
    said = tracectl("run", *flags, "-o", "t.trd", "--", *FUTURE_AGENT, NEXT_MAJOR, input="").stderr

    assert explains_the_refusal(said) and said.count(CAUSE) == 1
    assert "must run CPython" not in said
    (warning,) = info("t.trd")["warnings"]
    assert explains_the_refusal(warning) and "(rank 3)" in warning


def test_ps_and_doctor_name_a_refused_process_for_as_long_as_it_runs(daemon, refused):
    agent = refused()

    listing = report("ps")
    assert listing["processes"] == []
    ((pid, reason),) = [(each["pid"], each["reason"]) for each in listing["refused"]]
    assert pid == agent.pid and explains_the_refusal(reason)
    said = tracectl("ps").stderr
    assert f"process {pid} (future agent)" in said and explains_the_refusal(said)
    assert "no job is attached" not in said
    check = daemon_check(status=1)
    assert check["result"] == "problem" and explains_the_refusal(check["text"])

    agent.finish()
    assert report("ps")["refused"] == []
    assert daemon_check()["result"] == "ok"


def test_the_typed_client_lists_refused_processes(daemon, refused, spawn):
    agent = refused(TRACERD_JOB="future")
    source = """
        assert Client().refused(Selector(job="other")) == []
        (each,) = Client().refused()
        print(each.process.pid, each.reason)
    """
    command = job(source, "from tracerd.client import Client, Selector\n")
    pid, reason = spawn(*command, env={"TRACERD": "0"}).read().split(maxsplit=1)
    assert int(pid) == agent.pid and explains_the_refusal(reason)


def test_an_agent_of_an_older_major_version_is_the_one_to_upgrade(daemon, refused):
    refused(version="2.0")
    assert "Upgrade tracerd in the job's environment" in tracectl("ps").stderr


@pytest.mark.parametrize("command", ["start", "stacks", "snapshot"])
def test_asking_for_a_refused_process_fails_with_the_refusal(start_daemon, refused, command):
    start_daemon("--flight-recorder")
    refused(TRACERD_JOB="future")
    assert explains_the_refusal(tracectl(command, "--job", "future", status=1).stderr)


def test_only_the_captures_that_want_a_refused_process_warn_of_it(daemon, serve, refused):
    served = serve(TRACERD_JOB="mixed")
    early = refused(TRACERD_JOB="mixed")
    whole, own = start("--job", "mixed"), start("--pid", served.pid)
    late = refused(TRACERD_JOB="mixed")
    refused(TRACERD_JOB="other")

    named = [int(warning.split()[1]) for warning in info(stop(whole))["warnings"]]
    assert named == [early.pid, late.pid]
    assert info(stop(own))["warnings"] == []


def test_the_snapshot_of_a_death_names_the_refused_processes_of_its_job(
    start_daemon, serve, refused
):
    start_daemon("--flight-recorder")
    served = serve(TRACERD_JOB="mixed", RANK="0")
    served.ask("steps work 3")
    missing = refused(TRACERD_JOB="mixed")
    refused(TRACERD_JOB="other")
    served.kill()

    (snapshot,) = wait_until(lambda: snapshots("death"))
    (warning,) = info(fetch(snapshot))["warnings"]
    assert warning.startswith(f"process {missing.pid} ") and explains_the_refusal(warning)


def test_a_trace_names_only_so_many_refused_processes(daemon, serve, refused):
    serve()
    capture = start()
    for _ in range(34):
        refused().finish()

    *named, rest = info(stop(capture))["warnings"]
    assert len(named) == 32 and "more processes" in rest


@needs_root
def test_a_refusal_is_shown_only_to_its_user_and_to_operators(daemon, public, spawn, refused):
    alice, bob = ({"prefix": public, **as_user(uid)} for uid in (ALICE, BOB))
    agent = refused(ALICE)
    assert spawn(public / "bin/c_api_job", "serve", **as_user(BOB)).read() == "ready"

    for allowed in (alice, {}):
        assert [each["pid"] for each in report("ps", **allowed)["refused"]] == [agent.pid]
    assert report("ps", **bob)["refused"] == []
    assert daemon_check(**bob)["result"] == "ok"
    assert CAUSE not in tracectl("start", "--pid", agent.pid, status=1, **bob).stderr
    capture = start(**bob)
    refused(ALICE)
    assert report("stop", capture, **bob)["warnings"] == []


@pytest.fixture(params=[[], [{"major_version": 4}]], ids=["3.0", "4.0"])
def foreign_daemon(request):
    """A stand-in that hangs up on agents, and names other protocols or, like 3.0, none.

    It is slow to hang up, as a busy daemon is."""
    messages, _ = generated()
    answers = {
        "GetStatus": messages.GetStatusResponse(agent_protocols=request.param, uptime_us=10**9),
        "ListProcesses": messages.ListProcessesResponse(),
    }
    handlers = {
        name: grpc.unary_unary_rpc_method_handler(lambda *_, it=answer: it.SerializeToString())
        for name, answer in answers.items()
    }
    runtime_dir = Path(os.environ["TRACERD_RUNTIME_DIR"])
    service = grpc.method_handlers_generic_handler("tracerd.v1.Tracer", handlers)
    server = grpc.server(ThreadPoolExecutor(2), [service])
    server.add_insecure_port(f"unix:{runtime_dir}/control.sock")
    server.start()
    is_over = threading.Event()
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET | socket.SOCK_NONBLOCK) as agents:
        agents.bind(str(runtime_dir / "agent.sock"))
        agents.listen()

        def hang_up():
            while not is_over.wait(1):
                with contextlib.suppress(BlockingIOError):
                    agents.accept()[0].close()

        (thread := threading.Thread(target=hang_up)).start()
        yield
        is_over.set()
        thread.join()
    server.stop(None).wait()


def test_run_uses_a_private_daemon_if_the_hosts_would_refuse_its_agent(foreign_daemon):
    assert counts(run(C_JOB, "basics"))["outer"] == 3


def test_capture_uses_a_private_daemon_if_the_hosts_refuses_its_agent(foreign_daemon, spawn):
    source = """
        with tracerd.capture("t.trd", record="spans"), tracerd.span("inside"):
            pass
    """
    spawn(*job(source, preamble="import tracerd\n")).finish()
    assert counts("t.trd") == {"inside": 1}


def test_ps_and_doctor_say_that_the_hosts_daemon_refuses_this_agent(foreign_daemon):
    check = daemon_check(status=1)
    assert check["result"] == "problem"
    for said in (check["text"], tracectl("ps").stderr):
        assert "refuses this installation's agent" in said and "Upgrade" in said
