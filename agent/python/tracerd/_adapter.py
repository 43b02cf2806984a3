"""Finds the torch adapter for this Python's torch, or builds it into a per-user cache.

``python -m tracerd._adapter [--check] [--ignore-prebuilt]`` prints the adapter's path. Its exit
code is 0 if the adapter is there, 1 if it is missing or the build failed, NO_TORCH if there is no
torch, and UNSUPPORTED, with the reason on stdout, if this torch is too old or some sources cannot
work in this Python.
"""

from __future__ import annotations

import fcntl
import hashlib
import importlib.util
import os
import re
import sys
from pathlib import Path

from tracerd import _interpreter, _layout

NO_TORCH = 3
UNSUPPORTED = 5
OLDEST_TORCH = (2, 4)

SOURCE = os.path.join(_layout.ADAPTER_SOURCE_DIR, "agent/torch/adapter.cc")
COMPILE_OPTIONS = (
    *("-O2", "-fPIC", "-fvisibility=hidden", "-fno-plt"),
    f"-I{_layout.ADAPTER_SOURCE_DIR}",
)
LINK_OPTIONS = ("-shared", "-Wl,-z,nodelete")


class BuildError(Exception):
    pass


def why_unsupported(torch_version: str) -> str | None:
    if tuple(map(int, re.findall(r"\d+", torch_version)[:2])) >= OLDEST_TORCH:
        return None
    oldest = ".".join(map(str, OLDEST_TORCH))
    return f"torch {torch_version} is not supported; use torch {oldest} or later"


def _installed_version(torch_dir: str) -> str:
    found = re.search(r"__version__ = .([\w.+]+)", Path(torch_dir, "version.py").read_text())
    return found[1] if found else "of an unknown version"


def _cache_dir() -> Path:
    if chosen := os.environ.get("TRACERD_CACHE_DIR"):
        return Path(chosen)
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "tracerd")


def cached_path(torch_dir: str) -> Path:
    """Named after the exact torch build and the adapter's source. Does not import torch."""
    digest = hashlib.sha256(Path(torch_dir, "version.py").read_bytes())
    library = Path(torch_dir, "lib", "libtorch_cpu.so")
    digest.update(str(library.stat().st_size if library.exists() else torch_dir).encode())
    for source in sorted(Path(_layout.ADAPTER_SOURCE_DIR).glob("**/*.*")):
        digest.update(source.read_bytes())
    return _cache_dir() / "adapters" / f"torch-{digest.hexdigest()[:16]}.so"


def prebuilt_name(torch_dir: str, with_cuda: bool | None = None) -> str:
    """Named after torch's commit, so that it serves a release's builds for each CUDA version."""
    text = Path(torch_dir, "version.py").read_text()
    release = _installed_version(torch_dir).partition("+")[0]
    commit = re.search(r"^git_version = .(\w{12})", text, re.MULTILINE)
    if with_cuda is None:
        with_cuda = bool(re.search(r"^cuda\b.* = .\d", text, re.MULTILINE))
    debug = "-debug" if re.search(r"^debug = True", text, re.MULTILINE) else ""
    device = "cuda" if with_cuda else "cpu"
    return f"torch-{release}-{commit[1] if commit else 'unknown'}{debug}-{device}.so"


def find(torch_dir: str) -> Path:
    """The user's own adapter, else the package's, else where to build one."""
    cached = cached_path(torch_dir)
    prebuilt = Path(_layout.PREBUILT_ADAPTER_DIR, prebuilt_name(torch_dir))
    return prebuilt if os.path.exists(prebuilt) and not os.path.exists(cached) else cached


def compiler_flags() -> tuple[list[str], list[str]]:
    """The compile and link flags for code that uses this torch."""
    import torch

    root = Path(torch.__file__).parent
    # A wheel holds its headers and libraries; conda puts them in the environment's prefix.
    if not (root / "include" / "ATen").exists():
        root = root.parents[3]
    # -DNDEBUG is part of the ABI: without it RecordFunction has another member.
    compile_flags = [
        "-std=c++20",
        "-DNDEBUG",
        f"-D_GLIBCXX_USE_CXX11_ABI={int(torch._C._GLIBCXX_USE_CXX11_ABI)}",
        *(["-DUSE_DISTRIBUTED"] if torch.distributed.is_available() else []),
        *("-isystem", str(root / "include")),
        *("-isystem", str(root / "include/torch/csrc/api/include")),
    ]
    return compile_flags, [f"-L{root / 'lib'}", "-ltorch_cpu", "-lc10"]


def cuda_flags() -> list[str]:
    """What the CUDA allocator's header needs. Triton's wheel has the whole of CUDA's headers."""
    import torch

    root = Path(torch.__file__).parent
    candidates = [
        *(
            Path(home, "include")
            for home in (os.environ.get("CUDA_HOME"), "/usr/local/cuda")
            if home
        ),
        root.parent / "triton/backends/nvidia/include",
        *Path(sys.prefix).glob("targets/*/include"),
    ]
    headers = next((each for each in candidates if (each / "crt/host_defines.h").exists()), None)
    if headers is None or torch.version.cuda is None:
        return []
    return ["-DTRACERD_WITH_CUDA", "-isystem", str(headers), "-lc10_cuda"]


def _compile(output: Path, extra_flags: list[str]) -> None:
    # Every `tracectl run` waits for this module's imports, and few have to build.
    import shlex
    import subprocess

    compile_flags, link_flags = compiler_flags()
    compiler = shlex.split(os.environ.get("CXX") or "c++")
    command = [
        *compiler,
        *compile_flags,
        *COMPILE_OPTIONS,
        *LINK_OPTIONS,
        SOURCE,
        *("-o", str(output)),
        *link_flags,
        *extra_flags,
    ]
    try:
        result = subprocess.run(command, capture_output=True, text=True, check=False)
    except FileNotFoundError:
        raise BuildError(
            f"there is no {compiler[0]}; install g++ 11 or later, or set CXX"
        ) from None
    if result.returncode != 0:
        raise BuildError(f"{shlex.join(command)} failed:\n{result.stderr[-2000:]}")


def _build(path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with open(path.with_suffix(".lock"), "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # Other ranks wait for one build.
        if path.exists():
            return
        print("tracerd: building the adapter for this torch, once", file=sys.stderr, flush=True)
        unfinished = path.with_suffix(f".{os.getpid()}.tmp")
        try:
            _compile(unfinished, with_cuda := cuda_flags())
        except BuildError:
            if not with_cuda:
                raise
            _compile(unfinished, [])  # Those headers do not suit this torch.
        unfinished.replace(path)


def main(arguments: list[str]) -> int:
    spec = importlib.util.find_spec("torch")
    if spec is None or spec.origin is None:
        return NO_TORCH
    torch_dir = os.path.dirname(spec.origin)
    try:
        if trouble := why_unsupported(_installed_version(torch_dir)):
            print(f"{trouble}. Operators are not recorded.")
            return UNSUPPORTED
        path = cached_path(torch_dir) if "--ignore-prebuilt" in arguments else find(torch_dir)
        if not path.exists() and "--check" not in arguments:
            _build(path)
    except (BuildError, ImportError, OSError) as error:
        print(f"tracerd: cannot build the torch adapter: {error}", file=sys.stderr)
        return 1
    if path.exists() and (trouble := _interpreter.why_unsupported()):
        print(f"{trouble}. Stacks, modules and Python calls are not recorded.")
        return UNSUPPORTED
    print(path)
    return 0 if path.exists() else 1


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
