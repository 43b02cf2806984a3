"""The .deb under a booted systemd. Each test has a new system."""

import pytest

from harness import wait_until
from node import DEB, RELEASED_DEB, USERS, boot

SERVICE = "tracerd.service"
SOCKETS = ("tracerd-agent.socket", "tracerd-control.socket")
SETTINGS = "/etc/tracerd/tracerd.toml"
DROP_INS = "/etc/systemd/system/tracerd.service.d"


@pytest.fixture
def bare_node():
    with boot() as node:
        yield node


@pytest.fixture
def node(bare_node):
    bare_node.apt("install", DEB)
    return bare_node


def daemon_pid(node):
    return int(node.show(SERVICE, "MainPID"))


def states(node, *units):
    return node.attempt("systemctl", "is-active", *units).stdout.split()


def restart(node):
    node.run("systemctl", "daemon-reload")
    node.run("systemctl", "restart", SERVICE)


def add_setting(node, line):
    node.write(SETTINGS, f"{line}\n{node.run('cat', SETTINGS)}\n")


def test_installing_starts_a_daemon_without_privileges(node):
    assert node.run("systemctl", "is-enabled", SERVICE, *SOCKETS).split() == ["enabled"] * 3
    assert states(node, SERVICE, *SOCKETS) == ["active"] * 3

    lines = node.run("cat", f"/proc/{daemon_pid(node)}/status").splitlines()
    status = {name: value.split() for name, value in (line.split(":", 1) for line in lines)}
    assert set(status["Uid"]) == {node.run("id", "--user", "tracerd")}
    assert int(status["CapBnd"][0], 16) == 0
    assert status["NoNewPrivs"] == ["1"]


def test_a_user_traces_their_own_job_and_another_sees_nothing_of_it(node):
    node.start_job("train", "ana")

    capture = node.capture_steps("--job=train", user="ana")
    assert node.counts("t.trd", user="ana")["work"] == 5
    assert "work (/mnt/tests/train.py:" in node.run("tracectl", "stacks", "--job=train", user="ana")

    assert node.report("ps", user="bob")["processes"] == []
    assert node.report("list", user="bob")["captures"] == []
    assert node.attempt("tracectl", "get", capture, "-o", "t.trd", user="bob").returncode != 0


def test_a_killed_job_leaves_its_user_a_snapshot_and_its_history(node):
    node.run("kill", "-KILL", node.start_job("train", "ana"))

    (snapshot,) = wait_until(lambda: node.report("list", user="ana")["captures"])
    assert (snapshot["job"], snapshot["trigger"]) == ("train", "death")
    wait_until(lambda: [job["incidents"] for job in node.report("jobs", user="ana")["jobs"]] == [1])


def test_an_upgrade_from_the_release_keeps_the_job_the_traces_and_the_settings(bare_node):
    node = bare_node
    node.apt("install", RELEASED_DEB)
    add_setting(node, 'max-duration = "7m"')
    restart(node)
    settings = node.run("cat", SETTINGS)
    job = node.start_job("old", "ana")
    stored = node.capture_steps("--job=old", user="ana")
    node.run("cp", "/usr/bin/tracectl", "/usr/bin/released-tracectl")

    node.apt("install", DEB)

    assert node.attempt("cmp", "/usr/bin/tracectl", "/usr/bin/released-tracectl").returncode == 1
    node.run("cmp", "/usr/bin/tracerd", f"/proc/{daemon_pid(node)}/exe")
    assert node.run("cat", SETTINGS) == settings
    for client in ("tracectl", "released-tracectl"):
        node.run(client, "get", stored, "-o", f"{client}.trd", user="ana")
        assert node.counts(f"{client}.trd", user="ana")["work"] == 5
    assert node.wait_for_job("old") == job
    node.start_job("new", "ana")
    for name in ("old", "new"):
        node.capture_steps(f"--job={name}", user="ana")
        assert node.counts("t.trd", user="ana")["work"] == 5


def test_a_reload_applies_a_good_file_and_refuses_a_bad_one(node):
    node.start_job("train", "ana")
    before = daemon_pid(node)

    add_setting(node, 'operator-group = "bob"')
    node.run("systemctl", "reload", SERVICE)
    wait_until(lambda: node.report("ps", user="bob")["processes"])

    add_setting(node, "no-such-key = 1")
    assert node.attempt("systemctl", "reload", SERVICE).returncode != 0
    assert node.report("ps", user="bob")["processes"]
    assert daemon_pid(node) == before


def test_the_service_comes_back_by_itself_once_a_bad_file_is_repaired(node):
    job = node.start_job("train", "ana")
    good = node.run("cat", SETTINGS)
    add_setting(node, "no-such-key = 1")

    assert node.attempt("systemctl", "restart", SERVICE).returncode != 0
    # By default systemd gives up after five starts.
    wait_until(lambda: int(node.show(SERVICE, "NRestarts")) > 5)
    assert states(node, *SOCKETS) == ["active"] * 2
    assert "no-such-key" in node.run("journalctl", f"--unit={SERVICE}")

    node.write(SETTINGS, good)
    assert node.wait_for_job("train") == job


def test_a_job_starts_a_stopped_daemon_unless_the_sockets_are_stopped_too(node):
    node.start_job("train", "ana")
    before = daemon_pid(node)

    node.run("systemctl", "stop", SERVICE)
    wait_until(lambda: daemon_pid(node) not in (0, before))

    node.run("systemctl", "stop", *SOCKETS, SERVICE)
    assert node.attempt("tracectl", "status").returncode != 0
    assert states(node, SERVICE, *SOCKETS, "train") == ["inactive"] * 3 + ["active"]


def test_a_job_attaches_again_after_the_daemon_is_killed(node):
    job = node.start_job("train", "ana")

    node.run("kill", "-KILL", daemon_pid(node))

    wait_until(lambda: node.show(SERVICE, "NRestarts") == "1")
    assert node.wait_for_job("train") == job


def test_the_watchdog_replaces_only_a_daemon_that_has_stopped(node):
    node.write(f"{DROP_INS}/quick.conf", "[Service]\nWatchdogSec=5\nLimitCORE=0\n")
    restart(node)
    before = daemon_pid(node)
    started_us = int(node.show(SERVICE, "ActiveEnterTimestampMonotonic"))

    wait_until(lambda: int(node.show(SERVICE, "WatchdogTimestampMonotonic")) > started_us + 7e6)
    assert daemon_pid(node) == before

    node.run("kill", "-STOP", before)
    wait_until(lambda: daemon_pid(node) not in (0, before))
    assert "Watchdog timeout" in node.run("journalctl", f"--unit={SERVICE}")


def test_the_daemon_follows_a_new_host_name(node):
    node.run("hostname", "renamed")

    assert node.report("status")["host"] == "renamed"


def test_native_stacks_need_the_shipped_drop_in_and_a_trace_says_so(node):
    def sampled_frames():
        node.wait_for_job("train")
        node.capture_steps("--job=train", "--record=spans,native", user="ana")
        node.run("tracectl", "export", "t.trd", "-o", "t.folded", "--weight=samples", user="ana")
        return node.run("cat", "t.folded", user="ana")

    node.start_job("train", "ana")
    assert "clock_nanosleep" not in sampled_frames()
    assert "CAP_DAC_READ_SEARCH" in node.run("tracectl", "info", "t.trd", user="ana")

    node.run("install", "-Dt", DROP_INS, "/usr/share/tracerd/systemd/native-stacks.conf")
    restart(node)
    assert "clock_nanosleep" in sampled_frames()


def test_the_confined_daemon_serves_tls_and_metrics(node):
    node.run("tracerd-test-ca", "ca", "--host", "127.0.0.1", "--client", "boss")
    node.run("cp", "-r", "ca/127.0.0.1", "/etc/tracerd/tls")
    node.run("chown", "-R", "tracerd", "/etc/tracerd/tls")
    add_setting(node, 'listen = "[::]:7461"\ntls-dir = "/etc/tracerd/tls"')
    add_setting(node, 'tls-operators = ["boss"]\nmetrics = "127.0.0.1:7462"')
    restart(node)
    node.start_job("train", "ana")

    node.capture_steps("--job=train", where=("--host=127.0.0.1:7461", "--tls-dir=ca/boss"))
    assert node.counts("t.trd")["work"] == 5
    assert f'job_id="train",uid="{USERS["ana"]}"' in node.metrics("127.0.0.1")


def test_removing_the_package_stops_the_daemon_and_spares_the_job_and_its_traces(node):
    node.start_job("train", "ana")
    stored = node.capture_steps("--job=train", user="ana")

    node.apt("purge", "tracerd")
    assert states(node, SERVICE, *SOCKETS, "train") == ["inactive"] * 3 + ["active"]

    node.apt("install", DEB)
    node.run("tracectl", "get", stored, "-o", "kept.trd", user="ana")
    assert node.counts("kept.trd", user="ana")["work"] == 5
