"""The shipped manifests on a Kubernetes of one node. Each test applies them anew."""

import subprocess

import pytest
import yaml

from harness import ROOT, wait_until
from node import DEB, boot, setting
from one_node_cluster import Cluster

OPERATOR = "--tls-dir=/root/ca/operator"
DAEMONS = ("--service=tracerd.tracerd.svc", OPERATOR)
LEVELS = {"team-a": "privileged", "team-b": "privileged", "strict": "restricted"}


def shipped(name):
    return (ROOT / "deploy/kubernetes" / name).read_text()


def released(name):
    path = f"{setting('COMMIT')}:deploy/kubernetes/{name}"
    text = subprocess.check_output(["git", "-C", ROOT, "show", path], text=True)
    # The released job does not say this, and kubelet would pull an image that has no tag.
    training = "released-training-image\n          imagePullPolicy: IfNotPresent"
    text = text.replace("image: tracerd", "image: released-tracerd")
    return text.replace("your-training-image", training)


@pytest.fixture(scope="module")
def empty_cluster():
    kubernetes = f"--bind-ro={setting('KUBERNETES')}:/mnt/kubernetes"
    # containerd's overlays cannot lie on the root's.
    with boot(kubernetes, "--tmpfs=/var/lib/containerd") as node:
        cluster = Cluster(node)
        node.run("dpkg-deb", "--extract", DEB, "/opt/client")
        node.run("ln", "-s", "/opt/client/usr/bin/tracectl", "/usr/local/bin")
        hosts = ("--host", "tracerd.tracerd.svc", "--host", "train.strict.svc")
        node.run("/opt/client/usr/bin/tracerd-test-ca", "ca", *hosts, "--client", "operator")
        for name, level in {**LEVELS, "tracerd": "privileged"}.items():
            cluster.kubectl("create", "namespace", name)
            label = f"pod-security.kubernetes.io/enforce={level}"
            cluster.kubectl("label", "namespace", name, label)
        for namespace, service in (("tracerd", "tracerd"), ("strict", "train")):
            secret = ("secret", "generic", "tracerd-tls", f"--namespace={namespace}")
            cluster.kubectl("create", *secret, f"--from-file=ca/{service}.{namespace}.svc")
        yield cluster


@pytest.fixture
def cluster(empty_cluster):
    yield empty_cluster
    # pytest shows this only for a test that has failed.
    print(empty_cluster.kubectl("get", "pods,events", "--all-namespaces"))
    everything = "daemonsets,jobs,events"
    empty_cluster.kubectl("delete", everything, "--all", "--all-namespaces", "--cascade=orphan")
    empty_cluster.kubectl("delete", "pods", "--all", "--all-namespaces", "--grace-period=1")
    empty_cluster.node.run("rm", "-rf", "/var/lib/tracerd", "/var/lib/tracerd-kubernetes")


def resolve(cluster, service, namespace, count):
    """There is no cluster DNS, so /etc/hosts gets the service's endpoints."""

    def endpoints():
        label = f"--selector=kubernetes.io/service-name={service}"
        slices = cluster.get("endpointslices", f"--namespace={namespace}", label)
        found = [e["addresses"][0] for each in slices for e in each["endpoints"] or []]
        pods = cluster.get("pods", f"--namespace={namespace}")
        is_current = set(found) == {pod["status"].get("podIP") for pod in pods}
        return len(found) == count and is_current and found

    cluster.write_hosts({f"{service}.{namespace}.svc": wait_until(endpoints)})
    where = (f"--service={service}.{namespace}.svc", OPERATOR)
    wait_until(lambda: cluster.node.attempt("tracectl", "status", *where).returncode == 0)
    return where


def wait_for_daemon(cluster):
    cluster.kubectl("rollout", "status", "daemonset/tracerd", "--namespace=tracerd", "--timeout=2m")
    resolve(cluster, "tracerd", "tracerd", 1)


def deploy(cluster, manifest=None):
    cluster.apply(manifest or shipped("daemonset.yaml"))
    wait_for_daemon(cluster)


def wait_for_ranks(cluster, count, *flags, where=DAEMONS):
    def stepping():
        found = [p for p in cluster.node.report("ps", *where, *flags)["processes"] if p["steps"]]
        return len(found) == count and found

    return wait_until(stepping)


def stored(cluster):
    return [each["id"] for each in cluster.node.report("list", *DAEMONS)["captures"]]


def assert_five_steps_of_both_ranks(node, trace="t.trd"):
    assert node.counts(trace)["work"] == 10
    (about,) = node.report("info", trace)["traces"]
    assert sorted(process["rank"] for process in about["processes"]) == [0, 1]
    return about


def test_the_example_job_is_traced_and_the_trace_names_its_node_and_pods(cluster):
    deploy(cluster)
    cluster.apply(shipped("example-job.yaml"), "--namespace=team-a")
    wait_for_ranks(cluster, 2)

    cluster.node.capture_steps("--job=train", where=DAEMONS)

    about = assert_five_steps_of_both_ranks(cluster.node)
    pods = {pod["metadata"]["name"] for pod in cluster.get("pods", "--namespace=team-a")}
    assert about["host"] == "node1"
    assert {process["pod"] for process in about["processes"]} == pods
    assert "work (/train.py:" in cluster.node.run("tracectl", "stacks", "--job=train", *DAEMONS)


def test_a_killed_rank_leaves_a_snapshot_and_a_history_that_outlive_the_daemons_pod(cluster):
    node = cluster.node
    deploy(cluster)
    cluster.apply(shipped("example-job.yaml"), "--namespace=team-a")
    victim, survivor = wait_for_ranks(cluster, 2)

    node.run("kill", "-KILL", victim["pid"])
    (snapshot,) = wait_until(lambda: stored(cluster))
    cluster.kubectl("delete", "pods", "--all", "--namespace=tracerd")
    wait_for_daemon(cluster)

    wait_for_ranks(cluster, 1, f"--pid={survivor['pid']}")
    node.run("tracectl", "get", snapshot, *DAEMONS, "-o", "death.trd")
    headline = f"rank {victim['rank']} (pid {victim['pid']}) died by SIGKILL"
    assert headline in node.run("tracectl", "explain", "death.trd")
    (job,) = node.report("jobs", *DAEMONS)["jobs"]
    assert (job["job"], job["incidents"]) == ("team-a/train", 1)


def test_two_tenants_jobs_with_kubeflows_variables_are_whole_and_apart(cluster):
    _, job = yaml.safe_load_all(shipped("example-job.yaml"))
    job["spec"]["template"]["spec"]["containers"][0]["env"] = [
        {"name": "TRACERD", "value": "1"},
        {"name": "PET_MASTER_ADDR", "value": "tune-node-0-0.tune"},
    ]
    deploy(cluster)
    for namespace in ("team-a", "team-b"):
        cluster.apply(yaml.safe_dump(job), f"--namespace={namespace}")

    ranks = wait_for_ranks(cluster, 4, "--job=tune")

    assert sorted(rank["job"] for rank in ranks) == ["team-a/tune"] * 2 + ["team-b/tune"] * 2
    cluster.node.capture_steps("--job=team-b/tune", where=DAEMONS)
    assert_five_steps_of_both_ranks(cluster.node)


def test_where_pod_security_refuses_the_example_job_the_sidecar_traces_it(cluster):
    cluster.apply(shipped("example-job.yaml"), "--namespace=strict")
    wait_until(lambda: "hostPath" in cluster.kubectl("get", "events", "--namespace=strict"))
    assert cluster.get("pods", "--namespace=strict") == []
    cluster.kubectl("delete", "job/train", "--namespace=strict")

    cluster.apply(shipped("sidecar-job.yaml"), "--namespace=strict")
    sidecars = resolve(cluster, "train", "strict", 2)
    wait_for_ranks(cluster, 2, where=sidecars)
    cluster.node.capture_steps("--job=train", where=sidecars)

    assert assert_five_steps_of_both_ranks(cluster.node)["host"] == "node1"


def test_the_probes_page_answers_on_ipv4_and_ipv6(cluster):
    deploy(cluster)

    (pod,) = cluster.get("pods", "--namespace=tracerd")
    ipv4, ipv6 = (each["ip"] for each in pod["status"]["podIPs"])
    for host in (ipv4, f"[{ipv6}]"):
        assert "tracerd_build_info" in cluster.node.metrics(host)


def test_a_node_with_any_taint_gets_a_daemon(cluster):
    cluster.add_node("tainted", {"key": "sku", "value": "gpu", "effect": "NoSchedule"})
    try:
        cluster.apply(shipped("daemonset.yaml"))
        wait_until(lambda: len(cluster.get("pods", "--namespace=tracerd")) == 2)
        assert "tainted" in str(cluster.get("pods", "--namespace=tracerd"))
    finally:
        cluster.kubectl("delete", "node/tainted")
        cluster.kubectl("delete", "daemonset/tracerd", "--namespace=tracerd", "--cascade=orphan")
        # Without its kubelet, a pod's deletion is never confirmed.
        theirs = ("--namespace=tracerd", "--field-selector=spec.nodeName!=node1")
        cluster.kubectl("delete", "pods", *theirs, "--force")


def test_an_upgrade_from_the_released_manifests_keeps_the_job_its_id_and_the_traces(cluster):
    node = cluster.node
    deploy(cluster, released("daemonset.yaml"))
    cluster.apply(released("example-job.yaml"), "--namespace=team-a")
    wait_for_ranks(cluster, 2)
    node.capture_steps("--job=train", where=DAEMONS)
    before = stored(cluster)

    deploy(cluster)

    assert stored(cluster) == before
    node.run("tracectl", "get", "--job=train", *DAEMONS, "-o", "kept.trd")
    assert_five_steps_of_both_ranks(node, "kept.trd")
    assert [rank["job"] for rank in wait_for_ranks(cluster, 2)] == ["train"] * 2
    node.capture_steps("--job=train", where=DAEMONS)
    assert assert_five_steps_of_both_ranks(node)["host"] == "node1"


def test_the_daemon_takes_over_the_traces_that_the_deb_left_and_only_once(cluster):
    node = cluster.node
    node.apt("install", DEB)
    node.start_job("before", "ana")
    capture = node.capture_steps("--job=before", user="ana")
    node.apt("purge", "tracerd")
    node.run("systemctl", "stop", "before")

    deploy(cluster)
    node.run("tracectl", "get", capture, *DAEMONS, "-o", "kept.trd")
    assert node.counts("kept.trd")["work"] == 5

    node.run("tracectl", "rm", capture, *DAEMONS)
    cluster.kubectl("delete", "pods", "--all", "--namespace=tracerd")
    wait_for_daemon(cluster)
    assert stored(cluster) == []
