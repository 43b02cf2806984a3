"""The SQLite export of Nsight Systems."""

import gzip
import sqlite3
from pathlib import Path

import pytest

from harness import report, rows, tracectl
from json_traces import recording

pytestmark = pytest.mark.native


def global_id(pid, tid=0):
    return 1 << 48 | pid << 24 | tid


def export(path="t.sqlite", **tables):
    with sqlite3.connect(path) as database:
        for name, records in tables.items():
            columns = list(dict.fromkeys(key for record in records for key in record))
            database.execute(f"CREATE TABLE {name} ({', '.join(columns)})")
            values = [[record.get(column) for column in columns] for record in records]
            database.executemany(
                f"INSERT INTO {name} VALUES ({','.join('?' * len(columns))})", values
            )
    return path


def two_processes():
    """Both use the same device, stream and correlation id."""
    tables = {"RUNTIME": [], "KERNEL": [], "NVTX": []}
    for pid, op in [(7, "aten::mm, seq = 3, op_id = 5, sizes = [[2, 3], [3, 4]]"), (8, "decode")]:
        thread, launch = {"globalTid": global_id(pid, pid)}, {"correlationId": 1}
        tables["NVTX"].append({"start": 1000, "end": 9000, "eventType": 59, "text": op, **thread})
        tables["RUNTIME"].append({"start": 2000, "end": 3000, "nameId": 1, **launch, **thread})
        stream = {"deviceId": 0, "streamId": 7, "globalPid": global_id(pid)}
        times = {"start": 4000, "end": 4000 + pid * 1000}
        tables["KERNEL"].append({"demangledName": 2, **times, **launch, **stream})
    return export(
        StringIds=[{"id": 1, "value": "cudaLaunchKernel_v7000"}, {"id": 2, "value": "gemm"}],
        NVTX_EVENTS=tables["NVTX"],
        CUPTI_ACTIVITY_KIND_RUNTIME=tables["RUNTIME"],
        CUPTI_ACTIVITY_KIND_KERNEL=tables["KERNEL"],
        TARGET_INFO_SYSTEM_ENV=[{"name": "DeviceEnvironment", "value": "TOKEN=hunter2"}],
        META_DATA_CAPTURE=[{"name": "PROCESS_0:ENVIRONMENT_VARIABLE", "value": "TOKEN=hunter2"}],
    )


def ask(trace, sql):
    return [tuple(row.values()) for row in report("query", trace, "--sql", sql)["rows"]]


def test_each_kernel_goes_with_its_own_process_and_range_also_when_packed_or_exported():
    trace = two_processes()
    Path("packed 100%.gz").write_bytes(gzip.compress(Path(trace).read_bytes()))
    Path("odd ?#%.sqlite").write_bytes(Path(trace).read_bytes())
    tracectl("export", trace, "-o", "t.json")

    for each in (trace, "packed 100%.gz", "odd ?#%.sqlite", "t.json"):
        sql = "SELECT pid, dur_us, op, span FROM kernels ORDER BY pid"
        assert ask(each, sql) == [(7, 7, "aten::mm", None), (8, 8, None, "decode")]
        assert rows(each)["aten::mm"]["flops"] == 2 * 2 * 3 * 4
        assert ask(each, "SELECT DISTINCT name FROM launches") == [("cudaLaunchKernel",)]


def test_the_recorded_environment_reaches_no_output():
    trace = two_processes()
    tracectl("report", trace, "-o", "t.html")
    tracectl("export", trace, "-o", "t.json")

    assert "hunter2" not in Path("t.html").read_text() + Path("t.json").read_text()


def test_another_database_a_damaged_one_and_a_view_that_never_ends_are_refused():
    export("other.db", notes=[{"text": "a"}])
    Path("cut.sqlite").write_bytes(Path(two_processes()).read_bytes()[:5000])
    with sqlite3.connect(export("view.sqlite", StringIds=[{"id": 1, "value": "a"}])) as database:
        forever = (
            "WITH RECURSIVE n(start) AS (SELECT 1 UNION ALL SELECT start FROM n) SELECT * FROM n"
        )
        database.execute(f"CREATE VIEW NVTX_EVENTS AS {forever}")

    assert "not the export of Nsight" in tracectl("info", "other.db", status=1).stderr
    assert "export it again" in tracectl("info", "cut.sqlite", status=1).stderr
    assert "no CUDA or NVTX events" in tracectl("info", "view.sqlite", status=1).stderr


@pytest.mark.parametrize(
    ("name", "kernels", "kernel_ns", "copies", "memsets"),
    [
        ("h100_2gpu_1s", 3442, 44_829_522, 904, 22),
        ("mfu_2gpu_before", 4010, 535_200_650, 1020, 269),
    ],
)
def test_a_real_export_has_its_counts_and_times_in_every_command(
    name, kernels, kernel_ns, copies, memsets
):
    trace = recording(f"nsight/{name}.sqlite")
    for ending in ("trd", "json", "pftrace", "pprof", "folded", "sqlite"):
        tracectl("export", trace, "-o", f"t.{ending}")
    for command in (["info"], ["tree"], ["report", "-o", "t.html"], ["diff", trace]):
        tracectl(*command, trace)

    for each in (trace, "t.trd", "t.json"):
        counts = dict(ask(each, "SELECT kind, count(*) FROM kernels GROUP BY kind"))
        assert counts == {"kernel": kernels, "memcpy": copies, "memset": memsets}
        gpus = [process["gpu"] for process in report("explain", each)["processes"]]
        assert len(gpus) == 2
        assert sum(gpu["kernel_sum_us"] for gpu in gpus) == pytest.approx(
            kernel_ns / 1000, abs=0.01
        )
