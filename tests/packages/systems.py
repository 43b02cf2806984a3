"""The places where the packages are installed, and the proof that a job is traced there."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest

HERE = Path(__file__).resolve().parent
CHECKOUT = HERE.parents[1]
USER = 1000


def setting(name: str) -> Path:
    if not (value := os.environ.get(f"TRACERD_CHECK_{name}")):
        pytest.fail(f"TRACERD_CHECK_{name} is not set. Run these with `./dev package --check`.")
    return Path(value)


def built(pattern: str) -> Path:
    found = list((CHECKOUT / "build/dist").glob(pattern))
    assert len(found) == 1, f"build/dist should hold one {pattern}. Run `./dev package`."
    return found[0]


def run(*command: str | Path, cwd: Path | None = None, env: dict[str, str] | None = None) -> str:
    result = subprocess.run(
        command, cwd=cwd, env=env, stdin=subprocess.DEVNULL, capture_output=True, check=False
    )
    assert result.returncode == 0, (result.stdout + result.stderr).decode()[-4000:]
    return result.stdout.decode()


def torch_site(python: str | Path) -> Path:
    find = "import importlib.util as u; print(u.find_spec('torch').origin)"
    return Path(run(python, "-c", find).strip()).parents[1]


class Host:
    """This machine, in a folder outside the checkout, with no environment and no adapter cache."""

    def __init__(self, home: Path, prefix: Path) -> None:
        self.home = home
        self.environment = {
            "HOME": str(home),
            "PATH": f"{prefix}/bin:/usr/bin:/bin",
            "TRACERD_RUNTIME_DIR": str(home / "no-daemon"),
        }
        shutil.copy(HERE / "job.py", home)

    def run(self, *command: str | Path, **variables: str) -> str:
        return run(*command, cwd=self.home, env=self.environment | variables)


class Root:
    """Another system, with an ordinary user, and a torch that is mounted read-only at /torch."""

    def __init__(self, path: Path, torch: Path) -> None:
        self.path = path
        self.home = path / "home/user"
        self.mounts = {"/torch": torch}
        for directory in ("home/user", "torch", "proc", "dev", "tmp", "etc"):
            (path / directory).mkdir(parents=True, exist_ok=True)
        path.chmod(0o755)
        (path / "tmp").chmod(0o1777)
        os.chown(self.home, USER, USER)
        with open(path / "etc/passwd", "a") as users:
            users.write(f"user:x:{USER}:{USER}::/home/user:/bin/sh\n")
        shutil.copy(HERE / "job.py", self.home)

    @classmethod
    def of_debian(cls, path: Path, torch: Path) -> "Root":
        run("tar", "-xf", setting("DEBIAN"), "-C", path)
        return cls(path, torch)

    def run(self, *command: str | Path, user: int = USER, **variables: str) -> str:
        """Only root has a network, which apt needs."""
        isolated = ["--mount", "--pid", "--fork", "--kill-child", *(["--net"] if user else [])]
        mounts = [each for target, source in self.mounts.items() for each in (source, target)]
        path = "/home/user/venv/bin:/usr/sbin:/usr/bin:/sbin:/bin"
        return run(
            *("unshare", *isolated, HERE / "enter_root.sh", self.path, str(user), *mounts),
            *("--", *command),
            env={"HOME": "/home/user", "PATH": path, **variables},
        )

    def make_venv(self, python: str, *options: str) -> Path:
        """Returns its site-packages, as the root sees it."""
        self.run(python, "-m", "venv", *options, "venv")
        (site,) = self.home.glob("venv/lib/python*/site-packages")
        (site / "torch.pth").write_text("/torch\n")
        return Path("/", site.relative_to(self.path))


def assert_holds_the_job(system: Host | Root, trace: str) -> None:
    def summary(by: str) -> dict[str, int]:
        report = json.loads(system.run("tracectl", "summary", trace, "--by", by, "--json"))
        assert report["lost"] == 0
        return {row["name"]: row["count"] for row in report["rows"]}

    assert summary("op").get("aten::mm") == 25, system.run("tracectl", "info", trace)
    line = (HERE / "job.py").read_text().splitlines().index("    torch.mm(x, x)") + 1
    assert any(name.endswith(f"job.py:{line}") for name in summary("line"))


def trace_job(system: Host | Root, python: str | Path = "python") -> list[str]:
    """Returns the paths of tracerd's libraries that the job loaded."""
    (system.home / "t.trd").unlink(missing_ok=True)
    loaded = system.run("tracectl", "run", "-o", "t.trd", "--", python, "job.py")
    assert_holds_the_job(system, "t.trd")
    return loaded.split()


def assert_only_the_variable_loads_the_agent(system: Host | Root, python: str) -> None:
    script = "import sys; print('tracerd._startup' in sys.modules)"
    assert system.run(python, "-c", script) == "False\n"
    assert system.run(python, "-c", script, TRACERD="1") == "True\n"


def assert_python_api_traces(system: Host | Root) -> None:
    script = "import runpy, torch, tracerd\nwith tracerd.capture('c.trd'): runpy.run_path('job.py')"
    system.run("python", "-c", script)
    assert_holds_the_job(system, "c.trd")
