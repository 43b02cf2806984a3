"""Users are kept apart, on the Unix socket and on TCP."""

import itertools
import os
import shutil
import signal
import socket
from pathlib import Path

import pytest

from cluster import (
    ALICE,
    BOB,
    CAROL,
    Caller,
    as_user,
    effective_user,
    make_certificates,
    needs_root,
    port_of,
    rpc_names,
)
from harness import counts, report, snapshots, start, tracectl, wait_until
from stress_harness import status_of

pytestmark = needs_root
OPERATORS = 60200


@pytest.fixture
def job_of(spawn, public):
    def launch(uid, is_expected=True, **env):
        job = spawn(public / "bin/c_api_job", "serve", env=env, **as_user(uid))
        assert job.read() == "ready"
        if is_expected:
            wait_until(lambda: job.pid in {p["pid"] for p in report("ps")["processes"]})
        return job

    return launch


@pytest.fixture
def by(public):
    return lambda uid, *groups: {"prefix": public, **as_user(uid, *groups)}


def listening(start_daemon, *flags):
    for name in ("alice", "bob", "boss", "root", "stranger"):
        make_certificates("--client", name)
    ca = make_certificates("--host", "127.0.0.1")
    tls = ("--listen", "127.0.0.1:0", "--tls-dir", ca / "127.0.0.1")
    return start_daemon(
        *tls, "--tls-users", f"alice={ALICE},bob={BOB},*", "--tls-operators", "boss", *flags
    ), ca


@pytest.mark.parametrize("transport", ["socket", "tls"])
def test_no_call_reaches_another_users_work(start_daemon, job_of, transport):
    daemon, ca = listening(start_daemon, "--flight-recorder")
    names = {ALICE: "alice", BOB: "bob"}
    # The job's id is only a label, so sharing it must give nothing away.
    jobs = {uid: job_of(uid, TRACERD_JOB="same") for uid in names}
    callers = {
        uid: Caller(uid) if transport == "socket" else Caller(port=port_of(daemon), tls=ca / name)
        for uid, name in names.items()
    }
    for uid, caller in callers.items():
        died = job_of(uid, TRACERD_JOB="also the same")
        wait_until(
            lambda died=died, caller=caller: died.ask("steps step 1") and list(caller.ListJobs())
        )
        died.kill()
        caller.DeleteCapture(id=next(caller.WatchIncidents(after_id=0)).snapshot)
    stored, running = {}, {}
    for uid, caller in callers.items():
        stored[uid] = caller.StartCapture(key=f"stored-{uid}", selector={"job": "same"})
        running[uid] = caller.StartCapture(key="common")
    for uid, job in jobs.items():
        job.ask(f"spans secret-of-{uid} 3")
    for uid, caller in callers.items():
        caller.StopCapture(id=stored[uid].id)

    for me, other in ((ALICE, BOB), (BOB, ALICE)):
        caller, own = callers[me], [jobs[me].pid]
        theirs = {"pids": [jobs[other].pid]}
        names_of_theirs = (stored[other].id, stored[other].key, running[other].id)

        def hidden(name, caller=caller, ids=names_of_theirs):
            return all(caller.code_of(name, id=each) == "NOT_FOUND" for each in ids)

        def refused(name, caller=caller, theirs=theirs, other=other, otherwise="NOT_FOUND"):
            return (
                caller.code_of(name, selector=theirs) == otherwise
                and caller.code_of(name, selector={"user": str(other)}) == "PERMISSION_DENIED"
                and caller.code_of(name, selector={"user": "root"}) == "PERMISSION_DENIED"
            )

        status = caller.GetStatus()
        watch = caller.WatchActivity(period_us=100_000)
        holds = {
            "ListProcesses": [p.pid for p in caller.ListProcesses().processes] == own
            and refused("ListProcesses", otherwise="OK")
            and not caller.ListProcesses(selector=theirs).processes,
            "GetStatus": (status.processes, status.stored_captures, status.is_operator)
            == (1, 1, False)
            and [c.id for c in status.running] == [running[me].id],
            "ListCaptures": {c.id for c in caller.ListCaptures().captures}
            == {stored[me].id, running[me].id},
            "StartCapture": refused("StartCapture") and running[me].processes == 1,
            "StopCapture": hidden("StopCapture"),
            "DownloadTrace": hidden("DownloadTrace"),
            "DeleteCapture": hidden("DeleteCapture"),
            "TakeSnapshot": refused("TakeSnapshot")
            and caller.TakeSnapshot(selector={"job": "same"}).processes == 1,
            "GetStacks": refused("GetStacks")
            and [s.process.pid for s in caller.GetStacks()] == own,
            "WatchActivity": [a.process.pid for a in next(watch).processes] == own
            and refused("WatchActivity", otherwise="OK"),
            "ListJobs": [(j.uid, j.incident_count) for j in caller.ListJobs()] == [(me, 1)]
            and refused("ListJobs", otherwise="INVALID_ARGUMENT"),
            "WatchIncidents": next(caller.WatchIncidents(after_id=0)).uid == me
            and refused("WatchIncidents", otherwise="INVALID_ARGUMENT"),
            "GetClock": caller.GetClock().time_ns > 0,
        }
        watch.cancel()
        assert holds == dict.fromkeys(rpc_names(), True)
        Path("own.trd").write_bytes(
            b"".join(p.data for p in caller.DownloadTrace(id=stored[me].id))
        )
        assert counts("own.trd") == {f"secret-of-{me}": 3}
    assert callers[BOB].StopCapture(job="same").capture.id == running[BOB].id
    assert [c["id"] for c in report("status")["running"]] == [running[ALICE].id]


def test_tracectl_serves_each_user_and_logs_who_asked(start_daemon, job_of, by):
    daemon = start_daemon("--operator-group", OPERATORS)
    alices, bobs = job_of(ALICE), job_of(BOB)
    capture = start(**by(ALICE))
    alices.ask("spans mine 2")
    bobs.ask("spans theirs 2")
    assert "another user's" in tracectl("start", "--pid", alices.pid, status=1, **by(BOB)).stderr
    assert "no capture" in tracectl("stop", status=1, **by(BOB)).stderr
    assert "no capture" in tracectl("stop", status=1).stderr  # root must name it
    tracectl("stop", "-o", "a.trd", **by(ALICE))
    assert counts("a.trd") == {"mine": 2}
    for command in ("get", "rm"):
        assert "no capture" in tracectl(command, capture, status=1, **by(BOB)).stderr

    assert report("ps", **by(CAROL))["processes"] == []
    assert {p["uid"] for p in report("ps", **by(CAROL, OPERATORS))["processes"]} == {ALICE, BOB}
    tracectl("rm", capture, **by(CAROL, OPERATORS))
    for what, uid in (
        ("started", ALICE),
        ("stopped", ALICE),
        ("downloaded", ALICE),
        ("deleted", CAROL),
    ):
        assert f"capture {capture} {what} by uid {uid} " in daemon.log.read_text()


def test_run_uses_the_shared_daemon_and_the_token_lets_no_one_else_in(daemon, public, by, job_of):
    tracectl("run", "-o", "t.trd", "--", public / "bin/c_api_job", "basics", **by(ALICE))
    assert counts("t.trd")
    assert f"started by uid {ALICE}" in daemon.log.read_text()
    alice = Caller(ALICE)
    capture = alice.StartCapture(selector={"run": True})
    job_of(BOB, TRACERD_RUN=capture.run_variable).ask("spans theirs 1")
    assert alice.StopCapture(id=capture.id).capture.processes == 0


def test_what_an_operator_records_is_the_users_only_if_it_names_them(daemon, job_of, by):
    job_of(ALICE)
    start()
    hers = start("--user", ALICE)
    assert [c["id"] for c in report("list", **by(ALICE))["captures"]] == [hers]


def test_a_users_key_does_not_stand_in_for_an_operators(daemon, job_of, by):
    job = job_of(ALICE)
    job_of(BOB)
    for name, who in (("roots", {}), ("alices", by(ALICE)), ("bobs", by(BOB))):
        start("--key", "nightly", **who)
        job.ask(f"spans {name} 1")
        tracectl("stop", "nightly", **who)
    tracectl("get", "nightly", "-o", "t.trd")
    assert counts("t.trd") == {"roots": 1}
    tracectl("rm", "nightly")
    assert "several users" in tracectl("get", "nightly", status=1).stderr
    tracectl("start", "--user", ALICE, status=1, **by(BOB))
    assert f"refused a call from uid {BOB} " in daemon.log.read_text()


def test_one_users_short_jobs_leave_anothers_ended_history_alone(start_daemon, job_of):
    start_daemon("--flight-recorder")
    for uid, name in ((ALICE, "hers"), *((BOB, f"his-{n}") for n in range(36))):
        job = job_of(uid, TRACERD_JOB=name)
        job.ask("await_capture - 0")
        job.ask("spans work 1")
        job.finish()
    root = Caller()
    wait_until(lambda: root.code_of("TakeSnapshot", selector={"job": "his-0"}) == "NOT_FOUND")
    for name in ("hers", "his-35"):
        assert root.TakeSnapshot(selector={"job": name}).processes == 1


def test_a_crash_snapshot_holds_one_users_job_and_is_theirs(start_daemon, job_of, by):
    start_daemon("--flight-recorder")
    alices, _ = job_of(ALICE, TRACERD_JOB="same"), job_of(BOB, TRACERD_JOB="same")
    alices.ask("await_capture - 0")
    alices.ask("steps work 3")
    alices.kill()
    alices.wait()
    (snapshot,) = wait_until(snapshots)
    assert (snapshot["owner_uid"], snapshot["processes"]) == (ALICE, 1)
    assert report("list", **by(BOB))["captures"] == []
    tracectl("get", "--job", "same", **by(ALICE))


def test_a_trace_keeps_its_owner_and_key_when_the_daemon_is_killed(start_daemon, job_of, by):
    daemon = start_daemon()
    job_of(ALICE)
    capture = start("--key", "k", **by(ALICE))
    daemon.kill()
    daemon.wait()
    start_daemon()
    (found,) = report("list", **by(ALICE))["captures"]
    assert (found["id"], found["key"], found["state"]) == (capture, "k", "incomplete")
    assert report("list", **by(BOB))["captures"] == []


def test_a_reused_descriptor_never_lends_its_last_caller(daemon, public):
    for turn in range(60):
        uid = (ALICE, BOB, 0)[turn % 3]
        caller = Caller(uid)
        assert caller.GetStatus().caller == f"uid {uid} (pid {os.getpid()})"
        if turn % 2:
            caller.WatchActivity()  # hung up on while it runs
        caller.channel.close()


def test_a_users_own_daemon_is_closed_to_others(start_daemon, by, public, monkeypatch):
    monkeypatch.setenv("TRACERD_RUNTIME_DIR", str(Path("run").resolve()))
    start_daemon(state="state", **by(ALICE))
    assert report("status", **by(ALICE))["operator"]
    assert "belongs to another user" in tracectl("status", status=1, **by(BOB)).stderr


def test_quotas_stop_one_user_and_not_the_next(start_daemon, job_of, by, public):
    daemon = start_daemon("--user-processes=2", "--user-captures=2", "--user-disk=400KiB")
    busy, _ = job_of(ALICE), job_of(ALICE)
    extra = job_of(ALICE, is_expected=False)
    wait_until(lambda: "user-processes" in daemon.log.read_text())
    assert extra.ask("spans unharmed 1") == "done"
    assert len(report("ps", **by(ALICE))["processes"]) == 2

    start(**by(ALICE)), start(**by(ALICE))
    assert "user-captures" in tracectl("start", status=1, **by(ALICE)).stderr
    wait_until(lambda: "user-processes" in str(report("status", **by(ALICE))["running"]))
    ran = tracectl("run", "-o", "t.trd", "--", public / "bin/c_api_job", "basics", **by(ALICE))
    assert "using a private daemon" in ran.stderr
    assert counts("t.trd")

    def fill():
        busy.ask("spans filler 20000")
        return not report("status", **by(ALICE))["running"]

    wait_until(fill)
    assert report("status", **by(ALICE))["stored_bytes"] < 2 * 400 * 1024
    assert "user-disk" in tracectl("start", status=1, **by(ALICE)).stderr
    job_of(BOB)
    start(**by(BOB))
    tracectl("rm", *(c["id"] for c in report("list", **by(ALICE))["captures"]), **by(ALICE))
    start(**by(ALICE))


def test_users_together_may_run_more_captures_than_one_process_can_hold(daemon, public):
    for uid in (ALICE, BOB, CAROL):
        caller = Caller(uid)
        codes = [caller.code_of("StartCapture", wait_for_processes=True) for _ in range(9)]
        assert codes == ["OK"] * 8 + ["RESOURCE_EXHAUSTED"]
    root = Caller()
    codes = [root.code_of("StartCapture", wait_for_processes=True) for _ in range(9)]
    assert codes == ["OK"] * 8 + ["RESOURCE_EXHAUSTED"]


def test_one_users_calls_and_connections_are_bounded(daemon, public):
    alice = Caller(ALICE)
    watches = [alice.WatchActivity() for _ in range(64)]
    for watch in watches:
        next(watch)
    assert alice.code_of("GetStatus") == "RESOURCE_EXHAUSTED"
    idle = [socket.socket(socket.AF_UNIX) for _ in range(260)]
    with effective_user(ALICE):
        for each in idle:
            each.connect(f"{os.environ['TRACERD_RUNTIME_DIR']}/control.sock")
    assert idle[-1].recv(1) == b""
    assert Caller(BOB).code_of("GetStatus") == "OK"
    for each in (*idle, alice.channel):
        each.close()


def test_connected_users_are_bounded_and_those_who_left_cost_nothing(daemon, public):
    def connect_as(uid):
        connection = socket.socket(socket.AF_UNIX)
        with effective_user(uid):
            connection.connect(f"{os.environ['TRACERD_RUNTIME_DIR']}/control.sock")
        return connection

    idle = [connect_as(61000 + number) for number in range(257)]
    assert [each.recv(1) != b"" for each in idle] == [True] * 256 + [False]
    assert report("status")["operator"]
    assert status_of(daemon)["Threads"] > 256
    for each in idle:
        each.close()

    def is_let_in(uid):
        with connect_as(uid) as connection:
            return connection.recv(1) != b""

    newcomers = itertools.count(62000)
    wait_until(lambda: is_let_in(next(newcomers)) and status_of(daemon)["Threads"] < 64)


def test_retention_by_size_takes_from_whoever_stores_most(start_daemon, job_of, by):
    start_daemon("--keep-size=200KiB")
    jobs = {BOB: job_of(BOB), ALICE: job_of(ALICE)}

    def store(uid, spans):
        capture = start(**by(uid))
        jobs[uid].ask(f"spans work {spans}")
        tracectl("stop", **by(uid))
        return capture

    def kept():
        return {c["id"] for c in report("list")["captures"]}

    oldest, hers = store(BOB, 10), [store(ALICE, 100_000)]
    wait_until(lambda: hers.append(store(ALICE, 100_000)) or hers[0] not in kept())
    assert {oldest, hers[-1]} <= kept()


def test_tcp_refuses_all_but_a_current_certificate_of_its_authority(start_daemon, public):
    daemon, ca = listening(start_daemon)
    port = port_of(daemon)
    make_certificates("--days", "-1", "--client", "boss", directory=shutil.copytree(ca, "expired"))
    make_certificates("--client", "boss", directory="foreign")
    Path("none").mkdir()
    for folder in ("foreign/boss", "none"):
        shutil.copy(ca / "ca.crt", folder)

    assert Caller(port=port, tls=ca / "boss").GetStatus().is_operator
    for tls in (Path("expired/boss"), Path("foreign/boss"), Path("none"), None):
        assert (
            Caller(port=port, tls=tls).code_of("StartCapture", wait_for_processes=True)
            == "UNAVAILABLE"
        ), tls
    for name in ("stranger", "root"):
        caller = Caller(port=port, tls=ca / name)
        assert {caller.code_of(rpc) for rpc in rpc_names()} == {"PERMISSION_DENIED"}
    assert report("list")["captures"] == []
    host = ("--host", f"127.0.0.1:{port}")
    assert (
        "certificates are current"
        in tracectl("ps", *host, "--tls-dir", "expired/boss", status=1).stderr
    )
    assert "you need a certificate" in tracectl("ps", *host, status=1).stderr
    # Nor does a client believe a daemon of another authority.
    make_certificates("--client", "other", directory="foreign")
    assert "TLS" in tracectl("ps", *host, "--tls-dir", "foreign/other", status=1).stderr


def test_new_certificates_are_loaded_without_a_signal_and_bad_ones_are_not(start_daemon):
    old, new = (
        make_certificates("--host", "127.0.0.1", "--client", "boss", directory=name)
        for name in ("old", "new")
    )
    shutil.copytree(old / "127.0.0.1", "tls")
    daemon = start_daemon("--listen", "127.0.0.1:0", "--tls-dir", "tls", "--tls-operators", "boss")

    shutil.copy(new / "127.0.0.1/tls.key", "tls")
    wait_until(lambda: "kept the old certificates" in daemon.log.read_text())
    assert Caller(port=port_of(daemon), tls=old / "boss").code_of("GetStatus") == "OK"
    shutil.copytree(new / "127.0.0.1", "tls", dirs_exist_ok=True)
    wait_until(lambda: "loaded the new certificates" in daemon.log.read_text())
    assert Caller(port=port_of(daemon), tls=new / "boss").code_of("GetStatus") == "OK"


def test_a_reload_takes_a_certificates_rights_away_and_changes_the_authority(start_daemon):
    old = make_certificates("--host", "127.0.0.1", "--client", "boss", directory="old")
    new = make_certificates("--host", "127.0.0.1", "--client", "boss", directory="new")

    def configure(ca, operators):
        Path("c.toml").write_text(
            f'listen = "127.0.0.1:0"\ntls-dir = "{ca}/127.0.0.1"\ntls-operators = {operators}\n'
        )

    configure(old, ["boss"])
    daemon = start_daemon("--config", "c.toml")
    boss = Caller(port=port_of(daemon), tls=old / "boss")
    assert boss.code_of("GetStatus") == "OK"
    configure(old, [])
    daemon.send_signal(signal.SIGHUP)
    wait_until(lambda: boss.code_of("GetStatus") == "PERMISSION_DENIED")
    configure(new, ["boss"])
    daemon.send_signal(signal.SIGHUP)
    wait_until(lambda: daemon.log.read_text().count("reloaded") == 2)
    assert Caller(port=port_of(daemon), tls=new / "boss").code_of("GetStatus") == "OK"
    assert Caller(port=port_of(daemon), tls=old / "boss").code_of("GetStatus") == "UNAVAILABLE"
