"""tracectl query, and its tables."""

import csv
import io
import re

import pytest

from harness import FIXTURES, ROOT, expected_values, report, rows, tracectl
from json_traces import ODD_NAMES, SAMPLE, odd_trace, recording, span, write

pytestmark = pytest.mark.native


def ask(trace, sql):
    return [tuple(row.values()) for row in report("query", trace, "--sql", sql)["rows"]]


def test_a_kernel_joins_its_launch_and_its_op():
    assert ask(
        SAMPLE,
        """SELECT k.name, l.name, e.name, k.span, k.delay_us, k.stream, k.rank FROM kernels k
           LEFT JOIN launches l USING (process, correlation)
           LEFT JOIN events e ON (e.process, e.id) = (k.process, k.op_id) ORDER BY k.start_ns""",
    ) == [
        ("launched_earlier", None, None, None, None, 7, 0),
        ("add_kernel", "cudaLaunchKernel", "aten::add", "step", 8, 7, 0),
        ("mul_kernel", "cuLaunchKernel", "aten::mul", None, 107, 7, 0),
        ("Memcpy DtoH (Device -> Pinned)", "cudaMemcpyAsync", None, "step", 320, 7, 0),
    ]


def test_times_are_exact_and_arguments_are_json():
    sql = """SELECT start_ns, start_us, args ->> '$."External id"'
             FROM events WHERE name = 'aten::view'"""
    assert ask(SAMPLE, sql) == [(1735632360001040125, 40.125, 10)]


@pytest.mark.parametrize(("trace", "expected"), expected_values())
def test_the_tables_of_a_recording_give_its_reference_values(trace, expected):
    assert ask(
        trace,
        """SELECT count(op), count(delay_us), total(iif(kind = 'kernel', dur_us, 0)),
           (SELECT count(*) FROM kernels JOIN launches USING (process, correlation))
           FROM kernels""",
    ) == [
        (
            expected["device_events_with_op"],
            expected["device_events_with_launch"],
            pytest.approx(expected["kernel_time_us"], abs=0.001),
            expected["device_events_with_launch"],
        )
    ]


def test_self_times_and_lines_are_those_of_the_summary():
    trace = FIXTURES / "v1.trd"
    by_op = "SELECT name, sum(self_us) FROM events WHERE kind IN ('op', 'span') GROUP BY name"
    assert dict(ask(trace, by_op)) == pytest.approx(
        {n: r["self_us"] for n, r in rows(trace).items()}
    )
    lines = ask(trace, "SELECT DISTINCT line FROM events WHERE line IS NOT NULL")
    assert {line for (line,) in lines} == set(rows(trace, "line"))


def test_the_self_time_of_a_span_is_whole_across_blocks():
    trace = write(
        "t.json", [span("outer", 0, 60_000), *(span("op", 3 * n, 1) for n in range(20_000))]
    )
    assert ask(trace, "SELECT self_us FROM events WHERE name = 'outer'") == [(40_000,)]


def test_collectives_have_their_sizes_on_the_host_and_on_the_device():
    trace = recording("a100-resnet-ddp-nccl.json.gz")
    sql = """SELECT count(*), sum(bytes), max(group_size) FROM collectives
             WHERE side = '{}' GROUP BY collective"""

    host = ask(trace, sql.format("host"))
    assert host == ask(trace, sql.format("device"))
    # ResNet-50 has 25,557,032 float parameters, and there are three steps.
    assert host[0] == (15, 3 * 4 * 25_557_032, 2)
    assert ask(trace, "SELECT count(*), min(rule) FROM steps") == [(3, "ProfilerStep")]


def test_allocations_have_their_op_and_device():
    def memory(ts, size, total):
        args = {
            "Addr": 64,
            "Bytes": size,
            "Total Allocated": total,
            "Device Type": 1,
            "Device Id": 2,
        }
        return {"ph": "i", "name": "[memory]", "pid": 1, "tid": 1, "ts": ts, "args": args}

    trace = write("t.json", [span("aten::empty", 0, 5), memory(1, 512, 600), memory(9, -512, 88)])
    assert ask(trace, "SELECT op, device, address, bytes, allocated FROM allocations") == [
        ("aten::empty", "cuda:2", 64, 512, 600),
        (None, "cuda:2", 64, -512, 88),
    ]


def test_odd_names_survive_and_none_is_a_formula_in_csv():
    sql = 'SELECT name, -dur_us AS "=less" FROM kernels ORDER BY start_ns'
    assert [name for name, _ in ask(odd_trace(), sql)] == ODD_NAMES

    text = tracectl("query", odd_trace(), "--sql", sql, "--format", "csv").stdout
    assert list(csv.reader(io.StringIO(text))) == [
        ["name", "'=less"],
        *(["'" + name if name[0] == "=" else name, "-10"] for name in ODD_NAMES),
    ]
    assert "tab\\tand, comma" in tracectl("query", odd_trace(), "--sql", sql).stdout


@pytest.mark.parametrize("start", ["+", "-", "@", "\t", " ="])
def test_every_start_of_a_formula_is_disarmed(start):
    trace = write("t.json", [span(start + "cmd", 0, 1)])
    text = tracectl("query", trace, "--sql", "SELECT name FROM events", "--format", "csv").stdout
    assert list(csv.reader(io.StringIO(text)))[1] == [f"'{start}cmd"]


@pytest.mark.parametrize(
    ("sql", "message"),
    [
        ("SELECT * FROM kernel", "events, launches, kernels"),
        ('SELECT "duration" FROM steps', "steps(process, rank, pid, step"),
        ("SELEC 1", "syntax error"),
        ("DELETE FROM events", "one SELECT"),
        ("SELECT 1; SELECT 2", "one SELECT"),
        ("ATTACH 'other.db' AS other", "one SELECT"),
        ("-- nothing", "one SELECT"),
    ],
)
def test_a_bad_query_is_refused_before_any_trace_is_read(sql, message):
    assert message in tracectl("query", "missing.trd", "--sql", sql, status=2).stderr


def test_the_manual_names_every_column_and_its_queries_run():
    manual = (ROOT / "docs/reference/query.md").read_text()
    for (table,) in ask(SAMPLE, "SELECT name FROM sqlite_master"):
        for column in report("query", SAMPLE, "--sql", f"SELECT * FROM {table}")["columns"]:
            assert f"`{column}`" in manual, (table, column)
    examples = re.findall(r"```sql\n(.*?)```", manual, re.DOTALL)
    assert examples and all(report("query", SAMPLE, "--sql", sql)["columns"] for sql in examples)
