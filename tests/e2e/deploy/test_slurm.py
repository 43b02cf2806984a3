"""A real Slurm of one node, in a network of its own, with the scripts of deploy/slurm."""

import os
import signal
import subprocess
from pathlib import Path

import pytest

from cluster import Host, make_certificates, needs_root, ranks_held, shell
from harness import (
    BUILD,
    C_JOB,
    JOBS,
    PYTHON,
    ROOT,
    counts,
    fetch,
    info,
    report,
    snapshots,
    start,
    tracectl,
    wait_until,
)

pytestmark = [pytest.mark.slurm, needs_root]
TORCHRUN = (
    f"{PYTHON} -m torch.distributed.run --standalone --local-addr=127.0.0.1 "
    f"--nproc-per-node=2 {JOBS}/reduce_for_ever.py"
)


class Slurm:
    def __init__(self, node):
        self.node = node
        self.here = {"via": node.enter}

    def run(self, *command, **options):
        return shell(*self.node.enter, *command, **options).strip()

    def submit(self, script, **env):
        return self.run(
            "sbatch", "--parsable", "--output=%j.out", "--wrap", script, env={**os.environ, **env}
        )

    def wait_for_output(self, job, text, times):
        output = Path(f"{job}.out")
        wait_until(lambda: output.exists() and output.read_text().count(text) >= times)

    def wait_until_idle(self):
        wait_until(lambda: not self.run("squeue", "--noheader"))


@pytest.fixture
def slurm(spawn, monkeypatch):
    node = Host(spawn, "localhost")
    # Without an address besides loopback, getaddrinfo gives Slurm none at all.
    node.ip(
        "link add eth0 type veth peer name eth1",
        "address add 192.0.2.1/24 dev eth0",
        "link set eth0 up",
    )
    home = Path(os.environ["TRACERD_RUNTIME_DIR"], "slurm")
    (home / "spool").mkdir(parents=True)
    monkeypatch.setenv("PATH", f"{BUILD}/bin:{os.environ['PATH']}:/usr/sbin")
    monkeypatch.setenv("SLURM_CONF", str(home / "slurm.conf"))
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    # Slurm gives the epilog no environment, and this daemon is not in the usual place.
    passed = " ".join(f"{name}='{os.environ[name]}'" for name in ("PATH", "TRACERD_RUNTIME_DIR"))
    (home / "epilog").write_text(f"#!/bin/sh\n{passed} exec {ROOT}/deploy/slurm/epilog\n")
    (home / "epilog").chmod(0o755)
    (home / "cgroup.conf").write_text("CgroupPlugin=cgroup/v1\n")
    (home / "slurm.conf").write_text(f"""
ClusterName=test
SlurmctldHost=localhost(127.0.0.1)
SlurmUser=root
AuthInfo=socket={home}/munge.sock
StateSaveLocation={home}/spool
SlurmdSpoolDir={home}/spool
SlurmctldPidFile={home}/controller.pid
SlurmdPidFile={home}/node.pid
ProctrackType=proctrack/linuxproc
MpiDefault=none
MailProg=/bin/true
KillWait=30
SchedulerParameters=batch_sched_delay=0,sched_min_interval=0
TaskProlog={ROOT}/deploy/slurm/task-prolog
Epilog={home}/epilog
NodeName=localhost NodeAddr=127.0.0.1 CPUs=1
PartitionName=all Nodes=ALL Default=YES
""")
    shell("mungekey", "--keyfile", home / "munge.key")
    files = [f"--{name}-file={home}/munge.{name}" for name in ("key", "pid", "seed")]
    with open("slurm.log", "w") as log:
        spawn(
            "munged", "--foreground", "--force", f"--socket={home}/munge.sock", *files, stderr=log
        )
        wait_until((home / "munge.sock").exists)
        daemons = [spawn(*node.enter, name, "-D", stderr=log) for name in ("slurmctld", "slurmd")]
    cluster = Slurm(node)
    wait_until(
        lambda: (
            any(d.poll() is not None for d in daemons)
            or subprocess.getoutput(" ".join((*node.enter, "sinfo -h -o %T"))) == "idle"
        )
    )
    assert [d.poll() for d in daemons] == [None, None], Path("slurm.log").read_text()
    yield cluster
    cluster.run("scancel", "--signal=KILL", "--full", "--user=root")
    cluster.run("scancel", "--user=root")
    cluster.wait_until_idle()
    for daemon in daemons:
        daemon.terminate()
        daemon.wait()


def test_a_job_is_traced_by_its_id_and_leaves_a_snapshot_when_killed(slurm, start_daemon):
    ca = make_certificates("--host", "localhost", "--client", "boss")
    tls = ("--listen=127.0.0.1:7461", "--tls-dir", ca / "localhost", "--tls-operators=boss")
    start_daemon("--flight-recorder", "--slow-factor=0", *tls, **slurm.here)
    job = slurm.submit(f"srun {TORCHRUN}")
    slurm.wait_for_output(job, "training", 2)

    # A login node has another name and no daemon.
    rename = (
        "unshare",
        "--uts",
        "sh",
        "-c",
        'echo login >/proc/sys/kernel/hostname && exec "$@"',
        "sh",
    )
    login = {
        "via": (*slurm.node.enter, *rename),
        "env": {"TRACERD_TLS_DIR": str(ca / "boss"), "TRACERD_RUNTIME_DIR": "none"},
    }
    for place in (slurm.here, login):
        with ranks_held():
            capture = start("--job", job, "--steps", 3, **place)
        wait_until(lambda: not report("status")["running"])
        tracectl("stop", capture, "-o", "t.trd", **place)
        steps = report(
            "query",
            "t.trd",
            "--sql",
            "SELECT count(DISTINCT rank) AS ranks FROM steps GROUP BY step",
        )
        assert [row["ranks"] for row in steps["rows"]] == [2] * 3
        assert counts("t.trd")["aten::linear"] == 6

    slurm.run("scancel", job)
    slurm.wait_until_idle()
    assert snapshots("request")[0]["job"] == job
    tracectl("get", "--job", job, "-o", "last.trd", **login)
    assert {p["rank"] for p in report("summary", "last.trd")["processes"] if p["steps"]} == {0, 1}


def test_a_job_asks_for_a_capture_and_only_failure_saves_the_recorder(slurm, start_daemon):
    start_daemon("--flight-recorder", **slurm.here)
    work = f"echo await_capture - 0 steps work 9 | srun {C_JOB} serve"
    good = slurm.submit(work, TRACERD_CAPTURE="--skip-steps 2 --steps 3")
    endless = slurm.submit(work, TRACERD_CAPTURE="--record spans")
    wrong = slurm.submit(f"{work}; exit 1", TRACERD_CAPTURE="--record $(touch${IFS}hacked)")
    slurm.wait_until_idle()
    found = {(c["job"], c["trigger"]): c for c in report("list")["captures"]}
    assert set(found) == {(good, ""), (endless, ""), (wrong, "request")}
    assert counts(fetch(found[good, ""]))["work"] == 3
    assert found[endless, ""]["state"] == "finished"
    assert counts(fetch(found[wrong, "request"]))["work"] == 9
    assert "TRACERD_CAPTURE: tracectl: " in Path(f"{wrong}.out").read_text()
    assert not Path("hacked").exists()


def test_the_epilog_asks_the_controller_nothing_and_gives_up_on_a_stopped_daemon(
    slurm, start_daemon
):
    daemon = start_daemon("--flight-recorder", **slurm.here)
    daemon.send_signal(signal.SIGSTOP)
    slurm.run("sdiag", "--reset")
    job = slurm.submit("exit 1")
    wait_until(lambda: Path(f"{job}.out").exists() and slurm.run("sinfo", "-ho", "%T") == "idle")

    assert "REQUEST_JOB_INFO" not in slurm.run("sdiag")


def test_without_a_daemon_each_host_writes_its_file_when_slurm_ends_the_job(slurm):
    job = slurm.submit(f"srun tracectl run -o traces/ -- {TORCHRUN}")
    slurm.wait_for_output(job, "training", 2)
    slurm.run("scancel", job)
    slurm.wait_until_idle()
    assert {p["rank"] for p in report("summary", "traces/")["processes"] if p["steps"]} == {0, 1}
    assert info("traces/")["host"] == "localhost"


def test_a_job_that_has_to_be_killed_still_leaves_its_trace(slurm):
    Path("stubborn").write_text(f"trap '' TERM; (echo spans work 5; sleep 600) | {C_JOB} serve")
    both = (
        "tracectl run -o full/ -- sh stubborn & "
        "tracectl run --flight-recorder -o flight/ -- sh stubborn & trap '' TERM; wait"
    )
    job = slurm.submit(f'srun sh -c "{both}"')
    slurm.wait_for_output(job, "done", 2)
    slurm.run("scancel", job)
    slurm.wait_until_idle()
    assert counts("full/") == {"work": 5}
    assert counts(next(Path("flight").glob("*.trd"))) == {"work": 5}
