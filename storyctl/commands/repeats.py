"""Warns where a flag is given twice and only one of its values can count."""

from collections.abc import Iterator, Sequence
from typing import Any

import typer

from storyctl.errors import name_some
from storyctl.reporting import warn


def warn_of_repeats(app: typer.Typer, arguments: Sequence[str]) -> None:
    """The last value still wins, since scripts override a flag by adding it again."""
    flags = [argument.partition("=")[0] for argument in arguments if argument.startswith("--")]
    if len(set(flags)) == len(flags):
        return
    for flag, values in _rival_values(typer.main.get_command(app), list(arguments)):
        if lost := [value for value in dict.fromkeys(values) if value != values[-1]]:
            warn(f"{flag} takes one value, so {values[-1]} counts and not {name_some(lost)}.")


def _rival_values(command: Any, arguments: list[str]) -> Iterator[tuple[str, list[str]]]:
    """Parse with every flag repeatable. `command` is a copy, and is changed."""
    options = [p for p in command.params if p.param_type_name == "option" and not p.is_flag]
    single = [option for option in options if not option.multiple]
    for option in single:
        option.multiple = True
    context = command.context_class(command, resilient_parsing=True)
    values, rest, _ = command.make_parser(context).parse_args(arguments)
    for option in options:
        given = values.get(option.name) or []
        if option in single:
            yield option.opts[0], given
        elif option.metavar and "=" in option.metavar:
            by_key: dict[str, list[str]] = {}
            for key, _, value in (assignment.partition("=") for assignment in given):
                by_key.setdefault(f"{option.opts[0]} {key.strip()}", []).append(value)
            yield from by_key.items()
    if rest and (inner := getattr(command, "commands", {}).get(rest[0])):
        yield from _rival_values(inner, rest[1:])
