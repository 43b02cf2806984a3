"""explain claims only what a file shows, however that was cut, damaged or spelled."""

import json
from pathlib import Path

import pytest

import json_traces
from harness import events, info, report, rows, tracectl
from json_traces import launch, span

pytestmark = pytest.mark.native
EPOCH = 1_700_000_000_000_000


def step(number, start, length):
    return span(f"ProfilerStep#{number}", start, length, "user_annotation")


def op_with_kernel(number, at, start, length, line=3):
    op = span("aten::mm", at - 1, 4, **{"Call stack": f"net.py({line}): forward"})
    return [op, *launch("gemm", at, number, start - at, length)]


def explain(listed, **keys):
    return report("explain", json_traces.write("t.json", listed, **keys))


def test_idle_time_before_launched_work_is_unexplained_and_blames_no_line():
    listed = [step(n, 30_000 * n, 30_000) for n in range(4)]
    for n in range(12):
        began = n // 3 * 30_000
        listed += op_with_kernel(n + 1, began + 10 + 9 * (n % 3), began + 8000 + n % 3 * 9000, 2000)

    explanation = explain(listed)

    (finding,) = explanation["findings"]
    assert explanation["verdict"]["bound"] == "unexplained"
    assert finding["file"] is None and finding["doubt"] and finding["share"] > 0.6


def test_a_wait_behind_work_that_the_file_lacks_is_not_the_hosts():
    listed = op_with_kernel(1, 10, 20, 5) + op_with_kernel(2, 30, 90_000, 9000)
    listed += [
        span("aten::item", 50, 98_960),
        span("cudaStreamSynchronize", 51, 98_955, "cuda_runtime"),
    ]

    explanation = explain(listed)

    path = explanation["critical_path"]["causes_us"]
    assert [each["kind"] for each in explanation["findings"]][:1] == ["gpu_idle"]
    assert explanation["verdict"]["causes_us"]["queued"] == pytest.approx(89_970, abs=10)
    assert (path["kernel"], path["launch"], path["sync"]) == (9000, 0, pytest.approx(0, abs=20))


def test_time_inside_a_slow_launch_is_the_hosts():
    call = span("cudaLaunchKernel", 20, 50_000, "cuda_runtime", correlation=1)
    kernel = span("gemm", 50_025, 100, "kernel", 0, 7, correlation=1)

    verdict = explain([span("aten::conv2d", 10, 50_020), call, kernel])["verdict"]

    assert (verdict["bound"], verdict["causes_us"]["queued"]) == ("host", 0)


def steps_with(calls, wait_at=None):
    """In each, the GPU idles for 9 ms after a kernel, and the next op is on line 9."""
    listed = []
    for n in range(4):
        start = 20_000 * n
        listed += [step(n, start, 20_000), *op_with_kernel(2 * n + 1, start + 5, start + 10, 9990)]
        listed += op_with_kernel(2 * n + 2, start + 19_000, start + 19_005, 900, line=9)
        listed += [span(name, start + at, length, "python_function") for name, at, length in calls]
        if wait_at:
            listed.append(
                span("cudaDeviceSynchronize", start + wait_at, 10_001 - wait_at, "cuda_runtime")
            )
    return listed


def test_idle_time_names_the_innermost_function_that_holds_it():
    calls = [("app.py(5): serve", 1, 19_990), ("image.py(80): prepare", 10_100, 8800)]
    calls += [("image.py(12): resize", 10_200 + 1000 * n, 900) for n in range(8)]

    first = explain(steps_with(calls))["findings"][0]

    assert (first["kind"], first["function"], first["line"]) == ("gpu_idle", "prepare", 80)


@pytest.mark.parametrize(("calls", "line"), [([], None), ([("log.py(7): report", 90, 9950)], 7)])
def test_a_wait_outside_ops_has_its_callers_line_or_none_and_never_the_next_ops(calls, line):
    first = explain(steps_with(calls, wait_at=100))["findings"][0]
    assert (first["kind"], first["line"]) == ("sync", line)


@pytest.mark.parametrize(
    ("times", "warning"),
    [
        ({"ts": 0, "dur": 0}, "no times"),
        ({"ts": 0, "dur": EPOCH + 5000}, "no times"),
        ({"dur": 3_600_000_000}, "an end long after"),
    ],
)
def test_a_kernel_with_impossible_times_is_lost_with_a_warning_and_decides_nothing(times, warning):
    listed = [step(1, EPOCH, 20_100)]
    for n in range(20):
        listed += op_with_kernel(n + 1, EPOCH + 2 + 6 * n, EPOCH + 50 + 1000 * n, 1000)
    listed[15] |= times

    explanation = explain(listed)

    assert f"set aside 1 event with {warning}" in tracectl("info", "t.json").stderr
    assert report("summary", "t.json")["lost"] == 1
    assert explanation["verdict"]["bound"] == "gpu"
    assert explanation["processes"][0]["gpu"]["span_us"] == 20_000
    assert rows("t.json", "kernel")["gemm"]["count"] == 19
    tracectl("summary", "t.json", "--from", "1ms", "--to", "5ms")


def on_accelerator(runtime, device):
    listed = []
    for n in range(4):
        op, call, kernel = op_with_kernel(n + 1, 10_000 * n + 5, 10_000 * n + 20, 9500)
        listed += [
            step(n, 10_000 * n, 10_000),
            op,
            call | {"cat": runtime},
            kernel | {"cat": device},
        ]
    return listed


@pytest.mark.parametrize(
    "categories", [("mtia_runtime", "mtia_ccp_events"), ("xpu_runtime", "kernel")]
)
def test_another_accelerators_work_is_read_and_keeps_its_category(categories):
    explanation = explain(on_accelerator(*categories))

    assert explanation["verdict"]["bound"] == "gpu" and len(info("t.json")["processes"]) == 1
    assert rows("t.json")["aten::mm"]["device_us"] == 4 * 9500
    assert set(categories) <= {each.get("cat") for each in events("t.json")}


def test_an_unknown_accelerator_gets_no_verdict_and_its_categories_are_named():
    explanation = explain(on_accelerator("npu_api", "npu_task"))

    assert explanation["verdict"]["bound"] is None and not explanation["findings"]
    assert "ignored: 4 events of npu_api, 4 events of npu_task" in explanation["notes"]


def test_another_profilers_spans_get_no_verdict_and_the_legacy_profilers_ops_are_ops():
    spans = [span("MatMul", 1000 * n, 900 + 50 * (n == 0), "Node") for n in range(20)]
    legacy = [span("aten::mm", 1000 * n, 995, "", "CPU functions") for n in range(20)]

    foreign = explain(spans)
    assert foreign["verdict"]["bound"] is None and "summary" in foreign["verdict"]["text"]
    assert not foreign["findings"] and foreign["critical_path"] is None
    assert explain(legacy)["verdict"]["causes_us"]["op"] == 20 * 995


@pytest.mark.parametrize(
    "name", [r"C:\data\new\train.py(3): f", 'Library("a", "b")', 'say "hi"', '{"a": "b"} and "c":']
)
@pytest.mark.parametrize("indent", [None, 2])
def test_bare_quotes_and_backslashes_are_read_as_text_with_a_warning(name, indent):
    listed = [
        span("@" if n % 2 == 0 else "aten::mm", 10 * n, 5, names=["a", "b"]) for n in range(5)
    ]
    text = json.dumps({"traceEvents": listed, "traceName": "#"}, indent=indent)
    Path("t.json").write_text(text.replace("@", name).replace("#", r".\log\worker.json"))

    assert {key: row["count"] for key, row in rows("t.json").items()} == {name: 3, "aten::mm": 2}
    assert "4 values had bare quotes or backslashes" in tracectl("info", "t.json").stderr


@pytest.mark.parametrize(
    ("name", "content", "words"),
    [
        ("r.nsys-rep", b"\x07report", "nsys export --type sqlite"),
        ("r", b"NVIDIA Tegra Profiler Report 2025", "nsys export --type sqlite"),
        ("t.pftrace", b"\x0a\x05track", "traceconv json"),
        ("snapshot.pickle", b"\x80\x04}\x8c\x08segments", "memory_viz"),
        ("results.json", b'{"rocprofiler-sdk-tool": [{}]}', "rocprofv3"),
        ("large.json", b'{"records": [' + b"123456789," * 4_000_000 + b"0]}", "it is not a trace"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_another_format_is_named_with_the_way_to_convert_it(name, content, words):
    Path(name).write_bytes(content)
    assert words in tracectl("info", name, status=1).stderr


def test_an_imported_environment_stays_out_of_the_report():
    json_traces.write("t.json", steps_with([]), job_environment={"TOKEN": "hunter2"})
    tracectl("report", "t.json", "-o", "t.html")

    assert "hunter2" not in Path("t.html").read_text() + json.dumps(report("explain", "t.json"))
