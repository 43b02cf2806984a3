"""What the flight recorder saves by itself, and what `explain` makes of it."""

import http.client
import os
import signal
from pathlib import Path

import pytest

from harness import (
    BUILD,
    JOBS,
    PYTHON,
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
    "os.kill(os.getpid(), 9)": ("by SIGKILL", -signal.SIGKILL),
    "ctypes.string_at(0)": ("by SIGSEGV", -signal.SIGSEGV),
    "os.abort()": ("by SIGABRT", -signal.SIGABRT),
    "os._exit(0)": ("by _exit, with code 0", 0),
    "os._exit(7)": ("by _exit, with code 7", 7),
    "int('seven')": ("by an uncaught ValueError: invalid literal", 1),
}
DIES = """
    import ctypes, os, resource, time, tracerd
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    for step in range(1000):
        with tracerd.span("step"):
            with tracerd.span("forward"):
                pass
            if step == {step}:
                with tracerd.span("checkpoint"):  # begins
                    time.sleep({pause}); {death}  # dies
        tracerd.step()
"""


def first_finding(*traces):
    return report("explain", *traces)["findings"][0]


def place(finding):
    return f"{finding['file']}:{finding['line']}"


def next_snapshot(trigger):
    return fetch(wait_until(lambda: snapshots(trigger))[0])


def start_ranks(spawn, count, *command):
    env = {"WORLD_SIZE": str(count), "TRACERD_JOB": "j", "GLOO_SOCKET_IFNAME": "lo", "TRACERD": "1"}
    return [spawn(PYTHON, *command, env={**env, "RANK": str(rank)}) for rank in range(count)]


@pytest.mark.parametrize(("step", "death"), list(enumerate(DEATHS, 137)))
def test_a_death_is_reported_with_its_step_span_and_line(step, death):
    how, status = DEATHS[death]
    command = job(DIES.format(step=step, death=death, pause=1), "")
    result = tracectl("run", "--flight-recorder", "-o", "t.trd", "--", *command, status=status)
    finding = first_finding("t.trd")

    assert finding["kind"] == "death"
    assert f"died {how}" in finding["text"]
    assert f"in step {step}; open spans: step > checkpoint (" in finding["text"]
    assert place(finding) == line_of(command[1], "dies")
    assert finding["text"] in result.stderr
    assert finding["text"] in tracectl("explain", "t.trd").stdout.splitlines()[0]
    assert sorted(os.listdir()) == ["job.py", "t.trd"]


def test_a_daemon_saves_a_sudden_death_where_it_is_found_by_job(start_daemon, spawn):
    start_daemon("--flight-recorder", "--snapshot-dir", "kept")
    source = DIES.format(step=3, death="os.kill(os.getpid(), 9)", pause=0)
    command = job(source.replace("    for step", "    input()\n    for step"), "")
    process = spawn(*command, env={"TRACERD_JOB": "../<b> 7"})
    wait_until(lambda: report("top", "--interval", "100ms")["processes"])
    print(file=process.stdin, flush=True)
    process.wait()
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
    ends = (
        "sys.exit(3)",
        "step(); os.system(sys.executable + ' -c \"import tracerd, time; time.sleep(0.1); 1/0\"')",
        "p = Process(target=time.sleep, args=[60]); p.start(); time.sleep(0.3); p.kill()",
        "step(); os.execlp('true', 'true')",
        "step(); p = Process(target=print); p.start(); p.join()",
        "step(); p = Process(target=time.sleep, args=[60], daemon=True); p.start()",
    )
    imports = "import os, sys, time; from multiprocessing import Process; from tracerd import step"
    for end in ends:
        spawn(PYTHON, "-c", f"{imports}; {end}").wait()
    # Deaths are judged in order, so by this one's snapshot the others have been.
    last = spawn(PYTHON, "-c", "import os, time, tracerd; time.sleep(1.5); os.kill(os.getpid(), 9)")
    last.wait()

    assert [str(last.pid) in each["end_reason"] for each in wait_until(snapshots)] == [True]


def test_the_first_rank_to_die_is_named_and_its_peers_follow(start_daemon, spawn):
    start_daemon("--flight-recorder", *NO_SLOW_STEPS)
    ranks = start_ranks(spawn, 3, JOBS / "out_of_step.py", "kill", 2, 137)
    for rank in ranks:
        rank.wait()
    wait_until(lambda: snapshots("death"))
    tracectl("snapshot", "--job", "j", "-o", "t.trd")
    finding = first_finding("t.trd")

    assert len(snapshots("death")) == 1
    assert finding["text"].startswith(f"rank 2 (pid {ranks[2].pid}) died first, ")
    assert "in step 137; open spans: step > checkpoint" in finding["text"]
    assert sum("later, rank" in line for line in finding["evidence"]) == 2


def test_a_restarted_rank_takes_the_place_of_the_dead_one(start_daemon, spawn):
    start_daemon("--flight-recorder")
    source = "import tracerd\nwhile True: input('ready\\n'); tracerd.step()"
    (first,) = start_ranks(spawn, 1, "-c", source)
    first.read()
    first.kill()
    wait_until(lambda: snapshots("death"))
    (second,) = start_ranks(spawn, 1, "-c", source)
    second.read()

    def recorded():
        tracectl("snapshot", "-o", "t.trd")
        return [process["pid"] for process in info("t.trd")["processes"]]

    wait_until(lambda: recorded() == [second.pid])
    assert report("explain", "t.trd")["findings"] == []


def test_a_rank_that_skips_a_collective_is_named_while_the_job_hangs(start_daemon, spawn):
    start_daemon("--flight-recorder", "--hang-after", "3s", *NO_SLOW_STEPS)
    script = JOBS / "out_of_step.py"
    start_ranks(spawn, 4, script, "skip", 3, 50)
    stalled = float(wait_until(lambda: Path("stalled").exists() and Path("stalled").read_text()))

    def after_the_stall():
        ends = {(s["start_us"] + s["duration_us"]) / 1e6: s for s in snapshots("hang")}
        return [(end - stalled, each) for end, each in ends.items() if end > stalled]

    ((delay, saved),) = wait_until(after_the_stall)
    finding = first_finding(fetch(saved))
    collective = Path(line_of(script, "reduces")).name

    assert (finding["kind"], finding["rank"]) == ("hang", 3)
    assert f"ranks 0-2 in all_reduce #51 ({collective}) for " in finding["text"]
    assert "rank 3 never entered it, waiting at" in finding["text"]
    assert place(finding) == line_of(script, "waits")
    assert 2.9 < delay < 3 + 2


def test_a_rank_that_skips_and_goes_on_is_named_with_the_step(start_daemon, spawn):
    start_daemon("--flight-recorder", "--hang-after", "2s", *NO_SLOW_STEPS)
    start_ranks(spawn, 2, JOBS / "out_of_step.py", "skip-and-go-on", 1, 50)
    finding = first_finding(next_snapshot("hang"))

    assert (
        "rank 1 skipped a collective in step 50: it called all_reduce #51 in step 51"
        in finding["text"]
    )
    assert (finding["kind"], finding["rank"]) == ("hang", 1)


def test_with_nccl_the_missing_rank_is_found_though_the_others_ran_ahead(start_daemon, spawn):
    start_daemon(
        "--flight-recorder", "--flight-record", "samples,gpu", "--hang-after", "2s", *NO_SLOW_STEPS
    )
    script = JOBS / "nccl_standin.py"
    ranks = start_ranks(spawn, 2, script, BUILD / "tests/standin", "hang")
    for rank in ranks:
        assert rank.read() == "ready"
    for rank in ranks:
        rank.ask("")
    finding = first_finding(next_snapshot("hang"))

    assert "rank 0 in all_reduce #3 " in finding["text"]
    assert (finding["rank"], place(finding)) == (1, line_of(script, "elsewhere"))
    evidence = "\n".join(finding["evidence"])
    assert f"rank 0 (pid {ranks[0].pid}) enqueued up to #4" in evidence
    assert f"(pid {ranks[1].pid}) enqueued up to #2, and is known to have completed #2" in evidence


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
    flags = ("--flight-recorder", "--hang-after", "1s", "--snapshot-dir", "kept", "-o", "t.trd")
    env = {"TMPDIR": os.environ["TRACERD_RUNTIME_DIR"]}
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
    finding = first_finding(saved)

    assert "in step 5, waiting at job.py:" in finding["text"]
    assert place(finding) == line_of(command[1], "waits")
    assert "by SIGTERM, in step 5" in first_finding("t.trd")["text"]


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
    finding = first_finding(trace := fetch(saved))
    sql = "SELECT step FROM events WHERE name = 'aten::linear'"
    detailed = [row["step"] for row in report("query", trace, "--sql", sql)["rows"]]

    assert (saved["trigger"], saved["end_reason"].split(" of ")[0]) == ("slow", "step 700")
    assert "step 700" in finding["text"]
    assert place(finding) == line_of(command[1], "stalls")
    assert finding["cost_us"] == pytest.approx(2e6, rel=0.2)
    assert detailed == list(range(detailed[0], detailed[0] + 3))
    assert detailed[0] > 700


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
    finding = first_finding(next_snapshot("slow"))

    assert finding["text"].startswith("request 60 took")
    assert "garbage collection" in finding["text"]
    assert place(finding) == line_of(command[1], "collects")


def test_evaluation_and_checkpoints_are_no_hang(start_daemon, spawn):
    start_daemon("--flight-recorder", "--hang-after", "2s", *NO_SLOW_STEPS)
    assert spawn(PYTHON, JOBS / "healthy.py", 1, 3, env={"TRACERD": "1"}).wait() == 0
    tracectl("snapshot", "-o", "t.trd")

    assert [each["trigger"] for each in snapshots()] == ["request"]
    assert report("summary", "t.trd")["processes"][0]["steps"] > 10


def test_what_comes_round_again_is_saved_once(start_daemon, spawn):
    start_daemon("--flight-recorder", "--slow-min", "1s", "--hang-after", "0")
    source = """
        import time, tracerd
        while not tracerd._agent.active():
            time.sleep(0.01)
        for step in range(4 * 30):
            time.sleep(1.5 if step % 30 == 29 else 0.001)
            tracerd.step()
        """
    spawn(*job(source, "")).wait()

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


def test_a_job_that_hung_before_the_daemon_came_is_reported_and_so_is_its_restart(
    start_daemon, spawn
):
    command = job(WAITS_FOR_A_PIPE, "")
    first = spawn(*command, env={"TRACERD_JOB": "j"})
    first.read()
    start_daemon("--flight-recorder", "--hang-after", "1s")
    assert place(first_finding(next_snapshot("hang"))) == line_of(command[1], "waits")
    first.kill()
    wait_until(lambda: snapshots("death"))
    spawn(*command, env={"TRACERD_JOB": "j"})

    wait_until(lambda: len(snapshots("hang")) == 2)
    assert float(snapshots("hang")[0]["end_reason"].split()[-2]) < 1 + 2


def test_a_hang_in_a_dataloaders_worker_is_followed_into_it(start_daemon, spawn):
    start_daemon("--flight-recorder", "--hang-after", "3s", *NO_SLOW_STEPS)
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
    process = spawn(*command, start_new_session=True)
    try:
        finding = first_finding(next_snapshot("hang"))
    finally:
        os.killpg(process.pid, signal.SIGKILL)

    assert "in step 21" in finding["text"]
    assert place(finding) == line_of(command[1], "stuck")
