"""Stories on the terminal, each sentence beside its photo's name and above its description."""

from collections.abc import Sequence
from itertools import zip_longest
from typing import TYPE_CHECKING

from storyctl.output.console import plain, show

if TYPE_CHECKING:
    from storyctl.storage.predictions import StoredStory


def show_stories(stories: Sequence["StoredStory"]) -> None:
    from rich.console import Group
    from rich.table import Table

    parts: list[Group | str] = []
    for story in stories:
        table = Table(box=None, pad_edge=False, show_header=False)
        table.add_column(style="cyan", overflow="fold")
        table.add_column(overflow="fold")
        rows = zip_longest(story.photos, story.sentences, story.descriptions or ())
        for photo, sentence, description in rows:
            table.add_row(plain(photo or ""), plain(sentence or ""))
            if description:
                table.add_row("", plain(f"  Described as: {description}", "dim"))
        parts += [Group(plain(f"Story {story.id}", "bold"), table), ""]
    show(Group(*parts[:-1]))
