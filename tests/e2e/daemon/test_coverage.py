"""A trace says when each source was really recording."""

import re

import pytest

from harness import (
    BUILD,
    C_JOB,
    FIXTURES,
    info,
    job,
    listed,
    report,
    run,
    so_far,
    start,
    stop,
    tracectl,
    wait_until,
    wait_until_finished,
)
from replay_script import op, script
from stress_harness import attached

native = pytest.mark.native


def ask(trace, sql, *flags):
    return [tuple(row.values()) for row in report("query", trace, *flags, "--sql", sql)["rows"]]


def intervals(trace, table, where, *flags):
    sql = f"SELECT start_ns, dur_us FROM {table} WHERE {where} ORDER BY start_ns"
    return [(begin, begin + round(us * 1000)) for begin, us in ask(trace, sql, *flags)]


def coverage(trace, source, *flags):
    return intervals(trace, "coverage", f"source = '{source}'", *flags)


def named(trace, name):
    return intervals(trace, "events", f"name = '{name}'")


def holds(outer, inner):
    return outer[0] <= inner[0] and inner[1] <= outer[1]


def interval_counts(trace):
    (process,) = info(trace)["processes"]
    return {each["source"]: len(each["intervals"]) for each in process["coverage"]}


@native
def test_a_source_that_could_not_record_has_no_interval_and_info_says_so():
    trace = run(C_JOB, "basics", flags=["--record", "shapes,modules,samples"])

    expected = {"spans": 1, "ops": 1, "shapes": 0, "modules": 0, "samples": 0}
    assert interval_counts(trace) == expected
    (whole,) = coverage(trace, "spans")
    assert coverage(trace, "ops") == [whole]
    assert all(holds(whole, each) for each in intervals(trace, "events", "kind != 'counter'"))
    assert re.search(r"modules, samples, shapes +never", tracectl("info", trace).stdout)


def test_ops_are_covered_only_once_the_adapter_is_loaded():
    source = """
        with tracerd.span("before"):
            pass
        import torch
        torch.nn.Identity()(torch.ones(2))
    """
    trace = run(*job(source, "import tracerd\n"), flags=["--record", "shapes,stacks,modules"])

    (before,), (ones,) = named(trace, "before"), named(trace, "aten::ones")
    assert holds(*coverage(trace, "spans"), (before[0], ones[1]))
    for source in ("ops", "shapes", "stacks", "modules"):
        (covered,) = coverage(trace, source)
        assert before[1] < covered[0] and holds(covered, ones)
    assert re.search(r"ops, shapes, stacks +from \S+ \w+ to ", tracectl("info", trace).stdout)


def test_samples_and_calls_are_covered_while_they_are_taken(daemon, spawn):
    source = "print('ready', flush=True)\nwhile input(): print(abs(1), flush=True)"
    python = attached(spawn(*job(source, "import tracerd\n")))
    capture = start("--record", "ops,python,samples")
    python.ask("call")
    wait_until(lambda: any(each["samples"] for each in info(so_far(capture))["processes"]))
    trace = stop(capture)

    (whole,), (calls,) = coverage(trace, "spans"), coverage(trace, "python")
    assert coverage(trace, "ops") == []
    assert holds(whole, calls)
    assert holds(calls, *intervals(trace, "events", "name LIKE '%abs%'"))
    assert all(holds(whole, each) for each in coverage(trace, "samples"))
    first_sample = intervals(trace, "samples", "true")[0]
    assert coverage(trace, "samples")[0][0] == max(first_sample[0], whole[0])


@native
@pytest.mark.parametrize("has_driver", [True, False])
def test_gpu_is_covered_only_while_cupti_collects(has_driver):
    command = script("T", *op("add")) if has_driver else (C_JOB, "basics")
    stub = {"LD_LIBRARY_PATH": str(BUILD / "tests/standin"), "STANDIN_IS_STUB": "1"}
    trace = run(*command, env=None if has_driver else stub)

    assert interval_counts(trace)["gpu"] == has_driver
    for covered in coverage(trace, "gpu"):
        (whole,) = coverage(trace, "spans")
        assert whole[0] < covered[0] and covered[1] < whole[1]
        assert holds(covered, *named(trace, "add"))


@native
def test_a_window_of_steps_is_covered_from_the_end_of_the_step_before(daemon, serve):
    program = serve()
    program.ask("steps work 2")
    capture = start("--steps", "3")
    program.ask("steps work 6")
    wait_until_finished(capture)
    trace = stop(capture)

    steps = intervals(trace, "steps", "true")
    (covered,) = coverage(trace, "spans")
    # A stamp's time moves by nanoseconds as the daemon compares its clocks again.
    assert covered == pytest.approx((steps[0][0], steps[2][1]), abs=1000, rel=0)
    assert steps[0][0] < named(trace, "work")[0][0]


@native
def test_a_process_whose_window_never_opened_is_not_covered(daemon, serve):
    serve()
    trace = stop(start("--record", "spans", "--skip-steps", "5"))

    assert interval_counts(trace) == {"spans": 0}


@native
def test_a_dead_writers_coverage_reaches_the_end_of_its_trace(daemon, serve):
    program = serve()
    capture = start("--record", "spans")
    program.ask("spans work 10")
    wait_until(lambda: listed(capture)["events"] == 10)
    daemon.kill()
    daemon.wait()
    trace = so_far(capture)

    (covered,) = coverage(trace, "spans")
    assert not info(trace)["complete"]
    assert all(holds(covered, each) for each in named(trace, "work"))
    (end_us,) = ask(trace, "SELECT start_us + dur_us FROM coverage")
    assert end_us == pytest.approx((info(trace)["duration_us"],))


@native
def test_filters_clip_coverage_and_an_export_keeps_it():
    trace = run(C_JOB, "basics")
    tracectl("export", trace, "-o", "t.json")

    assert coverage("t.json", "ops") == coverage(trace, "ops") != []
    assert coverage(trace, "ops", "--step", "1") == intervals(trace, "steps", "step = 1")
    assert ask(trace, "SELECT source FROM coverage", "--sources", "spans") == [("spans",)]
    ((begin_us,),) = ask(trace, "SELECT start_us FROM coverage WHERE source = 'spans'")
    (whole,), cut_us = coverage(trace, "spans"), int(begin_us) + 1
    late = (whole[0] + round((cut_us - begin_us) * 1000), whole[1])
    assert coverage(trace, "spans", "--from", f"{cut_us}us") == [late]


def test_a_trace_that_does_not_say_has_no_rows():
    assert ask(FIXTURES / "v1.trd", "SELECT * FROM coverage") == []
    assert "RECORDED" not in tracectl("info", FIXTURES / "v1.trd").stdout


@native
def test_a_snapshot_covers_ops_only_in_its_detailed_steps(start_daemon, serve):
    start_daemon("--flight-recorder", "--flight-overhead", "50%", "--slow-factor", "0")
    program = serve()

    def has_two_detailed_steps():
        for _ in range(30):
            program.ask("op my::op 1")
            program.ask("steps work 1")
        tracectl("snapshot", "-o", "s.trd")
        return len(named("s.trd", "my::op")) >= 2

    wait_until(has_two_detailed_steps)

    covered, ops = coverage("s.trd", "ops"), named("s.trd", "my::op")
    assert all(any(holds(each, one) for each in covered) for one in ops)
    work = named("s.trd", "work")
    assert sum(holds(each, one) for each in covered for one in work) == len(ops) < len(work)
    assert len(coverage("s.trd", "spans")) == 1


@native
def test_a_snapshot_covers_only_what_its_history_still_has(start_daemon, serve):
    start_daemon("--flight-recorder", "--flight-record", "spans", "--flight-memory", "1MiB")
    program = serve()
    program.ask("open outer 1")

    def has_overwritten():
        program.ask("spans work 100000")
        tracectl("snapshot", "-o", "s.trd")
        return info("s.trd")["processes"][0]["overwritten"]

    wait_until(has_overwritten)

    (covered,) = coverage("s.trd", "spans")
    ((oldest,),) = ask("s.trd", "SELECT min(start_ns) FROM events WHERE name = 'work'")
    assert named("s.trd", "outer")[0][0] < covered[0] <= oldest
