"""How long the shipped views take on a day of 10,000 ranks, beside a scan of the same columns."""

import importlib
import json
import subprocess
import tempfile
import time
from pathlib import Path

import rig

PARTS = ("fleet-day",)
HOSTS, SLOW_HOST, ROWS = 1250, 777, 14_400_000
VIEWS = Path(__file__).parents[2] / "deploy/clickhouse/views.sql"
QUERIES = {
    "scan": "SELECT count(), sum(cityHash64(user, job, run, host, rank, wall_us, wait_us, "
    "transfer_us)) FROM digests",
    "lagging_hosts": "SELECT host, jobs_lagged FROM lagging_hosts",
    "costliest_jobs": "SELECT top_cause FROM costliest_jobs LIMIT 4",
}


def measure(parts, scale):
    if "fleet-day" not in parts:
        return
    print(f"ClickHouse on a shipped day of {8 * HOSTS:,} ranks, with two threads")
    with (
        tempfile.TemporaryDirectory(prefix="tracerd-bench-") as name,
        importlib.import_module("chdb.session").Session() as session,
    ):
        subprocess.run(
            [rig.BUILD / "tests/fleet_day", name, str(HOSTS), str(SLOW_HOST)], check=True
        )
        size = sum(file.stat().st_size for file in Path(name).rglob("*.parquet"))
        session.query("SET max_threads = 2, output_format_json_quote_64bit_integers = 0")
        for table in ("digests", "losses"):
            session.query(
                f"CREATE VIEW {table} AS SELECT * FROM file('{name}/{table}/*/*.parquet')"
            )
        session.query(VIEWS.read_text())
        answers, seconds = {}, {label: [] for label in QUERIES}
        for _ in range(scale(3)):
            for label, query in QUERIES.items():
                began = time.perf_counter()
                answers[label] = json.loads(session.query(query, "JSONCompact").bytes())["data"]
                seconds[label].append(time.perf_counter() - began)
    assert answers["scan"][0][0] == ROWS
    assert answers["lagging_hosts"] == [[f"node{SLOW_HOST}", 4]]
    assert answers["costliest_jobs"] == [["peer_wait"]] * 4
    scan = min(seconds.pop("scan"))
    rig.show("shipped, for a rank and minute", f"{size / ROWS:.0f} bytes", "")
    for label, times in seconds.items():
        verdict = rig.at_most(min(times), 10, " s") if label == "lagging_hosts" else ""
        rig.show(label, f"{min(times):.1f} s, {min(times) / scan:.1f}x a scan", verdict)
