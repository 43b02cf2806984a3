"""Real LLM engines with a real model, on the CPU."""

import functools
import json
import os
import re
import runpy
import subprocess

import pytest

from harness import JOBS, PATIENCE_S, PYTHON, report
from served import requests_of, under_run

JOB = runpy.run_path(str(JOBS / "llm_engine.py"))
MODEL, NEW_TOKENS, WAVES = JOB["MODEL"], JOB["NEW_TOKENS"], JOB["WAVES"]
OFFLINE = {"HF_HUB_OFFLINE": "1", "HF_HUB_DISABLE_TELEMETRY": "1", "DO_NOT_TRACK": "1"}
VLLM = {
    "VLLM_NO_USAGE_STATS": "1",
    "VLLM_HOST_IP": "127.0.0.1",
    "GLOO_SOCKET_IFNAME": "lo",
    "VLLM_CPU_KVCACHE_SPACE": "1",
    "VLLM_CPU_OMP_THREADS_BIND": "nobind",
    "OMP_NUM_THREADS": "1",
}
WITHOUT_A_NETWORK = ("unshare", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "sh")
pytestmark = pytest.mark.parametrize(
    "engine",
    [
        pytest.param("transformers", marks=pytest.mark.models),
        pytest.param("vllm", marks=pytest.mark.vllm),
    ],
)


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    import huggingface_hub

    try:
        huggingface_hub.snapshot_download(
            MODEL, allow_patterns=["*.json", "*.txt", "*.safetensors"]
        )
    except OSError as error:
        pytest.skip(f"the model cannot be downloaded: {error}")

    @functools.cache
    def record(engine):
        directory = tmp_path_factory.mktemp(engine)
        python = PYTHON if engine != "vllm" else os.environ.get("TRACERD_VLLM_PYTHON")
        if not python:
            pytest.skip("`./dev test --tier vllm` installs vLLM")
        subprocess.run(
            [
                *WITHOUT_A_NETWORK * (engine == "vllm"),
                *under_run("t.trd"),
                *(python, JOBS / "llm_engine.py", engine),
            ],
            cwd=directory,
            env=os.environ | OFFLINE | VLLM | {"VLLM_CACHE_ROOT": str(directory)},
            check=True,
            timeout=3 * PATIENCE_S,
        )
        return directory / "t.trd", json.loads((directory / "first_tokens.json").read_text())

    return record


def in_order(trace):
    """Both engines' ids end with a count."""
    return sorted(requests_of(trace), key=lambda each: int(re.search(r"\d+$", each["id"])[0]))


def test_each_request_has_its_tokens(recorded, engine):
    found = [each["generation"] for each in in_order(recorded(engine)[0])]

    assert [(each["prompt_tokens"], each["output_tokens"]) for each in found] == [
        (length, NEW_TOKENS) for wave in WAVES for length in wave
    ]


def test_the_first_token_agrees_with_the_engines_own_time(recorded, engine):
    trace, theirs = recorded(engine)
    ours = [each["generation"]["first_token_us"] / 1e6 for each in in_order(trace)]
    slow = [n for n, seconds in enumerate(theirs) if seconds > max(theirs) / 2]

    assert [ours[n] for n in slow] == pytest.approx([theirs[n] for n in slow], rel=0.05)


def test_a_long_prompt_is_named_as_the_reason_that_others_waited(recorded, engine):
    trace, _ = recorded(engine)
    requests = in_order(trace)
    (long,) = (n for n, r in enumerate(requests) if r["generation"]["prompt_tokens"] == 400)
    finding = next(f for f in report("explain", trace)["findings"] if f["kind"] == "large_request")

    assert "400 tokens" in finding["text"] and "held up 2 others" in finding["text"]
    for victim in requests[long + 1 : long + 3]:
        assert requests[long]["id"] in [part["behind"] for part in victim["parts"][:2]]
