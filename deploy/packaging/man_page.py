"""Formats a command as a manual page."""

from command_help import Command, Entry


def title(command: Command) -> str:
    return "-".join(command.words)


def section(command: Command) -> int:
    return 8 if command.words == ["tracerd"] else 1


def _text(text: str) -> str:
    escaped = text.replace("\\", r"\e").replace("-", r"\-").replace("'", r"\(aq")
    return "\n".join(r"\&" + line for line in escaped.replace("`", r"\(ga").splitlines())


def _item(entry: Entry) -> list[str]:
    head = ", ".join(rf"\fB{_text(name)}\fR" for name in entry.names)
    if entry.placeholder:
        head += rf" \fI{_text(entry.placeholder)}\fR"
    conditions = [".br", _text(entry.conditions)] if entry.conditions else []
    return [".TP", head, _text(entry.help), *conditions]


def render(command: Command, version: str, see_also: list[Command]) -> str:
    lines = [f'.TH {title(command).upper()} {section(command)} "" "tracerd {version}"', ".ad l"]
    lines += [".nh", ".SH NAME", rf"{title(command)} \- {_text(command.purpose)}"]
    lines += [".SH SYNOPSIS", _text(command.usage)]
    for group, entries in command.groups.items():
        heading, _, aside = group.replace("Positionals", "Arguments").partition(" (")
        lines += [f".SH {_text(heading.upper())}", _text(aside.removesuffix(")"))]
        lines += [line for entry in entries for line in _item(entry)]
    if command.examples:
        lines += [".SH EXAMPLES", ".EX", *map(_text, command.examples), ".EE"]
    if command.notes:
        lines += [".SH NOTES", "\n.PP\n".join(map(_text, command.notes))]
    lines += [".SH SEE ALSO", ",\n".join(f".BR {title(c)} ({section(c)})" for c in see_also)]
    return "\n".join(filter(None, lines)) + "\n"
