"""Run clang-tidy on the files that have changed since they last passed, and on their dependents.

usage: cached_clang_tidy.py BUILD_DIR CACHE_DIR FILE...
"""

import hashlib
import json
import os
import re
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path

ROOT = Path.cwd()
# Older ones also go through the system's headers, and take three times as long.
TOOL = "clang-tidy-22"


def _without_root(text: bytes) -> bytes:
    return text.replace(os.fsencode(ROOT), b"")


@cache
def _digest_of_file(path: Path) -> bytes:
    return hashlib.sha256(path.read_bytes()).digest()


def _flags(entry: dict[str, str]) -> list[str]:
    """The compiler and its flags, without the precompiled header, which hides missing includes."""
    command = re.sub(r" -Winvalid-pch -include .*?/cmake_pch\.hxx\"?", "", entry["command"])
    words = shlex.split(command)
    return words[: words.index("-o")]


def _key(source: Path, entry: dict[str, str], tool_version: bytes) -> str:
    """Covers the tool, its configuration, the flags and every included file, comments and all."""
    flags = _flags(entry)
    rule = subprocess.check_output([*flags, "-M", source], cwd=entry["directory"], text=True)
    included = map(Path, shlex.split(rule.replace("\\\n", " "))[1:])
    configurations = [folder / ".clang-tidy" for folder in source.parents]
    digest = hashlib.sha256(tool_version + _without_root(shlex.join(flags).encode()))
    for path in (*filter(Path.exists, configurations), *included):
        digest.update(_digest_of_file(Path(entry["directory"], path)))
    return digest.hexdigest()


def main(build_dir: Path, cache_dir: Path, files: list[Path]) -> int:
    database = json.loads((build_dir / "compile_commands.json").read_text())
    entries = {Path(entry["file"]): entry for entry in database}
    tool_version = subprocess.check_output([TOOL, "--version"])
    cache_dir.mkdir(parents=True, exist_ok=True)

    def passes(source: Path) -> bool:
        if source not in entries:
            print(f"{source} is not part of the build")
            return False
        passed_before = cache_dir / _key(source, entries[source], tool_version)
        if passed_before.exists():
            return True
        command = [TOOL, "--quiet", str(source), "--", *_flags(entries[source])[1:]]
        result = subprocess.run(command, capture_output=True, text=True, check=False)
        if result.returncode == 0:
            passed_before.touch()
        else:
            print(result.stdout + re.sub(r"\d+ warnings? .*\n", "", result.stderr), flush=True)
        return result.returncode == 0

    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        failures = list(pool.map(passes, files)).count(False)
    print(f"clang-tidy: {failures} of {len(files)} files have findings")
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1]), Path(sys.argv[2]), [ROOT / name for name in sys.argv[3:]]))
