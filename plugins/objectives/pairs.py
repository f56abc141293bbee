"""Files of preference pairs, and finding the dataset's stories that they are about."""

import zlib
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from storyctl.api import Story, StoryctlError, name_some, note, read_json_lines, warn
from storyctl.errors import counted
from storyctl.text.sentences import split_sentences

_FORMAT, _VERSION = "storyctl-pairs", 1
_ONE_HELD_OUT_IN = 10
_HINT = 'Each line needs "chosen" and "rejected", and the "id" or "photos" of a story in the data.'

Text = tuple[str, ...]


class PairLine(BaseModel):
    """One line of a file of pairs. Each text is a list of sentences, or one string."""

    model_config = ConfigDict(coerce_numbers_to_str=True)

    format: str = Field(_FORMAT, pattern=f"^{_FORMAT}$")
    version: int = Field(_VERSION, ge=1, le=_VERSION)
    id: str | None = None
    photos: tuple[str, ...] | None = None
    chosen: Text | str = Field(min_length=1)
    rejected: Text | str = Field(min_length=1)


class Pair(NamedTuple):
    """A preferred text and another. `story` has their photos, and an id of the pair's own."""

    story: Story
    chosen: Text
    rejected: Text


def read_pairs(path: Path) -> dict[int, PairLine]:
    """The file's pairs by line number."""
    if not (lines := dict(_parsed(path))):
        raise StoryctlError(f"{path} holds no pairs.", hint=_HINT)
    return lines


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


def _parsed(path: Path) -> Iterator[tuple[int, PairLine]]:
    for number, value in read_json_lines(path):
        try:
            yield number, PairLine.model_validate(_lower_keys(value))
        except ValidationError as error:
            fault = error.errors()[0]
            place = f', "{fault["loc"][0]}"' if fault["loc"] else ""
            message = f"{path}, line {number}{place}: {fault['msg'].lower()}."
            raise StoryctlError(message, hint=_HINT) from None


def _lower_keys(value: Any) -> Any:
    return {k.strip().lower(): v for k, v in value.items()} if isinstance(value, dict) else value


def _matched(path: Path, stories: Sequence[Story]) -> Iterator[Pair]:
    by_photos, by_id = {s.photo_ids: s for s in stories}, {s.id: s for s in stories}
    albums: dict[str | None, dict[tuple[str, ...], Story]] = defaultdict(dict)
    for story in stories:
        albums[story.album][story.photo_ids] = story
    # An album names its photos only if it has a single sequence.
    by_id = {a: next(iter(s.values())) for a, s in albums.items() if a and len(s) == 1} | by_id
    lines, left_out = read_pairs(path), defaultdict[str, list[int]](list)
    for number, line in lines.items():
        told = by_photos.get(line.photos) if line.photos else by_id.get(line.id or "")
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


def _sentences(text: Text | str) -> Text:
    """A list of one text is a whole story, as a study saves it."""
    parts = (text,) if isinstance(text, str) else text
    return tuple(split_sentences(parts[0])) if len(parts) == 1 else parts


def _album(pair: Pair) -> str:
    return pair.story.album or " ".join(sorted(pair.story.photo_ids))
