"""The .deb, installed by apt into a clean root. The last test removes it."""

import os
import shutil
import sys
from pathlib import Path

import pytest

from systems import (
    HERE,
    Root,
    assert_holds_the_job,
    assert_only_the_variable_loads_the_agent,
    assert_python_api_traces,
    built,
    run,
    torch_site,
    trace_job,
)

UNITS = ("tracerd-agent.socket", "tracerd-control.socket", "tracerd.service")


def apt(root: Root, *arguments: str) -> None:
    options = ("-y", "--no-install-recommends", "-o", "Dpkg::Options::=--force-unsafe-io")
    root.run("apt-get", *options, *arguments, user=0, DEBIAN_FRONTEND="noninteractive")


@pytest.fixture(scope="module")
def root(scratch: Path) -> Root:
    root = Root.of_debian(scratch, torch_site(sys.executable))
    for file in ("etc/hosts", "etc/resolv.conf"):
        shutil.copy(f"/{file}", scratch / file)
    shutil.copy(built("*.deb"), scratch / "tmp/tracerd.deb")
    apt(root, "update")
    apt(root, "install", "systemd", "/tmp/tracerd.deb")
    site = root.make_venv("python3", "--without-pip")
    root.run("ln", "-s", "/usr/share/tracerd/tracerd.pth", site)
    return root


def test_an_ordinary_user_traces_a_job_without_a_compiler(root: Root) -> None:
    assert not (root.path / "usr/bin/c++").exists()
    assert "/usr/lib/libtracerd.so.1" in trace_job(root)


@pytest.mark.parametrize("python", ["/usr/bin/python3", "venv/bin/python"])
def test_only_the_variable_loads_the_agent(root: Root, python: str) -> None:
    assert_only_the_variable_loads_the_agent(root, python)


def test_the_python_api_traces(root: Root) -> None:
    assert_python_api_traces(root)


def test_the_daemon_runs_as_its_user_with_its_configuration_and_serves_another(root: Root) -> None:
    shutil.copy(HERE / "trace_with_service.sh", root.home)
    root.run("timeout", "180", "bash", "trace_with_service.sh", user=0)
    assert_holds_the_job(root, "service.trd")


def test_the_units_are_enabled_and_valid(root: Root) -> None:
    assert root.run("systemctl", "is-enabled", *UNITS, user=0).split() == ["enabled"] * 3
    root.run("systemd-analyze", "verify", "--man=no", *UNITS, user=0)


@pytest.mark.parametrize(
    "pattern",
    [
        "bin/tracerd-test-ca",
        "share/bash-completion/completions/tracectl",
        "share/man/man1/tracectl-run.1.gz",
        "share/man/man8/tracerd.8.gz",
        "share/tracerd/slurm/*",
        "share/tracerd/tracerd.proto",
        "share/zsh/vendor-completions/_tracectl",
    ],
)
def test_it_holds(root: Root, pattern: str) -> None:
    assert list((root.path / "usr").glob(pattern))


def test_programs_build_with_cmake_and_with_pkg_config(root: Root, tmp_path: Path) -> None:
    (tmp_path / "main.c").write_text(
        "#include <tracerd.h>\n"
        'int main(void) { tracerd_end(tracerd_begin(tracerd_intern("from C"), TRACERD_SPAN)); }\n'
    )
    (tmp_path / "CMakeLists.txt").write_text(
        "cmake_minimum_required(VERSION 3.16)\nproject(user C)\n"
        "find_package(tracerd 0.1 REQUIRED)\n"
        "add_executable(by_cmake main.c)\ntarget_link_libraries(by_cmake tracerd::tracerd)\n"
    )
    run("cmake", f"-Dtracerd_DIR={root.path}/usr/lib/cmake/tracerd", ".", cwd=tmp_path)
    run("cmake", "--build", ".", cwd=tmp_path)
    environment = os.environ | {"PKG_CONFIG_LIBDIR": f"{root.path}/usr/lib/pkgconfig"}
    flags = run("pkg-config", "--cflags", "--libs", "tracerd", env=environment).split()
    run("cc", "main.c", *flags, "-o", "by_pkg_config", cwd=tmp_path)
    for program in ("by_cmake", "by_pkg_config"):
        shutil.copy(tmp_path / program, root.home)
        root.run("tracectl", "run", "-o", f"{program}.trd", "--", f"./{program}")
        assert "from C" in root.run("tracectl", "summary", f"{program}.trd")


def test_traces_outlive_an_upgrade_and_a_purge(root: Root) -> None:
    trace = root.path / "var/lib/tracerd/kept.trd"
    trace.parent.mkdir(exist_ok=True)
    trace.write_text("a trace")
    configuration = root.path / "etc/tracerd/tracerd.toml"
    configuration.write_text("# edited\n")
    root.run("systemctl", "disable", UNITS[0], user=0)

    root.run("dpkg", "--install", "/tmp/tracerd.deb", user=0)
    assert configuration.read_text() == "# edited\n"
    links = root.path.glob("etc/systemd/system/*.wants/tracerd*")
    assert sorted(link.name for link in links) == sorted(UNITS[1:])

    apt(root, "purge", "tracerd")
    assert trace.read_text() == "a trace"
    left = [path for top in ("usr", "etc") for path in (root.path / top).rglob("*tracerd*")]
    assert not left
