"""Shipping to a directory, and to a store that misbehaves."""

import shutil
import stat
from pathlib import Path

import pyarrow.parquet
import pytest

from fleets import QUIET, Receiver, ended, history, metrics, move_back, obedient, stop_daemon
from harness import info, report, snapshots, tracectl, wait_until

SOON = ("--ship-every", "200ms", "--metrics", "127.0.0.1:0")


def shipped(table):
    files = sorted(Path("store", table).glob("day=*/*.parquet"))
    return [row for file in files for row in pyarrow.parquet.ParquetFile(file).read().to_pylist()]


def run_job(spawn, name, steps=3, dies=False):
    process = obedient(spawn, name)
    process.ask(f"steps {steps} 0.05")
    process.kill() if dies else process.finish()
    return ended(name)


def test_a_directory_gets_each_table_and_the_incidents_traces(start_daemon, spawn):
    Path("store").mkdir()
    Path("store").chmod(0o750)
    daemon = start_daemon(*QUIET, "--ship-to", "store", env={"TRACERD_HOST_NAME": "../node 7"})
    found = run_job(spawn, "naïve/../job", steps=20, dies=True)
    (trace,) = wait_until(lambda: list(Path("store/traces").glob("day=*/*.trd")))
    (snapshot,) = snapshots()
    stop_daemon(daemon)
    digests, (incident,), (end,) = map(shipped, ("digests", "incidents", "ends"))

    assert {(row["job"], row["host"], row["rank"]) for row in digests} == {
        ("naïve/../job", "../node 7", -1)
    }
    assert round(digests[0]["time"].timestamp() * 1e6) == found["start_us"]
    for column in ("steps", "wall_us"):
        assert sum(row[column] for row in digests) == found[column]
    for rows in (digests, shipped("losses")):
        assert sum(row["lost_us"] for row in rows) == found["ranks"][0]["lost_us"] > 0
    assert (incident["trigger"], incident["snapshot"]) == ("death", snapshot["id"])
    assert end["ending"].endswith("by SIGKILL")
    assert trace.name.endswith(f"-{snapshot['id']}.trd")
    assert info(trace)["events"] == snapshot["events"]
    assert [stat.S_IMODE(each.stat().st_mode) for each in (trace, trace.parent)] == [0o640, 0o750]


def test_a_day_stays_one_file_and_a_new_history_overwrites_none(start_daemon, spawn):
    def steps():
        return sum(row["steps"] for row in shipped("digests"))

    daemon = start_daemon(*QUIET, *SOON, "--ship-to", "store")
    for count in (1, 2):
        run_job(spawn, f"job{count}")
        wait_until(lambda count=count: steps() == 3 * count)
    stop_daemon(daemon)
    assert all(len(list(day.iterdir())) == 1 for day in Path("store/digests").iterdir())
    shutil.rmtree("state")
    daemon = start_daemon(*QUIET, *SOON, "--ship-to", "store")
    run_job(spawn, "job3")
    stop_daemon(daemon)

    assert steps() == 9


def test_a_large_day_is_written_whole(start_daemon, spawn):
    daemon = start_daemon(*QUIET)
    run_job(spawn, "big")
    stop_daemon(daemon)
    with history() as database:
        row = database.execute("SELECT * FROM digests").fetchone()
        database.execute("DELETE FROM digests")
        database.executemany(
            "INSERT INTO digests VALUES(?, ?, ?, ?, 0, 0, 0, 0, 0, 0)",
            ((*row[:2], n, n) for n in range(150_000)),
        )
    stop_daemon(start_daemon(*QUIET, "--ship-to", "store"))

    assert [row["rank"] for row in shipped("digests")] == list(range(150_000))


def test_a_full_spool_is_reported_and_loses_nothing(start_daemon, spawn):
    daemon = start_daemon(*QUIET, *SOON, "--ship-to", "mount/store", "--ship-spool", "1")
    for name in "abc":
        run_job(spawn, name, dies=True)
    wait_until(lambda: len(snapshots()) == 3 and metrics(daemon)["tracerd_spool_full"] == 1)
    warnings = tracectl("status").stderr
    assert "the spool is full" in warnings
    assert "cannot ship to" in warnings
    assert "the spool is full" in daemon.log.read_text()
    assert len([each for each in Path("state/history/spool").rglob("*") if each.is_file()]) == 1

    Path("store").mkdir()
    Path("mount").symlink_to(".")
    wait_until(lambda: len(shipped("incidents")) == len(shipped("ends")) == 3)
    wait_until(lambda: not report("status")["warnings"])
    assert sum(row["steps"] for row in shipped("digests")) == 9
    assert len(list(Path("store/traces").glob("*/*.trd"))) == 3


def test_a_day_that_expires_unshipped_is_reported(start_daemon, spawn):
    daemon = start_daemon(*QUIET)
    run_job(spawn, "old")
    stop_daemon(daemon)
    move_back(40)
    daemon = start_daemon(*QUIET, "--ship-to", "mount/store", "--ship-spool", "1")

    wait_until(lambda: "that had not been shipped" in daemon.log.read_text())


CREDENTIALS = "[default]\naws_access_key_id = me\naws_secret_access_key = s3cr3t\n"


@pytest.mark.parametrize(
    "text",
    [
        CREDENTIALS.replace("\n", "\r\n"),
        "\ufeff" + CREDENTIALS.rstrip(),
        "# ours\n[other]\naws_access_key_id=wrong\n\n" + CREDENTIALS.replace(" = ", "=") + "[x]\n",
        "AWS_ACCESS_KEY_ID=me\nAWS_SECRET_ACCESS_KEY=s3cr3t\n",
    ],
    ids=["crlf", "bom", "profiles", "variables"],
)
def test_a_refusal_is_reported_without_the_secret(start_daemon, spawn, text):
    Path("credentials").write_bytes(text.encode())
    with Receiver(lambda: 403) as store:
        flags = ("--ship-to", f"{store.url}/bucket/", "--ship-credentials", "credentials")
        daemon = start_daemon(*QUIET, *SOON, *flags)
        run_job(spawn, "job", dies=True)
        wait_until(lambda: "answers 403" in daemon.log.read_text() and snapshots())
        stop_daemon(daemon)

    assert store.requests.get()[0].startswith("/bucket/")
    assert all("Credential=me/" in each["Authorization"] for each in store.headers)
    assert "s3cr3t" not in daemon.log.read_text() + "".join(map(str, store.headers))
    assert not any(b"s3cr3t" in each.read_bytes() for each in Path("state").rglob("*.*"))
