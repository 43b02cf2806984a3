"""Counts instructions, which a busy machine does not change."""

import re
import subprocess
import tempfile
from collections import defaultdict
from pathlib import Path


def count(command, *flags, env=None):
    """The events of each dump that the program asked for, by its name, and "" for the rest."""
    with tempfile.TemporaryDirectory() as folder:
        tool = ("valgrind", "--quiet", "--tool=callgrind", f"--callgrind-out-file={folder}/out")
        result = subprocess.run(
            [*tool, *flags, *map(str, command)],
            env=env,
            capture_output=True,
            text=True,
            check=False,
        )
        if result.returncode != 0:
            raise RuntimeError(result.stderr)
        return dict(read_dump(path.read_text()) for path in Path(folder).iterdir())


def read_dump(text):
    def field(name):
        return re.search(rf"^{name}: (.*)", text, re.MULTILINE)[1].split()

    asked = re.search(r"Trigger: Client Request: (.*)", text)
    totals = zip(
        field("events"), map(int, field("totals")), strict=False
    )  # last zeros are left out
    return asked[1] if asked else "", defaultdict(int, totals)
