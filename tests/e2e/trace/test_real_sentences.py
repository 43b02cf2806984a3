"""What `explain` says of the real recordings: its exact text, and its figures worked out again.

After a deliberate change, run these with TRACERD_REWRITE_TEXT=1, and read the difference.
"""

import os
import re
from collections import Counter
from itertools import pairwise

import pytest

import json_traces
from harness import FIXTURES, report, tracectl
from json_traces import recording

pytestmark = pytest.mark.native
EXPECTED = FIXTURES / "real"
NAMES = [path.read_text().split()[3] for path in sorted(EXPECTED.glob("*.txt"))]
WORK = {"kernel", "gpu_memcpy", "gpu_memset", "Kernel", "Memcpy", "Memset"}
CALLS = {"cuda_runtime", "cuda_driver", "Runtime"}


@pytest.mark.parametrize("name", NAMES)
def test_a_recording_gives_the_expected_text(name):
    path = EXPECTED / f"{re.split(r'[.]', name)[0].replace('/', '-')}.txt"
    text = f"$ tracectl explain {name}\n" + tracectl("explain", recording(name)).stdout
    if os.environ.get("TRACERD_REWRITE_TEXT"):
        path.write_text(text)
    assert text == path.read_text()


class File:
    """The file's own events, with times in microseconds from its first."""

    def __init__(self, name):
        listed = [e for e in json_traces.read(recording(name))["traceEvents"] if e["ph"] == "X"]
        first = min(e["ts"] for e in listed)
        for each in listed:
            each["start"] = float(each["ts"] - first)
            each["end"] = float(each["ts"] - first + each["dur"])
        self.events = sorted(listed, key=lambda e: (e["start"], -e["end"]))
        self.work = [e for e in self.events if e["cat"] in WORK]
        self.calls = {e["args"].get("correlation"): e for e in self.events if e["cat"] in CALLS}
        self.steps = [
            e
            for e in self.events
            if re.match("ProfilerStep#", e["name"]) and e["cat"] != "gpu_user_annotation"
        ]

    def launch_of(self, work):
        return self.calls.get(work["args"].get("correlation"))

    def gaps(self):
        """When the GPU ran nothing, with the work that came next."""
        end = self.work[0]["end"]
        for work in self.work[1:]:
            if work["start"] > end:
                yield end, work["start"], work
            end = max(end, work["end"])

    def time_of(self, pattern):
        return sum(e["end"] - e["start"] for e in self.work if re.search(pattern, e["name"]))

    def in_steps(self, start, end):
        return sum(max(min(end, s["end"]) - max(start, s["start"]), 0) for s in self.steps)


def finding_of(name, kind):
    findings = report("explain", recording(name))["findings"]
    return next(each for each in findings if each["kind"] == kind)


def figure_in(text):
    number, unit = re.search(r"([\d.]+) (us|ms|s)\b", text).groups()
    return float(number) * {"us": 1, "ms": 1e3, "s": 1e6}[unit]


@pytest.mark.parametrize("name", [n for n in NAMES if n.endswith(".gz") and "mtia" not in n])
def test_the_gpus_busy_time_its_kernels_and_the_accounts_are_the_files(name):
    file, (process,) = File(name), report("explain", recording(name))["processes"]
    span = max(e["end"] for e in file.work) - file.work[0]["start"]
    kernels = sorted(e["end"] - e["start"] for e in file.work if e["cat"].lower() == "kernel")

    gpu = process["gpu"]
    assert gpu["span_us"] == pytest.approx(span, abs=0.01)
    assert gpu["idle_us"] == pytest.approx(sum(b - a for a, b, _ in file.gaps()), abs=0.01)
    assert gpu["kernels"] == len(kernels)
    assert gpu["median_kernel_us"] == pytest.approx(kernels[(len(kernels) - 1) // 2], abs=0.01)
    assert sum(process["causes_us"].values()) == pytest.approx(process["judged_us"])
    if file.steps and process["steps"] and not process["warm_up_steps"]:
        assert process["judged_us"] == pytest.approx(sum(s["end"] - s["start"] for s in file.steps))


def test_unexplained_time_lies_between_a_launch_and_its_work():
    file = File("a100-cuda-graphs-nccl.json.gz")
    queued = sum(
        file.in_steps(max(start, (file.launch_of(work) or {"end": 0})["end"]), end)
        for start, end, work in file.gaps()
    )
    assert finding_of("a100-cuda-graphs-nccl.json.gz", "gpu_idle")["cost_us"] == pytest.approx(
        queued, rel=0.01
    )

    file = File("rocm-sglang-prefill-decode.json.gz")
    start, end, work = next(file.gaps())
    assert file.launch_of(work)["end"] < start + 50
    assert finding_of("rocm-sglang-prefill-decode.json.gz", "gpu_idle")["cost_us"] == pytest.approx(
        end - start, abs=60
    )


def test_launch_gaps_are_the_short_ones_before_work_that_was_not_yet_launched():
    file = File("a100-resnet-ddp-nccl.json.gz")
    short = [
        (a, b) for a, b, work in file.gaps() if b - a < 1000 and file.launch_of(work)["start"] > a
    ]

    finding = finding_of("a100-resnet-ddp-nccl.json.gz", "launch_bound")

    assert finding["cost_us"] == pytest.approx(sum(file.in_steps(*gap) for gap in short), rel=0.03)


def test_the_time_in_plain_fp32_is_that_of_cublass_and_cudnns_fp32_kernels():
    file = File("v100-ns-annotations.json.gz")
    plain = file.time_of(r"sgemm|scudnn|grad\w*_engine<float|grad2d_alg1")

    finding = finding_of("v100-ns-annotations.json.gz", "fp32")

    assert file.time_of("884|tensorop") == 0
    assert figure_in(finding["text"]) == pytest.approx(plain / len(file.steps), rel=0.01)


def test_the_idle_function_and_the_unfused_attention_are_the_files():
    name = "h100-timesformer.json.gz"
    file = File(name)
    call = next(e for e in file.events if e["name"].endswith("videomae.py(235): preprocess"))
    kernels = [e for e in file.work if e["cat"] == "kernel"]
    softmaxes = [(a, b) for a, b in pairwise(kernels) if "softmax" in b["name"].lower()]
    between = sum(e["end"] - e["start"] for pair in softmaxes for e in pair)

    idle, attention = finding_of(name, "gpu_idle"), finding_of(name, "unfused_attention")

    assert call["end"] < file.work[0]["start"]
    assert figure_in(idle["evidence"][0]) == pytest.approx(float(call["dur"]), rel=0.001)
    assert attention["cost_us"] == pytest.approx(between, rel=0.02)


def test_bus_bandwidth_is_the_bytes_over_the_kernels_time():
    file = File("a100-resnet-ddp-nccl.json.gz")
    reduces = [e for e in file.work if "AllReduce" in e["name"]]
    sizes = Counter((e["args"]["dtype"], e["args"]["Group size"]) for e in reduces)
    moved = sum(4 * e["args"]["In msg nelems"] for e in reduces)

    efficiency = report("explain", recording("a100-resnet-ddp-nccl.json.gz"))["efficiency"]

    assert list(sizes) == [("Float", 2)]
    rate = efficiency["collectives"][0]["bus_bytes_per_s"]
    assert rate == pytest.approx(moved / file.time_of("AllReduce") * 1e6, rel=0.001)
