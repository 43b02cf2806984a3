"""Real models from the Hugging Face hub. TRACERD_BACKEND=inductor takes several minutes more."""

import os

import pytest

from harness import JOBS, report, run_once

TASKS = {"generation": "transformers", "fine_tuning": "transformers", "classification": "timm"}
pytestmark = [
    pytest.mark.models,
    pytest.mark.parametrize("mode", ["eager", "compiled"]),
    pytest.mark.parametrize(("task", "package"), TASKS.items()),
]


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    backend = os.environ.get("TRACERD_BACKEND", "aot_eager")
    directory = run_once("pretrained.py", tmp_path_factory.mktemp("pretrained"), backend)
    if (reason := directory / "unavailable").exists():
        pytest.skip(f"the models cannot be downloaded: {reason.read_text()}")
    return directory


@pytest.mark.timed
def test_nearly_all_op_time_has_a_line_outside_torch(recorded, task, package, mode):
    summary = report("summary", recorded / f"{task}-{mode}.trd", "--by", "line")
    attributed = sum(row["self_us"] for row in summary["rows"])
    in_model = sum(row["self_us"] for row in summary["rows"] if f"/{package}/" in row["name"])
    in_job = sum(row["self_us"] for row in summary["rows"] if row["name"].startswith(str(JOBS)))

    assert attributed >= 0.99 * (attributed + summary["unattributed"]["self_us"])
    assert in_model + in_job == pytest.approx(attributed, rel=0.01)


def test_ops_have_the_models_own_lines_and_none_of_torchs(recorded, task, package, mode):
    summary = report("summary", recorded / f"{task}-{mode}.trd", "--by", "line")
    files = {row["name"].rpartition(":")[0] for row in summary["rows"]}
    in_model = [row for row in summary["rows"] if f"/{package}/" in row["name"]]
    assert summary["lost"] == 0 and sum(row["self_us"] for row in in_model) > 0
    assert not [file for file in files if "/torch/" in file or "torchinductor" in file]
    # The model's own lines, not one for the whole compiled region.
    assert len(in_model) >= 10
