"""Formats a program's commands and options as completions for bash and zsh."""

import re
import shlex

from command_help import Command, Entry

_PATHS = {"FILE", "DIR", "PATH"}


def _bash_value(option: Entry) -> str:
    if option.choices:
        return f"words={shlex.quote(' '.join(option.choices))}"
    return "return" if option.placeholder in _PATHS else "compopt +o default; return"


def _bash_case(command: Command) -> str:
    """Sets `words`, or returns and so leaves file names to bash."""
    flags = " ".join(name for option in command.options for name in option.names)
    subcommands = " ".join(each.words[-1] for each in command.subcommands)
    values = "".join(
        f"        {'|'.join(option.names)}) {_bash_value(option)} ;;\n"
        for option in command.options
        if option.placeholder
    )
    return f"""\
      case $previous in
{values}\
        *) [[ $current == -* ]] && words={shlex.quote(flags)} || words={shlex.quote(subcommands)} ;;
      esac ;;
"""


def bash(program: Command) -> str:
    name = program.words[0]
    cases = "".join(f"    {each.words[-1]})\n{_bash_case(each)}" for each in program.subcommands)
    return f"""\
# Generated from `{name} --help`.
_{name}() {{
  local current=$2 previous=$3 subcommand='' words='' i
  COMPREPLY=()
  for ((i = 1; i < COMP_CWORD; i++)); do
    if [[ ${{COMP_WORDS[i]}} == -- ]]; then # the rest is the job's own command
      if declare -F _command_offset >/dev/null; then _command_offset $((i + 1)); fi
      return
    fi
    [[ $subcommand || ${{COMP_WORDS[i]}} == -* ]] || subcommand=${{COMP_WORDS[i]}}
  done
  case $subcommand in
{cases}\
    *)
{_bash_case(program)}\
  esac
  mapfile -t COMPREPLY < <(compgen -W "$words" -- "$current")
}}
complete -o default -F _{name} {name}
"""


def _zsh_text(text: str) -> str:
    return re.sub(r"([][:\\])", r"\\\1", text)


def _zsh_options(command: Command) -> list[str]:
    specifications = []
    for option in command.options:
        action = "_files" if option.placeholder in _PATHS else " "
        if option.choices:
            action = f"({' '.join(option.choices)})"
        value = f":{_zsh_text(option.placeholder)}:{action}" if option.placeholder else ""
        # The star lets an option be repeated.
        specifications += [f"*{name}[{_zsh_text(option.help)}]{value}" for name in option.names]
    return specifications


def _zsh_arguments(command: Command, *extra: str) -> str:
    specifications = [*_zsh_options(command), *extra]
    if "COMMAND" in command.positionals:
        specifications.append("(-)*::command:_normal")
    elif command.positionals:
        specifications.append("*:file:_files")
    return "_arguments -S \\\n      " + " \\\n      ".join(map(shlex.quote, specifications))


def zsh(program: Command) -> str:
    header = f"#compdef {program.words[0]}\n# Generated from `{program.words[0]} --help`.\n"
    if not program.subcommands:
        return f"{header}{_zsh_arguments(program)}\n"
    described = (shlex.quote(f"{each.words[-1]}:{each.purpose}") for each in program.subcommands)
    cases = "".join(
        f"  argument:{each.words[-1]})\n    {_zsh_arguments(each)} ;;\n"
        for each in program.subcommands
    )
    return f"""\
{header}\
local context state state_descr line subcommands=({" ".join(described)})
typeset -A opt_args
{_zsh_arguments(program, "1: :->command", "*:: :->argument")} && return
case $state:$words[1] in
  command:*) _describe command subcommands ;;
{cases}\
esac
"""
