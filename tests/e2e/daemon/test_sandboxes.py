"""The daemon under kernels that only imitate Linux, and in directories that it should not trust."""

import re
import subprocess

import pytest

from harness import BUILD, C_JOB, attached_pids, counts, start, stop, wait_until

pytestmark = pytest.mark.native


@pytest.mark.parametrize("peer_is", ["thread", "asker"])
def test_a_job_has_its_own_pid_though_the_kernel_names_another_peer(peer_is, start_daemon, spawn):
    # The daemon comes later, so it is the agent's own thread that connects.
    program = spawn(C_JOB, "serve")
    assert program.read() == "ready"
    preload = {"LD_PRELOAD": str(BUILD / "tests/libmisreported_peer.so"), "PEER_IS": peer_is}
    start_daemon(env={**preload, "ASAN_OPTIONS": "verify_asan_link_order=0"})

    assert wait_until(attached_pids) == {program.pid}
    capture = start("--pid", program.pid)
    program.ask("spans work 3")
    assert counts(stop(capture)) == {"work": 3}


@pytest.mark.parametrize("program", ["tracerd", "tracectl"])
def test_no_library_is_sought_in_the_current_directory(program):
    said = subprocess.check_output(["readelf", "--dynamic", BUILD / "bin" / program], text=True)
    (path,) = re.findall(r"Library r(?:un)?path: \[(.*)\]", said)

    assert "$ORIGIN/../lib/tracerd/bundled" in path.split(":")
    assert all(folder.startswith(("/", "$ORIGIN")) for folder in path.split(":"))
