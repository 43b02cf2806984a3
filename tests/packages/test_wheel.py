"""The wheel works for an ordinary user on systems that have no compiler and no gRPC."""

import re
import shutil
import sys
import zipfile
from pathlib import Path

import pytest

from systems import (
    Host,
    Root,
    assert_only_the_variable_loads_the_agent,
    assert_python_api_traces,
    built,
    run,
    setting,
    torch_site,
    trace_job,
)


def install(root: Root, python: str) -> None:
    wheel = built("*.whl")
    shutil.copy(wheel, root.home)
    root.make_venv(python)
    root.run("pip", "install", "--no-index", wheel.name)


def adapter_among(loaded: list[str]) -> str:
    (adapter,) = (path for path in loaded if "/lib/tracerd/prebuilt/" in path)
    return adapter


@pytest.fixture(scope="module")
def debian(scratch: Path) -> Root:
    (scratch / "debian").mkdir()
    root = Root.of_debian(scratch / "debian", torch_site(sys.executable))
    install(root, "python3")
    return root


def test_the_root_is_bare_and_the_user_is_ordinary(debian: Root) -> None:
    names = {path.name for path in (debian.path / "usr").rglob("*") if not path.is_dir()}
    assert "python3" in names
    assert not names & {"cc", "c++", "gcc", "g++", "clang", "cc1plus", "ld"}
    assert not [name for name in names if re.match("lib(grpc|protobuf|absl)", name)]
    assert debian.run("id", "-G") == debian.run("id", "-u") == "1000\n"


def test_a_job_is_traced_with_a_prebuilt_adapter_and_no_bundled_library(debian: Root) -> None:
    loaded = trace_job(debian)
    assert adapter_among(loaded).endswith("-cuda.so")
    assert not [path for path in loaded if "/bundled/" in path]


def test_a_torch_without_cuda_gets_the_other_adapter(
    debian: Root, tmp_path: Path, monkeypatch: pytest.MonkeyPatch
) -> None:
    text = (debian.mounts["/torch"] / "torch/version.py").read_text()
    (tmp_path / "version.py").write_text(re.sub(r"(?m)^cuda\b.*", "cuda = None", text))
    monkeypatch.setitem(debian.mounts, "/torch/torch/version.py", tmp_path / "version.py")
    assert adapter_among(trace_job(debian)).endswith("-cpu.so")


def test_only_the_variable_loads_the_agent(debian: Root) -> None:
    assert_only_the_variable_loads_the_agent(debian, "python")


def test_the_python_api_traces(debian: Root) -> None:
    assert_python_api_traces(debian)


def test_it_works_on_glibc_2_28_with_gcc_7s_libstdcxx(scratch: Path) -> None:
    parts = setting("CACHE") / "package"
    root = Root(scratch / "old", torch_site(setting("OLDEST_TORCH")))
    (sysroot,) = parts.glob("toolchain/*/sysroot")
    shutil.copytree(sysroot / "lib64", root.path / "lib64", True, shutil.ignore_patterns("*.a"))
    newer = shutil.ignore_patterns("libstdc++*")
    shutil.copytree(parts / "old-python", root.path / "python", True, newer)
    shutil.copy(parts / "old-libstdcxx/lib/libstdc++.so.6", root.path / "lib64")
    for library in ("libgcc_s.so.1", "libz.so.1"):  # torch and numpy expect these of a system.
        shutil.copy(root.path / "python/lib" / library, root.path / "lib64")
    install(root, "/python/bin/python")
    glibc = root.run("python", "-c", "import os; print(os.confstr('CS_GNU_LIBC_VERSION'))")
    assert glibc == "glibc 2.28\n"
    assert adapter_among(trace_job(root))


@pytest.fixture(scope="module")
def prefix(scratch: Path) -> Path:
    install_there = ["uv", "pip", "install", "--no-index", "--prefix", str(scratch / "prefix")]
    run(*install_there, "--python", sys.executable, built("*.whl"))
    return scratch / "prefix"


@pytest.mark.parametrize(
    "pair", [ready.parent.name for ready in sorted(setting("CACHE").glob("matrix/*/ready"))]
)
def test_it_traces_each_environment_of_the_matrix(prefix: Path, tmp_path: Path, pair: str) -> None:
    loaded = trace_job(Host(tmp_path, prefix), setting("CACHE") / "matrix" / pair / "bin/python")
    torch = pair.split("-")[1]
    if any(prefix.glob(f"lib/tracerd/prebuilt/torch-{torch}.*")):
        assert adapter_among(loaded).startswith(f"{prefix}/")
    else:
        assert any(path.startswith(f"{tmp_path}/.cache/tracerd/adapters/") for path in loaded)


def test_it_holds_the_licences_of_what_it_bundles() -> None:
    names = zipfile.ZipFile(built("*.whl")).namelist()
    for package in ("libgrpc", "libstdcxx", "libsystemd0", "elfutils", "openssl", "protozero"):
        assert any(f".dist-info/licenses/bundled/{package}/" in name for name in names), package
