"""The `storyctl plugins` command."""

from dataclasses import asdict, replace
from typing import Annotated

import typer

from storyctl.errors import StoryctlError
from storyctl.output.console import plain, show, show_json


def plugins(
    check: Annotated[
        bool, typer.Option("--check", help="Also import each plugin's class, which is slower.")
    ] = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
) -> None:
    """List the installed plugins of every kind."""
    from rich.table import Table

    from storyctl import registry

    order = (*registry.KINDS, "unknown")
    entries = sorted(registry.discover(), key=lambda entry: order.index(entry.kind))
    for index, entry in enumerate(entries):
        if check and not entry.error:
            try:
                registry.load(entry.kind, entry.name)
            except StoryctlError as error:
                entries[index] = replace(entry, error=error.message)
    if as_json:
        show_json({"plugins": [asdict(entry) for entry in entries]})
        return
    table = Table("Kind", "Name", "From", "Summary", box=None, pad_edge=False)
    for entry in entries:
        summary = plain(f"broken: {entry.error}", "red") if entry.error else plain(entry.summary)
        table.add_row(entry.kind, plain(entry.name), plain(entry.distribution), summary)
    show(table)
