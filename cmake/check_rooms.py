"""Check that each file includes only what its room may use, and that no folder is crowded.

usage: check_rooms.py ROOMS FILE...

ROOMS is the rooms.txt that cmake/rooms.cmake writes. Files are relative to the current folder.
"""

import os
import re
import sys
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

MOST_FILES = 35  # in one folder
INCLUDE = re.compile(r'\s*#\s*include\s*["<]([^">]+)')


@dataclass(frozen=True)
class Room:
    name: str
    prefixes: tuple[str, ...]
    uses: tuple[str, ...]
    # Also the room itself, and what the rooms that it uses may include.
    may_include: frozenset[str]


def read_rooms(path: Path) -> dict[str, Room]:
    """A room can use only those before it, so there is no cycle."""
    rooms: dict[str, Room] = {}
    for line in path.read_text().splitlines():
        (name,), prefixes, uses = (tuple(part.split()) for part in line.split("|"))
        if later := [used for used in uses if used not in rooms]:
            sys.exit(f"{name} uses {later[0]}, which is not declared before it.")
        may_include = frozenset({name}).union(*(rooms[used].may_include for used in uses))
        rooms[name] = Room(name, prefixes, uses, may_include)
    return rooms


def _room_of(path: str, rooms: dict[str, Room]) -> Room | None:
    matches = {p: room for room in rooms.values() for p in room.prefixes if path.startswith(p)}
    return matches[max(matches, key=len)] if matches else None


def _forbidden_includes(file: Path, rooms: dict[str, Room]) -> Iterator[str]:
    room = _room_of(str(file), rooms)
    if room is None:
        yield f"{file} is in no room. Move it to one, or add a room with tracerd_add_room."
        return
    for number, line in enumerate(file.read_text().splitlines(), 1):
        if not (include := INCLUDE.match(line)):
            continue
        beside = file.parent / include[1]
        header = os.path.normpath(beside if beside.exists() else include[1])
        owner = _room_of(header, rooms)
        is_library = owner is None and not Path(header).exists()
        if not is_library and (owner is None or owner.name not in room.may_include):
            yield (
                f"{file}:{number}: {room.name} may not include {header}. Move what it needs to a "
                "room that it may use; docs/internals/architecture.md lists them."
            )


def _crowded_folders(files: list[Path]) -> Iterator[str]:
    for folder, count in Counter(file.parent for file in files).items():
        if count > MOST_FILES:
            yield f"{folder} has {count} files. Split it: the limit is {MOST_FILES}."


def main(rooms: dict[str, Room], files: list[Path]) -> int:
    findings = list(_crowded_folders(files))
    for file in files:
        if file.suffix in (".c", ".cc", ".h", ".hpp") and file.parts[0] != "tests":
            findings += _forbidden_includes(file, rooms)
    print(*findings, f"rooms: {len(findings)} findings in {len(files)} files", sep="\n")
    return 1 if findings else 0


if __name__ == "__main__":
    sys.exit(main(read_rooms(Path(sys.argv[1])), [Path(name) for name in sys.argv[2:]]))
