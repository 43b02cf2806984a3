"""`pip install git+file://...` builds this commit with this machine's compiler and libraries."""

import os
import shutil
import sys
from pathlib import Path

import pytest

from systems import (
    CHECKOUT,
    Host,
    assert_only_the_variable_loads_the_agent,
    assert_python_api_traces,
    run,
    torch_site,
    trace_job,
)


def sharing_the_release_builds_cache(scratch: Path) -> dict[str, str]:
    """The same flags and relative paths make ccache hit, which saves ten minutes."""
    cache = (CHECKOUT / "build/release/CMakeCache.txt").read_text().splitlines()
    same = ("CMAKE_CXX_FLAGS_RELEASE:", "CMAKE_CXX_COMPILER_LAUNCHER:", "TRACERD_WERROR:")
    return {
        "SKBUILD_CMAKE_ARGS": ";".join(f"-D{line}" for line in cache if line.startswith(same)),
        "SKBUILD_BUILD_DIR": "build/release",
        "CXX": shutil.which("c++") or "c++",
        "CCACHE_BASEDIR": str(scratch),
        "CCACHE_NOHASHDIR": "1",
        "TMPDIR": str(scratch),
    }


@pytest.fixture(scope="module")
def host(scratch: Path) -> Host:
    run(sys.executable, "-m", "venv", scratch / "venv")
    (site,) = scratch.glob("venv/lib/python*/site-packages")
    (site / "torch.pth").write_text(f"{torch_site(sys.executable)}\n")
    commit = run("git", "rev-parse", "HEAD", cwd=CHECKOUT).strip()
    environment = os.environ | sharing_the_release_builds_cache(scratch)
    install = [f"{scratch}/venv/bin/pip", "install", "--no-cache-dir"]
    run(*install, f"git+{CHECKOUT.as_uri()}@{commit}", cwd=scratch, env=environment)
    return Host(scratch, scratch / "venv")


def test_a_job_is_traced_with_an_adapter_that_is_built_on_first_use(host: Host) -> None:
    loaded = trace_job(host)
    assert f"{host.home}/venv/lib/libtracerd.so.1" in loaded
    assert any(path.startswith(f"{host.home}/.cache/tracerd/adapters/") for path in loaded)


def test_only_the_variable_loads_the_agent(host: Host) -> None:
    assert_only_the_variable_loads_the_agent(host, "python")


def test_the_python_api_traces(host: Host) -> None:
    assert_python_api_traces(host)


def test_the_agent_has_the_gpu_and_nvtx_sources(host: Host) -> None:
    agent = (host.home / "venv/lib/libtracerd.so.1").read_bytes()
    assert b"cuptiActivityEnable" in agent
    assert b"InitializeInjectionNvtx2" in agent
