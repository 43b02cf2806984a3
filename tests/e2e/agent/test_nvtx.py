"""Programs that know nothing of tracerd, reached through CUDA's and NVTX's injection variables."""

import pytest

from harness import BUILD, events, job, report, rows, run, tracectl
from replay_script import LAUNCH, kernel, op, script
from trees import threads, tree

NVTX_REPLAY = BUILD / "tests/replay_nvtx"


@pytest.mark.native
def test_a_plain_cuda_programs_first_kernel_is_seen_and_kernels_go_to_nvtx_ranges():
    lines = [kernel("first"), LAUNCH, "B 0 step", *op("solve", 5), kernel("tail", 2), LAUNCH, "E"]
    trace = run(*script("T", *lines, program=NVTX_REPLAY))
    device = report("summary", trace)["device"]

    assert set(rows(trace, "kernel")) == {"first", "solve_kernel", "tail"}
    assert [device[key] for key in ("events", "with_launch", "with_op", "with_span")] == [
        3,
        3,
        0,
        2,
    ]
    assert {name: row["direct_device_us"] for name, row in rows(trace).items()} == {
        "solve": 5,
        "step": 2,
    }


@pytest.mark.native
def test_ranges_marks_domains_and_thread_names_from_the_real_headers():
    trace = run(BUILD / "tests/nvtx_job")
    (main,) = threads(trace)

    assert list(map(repr, main.children)) == [
        "outer{wide \u00e9\U0001f525{mark}, scoped{library: registered{library: mark}}}",
        "request",
    ]
    assert main.children[1]["async"] and not main.children[1]["unfinished"]
    names = [event["args"]["name"] for event in events(trace) if event["name"] == "thread_name"]
    assert names.count("a name that is longer than Linux allows") == 1


def test_the_nvtx_python_package():
    command = job(
        """
        import nvtx
        @nvtx.annotate("load", domain="data")
        def load(): nvtx.mark("loaded")
        with nvtx.annotate("step"):
            load()
            nvtx.push_range("pushed"), nvtx.pop_range()
        nvtx.end_range(nvtx.start_range("request"))
    """,
        preamble="",
    )
    found = list(map(repr, tree(run(*command)).children))
    assert [each.replace("NVTX: ", "") for each in found] == [
        "step{data: load{loaded}, pushed}",
        "request",
    ]


@pytest.mark.native
def test_another_profilers_injection_is_left_in_place():
    theirs = {"CUDA_INJECTION64_PATH": "/theirs.so", "NVTX_INJECTION64_PATH": ""}
    said = tracectl(
        "run", "--", "sh", "-c", "echo $CUDA_INJECTION64_PATH $NVTX_INJECTION64_PATH", env=theirs
    )
    assert said.stdout.split() == ["/theirs.so", str(BUILD / "lib/libtracerd.so.1")]
