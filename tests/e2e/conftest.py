import os
import shutil
import signal
import tempfile
from pathlib import Path

import pytest

os.environ["GRPC_ENABLE_FORK_SUPPORT"] = "0"  # our children only exec
pytest.register_assert_rewrite("attaching", "cluster", "fleets", "harness")
from harness import BUILD, C_JOB, PATIENCE_S, Job, attached_pids, wait_until  # noqa: E402


@pytest.fixture(autouse=True)
def _isolated(tmp_path, monkeypatch):
    """Each test has its own working directory and sockets, and so never meets another daemon."""
    runtime_dir = tempfile.mkdtemp(prefix="tracerd-test-")  # tmp_path is too long for a socket
    for name in ("TRACERD", "TRACERD_RUN", "TRACERD_JOB", "RANK", "SLURM_PROCID", "PYTHONPATH"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("TRACERD_RUNTIME_DIR", runtime_dir)
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "xdg-state"))
    monkeypatch.setenv("TRACERD_TLS_DIR", str(tmp_path / "no-certificates"))
    monkeypatch.setenv("SLURM_CONF", os.devnull)  # or --job would ask this machine's Slurm
    monkeypatch.chdir(tmp_path)
    yield
    shutil.rmtree(runtime_dir, ignore_errors=True)


@pytest.fixture(autouse=True)
def _signals():
    """No test may hang. And a shell's `&` leaves SIGINT ignored, which jobs would inherit."""
    signal.signal(signal.SIGINT, signal.default_int_handler)
    signal.signal(signal.SIGALRM, lambda *_: pytest.fail("the test hung"))
    signal.alarm(4 * PATIENCE_S)
    yield
    signal.alarm(0)


@pytest.fixture
def spawn():
    jobs = []

    def spawn_job(*command, **options):
        jobs.append(Job(*command, **options))
        return jobs[-1]

    yield spawn_job
    for job in jobs:
        job.kill()
        job.wait()


@pytest.fixture
def start_daemon(spawn, tmp_path):
    daemons = []

    def start(*flags, via=(), prefix=BUILD, state=tmp_path / "state", **options):
        with open(log := tmp_path / f"daemon-{len(daemons)}.log", "w") as stderr:
            command = (*via, prefix / "bin/tracerd", "--state-dir", state, *flags)
            daemons.append(daemon := spawn(*command, stderr=stderr, **options))
        wait_until(lambda: "listening" in log.read_text() or daemon.poll() is not None)
        assert daemon.poll() is None, log.read_text()
        daemon.log = log
        return daemon

    yield start
    for daemon in daemons:
        if daemon.returncode is None:
            os.kill(daemon.pid, signal.SIGCONT)
            daemon.terminate()
            assert daemon.wait(PATIENCE_S) == 0, daemon.log.read_text()


@pytest.fixture
def daemon(start_daemon):
    return start_daemon()


@pytest.fixture
def serve(spawn):
    """Starts a C program that emits events on request, and waits until the daemon sees it."""

    def start(**env):
        job = spawn(C_JOB, "serve", env=env)
        assert job.read() == "ready"
        wait_until(lambda: job.pid in attached_pids())
        return job

    return start


@pytest.fixture(scope="session")
def public_prefix():
    """A copy of the build that every user can run."""
    with tempfile.TemporaryDirectory(prefix="tracerd-public-") as name:
        prefix = Path(name)
        for part in ("bin", "lib"):
            shutil.copytree(BUILD / part, prefix / part, symlinks=True)
        shutil.copy(C_JOB, prefix / "bin")
        for path in (prefix, *prefix.rglob("*")):
            path.chmod(0o755)
        yield prefix


@pytest.fixture
def public(public_prefix, monkeypatch):
    """That copy, with the sockets' directory open to all, and a working directory that is."""
    runtime_dir = Path(os.environ["TRACERD_RUNTIME_DIR"])
    runtime_dir.chmod(0o755)
    (work := runtime_dir / "work").mkdir()
    work.chmod(0o777)
    monkeypatch.chdir(work)
    monkeypatch.setenv("LD_LIBRARY_PATH", str(public_prefix / "lib"))
    return public_prefix


@pytest.fixture
def logged_standin(monkeypatch):
    monkeypatch.setenv("STANDIN_LOG", os.path.abspath("standin.log"))
    Path("standin.log").touch()
