"""Finds which key or column of a record holds the id, the text, the album and the photos."""

import re
from dataclasses import dataclass
from functools import lru_cache
from typing import Literal

from storyctl.errors import name_some

Role = Literal["predictions", "references"]

# COCO's records have an `id` of their own beside the image's, so that name comes late.
_IDS = ("storyid", "imageid", "imgid", "id", "photoid", "itemid", "key")
_LAST_RESORT_IDS = ("image", "photo", "filename", "item")
_ALBUMS = ("albumid", "album")
_PHOTOS = ("photos", "photosequence", "photoids")
_NEUTRAL = (
    "sentences",
    "story",
    "storytext",
    "storytextnormalized",
    "text",
    "caption",
    "paragraph",
)
_OWN: dict[Role, tuple[str, ...]] = {
    "predictions": (
        *("prediction", "predictions", "pred", "predicted", "predictedstory", "hypothesis", "hyp"),
        *("candidate", "generated", "generatedstory", "generatedtext", "generation", "output"),
    ),
    "references": (
        *("reference", "references", "ref", "refs", "captions", "stories"),
        *("groundtruth", "gold", "target", "human"),
    ),
}
_NUMBERED_SENTENCE = re.compile(r"(?:sentence|sent)([0-9]{1,3})")
_NUMBERED_REFERENCE = re.compile(r"(?:reference|ref|caption|story)([0-9]{1,3})")


@dataclass(frozen=True, kw_only=True)
class Columns:
    """The keys that hold each part of a story, as the file spells them.

    `texts` are one story's sentences if `are_sentences`.
    """

    id: str | None
    album: str | None
    photos: str | None
    split: str | None
    texts: tuple[str, ...]
    are_sentences: bool


def is_header(cells: list[str]) -> bool:
    """Whether this row names a column of ids, or is a pair that names one of texts."""
    names = [name for cell in cells if (name := plain_name(cell))]
    if len(names) < 2 or any(len(cell) > 60 for cell in cells):
        return False
    texts = {*_NEUTRAL, *_OWN["predictions"], *_OWN["references"]}
    return bool(set(names) & {*_IDS, *_ALBUMS, *_LAST_RESORT_IDS}) or (
        names[-1] in texts and not any(map(str.isdigit, names[0]))
    )


@lru_cache(maxsize=64)
def find_columns(keys: tuple[str, ...], role: Role) -> Columns:
    """Find the key of each part of a story.

    Raise `ValueError`, saying why, if no key or more than one could be the text.
    """
    spelt = {plain_name(key): key for key in reversed(keys)}

    def first(names: tuple[str, ...]) -> str | None:
        return next((spelt[name] for name in names if name in spelt), None)

    def numbered(pattern: re.Pattern[str]) -> list[str]:
        found = [(int(m[1]), key) for name, key in spelt.items() if (m := pattern.fullmatch(name))]
        return [key for _, key in sorted(found)]

    def named(names: tuple[str, ...]) -> list[str]:
        found = [key for key in keys if plain_name(key) in names]
        if len(found) > 1:
            raise ValueError(f"{name_some([repr(key) for key in found])} could each be the text")
        return found

    texts = named(_OWN[role]) or (numbered(_NUMBERED_REFERENCE) if role == "references" else [])
    sentences = [] if texts else named(("sentences",)) or numbered(_NUMBERED_SENTENCE)
    texts = texts or sentences or named(_NEUTRAL)
    if not texts:
        raise ValueError(f"none of {name_some([repr(key) for key in keys])} names the text")
    album = first(_ALBUMS)
    return Columns(
        id=first(_IDS) or (None if album else first(_LAST_RESORT_IDS)),
        album=album,
        photos=first(_PHOTOS),
        split=first(("split",)),
        texts=tuple(texts),
        are_sentences=role == "predictions" or bool(sentences),
    )


def plain_name(key: str) -> str:
    """A key without case or punctuation, so that `Story ID`, `story_id` and `storyId` are equal."""
    return re.sub(r"[\W_]+", "", key.casefold())


def names_an_id(key: str) -> bool:
    return plain_name(key) in (*_IDS, *_ALBUMS, *_LAST_RESORT_IDS)
