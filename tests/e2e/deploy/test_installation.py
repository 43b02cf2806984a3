"""What packages rely on, in seconds. `./dev package --check` tests the packages themselves."""

import gzip
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from harness import BUILD, PYTHON, ROOT, tracectl

TORCH_VERSION = """
__version__ = '2.11.0+cu126'
debug = False
cuda: Optional[str] = '12.6'
git_version = '0123456789abcdef'
"""


def python(*arguments, path):
    environment = {"PYTHONPATH": os.pathsep.join(map(str, path)), "TRACERD": "0"}
    return subprocess.run(
        [PYTHON, "-S", *arguments],
        env={**environment, "TRACERD_CACHE_DIR": "cache"},
        capture_output=True,
        text=True,
        check=False,
    )


@pytest.fixture
def prefix(tmp_path):
    shutil.copytree(BUILD / "lib/tracerd", tmp_path / "prefix/lib/tracerd")
    shutil.copy(BUILD / "lib/libtracerd.so.1", tmp_path / "prefix/lib")
    return tmp_path / "prefix"


@pytest.mark.parametrize("site", ["lib/python3.12/site-packages", "lib64/python3/dist", "."])
def test_a_copy_in_site_packages_finds_its_prefix(prefix, site):
    shutil.copytree(prefix / "lib/tracerd/python/tracerd", prefix / site / "tracerd")
    script = "from tracerd import _layout as l; print(l.BIN_DIR, l.PYTHON_PATH)"
    found = python("-c", script, path=[prefix / site]).stdout.split()
    assert found == [f"{prefix}/bin", f"{prefix}/lib/tracerd/python"]


def test_a_package_that_was_copied_away_says_what_is_missing(prefix):
    shutil.copytree(prefix / "lib/tracerd/python/tracerd", "away/tracerd")
    assert "holds lib/tracerd" in python("-c", "import tracerd", path=["away"]).stderr


@pytest.fixture
def find_adapter(prefix):
    (prefix / "lib/tracerd/prebuilt").mkdir()
    for device in ("cpu", "cuda"):
        (prefix / f"lib/tracerd/prebuilt/torch-2.11.0-0123456789ab-{device}.so").touch()
    Path("site/torch").mkdir(parents=True)
    Path("site/torch/__init__.py").touch()

    def find(version, *flags):
        Path("site/torch/version.py").write_text(version)
        path = [prefix / "lib/tracerd/python", "site"]
        return python("-m", "tracerd._adapter", "--check", *flags, path=path).stdout.strip()

    return find


def test_a_prebuilt_adapter_serves_each_build_of_its_commit(find_adapter):
    assert find_adapter(TORCH_VERSION).endswith("ab-cuda.so")
    assert find_adapter(TORCH_VERSION.replace("'12.6'", "None")).endswith("ab-cpu.so")


@pytest.mark.parametrize("change", [("0123", "3210"), ("2.11.0", "2.11.1"), ("False", "True")])
def test_another_torch_gets_no_prebuilt_adapter(find_adapter, change):
    assert find_adapter(TORCH_VERSION.replace(*change)).startswith("cache/adapters/")


def test_the_users_own_adapter_wins_over_a_prebuilt_one(find_adapter):
    own = Path(find_adapter(TORCH_VERSION, "--ignore-prebuilt"))
    assert own.parent == Path("cache/adapters")
    own.parent.mkdir(parents=True)
    own.touch()
    assert find_adapter(TORCH_VERSION) == str(own)


@pytest.fixture(scope="module")
def share(tmp_path_factory):
    share = tmp_path_factory.mktemp("share")
    writer = ROOT / "deploy/packaging/write_manuals.py"
    subprocess.run([PYTHON, writer, BUILD / "bin", share], check=True)
    return share


def complete(share, line):
    script = """
        source "$1"; shift
        COMP_WORDS=("$@") COMP_CWORD=$(($# - 1))
        "_$1" "$1" "${COMP_WORDS[-1]}" "${COMP_WORDS[-2]}"
        echo "${COMPREPLY[@]}"
    """
    words = line.split(" ")
    command = ["bash", "-c", script, "-", share / "bash-completion/completions" / words[0], *words]
    return subprocess.check_output(command, text=True).split()


def test_each_command_has_a_manual_page_and_completions_with_all_of_its_flags(share):
    commands = re.findall(r"^  ([a-z]+)  ", tracectl("--help").stdout, re.MULTILINE)
    assert "run" in commands
    assert complete(share, "tracectl ") == commands
    for command in commands:
        listed = re.findall(r"^  (-\S+)", tracectl(command, "--help").stdout, re.MULTILINE)
        flags = ",".join(listed).split(",")
        assert complete(share, f"tracectl {command} -") == flags
        page = gzip.decompress((share / f"man/man1/tracectl-{command}.1.gz").read_bytes()).decode()
        assert [flag for flag in flags if flag.replace("-", r"\-") + r"\fR" not in page] == []


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("tracectl export --format p", ["perfetto", "pprof"]),
        ("tracectl run -- python --re", []),
        ("tracerd --runtime", ["--runtime-dir"]),
    ],
)
def test_bash_completes(share, line, expected):
    assert complete(share, line) == expected
