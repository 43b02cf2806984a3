"""What the flight recorder saves of live jobs by itself, and what `explain` makes of it.

The unit tests of the triggers say exactly when each fires. test_saved_snapshots.py has the checks
that these tests share with the committed snapshots.
"""

import http.client
import os
import signal
import subprocess
from pathlib import Path

import pytest
from test_saved_snapshots import check, first_finding, place

from harness import (
    BUILD,
    JOBS,
    PATIENCE_S,
    PYTHON,
    attached_pids,
    fetch,
    info,
    job,
    line_of,
    report,
    run,
    snapshots,
    tracectl,
    wait_until,
)

# So that only what a test plants can be slow enough, however busy the machine is.
NO_SLOW_STEPS = ("--slow-min", "1h")
DEATHS = {
    "sigkill": ("os.kill(os.getpid(), 9)", "by SIGKILL", -signal.SIGKILL),
    "sigsegv": ("ctypes.string_at(0)", "by SIGSEGV", -signal.SIGSEGV),
    "sigabrt": ("os.abort()", "by SIGABRT", -signal.SIGABRT),
    "exit-0": ("os._exit(0)", "by _exit, with code 0", 0),
    "exit-7": ("os._exit(7)", "by _exit, with code 7", 7),
    "exception": ("int('seven')", "by an uncaught ValueError: invalid literal", 1),
}
# A job attaches at once, but records only when the daemon has answered.
ONCE_RECORDED = """import time, tracerd
while not tracerd._agent.active():
    time.sleep(0.01)
"""
DIES = """
    import ctypes, os, resource
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    for step in range(1000):
        with tracerd.span("step"):
            with tracerd.span("forward"):
                pass
            if step == {step}:
                with tracerd.span("checkpoint"):  # begins
                    {death}  # dies
        tracerd.step()
"""


def wait_until_sampled_at(*lines, **options):
    """Until the flight recorder's newest samples have a process at each of those lines."""

    def places():
        rows = report("top", "--interval", "100ms", **options)["processes"]
        return {place(row["frame"]) for row in rows if row["frame"]}

    wait_until(lambda: places() >= set(lines))


def next_snapshot(trigger):
    return fetch(wait_until(lambda: snapshots(trigger))[0])


def start_ranks(spawn, count, *command):
    env = {"WORLD_SIZE": str(count), "TRACERD_JOB": "j", "GLOO_SOCKET_IFNAME": "lo", "TRACERD": "1"}
    return [spawn(PYTHON, *command, env={**env, "RANK": str(rank)}) for rank in range(count)]


def beside_run():
    """The environment in which other commands find the private daemon of a `tracectl run`."""
    return {"TMPDIR": os.environ["TRACERD_RUNTIME_DIR"]}


@pytest.fixture
def start_hang_watch(start_daemon):
    """Starts a daemon, and returns what waits for the snapshot of a hang at the given lines.

    The trigger is off until the job is there, so that a slow start cannot pass for the hang.
    """

    def start(*flags):
        (config := Path("tracerd.toml")).write_text('hang-after = "0"')
        daemon = start_daemon("--flight-recorder", "--config", config, *NO_SLOW_STEPS, *flags)

        def hang_at(*lines):
            wait_until_sampled_at(*lines)
            config.write_text('hang-after = "2s"')
            daemon.send_signal(signal.SIGHUP)
            return next_snapshot("hang")

        return hang_at

    return start


@pytest.mark.parametrize(("step", "name"), list(enumerate(DEATHS, 137)))
def test_a_death_is_reported_with_its_step_span_and_line(spawn, step, name):
    death, how, status = DEATHS[name]
    source = DIES.format(step=step, death=f"print(flush=True); input(); {death}")
    command = job(source, ONCE_RECORDED)
    flags = ("--flight-recorder", *NO_SLOW_STEPS, "-o", "t.trd")
    arguments = (BUILD / "bin/tracectl", "run", *flags, "--", *command)
    runner = spawn(*arguments, stderr=subprocess.PIPE, env=beside_run())
    runner.read()
    wait_until_sampled_at(dies := line_of(command[1], "dies"), env=beside_run())
    _, stderr = runner.communicate("\n", PATIENCE_S)

    assert runner.returncode == status, stderr
    finding = check(f"death/{name}", "t.trd", how=how, step=step, dies=dies)
    assert finding["text"] in stderr
    assert sorted(os.listdir()) == ["job.py", "t.trd"]


def test_a_daemon_saves_a_sudden_death_where_it_is_found_by_job(start_daemon, spawn):
    start_daemon("--flight-recorder", "--snapshot-dir", "kept")
    command = job(DIES.format(step=3, death="os.kill(os.getpid(), 9)"), ONCE_RECORDED)
    spawn(*command, env={"TRACERD_JOB": "../<b> 7"}).wait()
    (saved,) = wait_until(lambda: report("list", "--job", "../<b> 7")["captures"])
    tracectl("get", "--job", "../<b> 7", "-o", "t.trd")
    finding = first_finding("t.trd")

    assert saved["trigger"] == "death"
    assert [path.read_bytes() for path in Path("kept").iterdir()] == [Path("t.trd").read_bytes()]
    assert "in step 3; open spans: step > checkpoint" in finding["text"]
    assert place(finding) in {line_of(command[1], marker) for marker in ("begins", "dies")}
    assert report("list", "--job", "other")["captures"] == []
    assert "has no capture" in tracectl("get", "--job", "other", status=1).stderr


@pytest.mark.matrix
def test_an_exception_names_the_record_function_that_it_passed_through():
    command = job(
        """
        from torch.profiler import record_function
        try:
            with record_function("caught"):
                raise KeyError
        except KeyError:
            with record_function("handler"):
                pass
        with record_function("outer"):
            with record_function("done"):
                pass
            with record_function("inner"):
                torch.ones(2) @ torch.ones(3)  # raises
        """
    )
    finding = first_finding(run(*command, status=1))

    assert "by an uncaught RuntimeError" in finding["text"]
    assert "open spans: outer > inner (" in finding["text"]
    assert place(finding) == line_of(command[1], "raises")


def test_ordinary_ends_save_nothing(start_daemon, spawn):
    start_daemon("--flight-recorder", *NO_SLOW_STEPS)
    imports = """
import os, sys
from multiprocessing import Process
from tracerd import step
def stay(pid):
    print(pid, flush=True)
    input()
"""
    helper = "import os, tracerd; print(os.getpid(), flush=True); input(); 1/0"
    ends = (
        "stay(os.getpid()); sys.exit(3)",
        f"step(); os.system(sys.executable + ' -c \"{helper}\"')",
        "p = Process(target=time.sleep, args=[600]); p.start(); stay(p.pid); p.kill()",
        "step(); stay(os.getpid()); os.execlp('true', 'true')",
        "step(); p = Process(target=int); p.start(); p.join(); stay(os.getpid())",
        "step(); p = Process(target=time.sleep, args=[600], daemon=True); p.start(); stay(p.pid)",
    )

    def end_once_attached(source):
        process = spawn(PYTHON, "-c", ONCE_RECORDED + imports + source)
        pid = int(process.read())
        wait_until(lambda: pid in attached_pids())
        process.communicate("\n", PATIENCE_S)
        return process

    for end in ends:
        end_once_attached(end)
    # An end is judged within a second, so by this one's snapshot the others have been.
    last = end_once_attached("stay(os.getpid()); time.sleep(1.5); os.kill(os.getpid(), 9)")

    assert [str(last.pid) in each["end_reason"] for each in wait_until(snapshots)] == [True]


# A kill's time is when the daemon hears of it, and a busy one hears after the peers have raised.
@pytest.mark.timed
def test_the_first_rank_to_die_is_named_and_its_peers_follow(start_daemon, spawn):
    start_daemon("--flight-recorder", *NO_SLOW_STEPS)
    ranks = start_ranks(spawn, 3, JOBS / "out_of_step.py", "kill", 2, 137)
    for rank in ranks:
        rank.wait()
    wait_until(lambda: snapshots("death"))
    tracectl("snapshot", "--job", "j", "-o", "t.trd")

    assert len(snapshots("death")) == 1
    check("first_death", "t.trd", pid=ranks[2].pid)


def test_a_restarted_rank_takes_the_place_of_the_dead_one(start_daemon, spawn):
    start_daemon("--flight-recorder")
    source = "import tracerd\nwhile True: input('ready\\n'); tracerd.step()"
    (first,) = start_ranks(spawn, 1, "-c", source)
    first.read()
    wait_until(lambda: first.pid in attached_pids())
    first.kill()
    wait_until(lambda: snapshots("death"))
    (second,) = start_ranks(spawn, 1, "-c", source)
    second.read()

    def recorded():
        tracectl("snapshot", "-o", "t.trd")
        return [process["pid"] for process in info("t.trd")["processes"]]

    wait_until(lambda: recorded() == [second.pid])
    assert report("explain", "t.trd")["findings"] == []


@pytest.mark.slow
def test_a_rank_that_skips_a_collective_is_named_while_the_job_hangs(start_hang_watch, spawn):
    hang_at = start_hang_watch()
    script = JOBS / "out_of_step.py"
    start_ranks(spawn, 4, script, "skip", 3, 50)
    reduces, waits = line_of(script, "reduces"), line_of(script, "waits")

    check("missing_rank", hang_at(reduces, waits), reduces=reduces, waits=waits)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("case", "markers", "ranks", "words"),
    [
        ("left", ["usual", "left"], [1], ["ranks 0, 2 in all_reduce", "rank 1 in barrier"]),
        ("sends", ["sends"], None, ["ranks 0-2 in send", "face each other"]),
        ("groups", ["groups"], None, ["rank 0 in all_reduce #1 of group 2", "for each other"]),
    ],
    ids=["left", "sends", "groups"],
)
def test_a_standoff_names_each_side_and_its_line(
    start_hang_watch, spawn, case, markers, ranks, words
):
    hang_at = start_hang_watch()
    script = JOBS / "standoffs.py"
    start_ranks(spawn, 3, script, case, 600)
    lines = [line_of(script, marker) for marker in markers]

    hang = report("explain", hang_at(*lines))["findings"][0]

    assert all(each in hang["text"] for each in [*words, *(Path(line).name for line in lines)]), (
        hang
    )
    assert (hang["kind"], hang["ranks"]) == ("hang", ranks)


@pytest.mark.timed
def test_a_hang_of_four_ranks_is_saved_soon_after_hang_after(start_daemon, spawn):
    start_daemon("--flight-recorder", "--hang-after", "3s", *NO_SLOW_STEPS)
    script = JOBS / "out_of_step.py"
    start_ranks(spawn, 4, script, "skip", 3, 50)
    stalled = float(wait_until(lambda: Path("stalled").exists() and Path("stalled").read_text()))

    def delays():
        ends = [(each["start_us"] + each["duration_us"]) / 1e6 for each in snapshots("hang")]
        return [end - stalled for end in ends if end > stalled]

    (delay,) = wait_until(delays)
    assert 2.9 < delay < 3 + 2


@pytest.mark.slow
def test_a_rank_that_skips_and_goes_on_is_named_with_the_step(start_hang_watch, spawn):
    hang_at = start_hang_watch()
    script = JOBS / "out_of_step.py"
    start_ranks(spawn, 2, script, "skip-and-go-on", 1, 50)

    check("skipped_collective", hang_at(line_of(script, "reduces"), line_of(script, "ends")))


@pytest.mark.slow
def test_with_nccl_the_missing_rank_is_found_though_the_others_ran_ahead(start_hang_watch, spawn):
    hang_at = start_hang_watch("--flight-record", "samples,gpu")
    script = JOBS / "nccl_standin.py"
    ranks = start_ranks(spawn, 2, script, BUILD / "tests/standin", "hang")
    for rank in ranks:
        assert rank.read() == "ready"
    for rank in ranks:
        rank.ask("")
    elsewhere = line_of(script, "elsewhere")

    check("nccl_hang", hang_at(elsewhere), elsewhere=elsewhere, pids=[rank.pid for rank in ranks])


def test_run_reports_a_deadlock_while_it_lasts(spawn):
    command = job(
        """
        import threading, tracerd
        for _ in range(5):
            tracerd.step()
        with tracerd.span("load"):
            threading.Event().wait()  # waits
        """,
        "",
    )
    flags = ("--flight-recorder", "--hang-after", "2s", "--snapshot-dir", "kept", "-o", "t.trd")
    env = beside_run()
    with open("stderr", "w") as stderr:
        runner = spawn(
            BUILD / "bin/tracectl", "run", *flags, "--", *command, stderr=stderr, env=env
        )
    try:
        wait_until(lambda: "hang: process" in Path("stderr").read_text())
        assert line_of(command[1], "waits") in tracectl("stacks", env=env).stdout
    finally:
        runner.terminate()
        runner.wait()
    (saved,) = Path("kept").iterdir()

    check("deadlock", saved, waits=line_of(command[1], "waits"))
    assert "by SIGTERM, in step 5" in first_finding("t.trd")["text"]


def test_a_slow_step_is_saved_by_itself(start_daemon, spawn):
    start_daemon("--flight-recorder", "--slow-min", "1s")
    # Step 11 is the first with ten before it to compare with, so no other can be found slow first.
    source = """
        for _ in range(11):
            tracerd.step()
        time.sleep(1)
        while True:
            tracerd.step()
            time.sleep(0.01)
        """
    process = spawn(*job(source, ONCE_RECORDED))

    assert wait_until(snapshots)[0]["end_reason"].startswith(f"step 11 of process {process.pid} ")


@pytest.mark.timed
def test_one_slow_step_in_two_thousand_is_saved_with_the_next_ones_in_full(start_daemon, spawn):
    start_daemon("--flight-recorder", "--slow-min", "1s", "--flight-overhead", "0")
    command = job(
        """
        import time, tracerd
        torch.set_num_threads(1)
        model = torch.nn.Linear(8, 8)
        optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
        def fetch():
            time.sleep(2)  # stalls
        for step in range(2000):
            if step == 700:
                fetch()
            model(torch.ones(8)).sum().backward()
            time.sleep(0.002)
            optimizer.step()
        """
    )
    spawn(*command).wait()
    (saved,) = wait_until(snapshots)

    assert (saved["trigger"], saved["end_reason"].split(" of ")[0]) == ("slow", "step 700")
    check("slow_step", fetch(saved), stalls=line_of(command[1], "stalls"))


@pytest.mark.timed
def test_a_slow_request_is_saved_and_an_idle_server_is_not(start_daemon, spawn):
    start_daemon("--flight-recorder", "--hang-after", "4s", "--slow-min", "700ms")
    command = job(
        """
        import gc, http.server, itertools, time, tracerd
        heap, numbers = [[] for _ in range(2_000_000)], itertools.count()
        class Handler(http.server.BaseHTTPRequestHandler):
            def do_GET(self):
                with tracerd.span(f"request {next(numbers)}"):
                    end = time.monotonic() + (1 if self.path == "/collect" else 0)
                    while time.monotonic() < end:
                        gc.collect()  # collects
                    time.sleep(0.008)
                self.send_error(404)
            def log_message(self, *_): pass
        server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        print(server.server_port, flush=True)
        server.serve_forever()
        """,
        "",
    )
    port = int(spawn(*command).read())

    def get(path):
        connection = http.client.HTTPConnection("127.0.0.1", port)
        connection.request("GET", path)
        assert connection.getresponse().status == 404

    for _ in range(60):
        get("/")
    wait_until(lambda: report("top", "--interval", "100ms")["processes"][0]["stalled_us"] > 6e6)
    assert snapshots() == []
    get("/collect")

    check("slow_request", next_snapshot("slow"), collects=line_of(command[1], "collects"))


@pytest.mark.timed
def test_evaluation_and_checkpoints_are_no_hang(start_daemon, spawn):
    start_daemon("--flight-recorder", "--hang-after", "2s", *NO_SLOW_STEPS)
    assert spawn(PYTHON, JOBS / "healthy.py", 1, 3, env={"TRACERD": "1"}).wait() == 0
    tracectl("snapshot", "-o", "t.trd")

    assert [each["trigger"] for each in snapshots()] == ["request"]
    assert report("summary", "t.trd")["processes"][0]["steps"] > 10


@pytest.mark.timed
def test_what_comes_round_again_is_saved_once(start_daemon, spawn):
    start_daemon("--flight-recorder", "--slow-min", "1s", "--hang-after", "0")
    source = """
        for step in range(4 * 30):
            time.sleep(1.5 if step % 30 == 29 else 0.001)
            tracerd.step()
        """
    spawn(*job(source, ONCE_RECORDED)).wait()

    assert [each["end_reason"].split(" of ")[0] for each in wait_until(snapshots)] == ["step 29"]


def test_a_ctrl_c_still_ends_the_job_by_its_signal():
    command = job("import signal\nsignal.raise_signal(signal.SIGINT)", "")
    assert "KeyboardInterrupt" in first_finding(run(*command, status=-signal.SIGINT))["text"]


def test_a_span_whose_exception_was_caught_is_not_open():
    source = """
        import contextlib, os, tracerd
        with contextlib.suppress(KeyError), tracerd.span("caught"):
            raise KeyError
        os.kill(os.getpid(), 9)
        """
    assert "caught" not in first_finding(run(*job(source, ""), status=-signal.SIGKILL))["text"]


WAITS_FOR_A_PIPE = """
    import multiprocessing, tracerd
    def train_and_evaluate():
        for _ in range(3):
            tracerd.step()
        ends = multiprocessing.Pipe()
        print(flush=True)
        ends[0].poll(None)  # waits
    train_and_evaluate()
"""


def hang_before_the_daemon_and_again(start_daemon, spawn):
    """Returns the two snapshots, the newer first."""
    command = job(WAITS_FOR_A_PIPE, "")
    first = spawn(*command, env={"TRACERD_JOB": "j"})
    first.read()
    start_daemon("--flight-recorder", "--hang-after", "1s")
    assert place(first_finding(next_snapshot("hang"))) == line_of(command[1], "waits")
    first.kill()
    wait_until(lambda: snapshots("death"))
    spawn(*command, env={"TRACERD_JOB": "j"})
    wait_until(lambda: len(snapshots("hang")) == 2)
    return snapshots("hang")


def test_a_job_that_hung_before_the_daemon_came_is_reported_and_so_is_its_restart(
    start_daemon, spawn
):
    assert len(hang_before_the_daemon_and_again(start_daemon, spawn)) == 2


@pytest.mark.timed
def test_a_restart_after_a_hang_is_given_no_more_time(start_daemon, spawn):
    newer, _ = hang_before_the_daemon_and_again(start_daemon, spawn)
    assert float(newer["end_reason"].split()[-2]) < 1 + 2


@pytest.mark.slow
def test_a_hang_in_a_dataloaders_worker_is_followed_into_it(start_hang_watch, spawn):
    hang_at = start_hang_watch()
    command = job(
        """
        import time, tracerd
        def load(batch):
            if batch == [21]:
                time.sleep(3600)  # stuck
            return batch
        for _ in torch.utils.data.DataLoader(range(30), num_workers=2, collate_fn=load):
            tracerd.step()
        """
    )
    stuck = line_of(command[1], "stuck")
    process = spawn(*command, start_new_session=True)
    try:
        trace = hang_at(stuck)
    finally:
        os.killpg(process.pid, signal.SIGKILL)

    check("stuck_worker", trace, stuck=stuck)
