"""Lint refuses an include that the rooms forbid, and the manual shows the rooms that are built."""

import re
import subprocess
from pathlib import Path

import pytest

from harness import BUILD, PYTHON, ROOT

ROOMS = BUILD / "rooms.txt"


def lint(files):
    for name, text in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)
    command = [PYTHON, ROOT / "cmake/check_rooms.py", ROOMS, *files]
    return subprocess.run(command, capture_output=True, text=True, check=False)


@pytest.mark.parametrize(
    ("file", "include"),
    [
        ("trace/model/new.h", '"trace/store/trace.h"'),
        ("trace/model/new.h", '"proto/shm_abi.h"'),
        ("trace/export/new.cc", '"trace/import/open_trace.h"'),
        ("trace/job/new.cc", '"../explain/finding.h"'),
        ("trace/explain/findings/new.cc", '"tests/trace/test_trace.h"'),
        ("agent/core/new.cc", '"agent/cupti/session.h"'),
        ("agent/python/new.cc", '"base/text.h"'),
        ("daemon/decode/new.cc", '"proto/tracerd.pb.h"'),
        ("probes/new.cc", "<grpcpp/grpcpp.h>"),
        ("client/fleet/new.cc", '"daemon/core/daemon.h"'),
    ],
)
def test_a_forbidden_include_fails_and_is_named(file, include):
    headers = {"trace/explain/finding.h": "", "tests/trace/test_trace.h": ""}
    result = lint({file: f"#include <vector>\n#include {include}\n", **headers})
    assert result.returncode == 1
    assert re.match(rf"{file}:2: \S+ may not include ", result.stdout)


def test_a_room_may_include_what_the_rooms_that_it_uses_may():
    text = '#include <fmt/format.h>\n#include "base/text.h"\n#include "trace/job/job.h"\n'
    assert lint({"trace/diff/new.cc": text}).returncode == 0


def test_a_file_outside_every_room_fails():
    result = lint({"daemon/new.cc": ""})
    assert result.returncode == 1
    assert "daemon/new.cc is in no room" in result.stdout


@pytest.mark.parametrize(("count", "code"), [(35, 0), (36, 1)])
def test_a_folder_may_hold_35_files(count, code):
    assert lint({f"base/file_{n}.h": "" for n in range(count)}).returncode == code


def test_the_manual_shows_each_room_and_what_it_uses():
    built = {}
    for line in ROOMS.read_text().splitlines():
        name, _, uses = line.split("|")
        built[name.strip()] = uses.split()
    page = (ROOT / "docs/internals/architecture.md").read_text()
    section = page.split("\n## Rooms")[1].split("\n## ")[0]
    rows = re.findall(r"^\| `(\S+)` \|.*\|([^|]*)\|$", section, re.MULTILINE)
    assert {name: re.findall(r"`(\S+?)`", uses) for name, uses in rows} == built
