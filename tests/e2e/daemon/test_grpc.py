"""The API as a scheduler uses it: by grpcurl, by generated code and by the typed client."""

import base64
import json
import os
import shutil
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc
import pytest

from cluster import Caller, make_certificates, port_of, shell
from harness import (
    BUILD,
    counts,
    info,
    job,
    listed,
    report,
    start,
    stop,
    tracectl,
    wait_until,
    wait_until_finished,
)
from stress_harness import open_files

MIB = 1 << 20


@pytest.fixture
def remote(start_daemon):
    ca = make_certificates("--host", "127.0.0.1", "--client", "boss")
    flags = ("--tls-dir", ca / "127.0.0.1", "--tls-operators=boss", "--flight-recorder")
    return port_of(start_daemon("--listen=127.0.0.1:0", *flags)), ca / "boss"


@pytest.mark.skipif(not shutil.which("grpcurl"), reason="grpcurl is not on PATH")
@pytest.mark.parametrize("transport", ["socket", "tls"])
def test_grpcurl_starts_stops_and_downloads_by_reflection(remote, serve, transport):
    port, tls = remote
    target = ("-plaintext", f"unix://{os.environ['TRACERD_RUNTIME_DIR']}/control.sock")
    if transport == "tls":
        target = (
            "-cacert",
            tls / "ca.crt",
            "-cert",
            tls / "tls.crt",
            "-key",
            tls / "tls.key",
            f"127.0.0.1:{port}",
        )

    def call(method, **fields):
        return json.loads(shell("grpcurl", "-d", json.dumps(fields), *target, method))

    assert "tracerd.v1.Tracer" in shell("grpcurl", *target, "list")
    for name in ("", "tracerd.v1.Tracer"):
        assert call("grpc.health.v1.Health/Check", service=name) == {"status": "SERVING"}
    process = serve(TRACERD_JOB="j")
    capture = call("tracerd.v1.Tracer/StartCapture", selector={"job": "j"})["id"]
    process.ask("spans work 3")
    assert call("tracerd.v1.Tracer/StopCapture", id=capture)["capture"]["state"] == "STATE_FINISHED"
    Path("t.trd").write_bytes(
        base64.b64decode(call("tracerd.v1.Tracer/DownloadTrace", id=capture)["data"])
    )
    assert counts("t.trd") == {"work": 3}


def test_generated_code_starts_stops_and_downloads(remote, serve):
    caller, process = Caller(port=remote[0], tls=remote[1]), serve()
    capture = caller.StartCapture(selector={"pids": [process.pid]})
    process.ask("spans work 3")
    assert caller.code_of("DownloadTrace", id=capture.id) == "FAILED_PRECONDITION"
    size = caller.StopCapture(id=capture.id).capture.bytes
    whole = b"".join(piece.data for piece in caller.DownloadTrace(id=capture.id))
    Path("t.trd").write_bytes(whole)
    assert counts("t.trd") == {"work": 3}
    assert (
        b"".join(piece.data for piece in caller.DownloadTrace(id=capture.id, offset=100))
        == whole[100:]
    )
    assert list(caller.DownloadTrace(id=capture.id, offset=size)) == []
    assert caller.code_of("DownloadTrace", id=capture.id, offset=size + 1) == "OUT_OF_RANGE"


def test_the_typed_client_does_all_of_it(remote, serve):
    process = serve(TRACERD_JOB="j", RANK="2")
    source = f"""
        local, far = Client(), Client("127.0.0.1:{remote[0]}", tls_dir="{remote[1]}")
        assert far.status().is_operator and "boss" in far.status().caller
        (process,) = local.processes(Selector(job="j", ranks=[2]))
        assert (process.pid, process.rank, process.world_size) == ({process.pid}, 2, None)
        capture = far.start(Selector(job="j"), sources=["spans"], key="k")
        assert (capture.state, capture.processes) == ("recording", 1)
        assert local.status().running[0].key == "k"
        assert local.stop("k").state == "finished"
        far.download("k", "t.trd")
        assert far.snapshot().trigger == "request"
        assert far.stacks()[0].process.pid == next(far.watch(period_us=100_000))[0].process.pid
        far.delete(capture.id)
        assert len(local.captures()) == 1
        try:
            far.download("k", "gone.trd")
        except Error as error:
            print(error.code, error)
    """
    command = job(source, "from tracerd.client import Client, Error, Selector\n")
    assert shell(*command, env={**os.environ, "TRACERD": "0"}).startswith("NOT_FOUND there is no")
    assert info("t.trd")["complete"]
    assert not list(Path().glob("*gone*"))


def test_a_key_makes_one_capture_however_often_it_is_sent(start_daemon, serve, tmp_path):
    daemon = start_daemon("--flight-recorder")
    serve()
    caller, key = Caller(), "../../escape"
    with ThreadPoolExecutor(8) as pool:
        (capture,) = set(pool.map(lambda _: caller.StartCapture(key=key).id, range(8)))
        (snapshot,) = set(pool.map(lambda _: caller.TakeSnapshot(key="s").id, range(8)))
    assert caller.StopCapture(id=key).capture.id == capture
    daemon.terminate()
    daemon.wait()
    start_daemon()
    assert start("--key", key) == capture
    assert {path.stem for path in (tmp_path / "state").glob("*.*")} == {capture, snapshot}
    assert not list(tmp_path.parent.glob("escape*"))
    assert Caller().code_of("StartCapture", key="k" * 129) == "INVALID_ARGUMENT"


def step_numbers(trace):
    rows = report("query", trace, "--sql", "SELECT rank, step FROM steps ORDER BY 1, 2")["rows"]
    return [tuple(row.values()) for row in rows]


def test_ranks_at_different_steps_record_the_same_ones(daemon, serve):
    ranks = [serve(RANK=str(rank), TRACERD_JOB="j") for rank in range(3)]
    for taken, rank in zip((0, 4, 5), ranks, strict=True):
        rank.ask(f"steps early {taken}")
    capture = start("--first-step", 7, "--steps", 2)
    for rank in ranks:
        rank.ask("steps work 12")
    assert wait_until_finished(capture)["warnings"] == []
    assert step_numbers(stop(capture)) == [(rank, step) for rank in range(3) for step in (7, 8)]

    late = tracectl("start", "--first-step", 13, "--steps", 1)
    assert f"process {ranks[1].pid} was in step 16 already" in late.stderr
    assert f"process {ranks[0].pid} " not in late.stderr


def test_start_chooses_a_step_that_no_rank_has_begun(daemon, serve):
    ranks = [serve(RANK=str(rank), TRACERD_JOB="j") for rank in range(2)]
    ranks[0].ask("steps early 5")
    ranks[1].ask("steps early 6")
    capture = start("--steps", 3)
    for rank in ranks:
        rank.ask("steps work 100000")
    steps = step_numbers(stop(capture))
    assert steps == [(rank, steps[0][1] + n) for rank in range(2) for n in range(3)]


def test_a_start_time_and_a_job_that_is_yet_to_come(daemon, serve):
    at = int(time.time()) + 2
    capture = start("--job", "later", "--wait", "--at", f"@{at}")
    process = serve(TRACERD_JOB="later")
    process.ask("await_capture - 0")
    wait_until(lambda: listed(capture)["state"] == "recording")
    process.ask("spans work 2")
    tracectl("stop", "--job", "later", "-o", "t.trd")
    assert counts("t.trd") == {"work": 2}
    assert info("t.trd")["start_us"] >= at * 1_000_000 - 1000
    assert "Write it like" in tracectl("start", "--at", "teatime", status=2).stderr


def test_a_cgroup_selects_by_whole_components(daemon, serve):
    serve()
    (process,) = report("ps")["processes"]
    own = Path("/proc/self/cgroup").read_text().splitlines()[-1].split(":", 2)[2]
    assert process["cgroup"] == own
    for cgroup, matches in (
        (own, 1),
        ("/", 1),
        (own + "x", 0),
        (own[:-1] if len(own) > 2 else "/y", 0),
    ):
        assert len(report("ps", "--cgroup", cgroup)["processes"]) == matches


@pytest.fixture
def big_trace(tmp_path):
    """The daemon sends a stored file as it is, so any bytes will do."""
    (tmp_path / "state").mkdir()
    (tmp_path / "state/0000000b.trd").write_bytes(data := os.urandom(MIB) * 100)
    return data


def peak_memory(process):
    return int(Path(f"/proc/{process.pid}/status").read_text().split("VmHWM:")[1].split()[0]) << 10


def test_a_reader_that_stalls_costs_little_and_is_dropped(big_trace, start_daemon, serve):
    daemon = start_daemon("--stall-limit=5s")  # The first piece must be read within it.
    before = peak_memory(daemon)
    stream = Caller(options=[("grpc.http2.bdp_probe", 0)]).DownloadTrace(id="0000000b")
    next(stream)
    process, capture = serve(), start()
    process.ask("spans meanwhile 3")
    assert counts(stop(capture)) == {"meanwhile": 3}
    wait_until(lambda: not any(path.endswith("0000000b.trd") for path in open_files(daemon)))
    assert peak_memory(daemon) - before < 50 * MIB
    with pytest.raises(grpc.RpcError):
        list(stream)


def test_tracectl_resumes_a_download_across_a_restart(big_trace, start_daemon, spawn):
    daemon = start_daemon()
    os.mkfifo("out.trd")
    client = spawn(BUILD / "bin/tracectl", "get", "0000000b", "-o", "out.trd", "--timeout=3m")
    with open("out.trd", "rb") as output:
        first = output.read(3 * MIB)
        daemon.send_signal(signal.SIGKILL)
        daemon.wait()
        second = start_daemon()
        assert first + output.read() == big_trace
    assert client.wait() == 0
    assert "downloaded by" in second.log.read_text()


def test_the_typed_client_resumes_too(big_trace, start_daemon, spawn):
    daemon = start_daemon()
    source = """
        class Pausing(Client):
            def _send(self, *arguments, **fields):
                for piece in super()._send(*arguments, **fields):
                    yield piece
                    if fields["offset"] == 0 and not hasattr(self, "has_paused"):
                        self.has_paused = input("paused\\n")

        Pausing(timeout_s=180).download("0000000b", "out.trd")
    """
    client = spawn(*job(source, "from tracerd.client import Client\n"), env={"TRACERD": "0"})
    client.read()
    daemon.kill()
    daemon.wait()
    second = start_daemon()
    print(file=client.stdin, flush=True)
    client.finish()
    assert Path("out.trd").read_bytes() == big_trace
    assert "downloaded by" in second.log.read_text()
