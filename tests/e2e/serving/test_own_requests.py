"""Requests that a job marks itself, followed across tasks, pools and batches."""

from pathlib import Path

import pytest
from opentelemetry.proto.trace.v1.trace_pb2 import TracesData

from harness import JOBS, PYTHON, UNSAMPLED, job, line_of, report, run, tracectl
from pythons import MINORS, cpython
from served import TRACE_ID, TRACEPARENT, place_of, requests_of

SCRIPT = JOBS / "own_server.py"


def record(python=PYTHON):
    result = tracectl("run", "-o", "t.trd", "--", python, SCRIPT, TRACEPARENT["traceparent"])
    assert result.stdout.startswith("[None, 0, 1, KeyError(2)]\n")
    return "t.trd"


@pytest.mark.parametrize("minor", MINORS)
def test_a_request_is_followed_through_a_task_a_pool_and_a_batch(minor):
    first, _, last = requests = requests_of(record(cpython(minor)))

    def places(request, state):
        return [place_of(part) for part in request["parts"] if part["state"] == state]

    assert [(r["id"], r["route"], r["trace_id"], r["failed"]) for r in requests] == [
        ("r0", "predict", TRACE_ID, False),
        ("r1", "predict", None, False),
        ("r2", "predict", None, True),
    ]
    assert places(first, "await")[0] == line_of(SCRIPT, "fetches")
    assert places(first, "blocked")[0] == line_of(SCRIPT, "reads features")
    assert {part["behind"] for part in last["parts"] if part["state"] == "pool"} >= {"r0", "r1"}
    assert all(each["states_us"]["batch"] >= 100_000 for each in requests)


def test_otlp_nests_a_requests_spans_across_tasks_and_threads():
    tracectl("export", record(), "-o", "t.otlp")
    (resource,) = TracesData.FromString(Path("t.otlp").read_bytes()).resource_spans
    spans = [each for each in resource.scope_spans[0].spans if each.trace_id.hex() == TRACE_ID]
    names = {each.span_id: each.name for each in spans}

    assert {each.name: names.get(each.parent_span_id) for each in spans} == {
        "predict": None,
        "prepare": "predict",
        "fetch": "prepare",
        "in pool": "prepare",
    }


def test_spans_of_tasks_that_take_turns_own_their_ops():
    command = job("""
        import asyncio, tracerd
        async def work(name, op):
            with tracerd.span(name):
                for _ in range(3):
                    await asyncio.sleep(0)
                    op(x)
        async def main():
            await asyncio.gather(work("sines", torch.sin), work("cosines", torch.cos))
        x = torch.ones(4)
        asyncio.run(main())
    """)
    threads = report("tree", run(*command, flags=UNSAMPLED))["threads"]
    owned, span = {}, None
    for row in (row for thread in threads for row in thread["events"]):
        if row["name"] in ("sines", "cosines"):
            span = row
        elif span and row["depth"] > span["depth"]:
            owned.setdefault(span["name"], []).append(row["name"])

    assert owned == {"sines": ["aten::sin"] * 3, "cosines": ["aten::cos"] * 3}


def test_a_trace_without_requests_says_how_to_get_them():
    trace = run(PYTHON, "-c", "pass")

    assert "tracerd.request" in tracectl("export", trace, "-o", "t.otlp", status=1).stderr
    assert not Path("t.otlp").exists()
