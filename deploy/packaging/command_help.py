"""Reads a CLI11 program's commands and options from its --help."""

from __future__ import annotations

import re
import subprocess
from dataclasses import dataclass, field
from pathlib import Path


@dataclass
class Entry:
    """An option, a positional argument or a subcommand."""

    names: list[str]
    placeholder: str  # Empty if it takes no value.
    choices: list[str]
    conditions: str  # Such as "Needs: --flight-recorder".
    help: str

    @property
    def is_option(self) -> bool:
        return self.names[0].startswith("-")


@dataclass
class Command:
    words: list[str]
    purpose: str
    usage: str
    groups: dict[str, list[Entry]] = field(default_factory=dict)
    examples: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    subcommands: list[Command] = field(default_factory=list)

    @property
    def options(self) -> list[Entry]:
        return [entry for group in self.groups.values() for entry in group if entry.is_option]

    @property
    def positionals(self) -> list[str]:
        return [entry.names[0] for entry in self.groups.get("Positionals", [])]


def _parse_entry(text: str) -> Entry:
    left, *help_lines = re.split(r"\s{2,}", text.strip())
    names, _, rest = left.partition(" ")
    value, *conditions = re.split(r"(?=REQUIRED|Needs:|Excludes:)", rest, maxsplit=1)
    placeholder = re.sub(r"[:\[].*|\.\.\.", "", value).strip()
    choices = found[1].split(",") if (found := re.search(r"\{(.*)\}", value)) else []
    return Entry(
        names=[re.sub(r"\{.*", "", name) for name in names.split(",")],
        placeholder=placeholder or "|".join(choices),
        choices=choices,
        conditions="".join(conditions).replace("REQUIRED", "Required").strip(),
        help=" ".join(help_lines),
    )


def _parse(words: list[str], text: str) -> Command:
    purpose, found, rest = text.partition("\nUsage: ")
    if not found:
        raise SystemExit(
            f"`{' '.join(words)} --help` has no line 'Usage: ...'. "
            f"If CLI11's format changed, teach it to {__file__}."
        )
    usage, _, rest = rest.partition("\n")
    command = Command(words, purpose.strip(), usage)
    for paragraph in filter(None, re.split(r"\n{2,}", rest.strip())):
        title, _, body = paragraph.partition("\n")
        if title == "Examples:":
            command.examples = [line.strip() for line in body.splitlines()]
        elif title.endswith(":") and body.startswith("  "):
            command.groups[title[:-1]] = list(map(_parse_entry, re.split(r"\n(?=  \S)", body)))
        else:
            command.notes.append(paragraph)
    return command


def read(program: Path, *subcommand: str) -> Command:
    text = subprocess.check_output([program, *subcommand, "--help"], text=True)
    command = _parse([program.name, *subcommand], text)
    command.subcommands = [
        read(program, *subcommand, entry.names[0])
        for title, group in command.groups.items()
        for entry in group
        if title != "Positionals" and not entry.is_option
    ]
    return command
