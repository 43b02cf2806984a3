"""The manual's commands run as they are written, and its links lead somewhere."""

import contextlib
import os
import re
import shutil
import signal
import subprocess
from pathlib import Path

import pytest

from harness import BUILD, JOBS, PATIENCE_S, PYTHON, ROOT, tracectl

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
# These build, install or need a cluster. The tests of packages, Slurm and gRPC have their like.
ELSEWHERE = r"\./dev (?!env)|\b(sudo|pip|cmake|tar|ln|ssh|srun|sbatch|kubectl|systemctl|grpcurl) "
# What a reader would wait for after a line that ends in `&`.
PRELUDE = f"""
set -euo pipefail
tracerd() {{ exec {BUILD}/bin/tracerd --state-dir state "$@"; }}
attached() {{ until tracectl ps --json 2>&1 | grep "\\"pid\\": *$1\\b"; do sleep 0.05; done; }}
"""


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


def tier_of(page, block):
    """Each run of train.py imports torch, so only the README's plain one is in the default run."""
    is_slow = "torchrun" in block or ("train.py" in block and page != PAGES[0])
    return [pytest.mark.slow] if is_slow else []


def runnable_blocks():
    return [
        pytest.param(block, id=f"{page.stem}-{number}", marks=tier_of(page, block))
        for page in PAGES
        for number, block in enumerate(blocks(page, "sh"), 1)
        if not re.search(ELSEWHERE, block)
    ]


@pytest.fixture(scope="module")
def examples(tmp_path_factory):
    """The files that the commands name."""
    folder = tmp_path_factory.mktemp("examples")
    shutil.copy(JOBS / "manual_train.py", folder / "train.py")
    (folder / "app.cc").write_text(blocks(ROOT / "docs/api.md", "cpp")[0])
    (folder / "cuda_app").symlink_to(BUILD / "tests/nvtx_job")
    (folder / "build").mkdir()
    (folder / "build/release").symlink_to(BUILD)
    options = {"cwd": folder, "env": {"TRACERD_RUNTIME_DIR": str(folder / "no-daemon")}}
    job = (PYTHON, "train.py", "profile")
    tracectl("run", "--record", "stacks,modules", "-o", "t.trd", "--", *job, **options)
    for name in ("before.trd", "after.trd"):
        shutil.copy(folder / "t.trd", folder / name)
    for name in ("ranks/", "profiler_logs/"):
        tracectl("export", "t.trd", "-o", name, **options)
    return folder


@pytest.mark.parametrize("block", runnable_blocks())
def test_the_commands_run(block, examples, spawn, monkeypatch):
    shutil.copytree(examples, ".", symlinks=True, dirs_exist_ok=True)
    monkeypatch.setenv("PATH", f"{BUILD}/bin:{Path(PYTHON).parent}:{ROOT}/deploy", prepend=":")
    monkeypatch.setenv("USER", "someone")
    job = spawn(PYTHON, "-c", "import tracerd; input()", env={"TRACERD_JOB": "8812"})
    script = block.replace('eval "$(./dev env)"\n', "").replace("4121", str(job.pid))
    if "8812" in script and not script.startswith("tracerd "):
        script = "tracerd &\n" + script
    script = re.sub(r"^(tracerd .*&)$", rf"\1 attached {job.pid}", script, flags=re.MULTILINE)
    script = re.sub(r"^(TRACERD=1 .*) &$", r"\1 forever & attached $!", script, flags=re.MULTILINE)
    with open("log", "w") as log:
        shell = subprocess.Popen(
            ["bash", "-xc", PRELUDE + script], stdout=log, stderr=log, start_new_session=True
        )
    try:
        assert shell.wait(2 * PATIENCE_S) == 0, Path("log").read_text()[-4000:]
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(shell.pid, signal.SIGKILL)
    for output in re.findall(r" -o (\S+)", script):
        assert os.listdir(output) if output.endswith("/") else os.path.getsize(output)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_lead_to_a_file_and_a_heading(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        path = page.parent / (target or page.name)
        assert path.exists()
        assert not anchor or anchor in anchors(path), f"{target}#{anchor}"


def test_the_readme_lists_every_page():
    readme = PAGES[0].read_text()
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in readme] == []
