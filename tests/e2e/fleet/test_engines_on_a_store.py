"""A real S3 server, and the engines that query what was shipped."""

import contextlib
import importlib
import json
import random
import signal
import socket
import subprocess
import threading
import time
from pathlib import Path

import pytest

from fleets import QUIET, WASTEFUL, ended, history, jobs, metrics, obedient, stop_daemon
from harness import PATIENCE_S, PYTHON, ROOT, line_of, report, snapshots, wait_until

pytestmark = pytest.mark.fleet
KEYS = {"AWS_ACCESS_KEY_ID": "tester", "AWS_SECRET_ACCESS_KEY": "made/up+s3cr3t"}
SOON = ("--ship-every", "300ms", "--metrics", "127.0.0.1:0")


def free_ports(count):
    with contextlib.ExitStack() as stack:
        servers = [
            stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)
        ]
        return [server.getsockname()[1] for server in servers]


@pytest.fixture(scope="module")
def s3_port(tmp_path_factory):
    folder = tmp_path_factory.mktemp("seaweedfs")
    credentials = [dict(zip(("accessKey", "secretKey"), KEYS.values(), strict=True))]
    identity = {"name": "tester", "credentials": credentials, "actions": ["Admin", "Read", "Write"]}
    (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
    names = [
        f"{part}.port{end}" for part in ("s3", "master", "volume", "filer") for end in ("", ".grpc")
    ]
    ports = free_ports(len(names))
    command = [
        *("weed", "server", "-s3", "-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-dir=."),
        *("-master.telemetry=false", "-s3.port.iceberg=0", "-s3.config=s3.json"),
        *("-s3.localSocket=s3.sock", "-filer.localSocket=filer.sock"),
        *("-master.volumeSizeLimitMB=16", "-volume.max=100", "-volume.minFreeSpace=0"),
        *(f"-{name}={port}" for name, port in zip(names, ports, strict=True)),
    ]
    with (
        open(folder / "log", "w") as log,
        subprocess.Popen(command, cwd=folder, stderr=log) as weed,
    ):
        yield ports[0]
        weed.kill()


@pytest.fixture
def bucket(s3_port, monkeypatch):
    """Its URL, once the server takes files."""
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    client = importlib.import_module("boto3").client(
        "s3",
        endpoint_url=f"http://127.0.0.1:{s3_port}",
        region_name="us-east-1",
        **{name.lower(): value for name, value in KEYS.items()},
    )
    name = f"bucket-{time.monotonic_ns()}"

    def is_made():
        with contextlib.suppress(importlib.import_module("botocore.exceptions").ConnectionError):
            return client.create_bucket(Bucket=name)

    wait_until(is_made)
    return f"http://127.0.0.1:{s3_port}/{name}"


def clickhouse(url, query):
    keys = ", ".join(f"'{value}'" for value in KEYS.values())
    with importlib.import_module("chdb.session").Session() as session:
        for table in ("digests", "losses"):
            source = f"s3('{url}/{table}/*/*.parquet', {keys}) WHERE day >= today() - 7"
            session.query(f"CREATE OR REPLACE VIEW {table} AS SELECT * FROM {source}")
        session.query((ROOT / "deploy/clickhouse/views.sql").read_text())
        session.query("SET output_format_json_quote_64bit_integers = 0")
        return json.loads(session.query(query, "JSON").bytes())["data"]


def duckdb(folder, query):
    config = {"autoinstall_known_extensions": False}
    with importlib.import_module("duckdb").connect(config=config) as database:
        for table in ("digests", "losses"):
            source = f"'{folder}/{table}/*/*.parquet' WHERE day >= current_date - 7"
            database.sql(f"CREATE VIEW {table} AS FROM {source}")
        database.sql((ROOT / "deploy/duckdb/views.sql").read_text())
        return database.sql(query).to_arrow_table().to_pylist()


def is_shipped():
    with history() as database:
        is_spooled = not database.execute(
            "SELECT 1 FROM days WHERE version != shipped_version"
        ).fetchall()
    return is_spooled and not list(Path("state/history/spool").rglob("*.*"))


def ship_again(start_daemon, *flags):
    with history() as database:
        database.execute("UPDATE days SET shipped_version = 0")
    daemon = start_daemon(*QUIET, *SOON, *flags, env=KEYS)

    wait_until(is_shipped)
    stop_daemon(daemon)


def assert_engines_agree(start_daemon, bucket, ranked):
    """Call it with the daemon stopped."""
    ship_again(start_daemon, "--ship-to", bucket)
    ship_again(start_daemon, "--ship-to", "store")
    for engine, source in ((clickhouse, bucket), (duckdb, "store")):
        rows = engine(source, "SELECT * FROM costliest_jobs")
        for key in ("job", "top_cause", "wall_us"):
            assert [row[key] for row in rows] == [job[key] for job in ranked]
        for key, margin in (("lost_us", 1), ("goodput", 1e-9)):
            assert [row[key] for row in rows] == pytest.approx(
                [job[key] for job in ranked], abs=margin
            )


def plant_ranks():
    """Jobs of many ranks in a stopped daemon's history, where each has another top cause."""
    now = int(time.time() - 600) // 60 * 60 * 10**6
    chance = random.Random(1)
    plans = {
        "straggler": lambda rank: {"input": 30} if rank == 2 else {"peer_wait": 30},
        "slow-rank": lambda rank: {"transfer": 1 if rank == 1 else 20, "gc": 2},
        "network": lambda rank: {"transfer": 12 + rank, "python": 3},
        "everywhere": lambda _: {"gc": 8, "input": 3, "peer_wait": 1},
    }
    with history() as database:
        for job, (name, plan) in enumerate(plans.items(), 1):
            database.execute("INSERT INTO jobs VALUES(?, 7, ?, '', 'u', 'c', ?)", (job, name, now))
            for rank in range(4):
                for minute in (0, 1, 3):
                    late = chance.randrange(10**6) if minute == 0 else 0
                    key = (now + minute * 60 * 10**6 + late, job, rank)
                    lost = {cause: seconds * 10**6 for cause, seconds in plan(rank).items()}
                    wall, total = 60 * 10**6 - late, sum(lost.values())
                    waits = (lost.get("peer_wait", 0), lost.get("transfer", 0))
                    digest = (*key, rank, wall, 10, wall - total, total, *waits)
                    database.execute(
                        "INSERT INTO digests VALUES(?, ?, ?, ?, ?, ?, ?, ?, ?, ?)", digest
                    )
                    database.executemany(
                        "INSERT INTO losses VALUES(?, ?, ?, ?, ?, ?, 'a.py', 1, 'f', ?)",
                        [(*key, n, rank, *each) for n, each in enumerate(lost.items())],
                    )
                    for table in ("digests", "losses"):
                        day = (key[0] // 86_400_000_000, table)
                        database.execute("INSERT OR IGNORE INTO days VALUES(?, ?, 't', 1, 0)", day)


def test_the_engines_rank_jobs_of_many_ranks_as_tracectl_does(start_daemon, bucket):
    daemon = start_daemon(*QUIET)
    plant_ranks()
    ranked = report("jobs")["jobs"]
    stop_daemon(daemon)

    assert [(job["job"], job["top_cause"], job["lagging_ranks"]) for job in ranked] == [
        ("straggler", "input", [2]),
        ("slow-rank", "peer_wait", [1]),
        ("network", "transfer", [0]),
        ("everywhere", "gc", []),
    ]
    assert_engines_agree(start_daemon, bucket, ranked)
    for view, key, top in (("causes", "cause", "transfer"), ("lines", "file", "a.py")):
        query = f"SELECT * FROM costliest_{view}"
        ours, theirs = clickhouse(bucket, query), duckdb("store", query)
        assert ours == [pytest.approx(row) for row in theirs]
        assert ours[0][key] == top


def test_the_engines_find_the_host_that_lags_across_jobs(start_daemon, bucket):
    stop_daemon(start_daemon(*QUIET))
    plant_ranks()
    with history() as database:
        for table in ("digests", "losses"):
            database.execute(f"CREATE TABLE all_{table} AS SELECT * FROM {table}")
    # Each host in turn ships its part. The slow one has the rank at fault in two jobs.
    for host, comparison in (("slow", "IN"), ("fast", "NOT IN")):
        with history() as database:
            for table in ("digests", "losses"):
                database.execute(f"DELETE FROM {table}")
                database.execute(
                    f"INSERT INTO {table} SELECT * FROM all_{table} "
                    f"WHERE (job, rank) {comparison} (VALUES (1, 2), (2, 1), (4, 0))"
                )
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("TRACERD_HOST_NAME", host)
            for destination in (bucket, "store"):
                ship_again(start_daemon, "--ship-to", destination)
    ours, theirs = (
        engine(at, "SELECT * FROM lagging_hosts")
        for engine, at in ((clickhouse, bucket), (duckdb, "store"))
    )

    assert [(row["host"], row["jobs_lagged"], row["jobs"]) for row in ours] == [("slow", 2, 3)]
    assert ours == [pytest.approx(row) for row in theirs]


class Gate:
    """Passes connections on to the store while `mode` is "open". If it is "closed" they are
    dropped, and if it is "deaf" the client never hears that its upload has arrived."""

    def __init__(self, port):
        self.port, self.mode, self.has_swallowed = port, "closed", threading.Event()
        self.listener = socket.create_server(("127.0.0.1", 0))
        threading.Thread(target=self.accept, daemon=True).start()

    def accept(self):
        with contextlib.suppress(OSError):
            while client := self.listener.accept()[0]:
                if self.mode == "closed":
                    client.close()
                    continue
                store = socket.create_connection(("127.0.0.1", self.port))
                for ends in ((client, store), (store, client)):
                    threading.Thread(target=self.copy, args=ends, daemon=True).start()

    def copy(self, source, sink):
        with source, contextlib.suppress(OSError):
            while data := source.recv(65536):
                if self.mode == "deaf" and b"HTTP/1.1 200" in data:
                    self.has_swallowed.set()
                else:
                    sink.sendall(data)
            sink.shutdown(socket.SHUT_WR)


def test_an_outage_and_a_kill_during_an_upload_lose_nothing_and_count_nothing_twice(
    start_daemon, spawn, s3_port, bucket
):
    gate = Gate(s3_port)
    with gate.listener:
        url = bucket.replace(f":{s3_port}/", f":{gate.listener.getsockname()[1]}/")
        flags = (*QUIET, *SOON, "--ship-to", f"{url}/a/b")
        daemon = start_daemon(*flags, env=KEYS)
        for name, steps in (("first", 5), ("second", 7)):
            process = obedient(spawn, name)
            process.ask(f"steps {steps} 0.05")
            process.kill()
            ended(name)
        wait_until(lambda: metrics(daemon)["tracerd_ship_failures_total"] > 2)
        wait_until(lambda: sum(job["incidents"] for job in jobs().values()) == 2)
        gate.mode = "deaf"
        assert gate.has_swallowed.wait(PATIENCE_S)
        daemon.kill()
        daemon.wait()
        gate.mode = "open"
        daemon = start_daemon(*flags, env=KEYS)
        traces = {each["bytes"] for each in snapshots()}
        wait_until(is_shipped)
        stop_daemon(daemon)

    keys = ", ".join(f"'{value}'" for value in KEYS.values())
    query = "SELECT job, sum(steps) AS steps FROM digests GROUP BY job ORDER BY job"
    assert clickhouse(f"{bucket}/a/b", query) == [
        {"job": "first", "steps": 5},
        {"job": "second", "steps": 7},
    ]
    query = f"SELECT length(raw_blob) AS n FROM s3('{bucket}/a/b/traces/*/*', {keys}, 'RawBLOB')"
    assert {row["n"] for row in clickhouse(f"{bucket}/a/b", query)} == traces


def test_the_store_refuses_a_wrong_secret(start_daemon, spawn, bucket):
    env = KEYS | {"AWS_SECRET_ACCESS_KEY": "wrong"}
    daemon = start_daemon(*QUIET, *SOON, "--ship-to", bucket, env=env)
    process = obedient(spawn, "job")
    process.ask("steps 1 0")
    process.finish()

    wait_until(lambda: "403 SignatureDoesNotMatch" in daemon.log.read_text())


@pytest.mark.timed
def test_twenty_wasteful_jobs_are_ranked_with_their_causes(start_daemon, spawn, bucket):
    kinds = {
        "input": ("input", "sleep"),
        "gc": ("gc", "collect"),
        "sleep": ("python", "sleep"),
        "compute": ("python", "compute"),
    }
    daemon, truth = start_daemon(*QUIET), {}
    signal.alarm(10 * PATIENCE_S)
    for number in random.Random(1).sample(range(20), 20):
        # Spans give a cause's time exactly. Samples at 10 Hz need seconds to tell 25% apart.
        # Only a sample names a fetch's line, and a job of one second may have none there.
        kind = "gc" if number < 4 else list(kinds)[number % 2 + (2 if number >= 12 else 0)]
        name, wasted_s = f"{kind}-{number}", 0.3 * 1.25**number
        share = 0.3 + 0.025 * number
        env = {"TRACERD": "1", "TRACERD_JOB": name}
        output = spawn(PYTHON, WASTEFUL, kind, share, wasted_s / share, env=env).finish()[0]
        truth[name] = json.loads(output)["wasted_us"]
        if len(truth) in (10, 20):
            stop_daemon(daemon)
            daemon = start_daemon(*QUIET)
    ranked = report("jobs")["jobs"]
    stop_daemon(daemon)
    print({job["job"]: round(job["lost_us"] / truth[job["job"]], 2) for job in ranked})

    assert [job["job"] for job in ranked] == sorted(truth, key=truth.get, reverse=True)
    for job in ranked:
        cause, marker = kinds[job["job"].partition("-")[0]]
        line = f"{job['top_line']['file']}:{job['top_line']['line']}"
        assert (job["top_cause"], line) == (cause, line_of(WASTEFUL, marker))
        assert job["lost_us"] == pytest.approx(truth[job["job"]], rel=0.2)
    assert_engines_agree(start_daemon, bucket, ranked)
