import subprocess

import pytest

from harness import BUILD, C_JOB, UNSAMPLED, counts, events, info, report, run, tracectl

pytestmark = pytest.mark.native
needs_plain_fork = pytest.mark.skipif(
    BUILD.name == "tsan", reason="TSan cannot follow threads that start after a fork"
)


@pytest.mark.parametrize("clock", ["", "monotonic"])
def test_every_kind_of_event_reaches_the_file(clock):
    trace = run(C_JOB, "basics", flags=UNSAMPLED, env={"TRACERD_CLOCK": clock})

    summary = report("summary", trace)
    assert (summary["events"], summary["lost"]) == (15, 0)
    assert {(row["name"], row["kind"], row["count"]) for row in summary["rows"]} == {
        ("outer", "span", 3),
        ("my::op", "op", 3),
    }
    (process,) = summary["processes"]
    assert (process["steps"], process["step_rule"]) == (3, "step()")
    assert process["exit"] == {"code": 0, "signal": None}
    assert clock in ("", process["clock"])
    assert [event["args"]["value"] for event in events(trace, "counter")] == [0, 0.5, 1]


def test_ops_are_left_out_unless_asked_for():
    assert counts(run(C_JOB, "basics", flags=["--record", "spans"])) == {"outer": 3}


def test_without_a_daemon_the_program_runs_and_prints_nothing():
    result = subprocess.run([C_JOB, "basics"], capture_output=True, check=True)
    assert result.stdout + result.stderr == b""


def test_a_tiny_file_size_limit_does_not_kill_the_program():
    assert subprocess.call(["sh", "-c", 'ulimit -f 8; exec "$0" basics', C_JOB]) == 0


def test_short_lived_threads_each_keep_their_own_events():
    trace = run(C_JOB, "threads", 900)

    assert counts(trace) == {f"thread {n}": 10 for n in range(900)}
    assert len({(e["name"], e["tid"]) for e in events(trace, "user_annotation")}) == 900


def test_a_span_may_end_on_another_thread_after_its_own_has_exited():
    spans = {e["name"]: e for e in events(run(C_JOB, "end-elsewhere"), "user_annotation")}

    request, between = spans["request"], spans["between"]
    assert request["args"]["async"] and "cut" not in request["args"]
    assert request["ts"] < between["ts"] < request["ts"] + request["dur"]


@needs_plain_fork
def test_a_forked_child_has_its_own_stream_and_the_parents_names():
    trace = run(C_JOB, "fork")

    parent, child = info(trace)["processes"]
    assert child["parent_pid"] == parent["pid"]
    assert {(e["name"], e["pid"]) for e in events(trace, "user_annotation")} == {
        ("open across the fork", parent["pid"]),
        ("parent", parent["pid"]),
        ("named before the fork", child["pid"]),
        ("child", child["pid"]),
    }


@needs_plain_fork
def test_a_child_made_without_fork_handlers_records_nothing_and_does_not_crash():
    assert counts(run(C_JOB, "raw-fork")) == {"open across the fork": 1, "parent": 2}


@needs_plain_fork
def test_exec_starts_a_new_stream_with_the_same_pid():
    trace = run(C_JOB, "exec")

    _, before, after = info(trace)["processes"]
    assert before["pid"] == after["pid"] and after["command"].endswith("basics")
    assert (counts(trace)["child"], counts(trace)["outer"]) == (5, 3)


def test_events_from_signal_handlers_are_stored_or_counted():
    emitted = int(tracectl("run", *UNSAMPLED, "-o", "t.trd", "--", C_JOB, "signals").stdout)

    trace = info("t.trd")
    assert trace["events"] + trace["lost"] == emitted
    assert not trace["processes"][0]["notes"].get("events")


def test_names_past_the_limit_become_a_placeholder_and_are_reported():
    trace = run(C_JOB, "names", 300_000, flags=UNSAMPLED)

    assert info(trace)["events"] == 300_000
    assert "(unnamed)" in info(trace)["processes"][0]["notes"]["names"]


def test_the_library_exports_only_its_api_and_needs_no_libstdcxx():
    library = BUILD / "lib/libtracerd.so"
    symbols = subprocess.check_output(["nm", "-D", "--defined-only", "-j", library], text=True)
    assert all(
        name.lower().startswith(("tracerd_", "initializeinjection")) for name in symbols.split()
    )
    if BUILD.name == "release":
        assert "libstdc++" not in subprocess.check_output(["readelf", "-d", library], text=True)
