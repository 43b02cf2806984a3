"""Writes the manual pages and shell completions, from the programs' own --help.

usage: write_manuals.py BIN_DIR SHARE_DIR
"""

import gzip
import subprocess
import sys
from pathlib import Path

import command_help
import completions
import man_page


def write(path: Path, text: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    data = text.encode()
    path.write_bytes(gzip.compress(data, mtime=0) if path.suffix == ".gz" else data)


def main(bin_dir: Path, share: Path) -> None:
    version = subprocess.check_output([bin_dir / "tracectl", "--version"], text=True).strip()
    programs = [command_help.read(bin_dir / name) for name in ("tracectl", "tracerd")]
    for program in programs:
        name = program.words[0]
        write(share / "bash-completion/completions" / name, completions.bash(program))
        write(share / f"zsh/site-functions/_{name}", completions.zsh(program))
        for command in (program, *program.subcommands):
            see_also = [*command.subcommands, *(each for each in programs if each is not command)]
            section = man_page.section(command)
            path = share / f"man/man{section}/{man_page.title(command)}.{section}.gz"
            write(path, man_page.render(command, version, see_also))


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
