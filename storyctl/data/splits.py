"""A dataset's splits: named by a column or a path, misspelt, or made where it has none."""

import hashlib
import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from difflib import get_close_matches
from string import digits

from storyctl.errors import counted, name_some
from storyctl.records import Story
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
_HELD_OUT_SHARE = 0.1


def canonical_split(name: str) -> str:
    """The usual name of a split, in lower case: `dev` and `Validation` both give `val`."""
    name = name.strip().lower()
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
    """The stories with a tenth of their groups in `test`, a tenth in `val`, the rest in `train`.

    Stories that share an album or a photo are one group. Groups are drawn by a hash of their
    names, so neither the rows' order nor a run's seed changes the splits.
    """
    groups = _groups(stories)
    order = sorted(
        set(groups), key=lambda name: hashlib.sha256(name.encode(errors="replace")).digest()
    )
    # CIDEr needs two items.
    count = min(len(order) // 3, max(2, round(_HELD_OUT_SHARE * len(order))))
    splits = dict.fromkeys(order[:count], "test") | dict.fromkeys(order[count : 2 * count], "val")
    return [replace(s, split=splits.get(g, "train")) for s, g in zip(stories, groups, strict=True)]


def _groups(stories: Sequence[Story]) -> list[str]:
    """Each story's group, under the least of the names that its stories have."""
    parents: dict[str, str] = {}

    def root(name: str) -> str:
        while (parent := parents.setdefault(name, name)) != name:
            parents[name] = name = parents[parent]
        return name

    marks = [
        [f"album {story.album}"] * bool(story.album) + [f"photo {p}" for p in story.photo_ids]
        or [f"story {story.id}"]
        for story in stories
    ]
    for names in marks:
        least, *others = sorted(set(map(root, names)))
        parents.update(dict.fromkeys(others, least))
    return [root(names[0]) for names in marks]
