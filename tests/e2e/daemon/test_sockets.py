"""A daemon whose sockets or runtime directory are taken from it, and the sockets of others."""

import contextlib
import os
import shutil
import signal
import socket
import stat
import subprocess
from pathlib import Path

import pytest

from cluster import ALICE, needs_root
from harness import (
    BUILD,
    C_JOB,
    PATIENCE_S,
    counts,
    report,
    start,
    stop,
    tracectl,
    wait_until,
)

pytestmark = pytest.mark.native

SOCKETS = ("agent.sock", "control.sock")


@pytest.fixture
def home(monkeypatch):
    """A runtime directory that the daemon has to make, as it does the one above it."""
    path = Path(os.environ["TRACERD_RUNTIME_DIR"], "above", "run")
    monkeypatch.setenv("TRACERD_RUNTIME_DIR", str(path))
    return path


@contextlib.contextmanager
def paused(process):
    """So that the daemon finds a change whole."""
    process.send_signal(signal.SIGSTOP)
    os.waitid(os.P_PID, process.pid, os.WSTOPPED)
    yield
    process.send_signal(signal.SIGCONT)


def wait_for_log(daemon, text, times=1):
    wait_until(lambda: daemon.log.read_text().count(text) >= times)


def modes(home):
    paths = (home.parent, home, *(home / name for name in SOCKETS))
    return [stat.S_IMODE(path.stat().st_mode) for path in paths]


def inodes(home):
    return [(home / name).stat().st_ino for name in SOCKETS]


@pytest.mark.parametrize(
    ("shared", "expected"),
    [("true", [0o711, 0o711, 0o666, 0o666]), ("false", [0o700, 0o700, 0o600, 0o600])],
)
def test_a_removed_directory_is_made_again_as_it_was(home, start_daemon, serve, shared, expected):
    daemon = start_daemon(f"--shared={shared}")
    assert modes(home) == expected
    early, capture = serve(), start()
    with paused(daemon):
        shutil.rmtree(home.parent)
    wait_for_log(daemon, "so the daemon made it again", times=2)

    assert modes(home) == expected
    early.ask("spans through 5")
    serve()
    assert counts(stop(capture)) == {"through": 5}
    daemon.terminate()
    assert daemon.wait() == 0
    assert os.listdir(home) == []


def test_a_second_daemon_is_refused_unless_the_first_had_lost_its_directory(
    home, start_daemon, spawn
):
    first = start_daemon()
    command = [BUILD / "bin/tracerd", "--state-dir=other"]
    refused = subprocess.run(
        command, capture_output=True, text=True, check=False, timeout=PATIENCE_S
    )
    assert "another daemon is using the runtime directory" in refused.stderr
    with paused(first):
        shutil.rmtree(home)
    wait_for_log(first, "so the daemon made it again", times=2)

    second = spawn(*command, stderr=subprocess.STDOUT)
    assert "takes over when that one ends" in second.read()
    assert report("status")["pid"] == first.pid
    first.terminate()
    assert "is listening" in second.read()
    assert report("status")["pid"] == second.pid


@pytest.mark.parametrize("name", SOCKETS)
def test_a_socket_that_is_removed_or_overwritten_is_made_again(home, start_daemon, serve, name):
    daemon = start_daemon()
    (home / name).unlink()
    wait_for_log(daemon, f"{name} was removed or replaced")
    (home / "file").touch()
    (home / "file").rename(home / name)
    wait_for_log(daemon, f"{name} was removed or replaced", times=2)

    serve()


def test_a_private_daemon_recovers_and_still_cleans_up(home):
    script = f"""
        set -e
        echo "$TRACERD_RUNTIME_DIR"
        mv "$TRACERD_RUNTIME_DIR" {home.parent}
        until {BUILD}/bin/tracectl status >/dev/null 2>&1; do sleep 0.05; done
        echo spans late 3 | {C_JOB} serve
    """
    env = {"TMPDIR": str(home.parents[1])}
    result = tracectl("run", "-o", "t.trd", "--", "sh", "-c", script, env=env)

    assert "so the daemon made it again" in result.stderr
    assert counts("t.trd") == {"late": 3}
    assert not Path(result.stdout.splitlines()[0]).exists()


@pytest.fixture
def rivals(home, start_daemon, tmp_path):
    """A daemon, and a newer one that took its place before it noticed."""
    old = start_daemon()
    with paused(old):
        shutil.rmtree(home)
        new = start_daemon(state=tmp_path / "new-state")
    wait_for_log(old, "another daemon is using", times=2)
    return old, new


def test_a_daemon_that_ends_leaves_its_successors_sockets(home, rivals):
    old, _ = rivals
    before = inodes(home)
    old.terminate()

    assert old.wait() == 0
    assert inodes(home) == before
    tracectl("status")


def test_a_daemon_takes_its_directory_back_when_its_successor_dies(rivals, serve):
    old, new = rivals
    new.kill()
    new.wait()
    wait_for_log(old, "so the daemon made it again", times=2)

    serve()


@needs_root
def test_a_directory_that_another_user_put_in_its_place_is_not_used(home, start_daemon):
    daemon = start_daemon()
    with paused(daemon):
        shutil.rmtree(home)
        home.mkdir()
        os.chown(home, ALICE, ALICE)
    wait_for_log(daemon, "belongs to another user", times=2)
    assert os.listdir(home) == []

    home.rmdir()
    wait_for_log(daemon, "control.sock was removed or replaced")
    assert report("ps")["processes"] == []


@pytest.fixture
def managed(home):
    """Both sockets, held as systemd holds them: without the directory's lock."""
    home.mkdir(parents=True)
    with (
        socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as agents,
        socket.socket(socket.AF_UNIX, socket.SOCK_STREAM) as control,
    ):
        for listener, name in zip((agents, control), SOCKETS, strict=True):
            listener.bind(str(home / name))
            listener.listen()
            listener.setblocking(False)
        yield agents, control


def test_a_daemon_started_by_hand_neither_takes_nor_wakes_systemds_sockets(home, managed):
    before = inodes(home)
    command = [BUILD / "bin/tracerd", "--state-dir=state"]
    result = subprocess.run(
        command, capture_output=True, text=True, check=False, timeout=PATIENCE_S
    )

    assert result.returncode == 1 and "another daemon is using" in result.stderr
    assert inodes(home) == before
    for listener in managed:
        with pytest.raises(BlockingIOError):
            listener.accept()


def test_a_lost_socket_of_systemds_is_logged_and_left_to_systemd(home, managed, start_daemon):
    fds = [listener.fileno() for listener in managed]
    activate = 'LISTEN_PID=$$ LISTEN_FDS=2 exec "$@" 63<&{} 64<&{} 3<&63 4<&64'.format(*fds)
    daemon = start_daemon(via=("bash", "-c", activate, "bash"), pass_fds=fds)
    (home / "agent.sock").unlink()
    wait_for_log(daemon, "Restart its socket unit")
    daemon.terminate()

    assert daemon.wait() == 0
    assert os.listdir(home) == ["control.sock"]
