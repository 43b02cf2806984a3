"""The manual's commands run as written, its links lead somewhere, and its guides stay short."""

import contextlib
import os
import re
import shutil
import signal
import subprocess
from pathlib import Path

import pytest

from harness import BUILD, JOBS, PATIENCE_S, PYTHON, ROOT, report, run, tracectl

README = ROOT / "README.md"
FIRST_TRACE = ROOT / "docs/start/first-trace.md"
PAGES = [README, *sorted((ROOT / "docs").rglob("*.md"))]
GUIDES = [page for page in PAGES if page.parent.name in ("start", "how-to")]
# These build, install or need a cluster. The tests of packages, Slurm and gRPC have their like.
ELSEWHERE = r"\./dev (?!env)|\b(sudo|pip|cmake|tar|ln|ssh|srun|sbatch|kubectl|systemctl|grpcurl) "
# What a reader would wait for after a line that ends in `&`.
PRELUDE = f"""
set -euo pipefail
tracerd() {{ exec {BUILD}/bin/tracerd --state-dir state "$@"; }}
attached() {{ until tracectl ps --json 2>&1 | grep "\\"pid\\": *$1\\b"; do sleep 0.05; done; }}
in_history() {{ until tracectl jobs --job 8812; do sleep 0.05; done; }}
"""
# The manual's pid 4121 and job 8812. It takes steps until its input is closed.
RUNNING_JOB = """
import select, tracerd
while not select.select([0], [], [], 0.01)[0]:
    tracerd.step()
"""


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


def tier_of(page, script):
    """Each run of train.py imports torch, so only a newcomer's first are in the default run."""
    is_slow = "torchrun" in script or ("train.py" in script and page not in (README, FIRST_TRACE))
    return [pytest.mark.slow] if is_slow else []


def scripts():
    """A guide is followed from top to bottom, with nothing left out. Other blocks stand alone."""
    for page in PAGES:
        if page not in GUIDES:
            for number, block in enumerate(blocks(page, "sh"), 1):
                if not re.search(ELSEWHERE, block):
                    name = f"{page.stem}-{number}"
                    yield pytest.param(page, block, id=name, marks=tier_of(page, block))
        elif script := "".join(blocks(page, "sh")):
            yield pytest.param(page, script, id=page.stem, marks=tier_of(page, script))


@pytest.fixture(scope="module")
def examples(tmp_path_factory):
    """The files that the commands name."""
    folder = tmp_path_factory.mktemp("examples")
    shutil.copy(JOBS / "manual_train.py", folder / "train.py")
    (folder / "app.cc").write_text(blocks(ROOT / "docs/reference/api.md", "cpp")[0])
    (folder / "cuda_app").symlink_to(BUILD / "tests/nvtx_job")
    shutil.copy(JOBS / "manual_server.py", folder / "app.py")
    (folder / "uvicorn").write_text(f"#!{PYTHON}\n" + (folder / "app.py").read_text())
    (folder / "uvicorn").chmod(0o755)
    # As much of a built checkout as `./dev env` needs.
    for name in ("build/venv", "tests"):
        (folder / name).mkdir(parents=True)
    for name in ("dev", "tests/tiers.sh"):
        shutil.copy(ROOT / name, folder / name)
    (folder / "build/release").symlink_to(BUILD)
    (folder / "build/venv/made-from").touch()
    options = {"cwd": folder, "env": {"TRACERD_RUNTIME_DIR": str(folder / "no-daemon")}}
    job = (PYTHON, "train.py", "profile")
    tracectl("run", "--record", "stacks,modules", "-o", "t.trd", "--", *job, **options)
    for name in ("before.trd", "after.trd"):
        shutil.copy(folder / "t.trd", folder / name)
    for name in ("ranks/", "profiler_logs/"):
        tracectl("export", "t.trd", "-o", name, **options)
    return folder


@pytest.mark.parametrize(("page", "script"), list(scripts()))
def test_the_commands_run(page, script, examples, spawn, monkeypatch):
    shutil.copytree(examples, ".", symlinks=True, dirs_exist_ok=True)
    if page == FIRST_TRACE:
        Path("train.py").write_text(blocks(page, "python")[0])
    programs = (BUILD / "bin", Path(PYTHON).parent, ROOT / "deploy")
    monkeypatch.setenv("PATH", ":".join(map(str, (Path.cwd(), *programs))), prepend=":")
    monkeypatch.setenv("USER", "someone")
    job = spawn(PYTHON, "-c", RUNNING_JOB, env={"TRACERD_JOB": "8812"})
    script = script.replace("4121", str(job.pid)).replace("gpu[01-64]", "local")
    if "tracectl jobs" in script:
        script = "tracerd --flight-recorder &\nin_history\n" + script
    elif "8812" in script and not re.search(r"^tracerd ", script, re.MULTILINE):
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


@pytest.mark.timed
def test_the_first_trace_gives_the_answer_that_the_manual_shows():
    Path("train.py").write_text(blocks(FIRST_TRACE, "python")[0])
    first = report("explain", run(PYTHON, "train.py"))["findings"][0]["text"]
    for page in (README, FIRST_TRACE):
        shown = blocks(page, "text")[0].splitlines()[0]
        assert re.sub(r"[\d.]+ ms", "", first) == re.sub(r"[\d.]+ ms", "", shown)


@pytest.mark.parametrize("page", GUIDES, ids=lambda page: page.stem)
def test_a_guide_has_no_command_outside_the_blocks_that_run(page):
    text = page.read_text()
    assert set(re.findall(r"^```(\w+)", text, re.MULTILINE)) <= {"sh", "python", "text"}
    prose = re.sub(r"^```.*?^```", "", text, flags=re.MULTILINE | re.DOTALL)
    assert re.findall(r"`(?:tracectl|tracerd|\./dev|pip)\s[^`]*`", prose) == []


def test_the_guides_together_have_under_5000_words():
    assert {page.parent.name for page in GUIDES} == {"start", "how-to"}
    assert sum(len(page.read_text().split()) for page in GUIDES) < 5000


@pytest.mark.parametrize("term", ["capture", "trace", "snapshot", "span", "step"])
def test_a_term_is_defined_once(term):
    defining = [
        page.name for page in PAGES for _ in re.findall(rf"\*\*{term}\*\*", page.read_text())
    ]
    assert defining == ["concepts.md"]


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_lead_to_a_file_and_a_heading(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        path = page.parent / (target or page.name)
        assert path.exists(), target
        assert not anchor or anchor in anchors(path), f"{target}#{anchor}"


def test_the_readme_lists_every_page_under_its_group():
    sections = README.read_text().partition("\n## The manual")[2].split("\n### ")[1:]
    listed = [
        (section.split()[0].lower(), ROOT / target)
        for section in sections
        for target in re.findall(r"\]\((.*?)\)", section)
    ]
    assert sorted(listed) == sorted((page.parent.name, page) for page in PAGES[1:])
