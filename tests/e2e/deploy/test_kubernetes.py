"""The manifests, and what they ask of the daemon. No cluster is involved."""

import os
import subprocess
from pathlib import Path

import kubernetes_validate
import pytest
import yaml

from cluster import make_certificates, needs_root, shell
from harness import BUILD, C_JOB, PYTHON, ROOT, counts, info, report, start, stop, wait_until

FOLDER = ROOT / "deploy/kubernetes"
MANIFESTS = [
    m for path in sorted(FOLDER.glob("*.yaml")) for m in yaml.safe_load_all(path.read_text())
]


def only(kind):
    (manifest,) = (m for m in MANIFESTS if m["kind"] == kind)
    return manifest


@pytest.mark.parametrize(
    "manifest", MANIFESTS, ids=lambda m: f"{m['kind']}/{m['metadata']['name']}"
)
def test_manifests_follow_kubernetes_schemas(manifest):
    version = kubernetes_validate.utils.latest_version()
    kubernetes_validate.validate(manifest, version, strict=True)
    with pytest.raises(kubernetes_validate.ValidationError):
        kubernetes_validate.validate({**manifest, "metadata": {"nmae": "x"}}, version, strict=True)


def test_the_daemonsets_settings_are_valid_and_jobs_get_only_the_agents_socket():
    tls = make_certificates("--host", "tracerd.tracerd.svc") / "tracerd.tracerd.svc"
    settings = only("ConfigMap")["data"]["tracerd.toml"]
    Path("c.toml").write_text(settings.replace("/etc/tracerd/tls", str(tls)))
    shell(BUILD / "bin/tracerd", "--check-config", "c.toml")
    (volume,) = only("Job")["spec"]["template"]["spec"]["volumes"]
    assert f'agent-dir = "{volume["hostPath"]["path"]}"' in settings


def test_the_daemon_takes_its_nodes_name(start_daemon):
    (container,) = only("DaemonSet")["spec"]["template"]["spec"]["containers"]
    (variable,) = (each["name"] for each in container["env"] if "spec.nodeName" in str(each))
    start_daemon(env={variable: "gpu-node-7"})

    assert info(stop(start("--wait")))["host"] == "gpu-node-7"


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
        env = {"KUBERNETES_SERVICE_HOST": "set", "HOSTNAME": name}
        pods[name] = spawn(
            *own_pids[:-1],
            "--kill-child",
            "sh",
            "-c",
            script,
            "sh",
            *command,
            env=env,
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
