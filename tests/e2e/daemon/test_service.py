"""The daemon under a service manager: settings, retention, metrics and systemd's protocols."""

import fcntl
import os
import re
import shutil
import signal
import socket
import subprocess
import urllib.request
from pathlib import Path

import pytest
from prometheus_client.parser import text_string_to_metric_families

from cluster import ALICE, CAROL, Caller, as_user, needs_root, port_of, shell
from harness import (
    BUILD,
    PATIENCE_S,
    ROOT,
    counts,
    fetch,
    listed,
    report,
    start,
    stop,
    tracectl,
    wait_until,
    wait_until_finished,
)

UNITS = ROOT / "deploy/systemd"


def check(text, status):
    Path("c.toml").write_text(text)
    command = [BUILD / "bin/tracerd", "--config", "c.toml", "--check-config"]
    result = subprocess.run(
        command, capture_output=True, text=True, check=False, timeout=PATIENCE_S
    )
    assert result.returncode == status, result.stderr
    return result.stdout + result.stderr


@pytest.mark.parametrize(
    "line",
    [
        'keep-for = "a while"',
        "keep-sise = 5",
        "user-captures = -1",
        'listen = "7461"',
        'listen = "127.0.0.1:7461"',
        'metrics = "127.0.0.1:99999"',
        'tls-dir = "nowhere"',
        'tls-users = ["no-such-user"]',
        'tls-users = ["boss=root"]',
        'operator-group = "no-such-group"',
    ],
)
def test_a_bad_setting_is_named_by_line_and_key(line):
    message = check(f"# A comment.\nflight-recorder = true\n{line}\n", status=2)
    assert "c.toml:3: " in message
    assert line.split()[0] in message


def test_the_packaged_settings_are_valid_and_checking_starts_nothing():
    assert "is valid" in check((ROOT / "deploy/tracerd.toml").read_text(), status=0)
    assert "is valid" in shell(
        BUILD / "bin/tracerd", "--check-config", ROOT / "deploy/tracerd.toml"
    )
    assert os.listdir(os.environ["TRACERD_RUNTIME_DIR"]) == []


def test_sighup_applies_a_good_file_and_survives_a_bad_one(start_daemon, serve):
    config = Path("c.toml")
    config.write_text("")
    daemon = start_daemon("--config", config)
    job, capture = serve(), start()

    def reload(text, expected):
        config.write_text(text)
        daemon.send_signal(signal.SIGHUP)
        wait_until(lambda: expected in daemon.log.read_text())

    reload('max-duration = "2h"\nflight-recorder = true\n', "reloaded")
    assert "changing flight-recorder needs a restart" in daemon.log.read_text()
    assert not report("status")["flight_recorder"]
    reload("max-duration = soon\n", "kept the old settings: c.toml:1")
    assert "max-duration" in tracectl("start", "--duration", "3h", status=2).stderr
    start("--duration", "90m")
    job.ask("spans through 5")
    assert counts(stop(capture)) == {"through": 5}


def test_a_capture_whose_client_vanished_ends_by_itself(start_daemon, serve):
    # One limit at a time, or a job that is slow to begin recording would meet max-wait first.
    (config := Path("c.toml")).write_text('max-duration = "300ms"\n')
    daemon = start_daemon("--config", config)
    serve()
    assert "max-duration" in wait_until_finished(start())["end_reason"]
    config.write_text('max-duration = "300ms"\nmax-wait = "600ms"\n')
    daemon.send_signal(signal.SIGHUP)
    wait_until(lambda: "reloaded" in daemon.log.read_text())
    assert "max-wait" in wait_until_finished(start("--skip-steps", 5))["end_reason"]
    assert "max-wait" in wait_until_finished(start("--job", "never", "--wait"))["end_reason"]
    assert "max-duration" in tracectl("start", "--duration", "1s", status=2).stderr
    assert "max-wait" in tracectl("start", "--delay", "1s", status=2).stderr


def test_traces_survive_a_restart_until_they_are_too_old(start_daemon, serve, tmp_path):
    daemon = start_daemon()
    job, capture = serve(), start()
    job.ask("spans kept 4")
    before = report("stop", capture)
    daemon.terminate()
    assert daemon.wait() == 0
    # As an older release left it.
    shutil.copy(ROOT / "tests/fixtures/v1.trd", tmp_path / "state/00000001.trd")
    daemon = start_daemon()
    assert {**listed(capture), "missing_hosts": []} == before
    assert counts(fetch(listed(capture))) == {"kept": 4}
    assert counts(fetch(listed("00000001"))) == counts(ROOT / "tests/fixtures/v1.trd")
    daemon.terminate()
    assert daemon.wait() == 0
    start_daemon("--keep-for=1ms")
    assert report("list")["captures"] == []
    assert list((tmp_path / "state").iterdir()) == []


def test_metrics_parse_and_give_each_jobs_step_time(start_daemon, serve):
    daemon = start_daemon("--metrics", "127.0.0.1:0")
    name = 'a "job"\\\nname} 1'
    job, capture = serve(TRACERD_JOB=name), start()
    job.ask("steps work 7")
    stored = report("stop", capture)
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    page = direct.open(f"http://127.0.0.1:{port_of(daemon, 'metrics')}/metrics").read().decode()
    samples = {s.name: s for family in text_string_to_metric_families(page) for s in family.samples}
    assert samples["tracerd_job_steps_total"].labels == {"job_id": name, "uid": str(os.geteuid())}
    expected = {
        "tracerd_job_steps_total": 7,
        "tracerd_processes": 1,
        "tracerd_captures_total": 1,
        "tracerd_events_total": stored["events"],
        "tracerd_stored_bytes": stored["bytes"],
    }
    assert {key: samples[key].value for key in expected} == expected
    assert samples["tracerd_job_step_seconds"].value > 0
    documented = set(
        re.findall(r"`((?:tracerd|process)_\w+)`", (ROOT / "docs/reference/service.md").read_text())
    )
    assert set(samples) <= documented


@pytest.fixture
def notifications():
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as listener:
        listener.bind(path := f"{os.environ['TRACERD_RUNTIME_DIR']}/notify")
        os.chmod(path, 0o666)
        listener.settimeout(PATIENCE_S)
        yield listener


def read_until(notifications, wanted):
    while notifications.recv(99) != wanted:
        pass


def test_the_watchdog_is_fed_only_while_the_loop_runs(spawn, notifications):
    reader, writer = os.pipe()
    log = os.fstat(writer)
    env = {
        "NOTIFY_SOCKET": notifications.getsockname(),
        "WATCHDOG_USEC": "60000",
        "JOURNAL_STREAM": f"{log.st_dev}:{log.st_ino}",
    }
    daemon = spawn(BUILD / "bin/tracerd", "--state-dir=state", env=env, stderr=writer)
    assert [notifications.recv(99) for _ in range(3)] == [b"READY=1", b"WATCHDOG=1", b"WATCHDOG=1"]
    assert os.read(reader, 4096).startswith(b"<6>tracerd ")

    # With its log full, the loop hangs at its next line.
    size = fcntl.fcntl(writer, fcntl.F_GETPIPE_SZ)
    os.write(writer, bytes(size))
    daemon.send_signal(signal.SIGHUP)
    read_until(notifications, b"RELOADING=1")
    notifications.settimeout(0.5)
    with pytest.raises(TimeoutError):
        notifications.recv(99)
    os.read(reader, size)
    notifications.settimeout(PATIENCE_S)
    assert [notifications.recv(99) for _ in range(2)] == [b"READY=1", b"WATCHDOG=1"]
    daemon.terminate()
    read_until(notifications, b"STOPPING=1")
    assert daemon.wait() == 0
    os.close(reader), os.close(writer)


def unit(name):
    """Each key's values, as a list."""
    keys = {}
    for key, value in re.findall(r"^(\w+)=(.*)", (UNITS / name).read_text(), re.MULTILINE):
        keys.setdefault(key, []).append(value)
    return keys


def test_the_units_verify_and_the_docs_have_their_score():
    for path in (*UNITS.glob("*.service"), *UNITS.glob("*.socket")):
        Path(path.name).write_text(
            path.read_text().replace("/usr/bin/tracerd", f"{BUILD}/bin/tracerd")
        )
    units = sorted(Path().resolve().glob("tracerd*"))
    verified = subprocess.run(
        ["systemd-analyze", "verify", "--man=no", *units],
        capture_output=True,
        text=True,
        check=True,
    )
    assert "tracerd" not in verified.stdout + verified.stderr
    security = shell("systemd-analyze", "security", "--offline=true", units[-1])
    score = re.search(r"exposure level for tracerd.service: (\S+ \w+)", security)[1]
    assert score in (ROOT / "docs/reference/service.md").read_text()


def allowed_calls(filters):
    def expand(name):
        if not name.startswith("@"):
            return {name}
        members = shell("systemd-analyze", "syscall-filter", name).splitlines()[1:]
        return set().union(*(expand(m.strip()) for m in members if m.strip() and "#" not in m))

    allowed = set()
    for each in filters:
        calls = set().union(*map(expand, each.lstrip("~").split()))
        allowed = allowed - calls if each.startswith("~") else allowed | calls
    return allowed


def is_listening(path):
    """The file appears before that, and connecting to find out would activate the daemon."""
    sockets = map(str.split, Path("/proc/net/unix").read_text(errors="replace").splitlines())
    return any(each[3] == "00010000" for each in sockets if each[7:] == [str(path)])


@needs_root
def test_it_works_socket_activated_with_only_what_the_unit_grants(spawn, public, notifications):
    service = unit("tracerd.service")
    assert (service["CapabilityBoundingSet"], "AmbientCapabilities" in service) == ([""], False)
    runtime_dir = Path(os.environ["TRACERD_RUNTIME_DIR"])
    confined = [
        "setpriv",
        f"--reuid={CAROL}",
        f"--regid={CAROL}",
        "--clear-groups",
        "--no-new-privs",
        "--bounding-set=-all",
        "--inh-caps=-all",
    ]
    logged = [
        "strace",
        "--follow-forks",
        "--quiet=all",
        "--summary-only",
        "--summary-columns=name",
        "--output=calls",
    ]
    settings = ["--config", shutil.copy(ROOT / "deploy/tracerd.toml", "."), "--state-dir=state"]
    # It makes sockets of one type, so a second one adds the other type and is woken by the client.
    activators = [
        *("systemd-socket-activate", "--seqpacket", "--listen", runtime_dir / "agent.sock"),
        *(
            "systemd-socket-activate",
            "--listen",
            runtime_dir / "control.sock",
            f"--setenv=NOTIFY_SOCKET={notifications.getsockname()}",
        ),
    ]
    daemon = spawn(
        *activators, *confined, *logged, "--daemonize", public / "bin/tracerd", *settings
    )

    def open_to_all(name):
        path = runtime_dir / f"{name}.sock"
        wait_until(lambda: is_listening(path))
        path.chmod(int(*unit(f"tracerd-{name}.socket")["SocketMode"], 8))

    open_to_all("agent")

    source = (
        "import tracerd\ndef waiting_here(): print('ready', flush=True); input()\nwaiting_here()"
    )
    env = {"PYTHONPATH": str(public / "lib/tracerd/python")}
    job = spawn("/usr/bin/python3", "-c", source, env=env, **as_user(ALICE))
    job.read()
    open_to_all("control")
    alice = {"prefix": public, **as_user(ALICE)}
    assert [p["pid"] for p in report("ps", **alice)["processes"]] == [job.pid]
    assert notifications.recv(99) == b"READY=1"
    assert re.search(
        r"CapPrm:\s+0+\nCapEff:\s+0+\nCapBnd:\s+0+\n",
        Path(f"/proc/{daemon.pid}/status").read_text(),
    )

    (stacks,) = Caller(ALICE).GetStacks()
    assert stacks.threads[0].frames[0].function == "waiting_here"
    start("--record", "samples", **alice)
    tracectl("stop", "-o", "t.trd", **alice)

    def has_been_sampled():
        tracectl("snapshot", "-o", "s.trd", **alice)
        return "waiting_here" in str(report("summary", "s.trd", "--by", "sample"))

    wait_until(has_been_sampled)
    daemon.terminate()
    assert daemon.wait() == 0
    assert (runtime_dir / "control.sock").exists()
    summary = wait_until(lambda: "total" in (text := Path("calls").read_text()) and text)
    used = set(re.findall(r"^\s*([a-z_0-9]+)\s*$", summary, re.MULTILINE)) - {"syscall", "total"}
    assert "accept4" in used
    assert used <= allowed_calls(service["SystemCallFilter"])
