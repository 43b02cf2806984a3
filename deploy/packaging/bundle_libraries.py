"""Copies conda-forge's libraries that the programs need, and their licences, into the wheel.

usage: bundle_libraries.py TOOLCHAIN PREFIX LICENCE_DIR

`auditwheel repair` cannot do this. It leaves out libstdc++, of which conda-forge's libraries need
a newer one than an old system has, and it cannot link files that are installed outside
site-packages.
"""

import json
import shutil
import subprocess
import sys
from pathlib import Path
from typing import Any

# auditwheel takes these names for the system's own copies, so ours go by others.
RENAMED = {
    "libgcc_s.so.1": "libgcc_s-tracerd.so.1",
    "libstdc++.so.6": "libstdc++-tracerd.so.6",
    "libz.so.1": "libz-tracerd.so.1",
}
# Compiled into the programs, so that no library leads to them.
HEADER_ONLY = ("cli11", "cpp-httplib", "libboost-headers", "nlohmann_json", "tomlplusplus")
PROTOZERO_LICENCE = Path("/usr/share/doc/libprotozero-dev/copyright")
GPL_3 = Path("/usr/share/common-licenses/GPL-3")
GCC_RUNTIME_LICENCE = "GPL-3.0-only WITH GCC-exception-3.1"
PUBLIC_DOMAIN = "blessing"  # SQLite's


def patchelf(*arguments: str | Path) -> list[str]:
    return subprocess.check_output(["patchelf", *arguments], text=True).split()


def bundle(programs: list[Path], source: Path, destination: Path) -> set[Path]:
    """Returns the libraries that it copied."""
    destination.mkdir(parents=True)
    copied: set[Path] = set()
    pending = list(programs)
    while pending:
        binary = pending.pop()
        for name in patchelf("--print-needed", binary):
            library = source / name
            if name in RENAMED:
                patchelf("--replace-needed", name, RENAMED[name], binary)
            if library in copied or not library.exists():  # Then it is glibc's.
                continue
            copied.add(library)
            copy = destination / RENAMED.get(name, name)
            shutil.copyfile(library, copy)
            subprocess.run(["strip", "--strip-unneeded", copy], check=True)
            if name in RENAMED:
                patchelf("--set-soname", copy.name, copy)
            pending.append(copy)
        # An RPATH, unlike a RUNPATH, wins over the LD_LIBRARY_PATH that a cluster's modules set.
        path = "$ORIGIN/../lib/tracerd/bundled" if binary in programs else "$ORIGIN"
        patchelf("--force-rpath", "--set-rpath", path, binary)
    return copied


def packages_behind(libraries: set[Path], toolchain: Path) -> list[dict[str, Any]]:
    files = {str(library.resolve().relative_to(toolchain)) for library in libraries}
    records = (json.loads(path.read_text()) for path in sorted(toolchain.glob("conda-meta/*.json")))
    return [each for each in records if each["name"] in HEADER_ONLY or files & set(each["files"])]


def copy_licence_texts(package: dict[str, Any], toolchain: Path, destination: Path) -> None:
    texts = Path(package["extracted_package_dir"], "info/licenses")
    if texts.is_dir():
        shutil.copytree(texts, destination)
    elif package["license"] == GCC_RUNTIME_LICENCE:  # These hold only the exception.
        destination.mkdir(parents=True)
        exceptions = [toolchain / f for f in package["files"] if f.startswith("share/licenses/")]
        for text in (GPL_3, *exceptions):
            shutil.copy(text, destination)
    elif package["license"] != PUBLIC_DOMAIN:
        sys.exit(f"there is no licence text in {texts}. Delete {toolchain}, and try again.")


def copy_licences(packages: list[dict[str, Any]], toolchain: Path, destination: Path) -> None:
    lines = ["The programs use these builds from conda-forge, whose recipes name their source.", ""]
    for package in packages:
        name = package["name"]
        copy_licence_texts(package, toolchain, destination / name)
        lines.append(f"{name} {package['version']} {package['build']}: {package['license']}")
    (destination / "protozero").mkdir()
    shutil.copyfile(PROTOZERO_LICENCE, destination / "protozero/copyright")
    (destination / "README").write_text("\n".join(lines) + "\n")


def main(toolchain: Path, prefix: Path, licence_dir: Path) -> None:
    programs = [prefix / "bin/tracerd", prefix / "bin/tracectl"]
    libraries = bundle(programs, toolchain / "lib", prefix / "lib/tracerd/bundled")
    # The agent runs in the job, and must bring no library into it.
    patchelf("--remove-rpath", prefix / "lib/libtracerd.so.1")
    copy_licences(packages_behind(libraries, toolchain), toolchain, licence_dir / "bundled")


if __name__ == "__main__":
    main(*(Path(argument).resolve() for argument in sys.argv[1:]))
