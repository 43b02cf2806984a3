"""Builds the torch adapter for this Python's torch into a per-user cache.

``python -m tracerd._adapter [--check]`` prints the adapter's path. Its exit code is 0 if the
adapter is there, 1 if it is missing or the build failed, and NO_TORCH if there is no torch.
"""

from __future__ import annotations

import fcntl
import hashlib
import importlib.util
import os
import shlex
import subprocess
import sys
from pathlib import Path

from tracerd import _layout

NO_TORCH = 3


class BuildError(Exception):
    pass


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


def _compiler_flags() -> tuple[list[str], list[str]]:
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
        *("-isystem", str(root / "include")),
        *("-isystem", str(root / "include/torch/csrc/api/include")),
    ]
    return compile_flags, [f"-L{root / 'lib'}", "-ltorch_cpu", "-lc10"]


def _compile(output: Path) -> None:
    compile_flags, link_flags = _compiler_flags()
    compiler = shlex.split(os.environ.get("CXX") or "c++")
    command = [
        *compiler,
        *compile_flags,
        *("-O2", "-fPIC", "-shared", "-fvisibility=hidden", "-fno-plt", "-Wl,-z,nodelete"),
        f"-I{_layout.ADAPTER_SOURCE_DIR}",
        os.path.join(_layout.ADAPTER_SOURCE_DIR, "agent/torch/adapter.cc"),
        *("-o", str(output)),
        *link_flags,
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
        _compile(unfinished)
        unfinished.replace(path)


def main(arguments: list[str]) -> int:
    spec = importlib.util.find_spec("torch")
    if spec is None or spec.origin is None:
        return NO_TORCH
    try:
        path = cached_path(os.path.dirname(spec.origin))
        if not path.exists() and "--check" not in arguments:
            _build(path)
    except (BuildError, ImportError, OSError) as error:
        print(f"tracerd: cannot build the torch adapter: {error}", file=sys.stderr)
        return 1
    print(path)
    return 0 if path.exists() else 1


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
