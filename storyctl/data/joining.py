"""Joins the rows of a story that takes several, and merges rows that only repeat one."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

from storyctl.data.columns import Columns, plain_name
from storyctl.data.fields import Fields
from storyctl.data.story_file import sequence_id
from storyctl.errors import StoryctlError, counted
from storyctl.records import Story


class StoryRow(NamedTuple):
    """One record, and the story or the part of one that it holds."""

    fields: Fields
    story: Story


def joined(rows: Sequence[StoryRow], columns: Columns, remarks: list[str]) -> list[Story]:
    """The rows' stories. What was joined, and why, is added to `remarks`."""
    groups: dict[object, list[StoryRow]] = {}
    by_album = bool(columns.position and columns.album and columns.id is None)
    for row in rows:
        writer = columns.writer and str(row.fields.get(columns.writer))
        name = row.story.album if by_album else row.story.id
        groups.setdefault((name or row.story.id, row.story.split, writer), []).append(row)
    several = [group for group in groups.values() if len(group) > 1]
    if not several or not (columns.position or _are_sentences(several, columns)):
        return [row.story for row in rows]
    # Some models write their whole story beside each of its photos.
    are_copies = all(len({row.story.sentences for row in group}) == 1 for group in several)
    ordered = _all_in_order(list(groups.values()), columns.position)
    stories = [_story(group, by_album=by_album, are_copies=are_copies) for group in ordered]
    how = f"in the order of {columns.position!r}" if columns.position else "in the file's order"
    what = f"{counted(len(rows), 'row')} into {counted(len(stories), 'story')}"
    remarks.append(f"merged {what}, as they are equal" if are_copies else f"joined {what}, {how}")
    return stories


def without_copies(stories: Sequence[Story], remarks: list[str]) -> list[Story]:
    distinct = list(dict.fromkeys(stories))
    if copies := len(stories) - len(distinct):
        remarks.append(f"merged {counted(copies, 'equal duplicate')}")
    return distinct


def _are_sentences(groups: Sequence[list[StoryRow]], columns: Columns) -> bool:
    """Without positions: whether one id's rows each have a photo, or are called its sentences."""
    if columns.id is None or len(columns.texts) != 1:
        return False
    if (plain_name(columns.id), plain_name(columns.texts[0])) == ("storyid", "sentence"):
        return True
    has_one_photo = all(len(row.story.photos) == 1 for group in groups for row in group)
    return has_one_photo and any(len({row.story.photos for row in group}) > 1 for group in groups)


def _all_in_order(groups: list[list[StoryRow]], key: str | None) -> list[list[StoryRow]]:
    if key is None:
        return groups
    ordered = [_in_order(rows, key) for rows in groups]
    starts = [rows[0].fields.whole_number(key) for rows in ordered]
    # Positions may run on through the whole file, so only a start that most share is binding.
    [(usual, count)] = Counter(starts).most_common(1)
    for rows, start in zip(ordered, starts, strict=True):
        if start > usual and 2 * count > len(starts):
            raise _gap(rows[0], usual)
    return ordered


def _gap(row: StoryRow, position: int) -> StoryctlError:
    return StoryctlError(
        f"{row.fields.place}: story {row.story.id} has no sentence at position {position}.",
        hint="Restore that row, check how its story is spelt, or number the rows without gaps.",
    )


def _in_order(rows: list[StoryRow], key: str) -> list[StoryRow]:
    by_position: dict[int, StoryRow] = {}
    for row in rows:
        position = row.fields.whole_number(key)
        if by_position.setdefault(position, row).story != row.story:
            raise StoryctlError(
                f"{row.fields.place}: story {row.story.id} has a second sentence "
                f"at position {position}.",
                hint='Remove one of the two, or give each story its own "story_id".',
            )
    for before, after in pairwise(positions := sorted(by_position)):
        if after != before + 1:
            raise _gap(by_position[after], before + 1)
    return [by_position[position] for position in positions]


def _story(rows: list[StoryRow], *, by_album: bool, are_copies: bool) -> Story:
    parts = [row.story for row in rows]
    # Rows either have one photo each, or all repeat the story's photos.
    is_shared = len({part.photos for part in parts}) == 1
    photos = parts[0].photos if is_shared else tuple(p for part in parts for p in part.photos)
    return replace(
        parts[0],
        id=(by_album and sequence_id([photo.id for photo in photos])) or parts[0].id,
        photos=photos,
        sentences=parts[0].sentences if are_copies else tuple(part.text for part in parts),
    )
