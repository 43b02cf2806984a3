"""A real Slurm of one node or two, in a network of its own, with the scripts of deploy/slurm."""

import contextlib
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
# It moves a task into another root, in the hook in which pyxis does.
CONTAINER_PLUGIN = """
#include <slurm/spank.h>
#include <unistd.h>

SPANK_PLUGIN(container, 1)

int slurm_spank_task_init(spank_t spank, int count, char** arguments) {
  char root[4096];
  if (spank_getenv(spank, "CONTAINER_ROOT", root, sizeof(root)) != ESPANK_SUCCESS) return 0;
  return chroot(root) == 0 ? chdir("/") : -1;
}
"""


class Slurm:
    def __init__(self, node):
        self.node = node
        self.here = {"via": node.enter}

    def run(self, *command, **options):
        return shell(*self.node.enter, *command, **options).strip()

    def submit(self, script, *flags, **env):
        sbatch = ("sbatch", "--parsable", "--output=%j.out", *flags)
        return self.run(*sbatch, "--wrap", script, env={**os.environ, **env})

    def wait_for_output(self, job, text, times):
        output = Path(f"{job}.out")
        wait_until(lambda: output.exists() and output.read_text().count(text) >= times)

    def wait_until_idle(self):
        wait_until(lambda: not self.run("squeue", "--noheader"))


@contextlib.contextmanager
def running_slurm(spawn, monkeypatch, controller, nodes, settings):
    """`nodes` has a Host for each NodeName. `settings` say where they and the controller are."""
    runtime_dir = os.environ["TRACERD_RUNTIME_DIR"]
    home = Path(runtime_dir, "slurm")
    (home / "spool").mkdir(parents=True)
    monkeypatch.setenv("PATH", f"{BUILD}/bin:{os.environ['PATH']}:/usr/sbin")
    monkeypatch.setenv("SLURM_CONF", str(home / "slurm.conf"))
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    # Slurm gives the epilog no environment, and these daemons are not in the usual place.
    sockets = runtime_dir if len(nodes) == 1 else f"{runtime_dir}/$SLURMD_NODENAME"
    passed = f"PATH='{os.environ['PATH']}' TRACERD_RUNTIME_DIR={sockets}"
    (home / "epilog").write_text(f"#!/bin/sh\n{passed} exec {ROOT}/deploy/slurm/epilog\n")
    (home / "epilog").chmod(0o755)
    (home / "cgroup.conf").write_text("CgroupPlugin=cgroup/v1\n")
    (home / "slurm.conf").write_text(f"""
ClusterName=test
SlurmUser=root
AuthInfo=socket={home}/munge.sock
StateSaveLocation={home}/spool
SlurmdSpoolDir={home}/spool-%n
SlurmctldPidFile={home}/controller.pid
SlurmdPidFile={home}/%n.pid
ProctrackType=proctrack/linuxproc
MpiDefault=none
MailProg=/bin/true
KillWait=30
SchedulerParameters=batch_sched_delay=0,sched_min_interval=0,bf_interval=1
TaskProlog={ROOT}/deploy/slurm/task-prolog
Epilog={home}/epilog
{settings}
PartitionName=all Nodes=ALL Default=YES
""")
    shell("mungekey", "--keyfile", home / "munge.key")
    files = [f"--{name}-file={home}/munge.{name}" for name in ("key", "pid", "seed")]
    with open("slurm.log", "w") as log:
        spawn(
            "munged", "--foreground", "--force", f"--socket={home}/munge.sock", *files, stderr=log
        )
        wait_until((home / "munge.sock").exists)
        daemons = [spawn(*controller.enter, "slurmctld", "-D", stderr=log)]
        for name, node in nodes.items():
            daemons.append(spawn(*node.enter, "slurmd", "-D", "-N", name, stderr=log))
    cluster = Slurm(controller)
    wait_until(
        lambda: (
            any(d.poll() is not None for d in daemons)
            or subprocess.getoutput(" ".join((*controller.enter, "sinfo -h -o %T"))) == "idle"
        )
    )
    assert {d.poll() for d in daemons} == {None}, Path("slurm.log").read_text()
    yield cluster
    cluster.run("scancel", "--signal=KILL", "--full", "--user=root")
    cluster.run("scancel", "--user=root")
    cluster.wait_until_idle()
    for daemon in daemons:
        daemon.terminate()
        daemon.wait()


@pytest.fixture
def slurm(spawn, monkeypatch):
    node = Host(spawn, "localhost")
    # Without an address besides loopback, getaddrinfo gives Slurm none at all.
    node.ip(
        "link add eth0 type veth peer name eth1",
        "address add 192.0.2.1/24 dev eth0",
        "link set eth0 up",
    )
    settings = "SlurmctldHost=localhost(127.0.0.1)\nNodeName=localhost NodeAddr=127.0.0.1 CPUs=1"
    with running_slurm(spawn, monkeypatch, node, {"localhost": node}, settings) as cluster:
        yield cluster


@pytest.fixture
def two_nodes(spawn, start_daemon, monkeypatch):
    """A login node, and n1 and n2 with a daemon each. No name leads to either."""
    login = Host(spawn, "login")
    login.ip("link add switch up type bridge", "address add 192.0.2.100/24 dev switch")
    ca = make_certificates("--host", "n1", "--host", "n2", "--client", "boss")
    monkeypatch.setenv("TRACERD_TLS_DIR", str(ca / "boss"))
    nodes, settings = {}, ["SlurmctldHost=login(192.0.2.100)"]
    for number in (1, 2):
        name, address = f"n{number}", f"192.0.2.{number}"
        node = nodes[name] = Host(spawn, f"host{number}")
        login.ip(
            f"link add {name} type veth peer name eth0 netns {node.holder.pid}",
            f"link set {name} master switch up",
        )
        node.ip(f"address add {address}/24 dev eth0", "link set eth0 up")
        settings.append(f"NodeName={name} NodeHostname=host{number} NodeAddr={address} CPUs=1")
        tls = (f"--listen={address}:7461", "--tls-dir", ca / name, "--tls-operators=boss")
        start_daemon("--flight-recorder", *tls, state=name, via=node.enter, env=sockets_of(name))
    with running_slurm(spawn, monkeypatch, login, nodes, "\n".join(settings)) as cluster:
        cluster.nodes = nodes
        yield cluster


def sockets_of(node):
    return {"TRACERD_RUNTIME_DIR": f"{os.environ['TRACERD_RUNTIME_DIR']}/{node}"}


def waiting_task():
    """A task that attaches to its own node's daemon, says so, and waits to be cancelled."""
    Path("task").write_text(f"""
        export TRACERD_RUNTIME_DIR=$TRACERD_RUNTIME_DIR/$SLURMD_NODENAME
        (echo await_capture - 0 spans on-$SLURMD_NODENAME 1; sleep 600) | {C_JOB} serve
    """)
    return "sh task"


def processes_of(job, slurm, **options):
    found = report("ps", "--job", job, **slurm.here, **options)["processes"]
    return sorted((process["host"], process["job"]) for process in found)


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


def test_a_container_runs_and_reaches_the_daemon_only_with_the_shipped_mounts(
    slurm, start_daemon, spawn
):
    plugin = Path("container.so").resolve()
    shell("cc", "-shared", "-fPIC", "-o", plugin, "-xc", "-", input=CONTAINER_PLUGIN)
    Path(os.environ["SLURM_CONF"]).with_name("plugstack.conf").write_text(f"required {plugin}\n")
    start_daemon("--flight-recorder", **slurm.here)
    # The image is this machine without the scripts, and enroot gives it an empty /run.
    image = (
        "mount --mkdir --rbind / image",
        f"mount -t tmpfs none image{ROOT}/deploy",
        "mount -t tmpfs none image/run",
    )
    holder = spawn("unshare", "--mount", "sh", "-c", " && ".join((*image, "echo", "exec cat")))
    holder.read()
    root = Path("image").resolve()
    task = (
        f"CONTAINER_ROOT=/proc/{holder.pid}/root{root} srun env -u TRACERD_RUNTIME_DIR "
        f"sh -c 'echo await_capture - 0 spans inside 3 | {C_JOB} serve'; echo status $?; exit 1"
    )

    refused = slurm.submit(task)
    slurm.wait_for_output(refused, "status", 1)
    assert "TaskProlog failed" in Path(f"{refused}.out").read_text()

    mounts = (ROOT / "deploy/slurm/enroot.fstab").read_text()
    mounts = mounts.replace("/usr/share/tracerd/slurm", f"{ROOT}/deploy/slurm")
    mounts = mounts.replace("\n/run/tracerd", f"\n{os.environ['TRACERD_RUNTIME_DIR']}")
    (fstab := Path("fstab").resolve()).write_text(mounts.replace("x-create=dir", "X-mount.mkdir"))
    mount = ("mount", "--all", "--fstab", fstab, "--target-prefix", root)
    shell("nsenter", f"--target={holder.pid}", "--mount", *mount)
    job = slurm.submit(task)
    slurm.wait_until_idle()

    assert "status 0" in Path(f"{job}.out").read_text()
    (snapshot,) = snapshots("request")
    assert snapshot["job"] == job
    assert counts(fetch(snapshot)) == {"inside": 3}


def test_nodes_are_reached_at_their_addresses_whatever_filters_the_user_has(two_nodes):
    slurm = two_nodes
    job = slurm.submit(f"srun {waiting_task()}", "--nodes=2")
    slurm.wait_for_output(job, "done", 2)

    filters = {"SQUEUE_USERS": "nobody", "SQUEUE_NAMES": "other", "SINFO_PARTITION": "other"}
    assert processes_of(job, slurm, env=filters) == [("n1", job), ("n2", job)]

    capture = report("snapshot", "--job", job, **slurm.here)["id"]
    tracectl("get", capture, "-o", "t.trd", **slurm.here, env={"SLURM_CONF": os.devnull})
    assert counts("t.trd") == {"on-n1": 1, "on-n2": 1}


def test_a_job_on_this_node_alone_needs_no_certificate_under_any_node_name(two_nodes):
    job = two_nodes.submit(f"srun {waiting_task()}", "--nodelist=n2")
    two_nodes.wait_for_output(job, "done", 1)

    env = {**sockets_of("n2"), "TRACERD_TLS_DIR": "none"}
    (process,) = report("ps", "--job", job, via=two_nodes.nodes["n2"].enter, env=env)["processes"]
    assert process["job"] == job


def test_an_error_of_squeue_is_shown_and_an_unknown_job_is_none(slurm, daemon):
    assert "squeue" not in tracectl("ps", "--job", 999, **slurm.here).stderr

    Path("bad.conf").write_text("NoSuchKey=1\n")
    said = tracectl("ps", "--job", 999, **slurm.here, env={"SLURM_CONF": "bad.conf"}).stderr
    assert "squeue failed" in said
    assert "NoSuchKey" in said


def test_a_heterogeneous_job_is_found_and_ended_on_the_nodes_of_all_components(two_nodes):
    slurm, task = two_nodes, waiting_task()
    components = "#SBATCH --nodelist=n1\n#SBATCH hetjob\n#SBATCH --nodelist=n2"
    script = f"#!/bin/sh\n{components}\nsrun --mpi=none {task} : {task}\n"
    job = slurm.run("sbatch", "--parsable", "--output=%j.out", input=script)
    slurm.wait_for_output(job, "done", 2)

    assert processes_of(job, slurm) == [("n1", job), ("n2", job)]
    assert processes_of(f"{job}+1", slurm) == [("n2", job)]

    start("--job", job, **slurm.here)
    slurm.run("scancel", job)
    slurm.wait_until_idle()
    for node in slurm.nodes:
        captures = report("list", env=sockets_of(node))["captures"]
        assert {(each["job"], each["state"]) for each in captures} == {(job, "finished")}
        assert "request" in {each["trigger"] for each in captures}


def test_the_id_of_an_array_says_which_task_it_selects(two_nodes):
    slurm = two_nodes
    array = slurm.submit(f"srun {waiting_task()}", "--array=1-3", "--output=%a.out")
    for task in (1, 2):
        slurm.wait_for_output(task, "done", 1)

    refusal = tracectl("ps", "--job", array, **slurm.here, status=1).stderr
    assert f"{array}_1" in refusal
    assert f"{array}_2" in refusal
    own_id = slurm.run("squeue", "--noheader", "--format=%A", f"--jobs={array}_2")
    assert [job for _, job in processes_of(f"{array}_2", slurm)] == [own_id]

    slurm.run("scancel", f"{array}_1")
    slurm.wait_for_output(3, "done", 1)
    assert f"only its task {array}_3" in tracectl("ps", "--job", array, **slurm.here).stderr
    assert [job for _, job in processes_of(array, slurm)] == [array]
