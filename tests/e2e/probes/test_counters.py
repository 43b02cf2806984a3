"""The probes' counters have a unit and an owner, in new traces and in old ones."""

import pytest

from harness import (
    BUILD,
    attached_pids,
    report,
    so_far,
    start,
    stop,
    tracectl,
    wait_until,
)
from json_traces import span, write
from replay_script import LAUNCH, kernel, script

KINDS = "SELECT DISTINCT name, unit, owner, tid, device FROM counters"


def ask(trace, sql, *flags):
    return {tuple(row.values()) for row in report("query", trace, *flags, "--sql", sql)["rows"]}


@pytest.mark.native
def test_a_gpus_and_a_processs_counters_keep_their_owners_through_filters_and_json(
    start_daemon, spawn
):
    start_daemon(env={"LD_LIBRARY_PATH": str(BUILD / "tests/standin")})
    replay = spawn(*script("T", "P", kernel("first"), LAUNCH, "P"))
    replay.read()
    wait_until(lambda: replay.pid in attached_pids())
    capture = start("--record", "gpu,samples")
    replay.ask("")
    expected = {
        ("GPU 0 power (W)", "W", "device", None, 0),
        ("GPU 0 SM clock (MHz)", "MHz", "device", None, 0),
        ("RSS (bytes)", "bytes", "process", None, None),
    }
    wait_until(lambda: expected <= ask(so_far(capture), KINDS))
    trace = stop(capture)
    tracectl("export", trace, "-o", "t.json")

    assert ask(trace, KINDS) == ask("t.json", KINDS) == ask(trace, KINDS, "--from", "1us")
    readings = "SELECT name, start_ns, value FROM "
    assert ask(trace, readings + "counters") == ask(trace, readings + "events WHERE kind='counter'")
    places = "SELECT DISTINCT tid, op, correlation FROM events WHERE kind = 'counter'"
    assert ask(trace, places) == {("GPU 0", None, None), ("usage", None, None)}
    (process,) = report("info", trace)["traces"][0]["processes"]
    assert {each["name"]: each["role"] for each in process["declared"]}.items() >= {
        "GPU 0 SM clock (MHz)": "gpu_clock",
        "GPU 0 throttle reasons (bits)": "gpu_throttle_reasons",
        "RSS (bytes)": "resident_memory",
        "GPU 0 power (W)": "",
    }.items()


def test_only_a_row_of_nothing_but_a_probes_counters_is_taken_for_one():
    def counter(name, tid):
        return {**span(name, 5, 0, "counter", 1, tid, value=7), "ph": "C"}

    trace = write(
        "t.json",
        [
            span("aten::mm", 0, 10, "cpu_op", 1, 1),
            counter("GPU 0 power (W)", "GPU 0"),
            counter("GPU 1 power (W)", "GPU 1"),
            span("gemm", 0, 10, "cpu_op", 1, "GPU 1"),
            counter("fans", "GPU 2"),
        ],
    )

    assert ask(trace, KINDS) == {
        ("GPU 0 power (W)", "W", "device", None, 0),
        ("GPU 1 power (W)", None, "thread", "GPU 1", None),
        ("fans", None, "thread", "GPU 2", None),
    }
