import os
import shutil
import signal
import tempfile

import pytest

pytest.register_assert_rewrite("harness")
from harness import BUILD, C_JOB, PATIENCE_S, Job, attached_pids, wait_until  # noqa: E402


@pytest.fixture(autouse=True)
def _isolated(tmp_path, monkeypatch):
    """Each test has its own working directory and sockets, and so never meets another daemon."""
    runtime_dir = tempfile.mkdtemp(prefix="tracerd-test-")  # tmp_path is too long for a socket
    for name in ("TRACERD", "TRACERD_RUN", "TRACERD_JOB", "RANK", "SLURM_PROCID", "PYTHONPATH"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("TRACERD_RUNTIME_DIR", runtime_dir)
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

    def start(*flags, **options):
        with open(log := tmp_path / f"daemon-{len(daemons)}.log", "w") as stderr:
            command = (BUILD / "bin/tracerd", "--state-dir", tmp_path / "state", *flags)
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
