"""A Debian system that has booted systemd in namespaces, and has no route out."""

import contextlib
import json
import os
import signal
import subprocess
from pathlib import Path

import pytest

from harness import PATIENCE_S, ROOT, wait_until

HERE = Path(__file__).resolve().parent
DEB, RELEASED_DEB = "/mnt/new.deb", "/mnt/released.deb"
USERS = {"ana": 1001, "bob": 1002}
ENVIRONMENT = (
    "PATH=/mnt/kubernetes/bin:/usr/local/bin:/usr/sbin:/usr/bin",
    "HOME=/root",
    "DEBIAN_FRONTEND=noninteractive",
)


def setting(name):
    if not (value := os.environ.get(f"TRACERD_DEPLOY_{name}")):
        pytest.fail(f"TRACERD_DEPLOY_{name} is not set. Run these with `./dev test --deploy`.")
    return value


class Node:
    def __init__(self, pid):
        self.enter = ("nsenter", f"--target={pid}", "--all", "--root", "--wd")

    def attempt(self, *command, user=None, stdin=""):
        become = ("setpriv", f"--reuid={user}", f"--regid={user}", "--clear-groups") if user else ()
        home = f"/home/{user}" if user else "/root"
        environment = ("env", "-i", f"--chdir={home}", *ENVIRONMENT, f"HOME={home}")
        return subprocess.run(
            [*self.enter, *become, *environment, *map(str, command)],
            input=stdin,
            capture_output=True,
            text=True,
            timeout=PATIENCE_S,
            check=False,
        )

    def run(self, *command, **options):
        result = self.attempt(*command, **options)
        assert result.returncode == 0, (result.stdout + result.stderr)[-4000:]
        return result.stdout.strip()

    def write(self, path, text, mode="644"):
        self.run("install", "-D", f"--mode={mode}", "/dev/stdin", path, stdin=text)

    def show(self, unit, name):
        return self.run("systemctl", "show", "--value", f"--property={name}", unit)

    def report(self, *arguments, **options):
        return json.loads(self.run("tracectl", *arguments, "--json", **options))

    def counts(self, trace, **options):
        return {r["name"]: r["count"] for r in self.report("summary", trace, **options)["rows"]}

    def metrics(self, host):
        fetch = "import sys, urllib.request as r; print(r.urlopen(sys.argv[1]).read().decode())"
        return self.run("python3", "-c", fetch, f"http://{host}:7462/metrics")

    def apt(self, *arguments):
        keep_edits = "--option=Dpkg::Options::=--force-confold"
        self.run("apt-get", "--yes", "--no-install-recommends", keep_edits, *arguments)

    def start_job(self, name, user):
        """Returns its pid, once the service has seen it take a step."""
        variables = ("--setenv=TRACERD=1", f"--setenv=TRACERD_JOB={name}")
        job = ("python3", "/mnt/tests/train.py")
        self.run("systemd-run", f"--unit={name}", f"--uid={user}", *variables, *job)
        return self.wait_for_job(name)

    def wait_for_job(self, name):
        def stepping():
            result = self.attempt("tracectl", "ps", "--job", name, "--json")
            processes = json.loads(result.stdout)["processes"] if result.returncode == 0 else []
            return [process["pid"] for process in processes if process["steps"]]

        (pid,) = wait_until(stepping)
        return pid

    def capture_steps(self, *flags, where=(), **options):
        """Records five steps into t.trd, and returns the capture's id."""
        capture = self.run("tracectl", "start", *where, "--steps=5", *flags, **options)

        def has_ended():
            status = self.report("status", *where, **options)
            return not any(host["running"] for host in status.get("hosts", [status]))

        wait_until(has_ended)
        self.run("tracectl", "stop", capture, *where, "-o", "t.trd", **options)
        return capture


@contextlib.contextmanager
def own_cgroups():
    """A new group below ours, in each hierarchy in which systemd tracks processes."""
    top = Path("/sys/fs/cgroup")
    unified = top if (top / "cgroup.procs").exists() else top / "unified"
    mounts = {"name=systemd": top / "systemd", "": unified}
    lines = (line.split(":", 2) for line in Path("/proc/self/cgroup").read_text().splitlines())
    groups = [
        Path(f"{mounts[name]}{path}", f"tracerd-test-{os.getpid()}")
        for _, name, path in lines
        if name in mounts and mounts[name].exists()
    ]
    for group in groups:
        group.mkdir()
    try:
        yield groups
    finally:
        for group in groups:
            for folder, _, _ in os.walk(group, topdown=False):
                os.rmdir(folder)


@contextlib.contextmanager
def boot(*flags):
    (deb,) = (ROOT / "build/dist").glob("tracerd_*.deb")
    shared = {DEB: deb, RELEASED_DEB: setting("RELEASED"), "/mnt/tests": HERE}
    binds = [f"--bind-ro={source}:{target}" for target, source in shared.items()]
    # The node must not outlive a pytest that is killed.
    launch = ("setpriv", "--pdeathsig=KILL", "unshare", "--mount", HERE / "boot.sh")
    with own_cgroups() as groups:
        nspawn = subprocess.Popen(
            [*launch, setting("ROOT"), *groups, "--", *binds, *flags],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
        )

        def find_systemd():
            assert nspawn.poll() is None, "systemd-nspawn has ended"
            search = ("pgrep", "--parent", str(nspawn.pid), "--exact", "systemd")
            return subprocess.run(search, capture_output=True, check=False).stdout

        systemd = None
        try:
            systemd = int(wait_until(find_systemd))
            node = Node(systemd)
            wait_until(lambda: node.attempt("systemctl", "is-system-running").returncode == 0)
            assert node.run("ip", "-brief", "link").split()[::4] == ["lo"]
            for user, uid in USERS.items():
                node.run("useradd", "--create-home", f"--uid={uid}", user)
            yield node
            # pytest shows this only for a test that has failed.
            print(node.run("journalctl", "--lines=80", "--no-pager"))
        finally:
            # A clean shutdown waits for pods. The end of pid 1 ends every process at once.
            if nspawn.poll() is None:
                os.kill(systemd or nspawn.pid, signal.SIGKILL)
            nspawn.wait()
