"""Today's daemon records each released agent, which is built from git's history."""

import os
import shutil
import subprocess

import pytest

from harness import PATIENCE_S, PYTHON, ROOT, counts, info, job, line_of, rows, start, stop
from stress_harness import attached

# By the version of the protocol that it speaks.
RELEASES = {"3.0": "a4cabbb1b524c50c7dc4e4141dde4d3ad355e2e5"}
# A release's own top level would configure its daemon too.
PROJECT = """
cmake_minimum_required(VERSION 3.25)
project(released_agent CXX)
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
find_package(Threads REQUIRED)
add_library(tracerd_abi INTERFACE)
target_include_directories(tracerd_abi INTERFACE ${PROJECT_SOURCE_DIR})
add_subdirectory(agent)
"""
TRAINING = """
    model = torch.nn.Linear(4, 4)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    print("ready", flush=True)
    input()
    print(tracerd.__file__, flush=True)
    while input() == "step":
        with tracerd.span("work"):
            loss = model(torch.ones(2, 4)).sum()  # forward
            loss.backward()
        optimizer.step()
        print("done", flush=True)
"""

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module", params=RELEASES.values(), ids=RELEASES)
def python_path(request, tmp_path_factory):
    """The release's Python package, with its agent and its own torch adapter."""
    source = tmp_path_factory.mktemp("released")
    git = ("git", "-C", ROOT, "archive", "-o", source / "agent.tar", request.param)
    if not shutil.which("git") or subprocess.call([*git, "agent", "proto"]) != 0:
        pytest.skip(f"git has no commit {request.param[:7]} here; use a full clone")
    (source / "CMakeLists.txt").write_text(PROJECT)
    path = source / "build/lib/tracerd/python"
    environment = {**os.environ, "PYTHONPATH": str(path), "TRACERD": "0"}
    for command in (
        ("tar", "-xf", "agent.tar"),
        ("cmake", "-B", "build", "-G", "Ninja"),
        ("cmake", "--build", "build", "--parallel", "2"),
        (PYTHON, "-m", "tracerd._adapter"),
    ):
        subprocess.run(command, cwd=source, env=environment, check=True, timeout=5 * PATIENCE_S)
    return path


def test_a_released_agent_is_recorded_in_full(python_path, start_daemon, spawn):
    start_daemon("--flight-recorder")
    command = job(TRAINING, preamble="import tracerd\nimport torch\n")
    training = attached(spawn(*command, env={"PYTHONPATH": str(python_path), "RANK": "5"}))
    assert training.ask("who").startswith(str(python_path))

    # The second capture needs the agent to follow a later schedule.
    for steps in (3, 2):
        capture = start("--record", "shapes,stacks,modules,memory")
        for _ in range(steps):
            training.ask("step")
        trace = stop(capture)

        found = counts(trace)
        assert found["work"] == found["aten::addmm"] == found["AddmmBackward0"] == steps
        assert line_of(command[1], "forward") in rows(trace, "line")
        assert info(trace)["warnings"] == []
        (process,) = info(trace)["processes"]
        assert (process["rank"], process["step_rule"]) == (5, "optimizer")
        assert process["notes"] == {} and process["losses"] == []
