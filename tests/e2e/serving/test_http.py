"""The requests of unchanged servers."""

import functools
from collections import Counter
from pathlib import Path

import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from harness import line_of, report, tracectl
from served import (
    PARENT_ID,
    SERVERS,
    SHOP,
    TRACE_ID,
    TRACEPARENT,
    Server,
    only,
    place_of,
    requests_of,
    under_run,
)

SECRET = "open-sesame"
every_server = pytest.mark.parametrize("kind", SERVERS)


def browse(server):
    headers = {"authorization": SECRET, "cookie": SECRET, **TRACEPARENT}
    return [
        *(server.get(f"/items/{n}?key={SECRET}") for n in range(100, 105)),
        server.get("/users/first", "POST", SECRET, headers),
        server.get("/users/second", "POST", "", {"traceparent": SECRET}),
        *map(server.get, ["/fail", "/stream", "/nowhere/1", "/elsewhere", "/slow"]),
    ]


@pytest.fixture(scope="module")
def browsed(tmp_path_factory):
    @functools.cache
    def record(kind):
        directory = tmp_path_factory.mktemp(kind)
        with Server(kind, under_run("t.trd"), cwd=directory) as server:
            responses = browse(server)
        return directory / "t.trd", responses

    return record


@every_server
def test_each_request_has_its_route_status_and_trace_id(browsed, kind):
    requests = requests_of(browsed(kind)[0])
    is_flask = "gunicorn" in SERVERS[kind]
    item, user = ("<int:number>", "<name>") if is_flask else ("{number}", "{name}")

    # The kernel tells an arrival to a few milliseconds, which can swap two.
    assert Counter((r["route"], r["status"], r["trace_id"]) for r in requests) == Counter(
        [
            ("GET /ready", 200, None),
            *[(f"GET /items/{item}", 200, None)] * 5,
            (f"POST /users/{user}", 201, TRACE_ID),
            (f"POST /users/{user}", 201, None),
            ("GET /fail", 500, None),
            ("GET /stream", 200, None),
            *[("(not found)", 404, None)] * 2,
            ("GET /slow", 200, None),
        ]
    )
    assert len({each["id"] for each in requests}) == len(requests)
    assert [each["route"] for each in requests if each["failed"]] == ["GET /fail"]


@every_server
def test_responses_are_the_same_as_without_the_agent(browsed, kind):
    def on_the_wire(responses):
        return [
            (r.status, r.reason, [pair for pair in r.getheaders() if pair[0] != "Date"], r.body)
            for r in responses
        ]

    with Server(kind) as server:
        assert on_the_wire(browse(server)) == on_the_wire(browsed(kind)[1])


@pytest.mark.parametrize("kind", ["uvloop", "gthread"])
def test_no_body_query_or_header_is_recorded(browsed, kind):
    tracectl("export", browsed(kind)[0], "-o", "all.json")
    text = Path("all.json").read_text()

    assert "/users/first" in text and SECRET not in text


@every_server
def test_the_parts_add_up_and_name_the_line_that_blocked(browsed, kind):
    trace, responses = browsed(kind)
    requests = requests_of(trace)
    slow = only(requests, "/slow")

    for each in requests:
        assert sum(each["states_us"].values()) == pytest.approx(each["latency_us"], abs=0.1)
        assert sum(p["time_us"] for p in each["parts"]) == pytest.approx(each["latency_us"], abs=1)
    blocked = next(part for part in slow["parts"] if part["state"] == "blocked")
    assert place_of(blocked) == line_of(SHOP, "looks up")
    assert slow["latency_us"] >= 300_000 and responses[-1].status == 200


@pytest.mark.timed
@every_server
def test_the_latency_is_within_a_tenth_of_the_clients(browsed, kind):
    trace, responses = browsed(kind)
    slow = only(requests_of(trace), "/slow")

    assert slow["latency_us"] == pytest.approx(responses[-1].seconds * 1e6, rel=0.1)
    assert slow["states_us"]["blocked"] == pytest.approx(300_000, rel=0.1)


def test_a_request_is_found_by_its_id_trace_id_or_path(browsed):
    trace, _ = browsed("uvloop")
    request = only(requests_of(trace), "/users/first")

    for key in (request["id"], TRACE_ID, "/users/first"):
        assert report("requests", trace, "--id", key)["requests"] == [request]
    assert "Leave out --id" in tracectl("requests", trace, "--id", "none", status=1).stderr


def test_the_table_agrees_with_the_command(browsed):
    trace, _ = browsed("uvloop")
    sql = "SELECT id, route, status, dur_us, blocked_us FROM requests ORDER BY start_ns"

    assert [list(row.values()) for row in report("query", trace, "--sql", sql)["rows"]] == [
        [r["id"], r["route"], r["status"], r["latency_us"], r["states_us"]["blocked"]]
        for r in requests_of(trace)
    ]


@pytest.mark.parametrize("kind", ["uvloop", "sync"])
def test_otlp_parses_and_keeps_the_callers_trace(browsed, kind):
    trace, _ = browsed(kind)
    tracectl("export", trace, "-o", "t.otlp")
    message = ExportTraceServiceRequest.FromString(Path("t.otlp").read_bytes())
    spans = [s for of in message.resource_spans for scope in of.scope_spans for s in scope.spans]
    (called,) = (span for span in spans if span.trace_id.hex() == TRACE_ID)
    attributes = {each.key: each.value for each in called.attributes}

    assert len({span.span_id for span in spans}) == len(spans) == len(requests_of(trace))
    assert (called.parent_span_id.hex(), called.kind) == (PARENT_ID, called.SPAN_KIND_SERVER)
    assert attributes["url.path"].string_value == "/users/first"
    assert attributes["http.response.status_code"].int_value == 201
    assert [s.name for s in spans if s.status.code == s.status.STATUS_CODE_ERROR] == ["GET /fail"]
