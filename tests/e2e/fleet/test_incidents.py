"""Being told: the webhook, the stream of incidents, and the metrics."""

import itertools
import json
import re
import subprocess
import threading
import time

import pytest
from tracerd.client import Client, Error, Selector

from cluster import make_certificates, shell
from fleets import OBEDIENT, QUIET, Receiver, jobs, metrics, obedient, stop_daemon
from harness import BUILD, ROOT, fetch, line_of, report, snapshots, tracectl, wait_until

METRICS = ("--metrics", "127.0.0.1:0")


def die(spawn, name):
    process = obedient(spawn, name)
    process.ask("steps 3 0")
    process.kill()
    return process


def hang(process):
    process.ask("steps 20 0")
    print("hang", file=process.stdin, flush=True)


def test_a_hang_is_told_with_the_headline_of_its_snapshot(start_daemon, spawn):
    with Receiver() as receiver, Client() as client:
        start_daemon(*QUIET, "--hang-after", "2s", "--webhook", f"{receiver.url}/hook")
        stream = client.incidents()
        hang(obedient(spawn, "<!channel> & co"))
        posted, streamed = receiver.next_json(), next(stream)
    (snapshot,) = snapshots("hang")
    (found,) = jobs("--job", "<!channel> & co").values()

    assert posted["headline"] == report("explain", fetch(snapshot))["findings"][0]["text"]
    assert line_of(OBEDIENT, "hang").rpartition("/")[2] in posted["headline"]
    assert (posted["trigger"], posted["snapshot"]) == ("hang", snapshot["id"])
    assert "&lt;!channel&gt; &amp; co" in posted.pop("text")
    assert posted == vars(streamed)
    assert found["incidents"] == 1
    assert found["last_incidents"][0]["headline"] == posted["headline"]


@pytest.mark.timed
def test_a_hang_is_told_within_five_seconds_of_its_limit(start_daemon, spawn):
    with Receiver() as receiver:
        start_daemon(*QUIET, "--hang-after", "3s", "--webhook", receiver.url)
        hang(obedient(spawn, "late"))
        began = time.monotonic()
        receiver.next_json()
        assert 3 - 0.2 < time.monotonic() - began < 3 + 5


def test_the_stream_goes_on_across_a_restart_and_can_be_narrowed(start_daemon, spawn):
    daemon = start_daemon(*QUIET)
    with Client(timeout_s=60) as client:
        stream, narrow = client.incidents(), client.incidents(Selector(job="second"))
        die(spawn, "first")
        first = next(stream)
        stop_daemon(daemon)
        start_daemon(*QUIET)
        die(spawn, "second")
        second = next(stream)

        assert [(each.job, each.trigger) for each in (first, second)] == [
            ("first", "death"),
            ("second", "death"),
        ]
        assert next(narrow) == second
        assert list(itertools.islice(client.incidents(after_id=0), 2)) == [first, second]
        with pytest.raises(Error, match="by job and by user"):
            client.incidents(Selector(pids=[1]))


def test_an_incident_is_told_though_no_snapshot_can_be_saved(start_daemon, spawn):
    with Receiver() as receiver:
        start_daemon(*QUIET, "--min-free", "100TB", "--hang-after", "1s", "--webhook", receiver.url)
        hang(obedient(spawn, "full"))
        posted = receiver.next_json()

    assert (posted["snapshot"], posted["headline"]) == (None, posted["reason"])


def test_a_failing_receiver_is_tried_again_and_its_url_stays_secret(start_daemon, spawn):
    answers = iter([503, 429, 200, 404])
    with Receiver(lambda: next(answers)) as receiver:
        daemon = start_daemon(*QUIET, *METRICS, "--webhook", f"{receiver.url}/s3cr3t")
        die(spawn, "first")
        tries = [receiver.next_json() for _ in range(3)]
        die(spawn, "second")
        assert receiver.next_json()["job"] == "second"
        wait_until(lambda: metrics(daemon)["tracerd_webhook_drops_total"] == 1)

    assert tries == [tries[0]] * 3
    assert "answers 404" in (status := tracectl("status").stderr)
    assert "s3cr3t" not in status + daemon.log.read_text()


def test_a_receiver_must_have_a_certificate_that_is_trusted(start_daemon, spawn):
    ca = make_certificates("--host", "127.0.0.1")
    with Receiver(tls=ca / "127.0.0.1") as receiver:
        daemon = start_daemon(*QUIET, "--webhook", receiver.url)
        die(spawn, "unheard")
        wait_until(lambda: "certificate" in daemon.log.read_text())
        stop_daemon(daemon)
        start_daemon(*QUIET, "--webhook", receiver.url, "--ca-file", ca / "ca.crt")
        die(spawn, "heard")

        assert receiver.next_json()["job"] == "heard"


def test_a_silent_receiver_holds_nothing_up(start_daemon, spawn):
    release = threading.Event()
    with Receiver(lambda: release.wait() and 200) as receiver, Client() as client:
        daemon = start_daemon(*QUIET, "--webhook", receiver.url)
        stream = client.incidents()
        die(spawn, "first")
        receiver.next_json()
        die(spawn, "second")

        assert [next(stream).job, next(stream).job] == ["first", "second"]
        assert len(snapshots("death")) == 2
        stop_daemon(daemon)
        release.set()


def test_metrics_tell_a_hung_job_from_an_idle_one(start_daemon, spawn):
    daemon = start_daemon(*QUIET, *METRICS, "--hang-after", "2s")
    trainer, server = obedient(spawn, "train"), obedient(spawn, "serve")
    trainer.ask("steps 20 0")
    server.ask("requests 3 0")

    def states():
        now = metrics(daemon)
        names = ("tracerd_job_hung", "tracerd_job_idle")
        return {job: tuple(now.get((name, job)) for name in names) for job in ("train", "serve")}

    wait_until(lambda: states() == {"train": (1, 0), "serve": (0, 1)})
    wait_until(lambda: trainer.ask("steps 1 0") and states()["train"] == (0, 0))
    print("requests 1 1000", file=server.stdin, flush=True)
    wait_until(lambda: states()["serve"] == (1, 0))


@pytest.mark.native
def test_a_jobs_steps_never_fall_when_a_rank_begins_again(start_daemon, serve):
    daemon = start_daemon(*METRICS)
    stays, leaves = (serve(TRACERD_JOB="j", RANK=rank) for rank in "01")

    def steps_after(*processes, count):
        for process in processes:
            process.ask(f"steps step {count}")
        return metrics(daemon)["tracerd_job_steps_total", "j"]

    assert steps_after(stays, leaves, count=100) == 100
    leaves.finish()
    again = serve(TRACERD_JOB="j", RANK="1")
    assert steps_after(again, count=5) == 100
    assert steps_after(stays, again, count=10) == 110


def test_the_alerts_and_the_dashboard_use_only_metrics_that_there_are(start_daemon, spawn):
    daemon = start_daemon(*QUIET, *METRICS)
    obedient(spawn, "train").ask("steps 3 0")
    obedient(spawn, "serve").ask("requests 3 0")
    dashboard = json.loads((ROOT / "deploy/grafana/tracerd.json").read_text())
    text = (ROOT / "deploy/prometheus/alerts.yml").read_text() + json.dumps(dashboard)
    used = set(re.findall(r"\b(?:tracerd|process)_\w+", text))

    assert len(used) > 10
    wait_until(lambda: used <= {n if isinstance(n, str) else n[0] for n in metrics(daemon)})


@pytest.mark.fleet
def test_promtool_accepts_the_alerts_and_the_dashboards_queries(tmp_path):
    panels = json.loads((ROOT / "deploy/grafana/tracerd.json").read_text())["panels"]
    queries = [target["expr"] for panel in panels for target in panel["targets"]]
    rules = [{"record": f"panel{n}", "expr": query} for n, query in enumerate(queries)]
    (tmp_path / "panels.yml").write_text(json.dumps({"groups": [{"name": "g", "rules": rules}]}))

    shell("promtool", "test", "rules", ROOT / "tests/e2e/fleet/alerts_test.yml")
    assert f"{len(queries)} rules found" in shell("promtool", "check", "rules", "panels.yml")


@pytest.mark.native
@pytest.mark.parametrize(
    ("flags", "advice"),
    [
        (["--webhook", "http://127.0.0.1/s3cr3t"], "Turn flight-recorder on"),
        ([*QUIET, "--webhook", "file:///s3cr3t"], "Write it like https://"),
        ([*QUIET, "--ship-to", "s3://bucket"], "https://BUCKET"),
        ([*QUIET, "--ship-to", "http://me:s3cr3t@127.0.0.1/b"], "ship-credentials"),
        ([*QUIET, "--ship-to", "http://127.0.0.1/b"], "AWS_ACCESS_KEY_ID"),
    ],
)
def test_a_bad_setting_is_refused_at_the_start(monkeypatch, flags, advice):
    monkeypatch.delenv("AWS_ACCESS_KEY_ID", raising=False)
    command = [BUILD / "bin/tracerd", "--state-dir", "state", *flags]
    result = subprocess.run(command, capture_output=True, text=True, timeout=60, check=False)

    assert result.returncode > 0
    assert advice in result.stderr
    assert "s3cr3t" not in result.stderr


def test_explain_keeps_the_jobs_in_a_directory_apart(start_daemon, spawn):
    start_daemon(*QUIET, "--snapshot-dir", "saved")
    pids = {die(spawn, name).pid: name for name in ("one", "two", None, None)}
    wait_until(lambda: len(snapshots("death")) == 4)
    parts = report("explain", "saved")["jobs"]

    assert {part["findings"][0]["pid"]: part["job"] for part in parts} == pids
    for part in parts:
        assert part["findings"] == report("explain", *part["files"])["findings"]
    assert "== job two: saved/two-death-" in tracectl("explain", "saved").stdout
    assert "jobs" not in report("explain", "saved", "--pid", min(pids))
