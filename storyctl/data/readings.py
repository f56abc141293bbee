"""Reads a table that has one reading, and asks which is meant where its rows have several."""

import re
from collections.abc import Mapping, Sequence
from itertools import groupby, pairwise, permutations
from textwrap import shorten

from storyctl.data.cells import Records, filled_down, is_blank, plain_name, whole_number
from storyctl.data.choices import FOLDER, flag
from storyctl.data.columns import (
    Role,
    UnclearTableError,
    counts_rows,
    find_columns,
    names_a_text,
    names_photo_ids,
)
from storyctl.data.splits import without_splits
from storyctl.data.stories import Rows, SharedPositionError
from storyctl.errors import StoryctlError, counted, name_some
from storyctl.records import Story
from storyctl.text.preparation import sentences_of

# A counter of such a name numbers whole texts, and not their sentences.
_WHOLE_TEXTS = re.compile(
    "ref|sample|seed|run|beam|rank|cand|version|epoch|caption|story|writer|worker|annot|author|rat"
)
# A label that more stories share on average is a class or a source, and no album.
_LARGEST_ALBUM = 1000
# Two folders of photos are more often two sources than the only two albums.
_LEAST_FOLDERS = 3
_MOST_COLUMNS = 3
_TEXTS_SAMPLED = 50

_Reading = dict[str, str]
"""The `data.columns` that would settle a table in one way."""
_Doubt = tuple[str, list[_Reading]]
"""What is unclear, and the readings to offer. Any that passes over the doubt is last."""


def read_rows(records: Records, role: Role, named: Mapping[str, str]) -> tuple[Rows, list[Story]]:
    """The table's rows and its stories. A column that may group rows unnoticed is an error."""
    rows, groups, doubt = _attempt(records, role, named)
    if doubt is None:
        return rows, rows.stories(groups)
    offers, faults = dict[str, str](), []
    for reading in doubt[1]:
        # Each offer settles everything, so that the user is asked only once.
        for whole in (reading, {"album": "none"} | reading):
            try:
                other, groups, further = _attempt(records, role, {**named, **whole})
            except StoryctlError as error:
                faults.append(f"  {_flags(whole, role)}\n      It fails: {error}")
                break
            if whole.get("position", "none") != "none" and len(groups) == len(rows.names):
                break
            if further is None:
                offers.setdefault(_summary(other.stories(groups)), _flags(whole, role))
                break
    if not offers:
        rows.groups()
    lines = [f"  {flags}\n      {summary}" for summary, flags in offers.items()]
    # Where one reading is left, the other may be meant and have a slip in it.
    apart = _flags({"position": "none"}, role)
    lines += faults[:1] if len(offers) == 1 and apart in lines[0] else []
    unclear = UnclearTableError(doubt[0], hint="\n".join(["Say which reading is meant:", *lines]))
    if "position" in (last := doubt[1][-1]) or "none" in last.values():
        unclear.as_it_stands = last
    raise unclear


def _attempt(
    records: Records, role: Role, named: Mapping[str, str]
) -> tuple[Rows, list[list[int]], _Doubt | None]:
    rows = Rows(records, find_columns(records, role, named), role)
    columns = rows.columns
    try:
        groups = rows.groups()
    except SharedPositionError as error:
        part = "album" if not columns.album else "writer" if columns.id else "id"
        return rows, [], (error.message, [{part: key} for key in columns.spare[:8]])
    doubt = None
    if role != "photos" and "position" not in columns.chosen:
        is_joined = len(groups) < len(rows.names)
        doubt = _doubt_of_joining(rows, groups) if is_joined else _doubt_of_rows(rows)
    may_have_albums = role == "dataset" and not (columns.album or "album" in columns.chosen)
    if doubt is None and may_have_albums and (keys := _labels(rows, [g[0] for g in groups])):
        problem = f"{records.name}: {_listed(keys)} may group the stories into albums."
        doubt = problem, [{"album": key} for key in (*keys, "none")]
    return rows, groups, doubt


def _doubt_of_rows(rows: Rows) -> _Doubt | None:
    """Where each row was taken for a whole text: the columns that may join them into stories."""
    columns, count = rows.columns, len(rows.names)
    labels, owners = list[str](), list[str | None]()
    positions = set(map(str, rows.records.column(columns.position))) if columns.position else ()
    has_places, most_photos = 1 < len(positions) < count, max(map(len, rows.photos))
    # Even a `story_id` may only number the rows, if each has one photo and a position.
    is_doubted = has_places and most_photos == 1 and "id" not in columns.chosen
    if most_photos <= 1 and (is_doubted or not columns.has_story_ids):
        if columns.album and (has_places or _has_several(rows.albums, rows.photos)):
            owners.append(columns.album)
        if has_places or owners or (rows.role == "dataset" and not columns.album):
            labels = _labels(rows, range(count))
        if owners or (labels and not _changes_at_once(rows, labels[0])):
            # What numbers the rows of the likeliest album is their order.
            orders = _counters(rows, _filled(rows, str([*owners, *labels][0])))
            labels = [key for key in labels if key not in orders]
        owners += [*labels, None] if has_places and not (owners or labels) else labels
    if (own := columns.id or columns.album) and not owners and _may_be_sentences(rows, own):
        owners.append(own)
    if not owners:
        return None
    readings: list[_Reading] = []
    for key in owners:
        if key is None:
            readings.append({"id": "none", "position": str(columns.position)})
            continue
        base = {} if key == own else {"id" if own else "album": key}
        orders = [] if columns.position else [*_counters(rows, _filled(rows, key)), "row"]
        readings += [base, *(base | {"position": order} for order in orders)]
    if not columns.album:
        readings += [{"album": album, "id": story} for album, story in permutations(labels, 2)]
        readings += [{"album": key, "position": "none"} for key in labels]
    if not (own or columns.position):
        readings += [{"id": "none", "position": k} for k in labels if _changes_at_once(rows, k)]
    listed = _listed([key or str(columns.position) for key in owners])
    problem = f"{rows.records.name}: {listed} may join rows into stories, or each row may be whole."
    return problem, [*readings, {"position": "none"}]


def _may_be_sentences(rows: Rows, key: str) -> bool:
    """Whether the rows that share an id may be one story's sentences, and not several texts."""
    columns, owners = rows.columns, rows.ids if rows.columns.id else rows.albums
    if names_photo_ids(key) or key in columns.photos or not _has_several(owners, rows.tellings):
        return False
    counters = _counters(rows, owners)
    if any(not _WHOLE_TEXTS.search(plain_name(name)) for name in counters):
        return True
    if counters or columns.writer:
        return False
    text = plain_name(columns.texts[0])
    if key == columns.album and (text == "text" or not names_a_text(text)):
        # An album's texts are stories, and few stories are one sentence.
        told = rows.tellings[:_TEXTS_SAMPLED]
        return 2 * sum(isinstance(t, str) and len(sentences_of(t)) == 1 for t in told) > len(told)
    return plain_name(key) == "storyid" or text == "sentence"


def _doubt_of_joining(rows: Rows, groups: list[list[int]]) -> _Doubt | None:
    """Where rows were joined: the columns that may order them otherwise, or part them."""
    columns = rows.columns
    numbers = {row: number for number, own in enumerate(groups) for row in own}
    owners = [numbers[row] for row in range(len(numbers))]
    for key in [] if columns.is_ordered else _counters(rows, owners):
        places = [whole_number(cell) or 0 for cell in rows.records.column(key)]
        if any(places[a] > places[b] for own in groups for a, b in pairwise(own)):
            problem = f"{rows.records.name}: {key!r} may give the order of a story's sentences."
            return problem, [{"position": key}, {"position": "row"}]
    for key in _labels(rows, range(len(owners))):
        runs = len(list(groupby(marks := list(zip(owners, _filled(rows, key), strict=True)))))
        if len(groups) < len(set(marks)) == runs <= len(owners) / 2:
            problem = f"{rows.records.name}: {key!r} may part one story's rows into several."
            part = "album" if not columns.album else "writer" if columns.id else "id"
            return problem, [{part: key}, {"position": columns.position or "row"}]
    return None


def _labels(rows: Rows, among: Sequence[int]) -> list[str]:
    """The columns that are not understood, and whose values a few of these rows share.

    Those whose values come in runs, as albums' names most often do, are first.
    """
    found, shown = [], [rows.photos[row] or row for row in among]
    for key in rows.columns.spare:
        cells = _filled(rows, key)
        values = [cells[row] for row in among]
        count = len({without_splits(value.lower()) for value in set(values)})
        least = max(_LEAST_FOLDERS if key == FOLDER else 2, len(set(shown)) / _LARGEST_ALBUM)
        if count < least or not _has_several(values, shown):
            continue
        is_in_runs = len(list(groupby(values))) == len(set(values))
        # A photo's several captions may be numbered.
        if is_in_runs or not counts_rows(rows.records, key, rows.photos):
            found.append((not is_in_runs, key))
    return [key for _, key in sorted(found, key=lambda pair: pair[0])[:_MOST_COLUMNS]]


def _has_several(values: Sequence[object], shown: Sequence[object]) -> bool:
    """Whether a value goes with several photos or texts, on average."""
    return 2 * len(set(zip(values, shown, strict=True))) >= 3 * len(set(values))


def _filled(rows: Rows, key: str) -> list[str]:
    """A column as names. Blank cells repeat the one above, or at the top stand for their rows."""
    cells = rows.folders(key) or rows.records.column(key)
    names = [None if is_blank(c) or isinstance(c, list | dict) else str(c).strip() for c in cells]
    return filled_down(names) if names[0] else [n or f"\0{row}" for row, n in enumerate(names)]


def _changes_at_once(rows: Rows, key: str) -> bool:
    return len(set(_filled(rows, key)[:2])) > 1


def _counters(rows: Rows, owners: Sequence[object]) -> list[str]:
    keys = [*rows.columns.spare, *filter(None, [rows.columns.id])]
    return [key for key in keys if counts_rows(rows.records, key, owners)]


def _listed(keys: Sequence[str]) -> str:
    return " or ".join("the photos' folder" if k == FOLDER else f"the column {k!r}" for k in keys)


def _flags(reading: _Reading, role: Role) -> str:
    # `none` and `row` fit any table, so they must be kept from the other side's.
    scopes = dict.fromkeys(("none", "row"), "" if role == "dataset" else f"{role}.")
    return " ".join(flag(f"columns.{scopes.get(k, '')}{part}", k) for part, k in reading.items())


def _summary(stories: list[Story]) -> str:
    first, albums = stories[0], {story.album for story in stories} - {None}
    size = counted(len(stories), "story") + (
        f" in {counted(len(albums), 'album')}" if albums else ""
    )
    photos = f", on {name_some(first.photo_ids)}" if first.photos else ""
    return f'{size}. The first{photos}: "{shorten(first.text, 160)}"'
