"""Files of preference pairs, and finding the dataset's stories that they are about."""

import zlib
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from storyctl.api import Story, StoryctlError, name_some, note, warn
from storyctl.data.choices import chosen_columns, missing_column
from storyctl.data.columns import find_columns
from storyctl.data.photos import photo_stem
from storyctl.data.stories import Rows
from storyctl.data.tables import read_records
from storyctl.errors import counted
from storyctl.text.sentences import split_sentences

_FORMAT, _VERSION = "storyctl-pairs", 1
_ONE_HELD_OUT_IN = 10
_HINT = 'Each line needs "chosen" and "rejected", and the "id" or "photos" of a story in the data.'

Text = tuple[str, ...]


class PairLine(NamedTuple):
    """One record of a file of pairs. Each text is a list of sentences, or of one whole story."""

    id: str
    photos: tuple[str, ...]
    chosen: Text
    rejected: Text


class Pair(NamedTuple):
    """A preferred text and another. `story` has their photos, and an id of the pair's own."""

    story: Story
    chosen: Text
    rejected: Text


def read_pairs(path: Path) -> dict[int, PairLine]:
    """The pairs in any table, by the number of their line or record."""
    if not (records := read_records(path)).rows:
        raise StoryctlError(f"{path} holds no pairs.", hint=_HINT)
    for fields in records:
        for key, known in (("format", _FORMAT), ("version", _VERSION)):
            if fields.get(key) not in (None, known, str(known)):
                raise fields.fault(key, f"{known}; a later one needs a later storyctl")
    chosen, columns = chosen_columns(records, "pairs"), find_columns(records, "pairs")
    sides = []
    for part in ("chosen", "rejected"):
        keys = chosen.get(part, (part,))
        stories = Rows(records, replace(columns, texts=keys), "pairs").stories()
        if len(stories) > len(records.rows):
            raise StoryctlError(f'{path} has several stories in one "{keys[0]}".', hint=_HINT)
        if blank := [row for row, story in enumerate(stories) if not story.text.strip()]:
            raise StoryctlError(
                f'{records.place(blank[0])}, "{keys[0]}": there is no text.{missing_column()}',
                hint=f"{_HINT} Name another column with --set data.columns.{part}=NAME.",
            )
        sides.append(stories)
    names = zip(records.ids(columns.id), records.ids(columns.album), strict=True)
    return {
        place: PairLine(name or album or "", one.photo_ids, one.sentences, other.sentences)
        for place, (name, album), one, other in zip(records.places, names, *sides, strict=True)
    }


def split_pairs(
    path: Path, training: Sequence[Story], validation: Sequence[Story]
) -> tuple[list[Pair], list[Pair]]:
    """Pairs follow their stories' splits. If all are in one, some of their albums are held out."""
    found = list(_matched(path, [*training, *validation]))
    validating = {story.photo_ids for story in validation}
    is_held_out = [pair.story.photo_ids in validating for pair in found]
    if all(is_held_out):
        warn(f"All pairs in {path} are about validation stories, which DPO now trains on.")
    if len(set(is_held_out)) == 1:
        albums = sorted({_album(pair) for pair in found}, key=lambda a: zlib.crc32(a.encode()))
        if len(albums) < 2:
            raise StoryctlError(
                f"The pairs in {path} are about one album, so none can be held out.",
                hint="Add pairs about other albums.",
            )
        held_out = set(albums[::_ONE_HELD_OUT_IN])
        is_held_out = [_album(pair) in held_out for pair in found]
    flagged = list(zip(found, is_held_out, strict=True))
    kept, aside = [p for p, out in flagged if not out], [p for p, out in flagged if out]
    note(f"Pairs: {len(kept):,} to train on and {len(aside):,} held out, from {path}.")
    return kept, aside


def _matched(path: Path, stories: Sequence[Story]) -> Iterator[Pair]:
    by_photos, by_id = {s.photo_ids: s for s in stories}, {s.id: s for s in stories}
    albums: dict[str | None, dict[tuple[str, ...], Story]] = defaultdict(dict)
    # A table may name its photos without their folders or endings.
    by_stems: dict[tuple[str, ...], dict[tuple[str, ...], Story]] = defaultdict(dict)
    for story in stories:
        by_stems[tuple(map(photo_stem, story.photo_ids or (story.id,)))][story.photo_ids] = story
        albums[story.album][story.photo_ids] = story
    # An album names its photos only if it has a single sequence.
    by_id = {a: next(iter(s.values())) for a, s in albums.items() if a and len(s) == 1} | by_id
    lines, left_out = read_pairs(path), defaultdict[str, list[int]](list)
    for number, line in lines.items():
        told = by_photos.get(line.photos) if line.photos else by_id.get(line.id)
        if told is None and len(alike := by_stems[tuple(map(photo_stem, line.photos))]) == 1:
            [told] = alike.values()
        texts = [_sentences(text) for text in (line.chosen, line.rejected)]
        if told is None:
            left_out["name no photo sequence of the training or validation split"].append(number)
        elif not all(texts) or (len(told.photos) > 1 and {*map(len, texts)} != {len(told.photos)}):
            left_out["do not have one sentence for each photo"].append(number)
        else:
            yield Pair(replace(told, id=f"line {number}", sentences=max(texts, key=len)), *texts)
    reasons = " ".join(
        f"{counted(len(numbers), 'pair')} in {path} {why} (lines {name_some(numbers)})."
        for why, numbers in left_out.items()
    )
    if sum(map(len, left_out.values())) == len(lines):
        raise StoryctlError(reasons, hint="Check --data. Test stories are never trained on.")
    if reasons:
        warn(f"{reasons} They are left out.")


def _sentences(parts: Text) -> Text:
    """A list of one text is a whole story, as a study saves it."""
    return tuple(split_sentences(parts[0])) if len(parts) == 1 else parts


def _album(pair: Pair) -> str:
    return pair.story.album or " ".join(sorted(pair.story.photo_ids))
