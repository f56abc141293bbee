"""A dataset's splits: named by a column or a path, misspelt, or made where it has none."""

import hashlib
import re
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import replace
from difflib import get_close_matches
from functools import lru_cache
from operator import itemgetter
from string import digits

from storyctl.errors import counted, name_some
from storyctl.files.stamps import stamp_of
from storyctl.records import Photo, Story, hold_out_album_of
from storyctl.reporting import warn

_USUAL = ("train", "training", "val", "valid", "validation", "test", "testing")
_IN_A_NAME = re.compile(
    rf"(?<![a-z])({'|'.join(sorted(_USUAL, reverse=True))}|dev|eval|evaluation)(?![a-z])"
)
_SPLIT_SPELLINGS = {
    "training": "train",
    "dev": "val",
    "valid": "val",
    "validation": "val",
    "testing": "test",
}
_MADE_SHARE = 0.1
_ONLY_A_PLACE = re.compile(r"(?i)(img|image|photo|pic|dsc|frame|shot)?[ _-]?0*[0-9a-e]?\.\w+")


@lru_cache(maxsize=64)
def canonical_split(name: str) -> str:
    """The usual name of a split, in lower case: `dev` and `Validation` both give `val`."""
    name = unicodedata.normalize("NFKC", name).strip().lower().removesuffix(".")
    return _SPLIT_SPELLINGS.get(name, name)


def split_named_by(parts: Iterable[str]) -> str | None:
    """The split in the first of a path's parts that names one, as `val2014` and `a_test.csv` do."""
    for part in parts:
        if found := _IN_A_NAME.search(part.lower()):
            # Hugging Face takes `eval` for the test split.
            return "test" if found[1].startswith("eval") else canonical_split(found[1])
    return None


def split_called(folders: Iterable[str]) -> str | None:
    """The split of the first folder that is called just that, as `val` and `val2014` are."""
    return split_named_by(
        name for name in folders if _IN_A_NAME.fullmatch(name.lower().rstrip(digits))
    )


def without_splits(path: str) -> str:
    return _IN_A_NAME.sub("", path)


def warn_of_misspelt_splits(stories: Sequence[Story], name: object) -> None:
    for split in dict.fromkeys(story.split for story in stories):
        # `test2` and `val_unseen` are meant as splits of their own.
        if not split or _IN_A_NAME.search(split):
            continue
        anagrams = [usual for usual in _USUAL if sorted(usual) == sorted(split)]
        if close := anagrams or get_close_matches(split, _USUAL, n=1, cutoff=0.74):
            ids = [story.id for story in stories if story.split == split]
            warn(
                f"{name} puts {counted(len(ids), 'story')} in a split of their own, {split!r}: "
                f"{name_some(ids)}. If that means {canonical_split(close[0])}, correct it."
            )


def with_made_splits(stories: Sequence[Story]) -> list[Story]:
    """The stories with about a tenth of their groups in `test`, and another tenth in `val`.

    A group's split follows from its first album's name, or else from its first photo's file name
    without the folder. So nothing that happens to other groups changes it, nor does moving files.
    """
    groups, firsts = groups_of(stories), dict[str, tuple[str, Photo | None]]()
    for story, group in zip(stories, groups, strict=True):
        own: list[tuple[str, Photo | None]] = [(f"album {story.album}", None)]
        if not story.album:
            own = [(f"photo {file_name(p.id)}", p) for p in story.photos] or [(group, None)]
        firsts[group] = min([firsts.get(group, own[0]), *own], key=itemgetter(0))
    splits = {group: _drawn_split(*first) for group, first in firsts.items()}
    return [replace(s, split=splits[group]) for s, group in zip(stories, groups, strict=True)]


def _drawn_split(name: str, photo: Photo | None) -> str:
    if photo and _ONLY_A_PLACE.fullmatch(file_name(photo.id)):
        # Each folder may have its own 1.jpg, and that name would put them all in one split.
        name = stamp.digest if (stamp := stamp_of(photo.path)) else f"photo {photo.id}"
    draw = draw_of(name)
    return "test" if draw < _MADE_SHARE else "val" if draw < 2 * _MADE_SHARE else "train"


def in_other_splits(stories: Sequence[Story]) -> list[Story]:
    """The stories whose album is also in an earlier split, where `train` and `val` come first.

    Stories that name no album are of one album if they tell the same photos.
    """
    first: dict[str, str | None] = {}
    for story in sorted(stories, key=lambda story: (story.split != "train", story.split != "val")):
        first.setdefault(hold_out_album_of(story), story.split)
    return [s for s in stories if (album := hold_out_album_of(s)) and first[album] != s.split]


def draw_of(name: str) -> float:
    """A number from 0 to 1 that depends on the name alone."""
    return int.from_bytes(hashlib.sha256(name.encode(errors="replace")).digest()[:8]) / 2**64


def file_name(photo_id: str) -> str:
    return photo_id.replace("\\", "/").rpartition("/")[2]


def groups_of(stories: Sequence[Story]) -> list[str]:
    """Each story's group, which holds all that share an album or a photo, under its least name."""
    parents: dict[str, str] = {}

    def root(name: str) -> str:
        while (parent := parents.setdefault(name, name)) != name:
            parents[name] = name = parents[parent]
        return name

    marks = [
        ([f"album {story.album}"] if story.album else []) + [f"photo {p}" for p in story.photo_ids]
        or [f"story {story.id}"]
        for story in stories
    ]
    for names in marks:
        least, *others = sorted(set(map(root, names)))
        parents.update(dict.fromkeys(others, least))
    return [root(names[0]) for names in marks]
