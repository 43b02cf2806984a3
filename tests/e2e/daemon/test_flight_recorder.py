"""What the flight recorder keeps, its settings, and `tracectl top`."""

import json
import os
import pty
import subprocess
from pathlib import Path

import pytest

from harness import (
    BUILD,
    counts,
    info,
    job,
    line_of,
    read_terminal,
    report,
    start,
    stop,
    tracectl,
    wait_until,
)


def snapshot(*flags):
    tracectl("snapshot", *flags, "-o", "snapshot.trd")
    return Path("snapshot.trd")


def serve_recorded(serve, **env):
    process = serve(**env)
    wait_until(
        lambda: process.ask("spans first 1") and "first" in counts(snapshot("--pid", process.pid))
    )
    return process


@pytest.mark.native
def test_old_events_are_overwritten_and_counted_but_names_and_open_spans_stay(start_daemon, serve):
    start_daemon("--flight-recorder", "--flight-memory", "256KiB", "--flight-record", "spans")
    process = serve_recorded(serve)
    before = info(snapshot())["events"]
    process.ask("open outer 1")
    for _ in range(20):
        process.ask("spans early 20000")
        snapshot()
    process.ask("spans first 3")
    found, described = counts(trace := snapshot()), info(trace)

    assert (found["outer"], found["first"], described["lost"]) == (1, 3, 0)
    assert 1000 < found["early"] < 100_000
    assert (
        described["events"] + described["processes"][0]["overwritten"] == before + 1 + 400_000 + 3
    )


@pytest.mark.native
def test_a_capture_and_the_flight_recorder_do_not_disturb_each_other(start_daemon, serve):
    start_daemon("--flight-recorder")
    process, other = serve_recorded(serve, TRACERD_JOB="a"), serve_recorded(serve, TRACERD_JOB="b")
    capture = start("--job", "a")
    process.ask("op theirs 1")
    process.ask("spans during 5")
    captured = counts(stop(capture))
    process.ask("spans after 2")
    other.ask("spans elsewhere 1")
    kept = counts(snapshot("--job", "a"))

    assert captured == {"theirs": 1, "during": 5}
    assert {name: count for name, count in kept.items() if name != "first"} == {
        "during": 5,
        "after": 2,
    }
    assert len(info(snapshot())["processes"]) == 2
    assert report("ps")["processes"][0]["captures"] == []
    assert "no attached process" in tracectl("snapshot", "--job", "c", status=1).stderr


@pytest.mark.native
def test_a_snapshot_without_the_flight_recorder_says_how_to_turn_it_on(daemon):
    assert "--flight-recorder" in tracectl("snapshot", status=1).stderr
    for flags in (
        ["--hang-after", "1s"],
        ["--flight-recorder", "--steps", "1"],
        ["--flight-recorder", "--hang-after", "x"],
    ):
        assert flags[-2] in tracectl("run", *flags, "--", "true", status=2).stderr


def test_some_steps_are_recorded_in_full_and_the_rest_in_outline(start_daemon, spawn):
    start_daemon("--flight-recorder", "--slow-factor", "0")
    command = job(
        """
        import time, tracerd
        while True:
            with tracerd.span("work"):
                torch.ones(2).neg()  # negates
            time.sleep(0.002)
            tracerd.step()
        """
    )
    spawn(*command)
    wait_until(lambda: report("top")["processes"])

    def has_some_in_full_and_most_in_outline():
        found = counts(snapshot())
        return 3 <= found.get("aten::neg", 0) < found.get("work", 0) / 10

    wait_until(has_some_in_full_and_most_in_outline)
    sql = "SELECT DISTINCT line FROM events WHERE name = 'aten::neg'"

    assert report("query", "snapshot.trd", "--sql", sql)["rows"] == [
        {"line": line_of(command[1], "negates")}
    ]


SETTINGS = """flight-recorder = true
hang_after = "90s"
flight-record = ["spans", "gpu"]
flight-overhead = 0.5
"""


@pytest.mark.native
@pytest.mark.parametrize("saved", [SETTINGS, "\ufeff" + SETTINGS.replace("\n", "  # why\r\n")])
def test_the_configuration_turns_it_on_and_flags_override_it(start_daemon, serve, saved):
    Path("tracerd.toml").write_bytes((saved + 'state-dir = "unused"').encode())
    start_daemon("--config", "tracerd.toml")
    serve_recorded(serve)

    assert info("snapshot.trd")["sources"] == ["spans", "gpu", "kernels"]
    assert not Path("unused").exists()


@pytest.mark.native
@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('\nhang-after = "soon"', 'c.toml:2: hang-after cannot be "soon"'),
        ("\n\nhang = 5", 'c.toml:3: there is no setting "hang"'),
        ("hang-after = 5m", "c.toml:1: "),
        ("flight-recorder = 3", "Choose from true, false"),
        ('flight-record = ["op"]', 'no source called "op"'),
        ('state-dir = ""', "state-dir needs a value"),
    ],
)
def test_a_bad_configuration_is_refused_with_its_line(text, message):
    Path("c.toml").write_text(text)
    result = subprocess.run(
        [BUILD / "bin/tracerd", "--config", "c.toml"],
        capture_output=True,
        text=True,
        check=False,
        timeout=60,
    )

    assert (result.returncode, message in result.stderr) == (2, True), result.stderr


@pytest.fixture
def watched(start_daemon, spawn):
    """A job that waits for data 60 ms in 100, its script, and what waits for its row of `top`."""
    command = job(
        """
        import select, sys, time, tracerd
        class Slow(torch.utils.data.IterableDataset):
            def __iter__(self):
                while True:
                    time.sleep(0.06)
                    yield 0
        for _ in torch.utils.data.DataLoader(Slow()):
            time.sleep(0.04)
            tracerd.step()
            if select.select([sys.stdin], [], [], 0)[0]:
                with tracerd.span("esc\\x1b[2J"):
                    time.sleep(600)  # rests
        """
    )
    process = spawn(*command, env={"RANK": "5"})
    start_daemon(
        env={"LD_LIBRARY_PATH": str(BUILD / "tests/standin"), "STANDIN_GPU_USER": str(process.pid)}
    )
    top = spawn(BUILD / "bin/tracectl", "top", "--json", "--count", "0", "--interval", "200ms")

    def watch(condition):
        return wait_until(
            lambda: [row for row in json.loads(top.read())["processes"] if condition(row)]
        )[0]

    return process, command[1], watch


@pytest.mark.timed
def test_top_gives_the_share_of_the_time_that_waits_for_data(watched):
    _, _, watch = watched
    row = watch(
        lambda row: row["steps"] > 30 and row["step_us"] and 0.5 < row["data_wait_share"] < 0.7
    )
    assert 0 < row["steps_per_second"] <= 10


def test_top_shows_steps_data_wait_gpu_and_the_place_without_the_flight_recorder(watched):
    process, script, watch = watched
    row = watch(lambda row: row["steps_per_second"] and row["data_wait_share"])
    # A sleep is never short, so these bounds hold on a machine of any speed.
    assert (row["rank"], row["gpu_percent"]) == (5, 91)
    assert row["step_us"] >= 100_000
    assert 0 < row["steps_per_second"] <= 10

    print(file=process.stdin, flush=True)
    rests = line_of(script, "rests")
    watch(
        lambda row: (
            row["open_spans"] == ["esc\x1b[2J"] and "{file}:{line}".format(**row["frame"]) == rests
        )
    )
    screen, terminal = pty.openpty()
    subprocess.run([BUILD / "bin/tracectl", "top", "--count", "1"], stdout=terminal, check=True)
    os.close(terminal)
    shown = read_terminal(screen).decode()
    assert shown.startswith("\x1b[H")
    assert f"<module> ({Path(rests).name})" in shown
    assert "\x1b[2J" not in shown
