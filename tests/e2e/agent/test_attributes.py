"""Attributes on spans, and what a job declares about its names."""

import re
from pathlib import Path

import pytest

from harness import (
    BUILD,
    ROOT,
    UNSAMPLED,
    events,
    info,
    job,
    listed,
    report,
    run,
    start,
    stop,
    tracectl,
    wait_until,
)
from stress_harness import attached

CPP_JOB = BUILD / "tests/attributes_job"


def python(source):
    return job(source, preamble="import tracerd\n")


def ask(trace, sql):
    return [tuple(row.values()) for row in report("query", trace, "--sql", sql)["rows"]]


def attributes(trace):
    """Of each span and op by its name, as an export has them."""
    return {
        event["name"]: {key: value for key, value in event["args"].items() if key.islower()}
        for event in events(trace)
        if event.get("cat") in ("user_annotation", "cpu_op")
    }


def process(trace):
    (only,) = info(trace)["processes"]
    return only


def declared(trace):
    """Without the probes' counters, whose names end with their unit."""
    found = {each["name"]: (each["role"], each["unit"]) for each in process(trace)["declared"]}
    return {name: both for name, both in found.items() if not name.endswith(f" ({both[1]})")}


@pytest.mark.native
def test_cpp_spans_and_ops_keep_every_type_of_value():
    trace = run(CPP_JOB, "types")

    request = {"id": -17, "hash": 2**64 - 1, "share": 0.25, "cached": True}
    assert attributes(trace) == {
        "request": {**request, "route": "/chat", "model": "small"},
        "my::plain": {},
        "my::op": {"rows": 8},
    }
    assert events(trace, "cpu_op")[-1]["args"]["Debug handle"] == 5
    sql = "SELECT args ->> 'id', args ->> 'route' FROM events WHERE name = 'request'"
    assert ask(trace, sql) == [(-17, "/chat")]
    assert "attributes" not in process(trace)["notes"]


@pytest.mark.native
def test_malformed_c_attributes_cost_only_themselves():
    trace = run(CPP_JOB, "misuse")

    assert attributes(trace) == {"odd": {"null": "", "bytes": "a\ufffd", "key": 1}, "none": {}}
    assert "left out" in process(trace)["notes"]["attributes"]


def test_python_values_keep_their_types_and_no_other_object_is_asked():
    source = """
        import asyncio, enum, uuid
        import numpy

        class Hostile:
            __str__ = __repr__ = __float__ = __index__ = lambda self: exit("it was asked")

        class Broken(int):
            def __int__(self):
                raise RuntimeError

        text = "\\u65e5\\0\\ud800"
        with tracerd.span("plain", id=7, low=-(2**63), share=0.5, ok=False, text=text):
            pass
        with tracerd.span("large", unsigned=2**64 - 1, huge=2**70, nan=float("nan")):
            pass
        with tracerd.span("known", n=numpy.int32(3), x=numpy.float32(2), uuid=uuid.UUID(int=1)):
            pass
        with tracerd.span("other", a=Hostile(), b=[1], c=None, d=Broken(1), e=10**5000):
            pass
        with tracerd.span("keywords", name="cat.png", self=1, cls=2, title=3, debug_handle=9):
            pass
        with tracerd.span(name="by keyword", id=1):
            pass

        @tracerd.span("decorated", layer=4)
        async def serve():
            pass

        asyncio.run(serve())
    """
    trace = run(*python(source))

    assert attributes(trace) == {
        "plain": {"id": 7, "low": -(2**63), "share": 0.5, "ok": False, "text": "\u65e5\0\\ud800"},
        "large": {"unsigned": 2**64 - 1, "huge": str(2**70), "nan": "nan"},
        "known": {"n": 3, "x": 2.0, "uuid": "00000000-0000-0000-0000-000000000001"},
        "other": {"a": "<Hostile>", "b": "<list>", "d": "<Broken>", "e": "<int>"},
        "keywords": {"name": "cat.png", "self": 1, "cls": 2, "title": 3},
        "by keyword": {"id": 1},
        "decorated": {"layer": 4, "async": True},
    }
    assert attributes(trace)["plain"]["ok"] is False
    assert [e["args"].get("Debug handle") for e in events(trace) if e["name"] == "keywords"] == [9]


@pytest.mark.parametrize(
    ("given", "kept"),
    [
        ({f"k{n}": "x" * 256 for n in range(16)}, None),
        ({f"k{n}": n for n in range(40)}, {f"k{n}": n for n in range(16)}),
        ({"text": "x" * 257}, {"text": "x" * 256}),
        ({"text": "\u65e5" * 100}, {"text": "\u65e5" * 85}),
        ({"k" * 65: 1}, {"k" * 64: 1}),
    ],
    ids=["at the limits", "too many", "long text", "cut inside a character", "long key"],
)
def test_what_is_past_a_limit_is_cut_with_a_note(given, kept):
    trace = run(*python(f"with tracerd.span('work', **{given!a}): pass"))

    assert attributes(trace) == {"work": kept or given}
    assert ("attributes" in process(trace)["notes"]) == (kept is not None)


def test_an_attribute_cannot_pass_for_a_fact_about_its_span_even_after_an_export():
    trace = run(*python("with tracerd.span('work', cut=True, correlation=3, device='cpu'): pass"))
    tracectl("export", trace, "-o", "t.json")

    for each in (trace, "t.json"):
        assert attributes(each) == {"work": {"cut_": True, "correlation_": 3, "device": "cpu"}}
        assert not report("tree", each)["threads"][0]["events"][0]["cut"]


def test_redaction_treats_attributes_and_declarations_as_it_does_names():
    source = """
        tracerd.declare("read /home/marguerite/a.bin", role="loader_wait")
        with tracerd.span("load", path="/home/ignatius/data/cat.png", owner="ignatius", user="bo"):
            tracerd.counter("read /home/marguerite/a.bin", 1)
    """
    tracectl("export", run(*python(source)), "--redact", "-o", "redacted.json")

    assert attributes("redacted.json") == {"load": {"path": "cat.png", "owner": "user"}}
    assert declared("redacted.json") == {"read a.bin": ("loader_wait", "")}
    assert not re.search("marguerite|ignatius", Path("redacted.json").read_text())


@pytest.mark.slow
def test_attributes_break_no_compiled_graph():
    source = """
        @tracerd.span("inner", layer=1)
        def double(x):
            tracerd.declare("inner", role="view")
            return x * 2

        @torch.compile(fullgraph=True, backend="eager")
        def model(x):
            with tracerd.span("outer", batch=x, rows=x.shape[0]):
                return double(x)

        with tracerd.span("request", batch=torch.ones(2)):
            assert model(torch.ones(2)).tolist() == [2, 2]
    """
    trace = run(*job(source, preamble="import torch, tracerd\n"), flags=["--record", "spans"])

    assert attributes(trace)["request"] == {"batch": "<Tensor>"}


@pytest.mark.slow
def test_a_million_distinct_ids_are_all_kept_and_cost_the_job_no_memory(daemon, spawn):
    source = """
        import sys
        print("ready", flush=True)
        for line in sys.stdin:
            for number in range(int(line), int(line) + 100_000):
                with tracerd.span("request", id=number, key=f"key-{number}"):
                    pass
            with open("/proc/self/status") as status:
                print(*(l.split()[1] for l in status if l.startswith("RssAnon")), flush=True)
    """
    server = attached(spawn(*python(source)))
    capture = start("--record", "spans")
    private_kib = []
    for first in range(0, 1_000_000, 100_000):
        private_kib.append(int(server.ask(first)))
        # Each batch fits in the ring, so none is lost however busy the machine is.
        wait_until(lambda first=first: listed(capture)["events"] >= first + 100_000)
    trace = stop(capture)

    assert private_kib[-1] - private_kib[0] < 512
    assert (info(trace)["lost"], process(trace)["notes"]) == (0, {})
    sql = """SELECT count(DISTINCT args ->> 'id'), min(args ->> 'id'), max(args ->> 'id')
             FROM events WHERE name = 'request' AND args ->> 'key' = 'key-' || (args ->> 'id')"""
    assert ask(trace, sql) == [(1_000_000, 0, 999_999)]


@pytest.mark.native
def test_declarations_reach_the_trace_and_survive_json():
    trace = run(CPP_JOB, "declare", flags=UNSAMPLED)
    tracectl("export", trace, "-o", "t.json")
    tracectl("export", "t.json", "-o", "back.trd")

    for each in (trace, "back.trd"):
        assert declared(each) == {"fetch": ("loader_wait", ""), "queue": ("", "requests")}
        sql = "SELECT name, value, unit, owner, tid = CAST(pid AS TEXT), device FROM counters"
        assert ask(each, sql) == [("queue", 3, "requests", "thread", 1, None)]


def test_later_captures_and_snapshots_have_every_role_that_the_header_lists(start_daemon, spawn):
    header = (ROOT / "agent/include/tracerd.h").read_text()
    roles = [name.lower() for name in re.findall(r"^  TRACERD_ROLE_(\w+)", header, re.MULTILINE)]
    source = f"""
        for role in {roles}:
            tracerd.declare("my " + role, role=role)
        print("ready", flush=True)
        input()
    """
    start_daemon("--flight-recorder", "--flight-record", "spans")
    attached(spawn(*python(source)))
    tracectl("snapshot", "-o", "snapshot.trd")

    for trace in (stop(start(), "first.trd"), stop(start(), "second.trd"), "snapshot.trd"):
        assert declared(trace) == {f"my {role}": (role, "") for role in roles}


@pytest.mark.parametrize(("length", "kept"), [(8, 1024), (1024, 256)])
def test_declarations_are_bounded_with_a_note(length, kept):
    source = f"for n in range(2000): tracerd.declare(str(n).zfill({length}), unit='ms')"
    trace = run(*python(source), flags=UNSAMPLED)

    assert set(declared(trace)) == {str(n).zfill(length) for n in range(kept)}
    assert "left out" in process(trace)["notes"]["declarations"]


def test_an_unknown_role_is_refused_whether_or_not_anything_records(spawn):
    source = """
        try:
            tracerd.declare("fetch", role="loader")
        except ValueError as error:
            print(error)
    """
    assert "choose one of step, loader_wait" in spawn(*python(source)).read()
