"""Sharing CUPTI with torch.profiler: real Kineto and real Cuspy, against the stand-in."""

import json
import subprocess
from pathlib import Path

import pytest

from harness import PATIENCE_S, job, report
from standin_job import LOADED, STANDIN, ask, covered, kernel_names, notes

pytestmark = pytest.mark.matrix

WITH_KINETO = f"""{LOADED}
ctypes.CDLL("{STANDIN}/libruntime-standin.so", ctypes.RTLD_GLOBAL)
driver.cuInit(0)
import torch, tracerd
from torch.profiler import ProfilerActivity

def profile(name, *more):
    # torch.profiler itself would synchronise a GPU that is not there.
    low, activities = torch.autograd.profiler, {{ProfilerActivity.CPU, *more}}
    config = low.profile().config()
    low._prepare_profiler(config, activities)
    low._enable_profiler(config, activities)
    tracerd.counter(f"in {{name}}", 1)
    launch(name)
    time.sleep(0.3)
    low._disable_profiler().save(f"{{name}}.json")

CUDA = ProfilerActivity.CUDA
"""


def finish(source, preamble=WITH_KINETO):
    status = subprocess.call(job(source, preamble), timeout=PATIENCE_S)
    if status == 77:
        pytest.skip("this torch has no Cuspy")
    assert status == 0


def kernels_of_profile(name):
    found = json.loads(Path(f"{name}.json").read_text())["traceEvents"]
    return [event["name"] for event in found if event.get("cat") == "kernel"]


@pytest.mark.parametrize("activities", ["CUDA", ""])
def test_captures_and_profiles_take_turns(activities):
    finish(f"""
        profile("first", {activities})
        for name in ("one", "two"):
            with tracerd.capture(f"{{name}}.trd"):
                launch(name)
            profile(f"after {{name}}", CUDA)
    """)

    for name in ("one", "two"):
        assert kernel_names(f"{name}.trd") == [name] and notes(f"{name}.trd") == {}
        assert report("summary", f"{name}.trd")["device"]["with_launch"] == 1
        assert kernels_of_profile(f"after {name}") == [f"after {name}"]


def test_a_profile_of_the_cpu_inside_a_capture_does_not_spoil_a_later_one_of_cuda():
    finish("""
        with tracerd.capture("t.trd"):
            launch("before")
            profile("cpu")
            launch("after")
        profile("cuda", CUDA)
    """)

    assert kernels_of_profile("cuda") == ["cuda"]
    assert {"before", "after"} <= set(kernel_names("t.trd"))
    assert covered("t.trd", "gpu", "in cpu") == ("cpu" in kernel_names("t.trd"))


def test_a_capture_resumes_after_a_profile_and_the_gap_is_not_an_idle_gpu():
    finish("""
        with tracerd.capture("t.trd"):
            launch("before")
            profile("theirs", CUDA)
            launch("after")
        with tracerd.capture("later.trd"):
            launch()
    """)

    assert kernel_names("t.trd") == ["before", "after"]
    assert kernels_of_profile("theirs") == ["theirs"]
    assert [covered("t.trd", "gpu", name) for name in ("before", "in theirs", "after")] == [
        True,
        False,
        True,
    ]
    assert "torch.profiler" in notes("t.trd")["gpu"] and notes("later.trd") == {}
    explanation = report("explain", "t.trd")
    (process,) = explanation["processes"]
    ((covered_us,),) = ask("t.trd", "SELECT sum(dur_us) FROM coverage WHERE source = 'gpu'")
    assert process["causes_us"]["unrecorded"] > 300_000
    assert process["judged_us"] - process["causes_us"]["unrecorded"] <= covered_us
    assert process["gpu"]["idle_us"] == 0
    assert any("torch.profiler had CUPTI" in note for note in explanation["notes"])


# Cuspy's own code runs, but it needs a newer CUDA than any torch ships with, and cupti-python.
WITH_CUSPY = f"""{LOADED}
driver.cuInit(0)
import importlib.util, threading, torch, tracerd
from unittest import mock
if not importlib.util.find_spec("torch.profiler._cuspy"):
    sys.exit(77)
sys.modules["cupti"] = sys.modules["cupti.cupti"] = mock.MagicMock()
from torch.profiler._cuspy import core

class Binding:
    def get_version(self):
        return 10**6
    def subscribe(self, **_):
        handle = ctypes.c_void_p()
        assert cupti.cuptiSubscribe(ctypes.byref(handle), None, None) == 0
        return handle.value
    def unsubscribe(self, handle):
        cupti.cuptiUnsubscribe(ctypes.c_void_p(handle))

with mock.patch.object(core.cupti_python, "pylibcupti", Binding):
    cuspy = core.Cuspy()
"""


def test_cuspy_has_cupti_while_it_subscribes_and_a_capture_resumes_once_kernels_come_again():
    source = """
        with tracerd.capture("t.trd"):
            launch("before")
            with mock.patch.object(torch.version, "cuda", "99.0"):
                cuspy._ensure_subscribed()
            launch("theirs")
            cuspy._release_subscriber_if_idle()
            tracerd.counter("silent", 1)
            launch("after")
        with tracerd.capture("empty.trd"):
            pass
    """
    finish(source, WITH_CUSPY)

    assert kernel_names("t.trd") == ["before", "after"]
    assert not covered("t.trd", "gpu", "silent")
    assert "Cuspy" in notes("empty.trd")["gpu"] and "Cuspy" not in notes("t.trd")["gpu"]
