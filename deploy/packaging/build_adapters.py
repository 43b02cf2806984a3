"""Builds the prebuilt adapters for this Python's torch: one with CUDA's allocator, one without.

usage: build_adapters.py COMPILER OLD_LIBSTDCXX OUTPUT_DIR
"""

import subprocess
import sys
import tempfile
from pathlib import Path

import torch

from tracerd import _adapter


def build(compiler: str, old_libstdcxx: str, output: Path, cuda_flags: list[str]) -> None:
    compile_flags, link_flags = _adapter.compiler_flags()
    compile_flags += [flag for flag in cuda_flags if not flag.startswith("-l")]
    link_flags += [flag for flag in cuda_flags if flag.startswith("-l")]
    # The adapter shares streams and exceptions with torch, so it must use the job's libstdc++.
    # What an old one lacks comes from the archive, as with Red Hat's compilers.
    runtime = [old_libstdcxx, "-static-libstdc++", "-Wl,--exclude-libs,ALL", "-Wl,--gc-sections"]
    with tempfile.TemporaryDirectory() as scratch:
        compiled = f"{scratch}/adapter.o"
        compile_flags += [*_adapter.COMPILE_OPTIONS, "-c", _adapter.SOURCE, "-o", compiled]
        subprocess.run(["ccache", compiler, *compile_flags], check=True)
        link_flags += [*_adapter.LINK_OPTIONS, "-pthread", "-Wl,--no-undefined", "-s"]
        subprocess.run([compiler, compiled, *runtime, *link_flags, "-o", output], check=True)
    subprocess.run(["patchelf", "--remove-rpath", output], check=True)


def main(compiler: str, old_libstdcxx: str, output_dir: str) -> None:
    cuda_flags = _adapter.cuda_flags()
    if not cuda_flags:
        sys.exit(
            f"{sys.executable} has no CUDA build of torch, or no triton. Install PyPI's torch."
        )
    for flags in (cuda_flags, []):
        name = _adapter.prebuilt_name(torch.__path__[0], with_cuda=bool(flags))
        build(compiler, old_libstdcxx, Path(output_dir, name), flags)


if __name__ == "__main__":
    main(*sys.argv[1:])
