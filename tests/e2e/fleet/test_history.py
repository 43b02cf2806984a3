"""The history of jobs, and `tracectl jobs`."""

import json
import os
import pwd
import shutil
import time
from pathlib import Path

import pytest
from tracerd.client import Client, Selector

from cluster import make_certificates, port_of
from fleets import (
    OBEDIENT,
    QUIET,
    WASTEFUL,
    ended,
    history,
    jobs,
    metrics,
    move_back,
    obedient,
    stop_daemon,
)
from harness import PYTHON, job, line_of, report, tracectl, wait_until
from standin_job import on_standin


def place(line):
    return f"{line['file']}:{line['line']}"


def finished(spawn, name, order="steps 3 0"):
    process = obedient(spawn, name)
    process.ask(order)
    process.finish()
    return ended(name)


def lost_to(found, cause):
    """On a busy machine, waits for a core come on top."""
    return sum(rank["causes_us"].get(cause, 0) for rank in found["ranks"])


def test_a_job_is_known_while_it_runs_and_after_a_restart(start_daemon, spawn):
    daemon = start_daemon(*QUIET)
    name = "it's <b>\x1b[31m; DROP TABLE jobs"
    before = time.time() * 1e6
    process = obedient(spawn, name)
    took = int(process.ask("steps 20 0.1"))
    running = wait_until(lambda: (found := jobs().get(name)) and found["steps"] == 20 and found)
    process.finish()
    over = ended(name)
    stop_daemon(daemon)
    start_daemon(*QUIET)

    assert (running["end_us"], running["ending"]) == (None, None)
    assert jobs() == {name: over}
    assert (over["steps"], over["incidents"]) == (20, 0)
    assert over["user"] == pwd.getpwuid(os.geteuid()).pw_name
    assert over["ending"] == f"process {process.pid} ended with exit code 0"
    assert before < over["start_us"] < over["end_us"] < time.time() * 1e6
    assert over["wall_us"] == over["end_us"] - over["start_us"]
    assert 1e6 < over["lost_us"] <= over["wall_us"] > took
    assert line_of(OBEDIENT, "pause") in map(place, over["lines"])
    assert "\x1b" not in tracectl("jobs").stdout + tracectl("jobs", "--job", name).stdout
    with Client() as client:
        (same,) = client.jobs(Selector(job=name))
    assert (same.lost_us, sum(each.totals.steps for each in same.course)) == (over["lost_us"], 20)


def test_a_job_without_an_id_goes_on_under_its_name_after_a_restart(start_daemon, spawn):
    daemon = start_daemon(*QUIET)
    process = obedient(spawn)
    process.ask("steps 7 0")
    stop_daemon(daemon)
    start_daemon(*QUIET)
    process.ask("recorded")
    wait_until(lambda: process.ask("steps 1 0") and jobs()[f"pid {process.pid}"]["steps"] > 8)

    (found,) = report("jobs")["jobs"]
    assert found["end_us"] is None


def test_what_never_takes_a_step_is_no_job(start_daemon, spawn):
    start_daemon(*QUIET)
    obedient(spawn, "shell").finish()
    finished(spawn, "team/training")

    assert list(jobs()) == list(jobs("--job", "training")) == ["team/training"]


def test_a_server_loses_what_holds_its_requests_up_and_not_its_idle_time(start_daemon, spawn):
    start_daemon(*QUIET)
    process = obedient(spawn, "server")
    took = int(process.ask("requests 5 0.3"))
    wait_until(lambda: (found := jobs().get("server")) and found["wall_us"] > 2 * took)
    process.finish()
    found = ended("server")

    assert (found["steps"], place(found["top_line"])) == (5, line_of(OBEDIENT, "handler"))
    assert took / 2 < found["lost_us"] <= took


@pytest.mark.parametrize(
    ("kind", "cause", "marker"), [("input", "input", "sleep"), ("gc", "gc", "collect")]
)
def test_a_cause_that_has_spans_gets_its_line_and_is_counted_once(
    start_daemon, spawn, kind, cause, marker
):
    start_daemon(*QUIET)
    process = spawn(PYTHON, WASTEFUL, kind, 0.6, 3, env={"TRACERD": "1", "TRACERD_JOB": kind})
    truth = json.loads(process.finish()[0])
    found = ended(kind)
    top = next(line for line in found["lines"] if line["cause"] == cause)

    assert (found["steps"], place(top)) == (truth["steps"], line_of(WASTEFUL, marker))
    assert 0 < lost_to(found, cause) < 1.2 * truth["wasted_us"]
    assert lost_to(found, "python") < truth["wasted_us"] / 4


@pytest.mark.timed
def test_fetches_far_shorter_than_the_time_between_samples_get_their_line(start_daemon, spawn):
    start_daemon(*QUIET)
    spawn(PYTHON, WASTEFUL, "input", 0.08, 25, env={"TRACERD": "1", "TRACERD_JOB": "job"}).finish()
    found = ended("job")

    assert (found["top_cause"], place(found["top_line"])) == ("input", line_of(WASTEFUL, "sleep"))


def test_with_kernels_recorded_the_work_is_the_time_in_which_the_gpu_works(start_daemon, spawn):
    start_daemon(*QUIET, "--flight-record", "samples,kernels")
    command = on_standin("""
        tracerd._agent.add_gpu_source()
        while not tracerd._agent.active():
            time.sleep(0.01)
        for _ in range(41):
            launch("work", 30_000)
            time.sleep(0.1)  # idle
            tracerd.step()
    """)
    spawn(*command, env={"TRACERD_JOB": "gpu"}).finish()
    found = ended("gpu")

    assert found["goodput"] * found["wall_us"] == pytest.approx(40 * 30_000, rel=0.1)
    assert place(found["lines"][0]) == line_of(command[1], "idle")


@pytest.mark.slow
def test_two_hosts_make_one_job_whose_slow_rank_and_host_are_named(start_daemon, spawn, tmp_path):
    make_certificates("--client", "boss")
    ca = make_certificates("--host", "127.0.0.1")
    tls = ("--listen", "127.0.0.1:0", "--tls-dir", ca / "127.0.0.1", "--tls-operators", "boss")
    hosts, ranks = [], []
    for rank in (0, 1):
        env = {"TRACERD_RUNTIME_DIR": f"{os.environ['TRACERD_RUNTIME_DIR']}/{rank}"}
        daemon = start_daemon(*QUIET, *tls, state=tmp_path / f"state-{rank}", env=env)
        hosts.append(f"127.0.0.1:{port_of(daemon)}")
        env |= {"TRACERD": "1", "TRACERD_JOB": "pair", "RANK": str(rank), "WORLD_SIZE": "2"}
        ranks.append(
            spawn(PYTHON, WASTEFUL, "input", 0.8, 4, env=env | {"GLOO_SOCKET_IFNAME": "lo"})
        )
    steps = [json.loads(rank.finish()[0])["steps"] for rank in ranks]
    flags = ("--host", ",".join(hosts), "--tls-dir", ca / "boss", "--job", "pair")
    found = wait_until(lambda: (pair := jobs(*flags)["pair"])["end_us"] and pair)

    assert [found["steps"]] * 2 == steps
    assert (found["lagging_ranks"], found["lagging_hosts"]) == ([1], hosts[1:])
    assert lost_to(found, "input") > 0
    assert found["top_cause"] in ("input", "core_wait")
    assert found["wall_us"] == found["end_us"] - found["start_us"]
    assert "LAGGING HOST" in tracectl("jobs", *flags).stdout


@pytest.mark.slow
def test_a_hang_is_lost_time_though_it_is_inside_an_op(start_daemon, spawn):
    start_daemon(*QUIET)
    source = """
        import torch.distributed as dist
        meeting = f"file://{os.getcwd()}/meeting?rank={os.environ['RANK']}&world_size=2"
        dist.init_process_group("gloo", init_method=meeting)
        for _ in range(5):
            dist.all_reduce(torch.ones(1))
            tracerd.step()
        sys.stdin.read() if dist.get_rank() == 1 else dist.all_reduce(torch.ones(1))
    """
    command = job(source, preamble="import os, sys, torch, tracerd\n")
    env = {"TRACERD_JOB": "stuck", "WORLD_SIZE": "2", "GLOO_SOCKET_IFNAME": "lo"}
    for rank in "01":
        spawn(*command, env=env | {"RANK": rank})

    def waited():
        found = jobs().get("stuck")
        return found and found["ranks"][0]["causes_us"].get("peer_wait", 0) > 10e6

    wait_until(waited)


def test_old_days_are_forgotten_and_since_looks_back_so_far(start_daemon, spawn):
    for name, days in (("ancient", 30), ("old", 10), ("new", 0)):
        daemon = start_daemon(*QUIET, "--history-for", "0")
        finished(spawn, name)
        stop_daemon(daemon)
        move_back(days)
    daemon = start_daemon(*QUIET)

    assert set(jobs()) == {"new"}
    assert set(jobs("--since", "100d")) == {"old", "new"}
    assert set(jobs("--job", "old")) == {"old"}
    stop_daemon(daemon)
    daemon = start_daemon(*QUIET, "--history-size", "1KiB")
    assert set(jobs("--since", "100d")) == {"new"}
    assert "Raise history-size" in tracectl("status").stderr


def test_a_minute_of_many_long_lines_takes_under_five_kilobytes(start_daemon, spawn):
    start_daemon(*QUIET)
    source = """
        for number in range(12):
            name = f"{'f' * 300}{number}"
            exec(compile(f"def {name}(): time.sleep(0.3)", f"/{'d' * 2000}/{number}.py", "exec"))
            tracerd.step()
            globals()[name]()
        tracerd.step()
    """
    spawn(*job(source, "import time, tracerd\n"), env={"TRACERD_JOB": "wide"}).finish()
    ended("wide")
    with history() as database:
        # Copies of the job's minutes show what each takes in the file.
        pages = "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size"
        (before,), (lines,) = (
            database.execute(query).fetchone()
            for query in (pages, "SELECT count(*) FROM losses WHERE file != ''")
        )
        for table in ("digests", "losses"):
            rows = database.execute(f"SELECT * FROM {table}").fetchall()
            insert = f"INSERT INTO {table} VALUES({', '.join('?' * len(rows[0]))})"
            database.executemany(
                insert, [(row[0] + n * 10**9, *row[1:]) for n in range(1, 201) for row in rows]
            )
        (after,), (minutes,) = (
            database.execute(query).fetchone() for query in (pages, "SELECT count(*) FROM digests")
        )

    assert lines >= 8
    assert (after - before) / minutes < 5000


@pytest.mark.native
def test_errors_name_the_cause_and_the_next_step(start_daemon):
    daemon = start_daemon()
    assert "--flight-recorder" in tracectl("jobs", status=1).stderr
    stop_daemon(daemon)
    start_daemon(*QUIET)

    assert report("jobs") == {"jobs": [], "missing_hosts": []}
    assert "no job" in tracectl("jobs", "--job", "8812", status=1).stderr
    assert "--since" in tracectl("jobs", "--since", "last week", status=2).stderr


@pytest.mark.native
@pytest.mark.parametrize("fault", ["newer", "damaged", "taken"])
def test_a_history_that_cannot_be_used_is_left_alone_and_recording_goes_on(
    start_daemon, serve, fault
):
    elsewhere = {"TRACERD_RUNTIME_DIR": os.environ["TRACERD_RUNTIME_DIR"] + "/first"}
    first, file = start_daemon(*QUIET, env=elsewhere), Path("state/history/history.db")
    if fault != "taken":
        stop_daemon(first)
        with history() as database:
            database.execute("PRAGMA user_version = 2")
    if fault == "damaged":
        file.write_bytes(b"not a database" * 100)
    shutil.copy(file, "before.db")
    daemon = start_daemon(*QUIET, "--metrics", "127.0.0.1:0")
    serve()
    advice = {"newer": "Upgrade tracerd", "damaged": "Move its directory", "taken": "--state-dir"}

    assert advice[fault] in tracectl("jobs", status=1).stderr
    assert advice[fault] in report("status")["warnings"][0]
    assert metrics(daemon)["tracerd_history_failures_total"] > 0
    tracectl("snapshot", "-o", "s.trd")
    assert file.read_bytes() == Path("before.db").read_bytes()
