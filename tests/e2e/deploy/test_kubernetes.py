"""The manifests, and what they ask of the daemon. No cluster is involved."""

import os
import subprocess
from pathlib import Path

import kubernetes_validate
import pytest
import yaml

from cluster import make_certificates, needs_root, shell
from harness import (
    BUILD,
    C_JOB,
    PYTHON,
    ROOT,
    counts,
    info,
    report,
    start,
    stop,
    tracectl,
    wait_until,
)

FOLDER = ROOT / "deploy/kubernetes"
MANIFESTS = {
    f"{path.stem}/{manifest['kind']}": manifest
    for path in sorted(FOLDER.glob("*.yaml"))
    for manifest in yaml.safe_load_all(path.read_text())
}


def in_pod(name, **variables):
    return {"KUBERNETES_SERVICE_HOST": "set", "HOSTNAME": name, **variables}


def selected_pods(*flags):
    return sorted(process["pod"] for process in report("ps", *flags)["processes"])


@pytest.mark.parametrize("manifest", MANIFESTS.values(), ids=MANIFESTS)
def test_manifests_follow_kubernetes_schemas(manifest):
    version = kubernetes_validate.utils.latest_version()
    kubernetes_validate.validate(manifest, version, strict=True)
    with pytest.raises(kubernetes_validate.ValidationError):
        kubernetes_validate.validate({**manifest, "metadata": {"nmae": "x"}}, version, strict=True)


def test_the_daemonsets_settings_are_valid_and_jobs_get_only_the_agents_socket():
    tls = make_certificates("--host", "tracerd.tracerd.svc") / "tracerd.tracerd.svc"
    settings = MANIFESTS["daemonset/ConfigMap"]["data"]["tracerd.toml"]
    Path("c.toml").write_text(settings.replace("/etc/tracerd/tls", str(tls)))
    shell(BUILD / "bin/tracerd", "--check-config", "c.toml")
    (volume,) = MANIFESTS["example-job/Job"]["spec"]["template"]["spec"]["volumes"]
    assert f'agent-dir = "{volume["hostPath"]["path"]}"' in settings


def test_the_daemon_takes_its_nodes_name(start_daemon):
    (container,) = MANIFESTS["daemonset/DaemonSet"]["spec"]["template"]["spec"]["containers"]
    (variable,) = (each["name"] for each in container["env"] if "spec.nodeName" in str(each))
    start_daemon(env={variable: "gpu-node-7"})

    assert info(stop(start("--wait")))["host"] == "gpu-node-7"


@pytest.mark.parametrize(
    ("variables", "job"),
    [
        ({}, "team/pod-0"),
        ({"PET_MASTER_ADDR": "tune-node-0-0.tune"}, "team/tune"),
        ({"PET_MASTER_ADDR": "tune-master-0"}, "team/tune-master-0"),
        ({"PET_MASTER_ADDR": "192.0.2.7"}, "team/192.0.2.7"),
        ({"PET_MASTER_ADDR": "localhost"}, "team/pod-0"),
        ({"PET_MASTER_ADDR": "tune-0.tune", "TRACERD_JOB": "mine"}, "team/mine"),
        ({"TRACERD_JOB": "x" * 128}, "team/" + "x" * 128),
    ],
)
def test_a_pods_job_is_named_by_its_namespace_and_its_master(daemon, serve, variables, job):
    serve(**in_pod("pod-0", TRACERD_NAMESPACE="team", **variables))

    assert [process["job"] for process in report("ps")["processes"]] == [job]
    assert info(stop(start("--job", job)))["processes"][0]["job"] == job


def test_ids_without_the_namespace_still_select_processes_and_stored_traces(start_daemon, serve):
    daemon = start_daemon()
    for pod, namespace in (("a-0", "a"), ("a-1", "a"), ("b-0", "b")):
        serve(**in_pod(pod, TRACERD_NAMESPACE=namespace, PET_MASTER_ADDR="train-0.train"))

    assert selected_pods("--job", "a/train") == ["a-0", "a-1"]
    assert selected_pods("--job", "train") == ["a-0", "a-1", "b-0"]
    assert selected_pods("--job", "a-1") == ["a-1"]

    capture = start("--job", "b/train")
    tracectl("stop", "--job", "b-0")
    daemon.terminate()
    daemon.wait()
    start_daemon()
    for name, found in (("b/train", 1), ("train", 1), ("b-0", 1), ("a/train", 0)):
        assert [each["id"] for each in report("list", "--job", name)["captures"]] == [
            capture
        ] * found


@pytest.fixture
def pods_cgroups():
    """The folder of a group in version 2's hierarchy that holds three pods', and its path there."""
    top = Path("/sys/fs/cgroup")
    mount = top if (top / "cgroup.procs").exists() else top / "unified"
    own = Path("/proc/self/cgroup").read_text().splitlines()[-1].removeprefix("0::")
    path = Path(own, f"tracerd-test-{os.getpid()}")
    folder = Path(f"{mount}{path}")
    if not os.access(folder.parent, os.W_OK):
        pytest.skip("it needs a hierarchy of version 2 that it may write to")
    groups = [folder / "pod-tracerd", folder / "pod-a", folder / "pod-ab"]
    for group in groups:
        group.mkdir(parents=True)
    yield folder, path
    for group in (*groups, folder):
        group.rmdir()


@needs_root
def test_a_cgroup_selects_though_the_daemon_has_a_cgroup_namespace(
    pods_cgroups, start_daemon, serve
):
    folder, path = pods_cgroups
    join = f'echo $$ >{folder}/pod-tracerd/cgroup.procs && exec "$@"'
    start_daemon(via=("sh", "-c", join, "sh", "unshare", "--cgroup"))
    # A process's groups are read when it attaches, so it must be born in them.
    for pod in ("pod-a", "pod-ab"):
        (folder / pod / "cgroup.procs").write_text("0")
        try:
            serve(**in_pod(pod))
        finally:
            (folder.parent / "cgroup.procs").write_text("0")

    assert {p["cgroup"] for p in report("ps")["processes"]} == {"/../pod-a", "/../pod-ab"}
    assert selected_pods("--cgroup", path / "pod-a") == ["pod-a"]
    assert selected_pods("--cgroup", path / "pod-b") == []


@needs_root
@pytest.mark.parametrize("sees_their_pids", [True, False])
def test_two_pods_with_pid_1_attach_through_a_mounted_directory(
    start_daemon, spawn, sees_their_pids
):
    agents = Path(os.environ["TRACERD_RUNTIME_DIR"], "agents")
    own_pids = ("unshare", "--pid", "--mount-proc", "--kill-child=TERM")
    confined = ("setpriv", "--no-new-privs", "--bounding-set=-all", "--inh-caps=-all")
    daemon = start_daemon(
        "--agent-dir", agents, via=confined if sees_their_pids else (*own_pids, *confined)
    )
    assert os.listdir(agents) == ["agent.sock"]
    mount = f"mount -t tmpfs none /run && mount --mkdir --bind -o ro {agents} /run/tracerd"
    script = f'{mount} && unset TRACERD_RUNTIME_DIR && exec "$@"'
    python = "import os, tracerd\ndef in_a_pod(): input(f'{os.getpid()}\\n')\nin_a_pod()"
    pods = {}
    for name, command in (("pod-c", (C_JOB, "serve")), ("pod-python", (PYTHON, "-c", python))):
        pods[name] = spawn(
            *own_pids[:-1],
            "--kill-child",
            "sh",
            "-c",
            script,
            "sh",
            *command,
            env=in_pod(name),
            stderr=subprocess.DEVNULL,
        )
    assert [pod.read() for pod in pods.values()] == ["ready", "1"]
    processes = wait_until(lambda: len(found := report("ps")["processes"]) == 2 and found)
    assert {(p["pod"], p["job"]) for p in processes} == {(name, name) for name in pods}
    assert all((p["pid"] != 1) == sees_their_pids for p in processes)

    capture = start()
    pods["pod-c"].ask("spans inside 3")
    trace = stop(capture)
    assert counts(trace)["inside"] == 3
    assert {p["pod"] for p in info(trace)["processes"]} == set(pods)
    assert "in_a_pod" in str(report("stacks", "--job", "pod-python"))
    if not sees_their_pids:
        daemon.kill()  # unshare then ends the daemon
        daemon.wait()
