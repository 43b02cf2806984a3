"""Kubernetes on a booted node. Nothing can be pulled, so the images are made from its files."""

import json
import secrets

from harness import wait_until
from node import DEB, RELEASED_DEB

HOME = "/srv/cluster"
KUBECONFIG = "/root/.kube/config"
ADDRESS = "192.0.2.1"
CONTROLLERS = "daemonset,job,serviceaccount,endpointslice,root-ca-cert-publisher,garbagecollector"

CONTAINERD = f"""
version = 2
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "pause:latest"
disable_cgroup = true
disable_apparmor = true
restrict_oom_score_adj = true
cni.bin_dir = "/usr/lib/cni"
containerd.runtimes.runc.runtime_type = "io.containerd.runc.v2"
containerd.runtimes.runc.options.BinaryName = "{HOME}/runc"
"""

NETWORK = {
    "cniVersion": "0.4.0",
    "name": "pods",
    "plugins": [
        {
            "type": "bridge",
            "bridge": "cni0",
            "isGateway": True,
            "ipam": {
                "type": "host-local",
                "ranges": [[{"subnet": "198.51.100.0/24"}], [{"subnet": "2001:db8::/64"}]],
            },
        }
    ],
}

# The node may not use the cgroup controllers, nor change the kernel's settings.
KUBELET = {
    "apiVersion": "kubelet.config.k8s.io/v1beta1",
    "kind": "KubeletConfiguration",
    "address": ADDRESS,
    "authentication": {"anonymous": {"enabled": True}, "webhook": {"enabled": False}},
    "authorization": {"mode": "AlwaysAllow"},
    "cgroupsPerQOS": False,
    "enforceNodeAllocatable": [],
    "evictionHard": {"memory.available": "1Mi"},
    "failSwapOn": False,
    "featureGates": {"KubeletInUserNamespace": True},
    "imageGCHighThresholdPercent": 100,
    "localStorageCapacityIsolation": False,
    "makeIPTablesUtilChains": False,
    "oomScoreAdj": 0,
    "resolvConf": "",
}
# kubelet writes these unless it finds them so. It is shown files in their place.
KERNEL_SETTINGS = {"vm/overcommit_memory": 1, "kernel/panic": 10, "kernel/panic_on_oops": 1}

# The real one needs cluster DNS to find its master.
TORCHRUN = "#!/bin/sh\nRANK=$JOB_COMPLETION_INDEX WORLD_SIZE=2 exec python3 /train.py\n"


class Cluster:
    def __init__(self, node):
        self.node = node
        node.run("ip", "link", "add", "node0", "up", "type", "bridge")
        node.run("ip", "address", "add", f"{ADDRESS}/24", "dev", "node0")
        self.write_hosts({"node1": [ADDRESS]})
        self._start_api()
        self._start_containerd()
        self._import_images()
        wait_until(lambda: node.attempt("kubectl", "get", "--raw=/readyz").returncode == 0)
        alone = (f"--kubeconfig={KUBECONFIG}", "--leader-elect=false", "--secure-port=0")
        self._start("kube-controller-manager", *alone, f"--controllers={CONTROLLERS}")
        self._start("kube-scheduler", *alone)
        self._start_kubelet()

    def kubectl(self, *arguments, **options):
        return self.node.run("kubectl", *arguments, **options)

    def get(self, kind, *flags):
        return json.loads(self.kubectl("get", kind, *flags, "--output=json"))["items"]

    def apply(self, manifest, *flags):
        self.kubectl("apply", "--filename=-", *flags, stdin=manifest)

    def write_hosts(self, addresses):
        lines = [f"{each} {name}\n" for name, several in addresses.items() for each in several]
        self.node.write("/etc/hosts", "".join(["127.0.0.1 localhost\n", *lines]))

    def add_node(self, name, taint):
        """A node with no kubelet, to which pods can be assigned."""
        self.apply(json.dumps({"apiVersion": "v1", "kind": "Node", "metadata": {"name": name}}))
        self.set_taints(name, [taint])

    def set_taints(self, name, taints):
        self.kubectl("patch", "node", name, f"--patch={json.dumps({'spec': {'taints': taints}})}")

    def _start(self, program, *flags):
        unit = (f"--unit=cluster-{program}", "--property=Delegate=yes")
        self.node.run("systemd-run", *unit, "--property=Restart=on-failure", program, *flags)

    def _start_api(self):
        token = secrets.token_hex()
        self.node.write(f"{HOME}/tokens.csv", f"{token},admin,admin,system:masters\n", "600")
        self.node.run("openssl", "genrsa", "-out", f"{HOME}/accounts.key", 2048)
        server = {"server": "https://127.0.0.1:6443", "insecure-skip-tls-verify": True}
        config = {
            "clusters": [{"name": "test", "cluster": server}],
            "users": [{"name": "admin", "user": {"token": token}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "admin"}}],
            "current-context": "test",
        }
        self.node.write(KUBECONFIG, json.dumps(config), "600")
        self._start("etcd", "--data-dir=/run/etcd")
        self._start(
            "kube-apiserver",
            "--etcd-servers=http://127.0.0.1:2379",
            f"--cert-dir={HOME}/certificates",
            "--bind-address=127.0.0.1",
            f"--advertise-address={ADDRESS}",
            f"--token-auth-file={HOME}/tokens.csv",
            "--authorization-mode=RBAC",
            f"--service-account-key-file={HOME}/accounts.key",
            f"--service-account-signing-key-file={HOME}/accounts.key",
            "--service-account-issuer=https://node1",
            "--service-cluster-ip-range=203.0.113.0/24",
            "--kubelet-preferred-address-types=InternalIP",
        )

    def _start_containerd(self):
        self.node.write("/etc/cni/net.d/pods.conflist", json.dumps(NETWORK))
        # Otherwise runc insists on the cgroup controllers.
        self.node.write(f"{HOME}/runc", '#!/bin/sh\nexec runc --rootless=true "$@"\n', "755")
        self.node.write(f"{HOME}/containerd.toml", CONTAINERD)
        self._start("containerd", f"--config={HOME}/containerd.toml")

    def _import_images(self):
        node, folder = self.node, f"{HOME}/images"
        node.write(f"{HOME}/job/usr/bin/torchrun", TORCHRUN, "755")
        node.run("cp", "/mnt/tests/train.py", f"{HOME}/job")
        node.run("dpkg-deb", "--extract", DEB, f"{HOME}/new")
        node.run("dpkg-deb", "--extract", RELEASED_DEB, f"{HOME}/released")
        unwanted = ("usr/share/doc", "usr/share/locale", "usr/lib/cni", "containerd*", "etcd*")
        layers = {
            "debian": ("/", *(f"--exclude={each}" for each in unwanted), "bin", "lib", "lib64"),
            "new": (f"{HOME}/new",),
            "released": (f"{HOME}/released",),
            "job": (f"{HOME}/job", "train.py"),
        }
        node.run("mkdir", folder)
        digests = {}
        for name, (top, *members) in layers.items():
            node.run("tar", "-cf", f"{folder}/{name}.tar", "-C", top, *members, "usr")
            digests[name] = "sha256:" + node.run("sha256sum", f"{folder}/{name}.tar").split()[0]

        images = {
            "pause": (["debian"], ["sleep", "infinity"]),
            "tracerd": (["debian", "new"], ["tracerd"]),
            "released-tracerd": (["debian", "released"], ["tracerd"]),
            "your-training-image": (["debian", "new", "job"], []),
            "released-training-image": (["debian", "released", "job"], []),
        }
        manifest = []
        for name, (parts, entry_point) in images.items():
            config = {
                "architecture": node.run("dpkg", "--print-architecture"),
                "os": "linux",
                "config": {"Env": ["PATH=/usr/bin"], "Entrypoint": entry_point},
                "rootfs": {"type": "layers", "diff_ids": [digests[part] for part in parts]},
            }
            node.write(f"{folder}/{name}.json", json.dumps(config))
            files = {"Config": f"{name}.json", "Layers": [f"{part}.tar" for part in parts]}
            manifest.append({"RepoTags": [f"{name}:latest"], **files})
        node.write(f"{folder}/manifest.json", json.dumps(manifest))
        load = "ctr --namespace k8s.io images import --compress-blobs=false -"
        node.run("sh", "-c", f"cd {folder} && tar -c * | {load}")

    def _start_kubelet(self):
        self.node.run("ln", "-sf", "/dev/null", "/dev/kmsg")
        for name, value in KERNEL_SETTINGS.items():
            self.node.write(f"/run/{name}", f"{value}\n")
            self.node.run("mount", "--bind", f"/run/{name}", f"/proc/sys/{name}")
        self.node.write(f"{HOME}/kubelet.json", json.dumps(KUBELET))
        files = (f"--kubeconfig={KUBECONFIG}", f"--config={HOME}/kubelet.json")
        self._start("kubelet", *files, f"--node-ip={ADDRESS}")
        wait_until(lambda: self.get("nodes"))
        self.kubectl("wait", "--for=condition=Ready", "--timeout=2m", "node/node1")
        # The controller that would do this does not run.
        self.set_taints("node1", [])
        gpus = {"nvidia.com/gpu": "8"}
        status = json.dumps({"status": {"capacity": gpus, "allocatable": gpus}})
        self.kubectl("patch", "node", "node1", "--subresource=status", f"--patch={status}")
