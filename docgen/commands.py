"""The commands and their options, from the help that click prints."""

from collections import Counter
from collections.abc import Iterator

import click

from docgen.markdown import code_list, first_sentence
from rowcall.cli import main


def blocks() -> Iterator[str]:
    context = click.Context(main)
    found = (main.get_command(context, name) for name in main.list_commands(context))
    commands = [command for command in found if command]
    uses = Counter(_entry(option) for command in commands for option in _options(command))
    shared = _shared(uses)

    yield "## Shared options"
    yield "\n".join(shared)
    for command in commands:
        yield from _describe(command, shared)


def _shared(uses: Counter[str]) -> list[str]:
    """The entries that several commands have. Of those for one flag, only the most used."""
    by_flag: dict[str, str] = {}
    for entry, count in uses.most_common():
        if count > 1:
            by_flag.setdefault(entry.split("`")[1].split()[0], entry)
    return sorted(by_flag.values())


def _describe(command: click.Command, shared: list[str]) -> Iterator[str]:
    arguments = command.collect_usage_pieces(click.Context(command))[1:]  # after [OPTIONS]
    yield f"## `{' '.join(filter(None, [command.name, *arguments]))}`"
    common = [option.opts[0] for option in _options(command) if _entry(option) in shared]
    takes = f" Takes {code_list(common)}." if common else ""
    yield f"{first_sentence(command.help or '')}{takes}"
    if own := [entry for entry in map(_entry, _options(command)) if entry not in shared]:
        yield "\n".join(own)


def _options(command: click.Command) -> list[click.Option]:
    return [each for each in command.params if isinstance(each, click.Option) and not each.hidden]


def _entry(option: click.Option) -> str:
    flags = "/".join([*option.opts, *option.secondary_opts])
    value = "" if option.is_flag else f" {option.metavar or 'VALUE'}"
    variable = f" (`{option.envvar}`)" if option.envvar else ""
    default = f" Default `{option.default}`." if option.show_default else ""
    required = " Required." if option.required else ""
    return f"- `{flags}{value}`{variable}: {option.help}{default}{required}"
