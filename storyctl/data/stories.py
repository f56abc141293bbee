"""Records as stories: reading each row, joining a story's rows, and lining up its sentences."""

import posixpath
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise
from pathlib import Path
from typing import Any, Literal

from storyctl.data.cells import Fields, Records, as_id, is_blank, plain_name, unpacked, whole_number
from storyctl.data.columns import Columns, Role, names_a_text, names_both_sides, names_whole_stories
from storyctl.data.photos import is_photo_name, sequence_id
from storyctl.data.splits import canonical_split
from storyctl.errors import StoryctlError, counted, name_some
from storyctl.records import Photo, Story
from storyctl.reporting import warn
from storyctl.text.preparation import sentences_of

MAX_TEXT_CHARACTERS = 20_000

_Text = tuple[str, ...]
"""One story's sentences."""


@dataclass(frozen=True, kw_only=True)
class StoryFile:
    """The stories read from one file, and what else the file says about them.

    `protocol` is the one that the file or its format names. `references` are embedded ones.

    `albums_may_repeat` marks files like AREL's, with a line for each sequence under its album's id.
    `id_kind` is what the ids name, where the file says. `source` is what storyctl's own predictions
    record of their making, and `files` are all that were read.
    """

    name: str
    format: str
    stories: list[Story]
    protocol: str | None = None
    references: list[Story] = field(default_factory=list)
    albums_may_repeat: bool = False
    id_kind: Literal["story", "album", "line"] | None = None
    source: dict[str, Any] = field(default_factory=dict)
    files: tuple[Path, ...] = ()

    def __post_init__(self) -> None:
        if not self.stories:
            raise StoryctlError(f"{self.name} holds no texts.", hint="Check how it was made.")
        for story in (*self.stories, *self.references):
            if (length := len(story.text)) > MAX_TEXT_CHARACTERS:
                raise StoryctlError(
                    f"{self.name}: the text for {story.id} has {length:,} characters, "
                    f"over the limit of {MAX_TEXT_CHARACTERS:,}.",
                    hint="Shorten it; a generator that never stopped is the usual cause.",
                )


def to_stories(
    records: Records, columns: Columns, role: Role, split: str | None = None
) -> tuple[list[Story], list[str]]:
    """The stories in the records, and what was inferred on the way, as clauses for a note.

    `split` is that of the rows which name none.
    """
    rows = _Rows(records, columns, role, split)
    groups = rows.groups()
    stories, remarks = rows.stories(groups), rows.remarks
    if role == "predictions":
        if copies := len(stories) - len(stories := list(dict.fromkeys(stories))):
            remarks.append(f"merged {counted(copies, 'equal duplicate')}")
    elif 0 < len(stories) == len(records.rows) and role != "ratings":
        [(name, most)] = Counter(story.id for story in stories).most_common(1)
        if most > 1:
            remarks.append(f"rows that share an id are separate texts, up to {most} of them")
        if most > 1 and plain_name(columns.id or "") == "storyid" and not columns.writer:
            warn(
                f"{records.place(rows.names.index(name))}: story {name} has {most} rows, and each "
                "counts as a whole story. If they are its sentences, number them in a column "
                '"position".'
            )
    return stories, remarks


class _Rows:
    """A table's cells as the parts of stories. Each list has an entry for every row."""

    def __init__(self, records: Records, columns: Columns, role: Role, split: str | None) -> None:
        self.records, self.columns, self.role = records, columns, role
        self.remarks: list[str] = []
        self.ids, self.albums = records.ids(columns.id), records.ids(columns.album)
        self.writers = records.column(columns.writer) if columns.writer else records.ids(None)
        # Karpathy's `restval` is trained on.
        splits = ("train" if name == "restval" else name for name in records.ids(columns.split))
        self.splits = [canonical_split(name) if name else split for name in splits]
        self.photos = self._photos()
        self.names = list(map(self._name, range(len(records.rows))))
        self.tellings = self._tellings()

    def groups(self) -> list[list[int]]:
        """The rows of each story, in the order of its sentences."""
        columns, groups = self.columns, dict[object, list[int]]()
        by_album = columns.position and columns.album and columns.id is None
        for row, name in enumerate(self.names):
            key = (by_album and self.albums[row]) or name, self.splits[row], str(self.writers[row])
            groups.setdefault(key, []).append(row)
        several = [rows for rows in groups.values() if len(rows) > 1]
        if self.role == "ratings" or not (several and self._are_sentences(several)):
            return [[row] for row in range(len(self.names))]
        if columns.position is None:
            return list(groups.values())
        return self._in_order(list(groups.values()), columns.position)

    def stories(self, groups: list[list[int]]) -> list[Story]:
        # Some models write their whole story beside each of its photos.
        are_copies = not self.columns.is_published and all(
            self.tellings[row] == self.tellings[rows[0]] for rows in groups for row in rows[1:]
        )
        stories = []
        for rows in groups:
            first, photos, tellings = rows[0], self.photos[rows[0]], self.tellings[rows[0]]
            # Rows either have one photo each, or all repeat the story's photos.
            if self.columns.is_published or any(self.photos[row] != photos for row in rows[1:]):
                photos = tuple(photo for row in rows for photo in self.photos[row])
            if not are_copies:
                tellings = [tuple(" ".join(text) for row in rows for text in self.tellings[row])]
            name = self.ids[first] or sequence_id([p.id for p in photos]) or self.names[first]
            album, split = self.albums[first], self.splits[first]
            for text in tellings:
                stories.append(
                    Story(id=name, album=album, split=split, photos=photos, sentences=text)
                )
        if len(groups) < len(self.names):
            what = f"{counted(len(self.names), 'row')} into {counted(len(stories), 'story')}"
            how = f"the order of {key!r}" if (key := self.columns.position) else "the file's order"
            equal = f"merged {what}, as they are equal"
            self.remarks.append(equal if are_copies else f"joined {what}, in {how}")
        return stories

    def _are_sentences(self, groups: list[list[int]]) -> bool:
        """Whether one id's rows have positions, or a photo each, or are called its sentences."""
        columns = self.columns
        if columns.position or columns.id is None or len(columns.texts) != 1:
            return bool(columns.position)
        if (plain_name(columns.id), plain_name(columns.texts[0])) == ("storyid", "sentence"):
            return True
        has_one_photo = all(len(self.photos[row]) == 1 for rows in groups for row in rows)
        return has_one_photo and any(len({self.photos[r] for r in rows}) > 1 for rows in groups)

    def _in_order(self, groups: list[list[int]], key: str) -> list[list[int]]:
        positions = list(map(whole_number, self.records.column(key)))
        ordered: list[dict[int, int]] = []
        for rows in groups:
            ordered.append(by_position := {})
            for row in rows:
                if (position := positions[row]) is None:
                    raise self.records.fault(row, key, "a whole number from 0")
                if not self._repeats(row, by_position.setdefault(position, row)):
                    raise StoryctlError(
                        f"{self._story_at(row)} has a second sentence at position {position}.",
                        hint='Remove one of the two, or give each story its own "story_id".',
                    )
        # Positions may run on through the whole file, so only a start that most share is binding.
        [(usual, count)] = Counter(map(min, ordered)).most_common(1)
        start = [usual - 1] if 2 * count > len(ordered) else []
        for by_position in ordered:
            for before, after in pairwise(start + sorted(by_position)):
                if after > before + 1:
                    raise StoryctlError(
                        f"{self._story_at(by_position[after])} has no sentence at position "
                        f"{before + 1}.",
                        hint="Restore that row, check how its story is spelt, or number the rows "
                        "without gaps.",
                    )
        return [[row for _, row in sorted(by_position.items())] for by_position in ordered]

    def _repeats(self, row: int, earlier: int) -> bool:
        if row == earlier or self.columns.is_published:
            return row == earlier
        return all(part[row] == part[earlier] for part in (self.tellings, self.photos, self.albums))

    def _story_at(self, row: int) -> str:
        name = self.ids[row] or self.albums[row] or self.names[row]
        return f"{self.records.place(row)}: story {name}"

    def _name(self, row: int) -> str:
        """A row's id, or else its photos, its album or its number."""
        columns, name = self.columns, self.ids[row]
        if columns.id is None:
            name = name or sequence_id([photo.id for photo in self.photos[row]]) or self.albums[row]
        keys = [key for key in (columns.id, columns.album, *columns.photos) if key is not None]
        # A dataset's row without photos is left out later, and counted.
        if name or (self.role == "dataset" and columns.id is None):
            return name or str(row + 1)
        if keys or not names_both_sides(self.records.keys):
            raise self.records.fault(row, (*keys, "id")[0], "a name or a whole number")
        return str(row + 1)

    def _photos(self) -> list[tuple[Photo, ...]]:
        records, keys = self.records, self.columns.photos
        shown: list[tuple[Photo, ...]] = [()] * len(records.rows)
        for key in keys:
            known: dict[object, tuple[Photo, ...]] = {}
            for row, cell in enumerate(records.column(key)):
                label = cell if isinstance(cell, str) else row
                if label not in known:
                    known[label] = self._photos_in(cell, row, key)
                shown[row] += known[label]
        # Karpathy's files give the folder apart from the name.
        if "filepath" in records.keys and "filepath" not in keys:
            for row, folder in enumerate(records.ids("filepath")):
                if folder and len(shown[row]) == 1 and not is_photo_name(folder):
                    shown[row] = (replace(shown[row][0], id=f"{folder}/{shown[row][0].id}"),)
        has_descriptions = records.key("descriptions") not in (None, *self.columns.texts)
        if self.role == "dataset" and has_descriptions:
            return list(map(with_descriptions, shown, records))
        return shown

    def _photos_in(self, cell: Any, row: int, key: str) -> tuple[Photo, ...]:
        value = unpacked(self.records.unguarded(cell, row), self.records.place(row))
        if is_blank(value) and not self.columns.is_published:
            return ()
        if isinstance(value, str) and not self.columns.is_published:
            value = _names_in(value, is_list=key.lower().endswith("s"))
        photos = tuple(map(_photo, value if isinstance(value, list) else [value]))
        if all(photos):
            return tuple(filter(None, photos))
        if self.role in ("dataset", "photos") or self.columns.is_published:
            raise self.records.fault(row, key, "a photo's name or path, or a list of them")
        return ()

    def _tellings(self) -> list[list[_Text]]:
        """The stories in each row's cells."""
        records, columns = self.records, self.columns
        cells = [
            [self._text(c, row, key) for row, c in enumerate(records.column(key))]
            for key in columns.texts
        ]
        are_sentences = columns.are_sentences
        if not are_sentences and len(cells) == 1 and not names_whole_stories(columns.texts[0]):
            pairs = zip(cells[0], map(len, self.photos), strict=True)
            fitting = sum(isinstance(texts, list) and len(texts) == n > 1 for texts, n in pairs)
            if are_sentences := 2 * fitting > len(self.photos):
                self.remarks.append("a list has one sentence for each photo")
        is_beside = self.role == "dataset" and are_sentences and len(columns.photos) == len(cells)
        beside = [records.column(key) for key in columns.photos] if is_beside else []
        tellings = []
        for row in range(len(self.photos)):
            texts = [t for c in cells for t in (c[row] if isinstance(c[row], list) else [c[row]])]
            if not texts and self.role == "references":
                raise records.fault(row, columns.texts[0], "at least one text")
            if not all(isinstance(text, str) for text in texts):
                tellings.append(list(map(_sentences, texts)))
                continue
            if len(beside) == len(texts) > 1:
                # A text without its photo leaves a blank, which makes the story a misfit.
                shown = [
                    (text, not is_blank(c[row])) for text, c in zip(texts, beside, strict=True)
                ]
                texts = [text if is_shown else "" for text, is_shown in shown if is_shown or text]
            elif len(cells) > 1:
                # A table has as many columns as its longest row needs.
                filled = [index for index, text in enumerate(texts) if text.strip()] or [0]
                texts = texts[: filled[-1] + 1] if are_sentences else [texts[i] for i in filled]
            tellings.append([tuple(texts)] if are_sentences or not texts else [(t,) for t in texts])
        return tellings

    def _text(self, cell: Any, row: int, key: str) -> Any:
        """The text in a cell, or its list of texts or of stories."""
        if self.columns.is_published:
            if isinstance(cell, str):
                return cell
            raise self.records.fault(row, key, "text")
        value = unpacked(cell, self.records.place(row))
        if is_blank(value) and (self.role != "references" or len(self.columns.texts) > 1):
            return ""
        if isinstance(value, str) or (isinstance(value, list) and all(map(_is_telling, value))):
            return value
        raise self.records.fault(row, key, "text, or a list of texts")


def _is_telling(value: Any) -> bool:
    """A text, a list of sentences, or a record with one text, as Karpathy's captions are."""
    if isinstance(value, dict):
        return len(_sentences(value)) == 1
    return all(isinstance(part, str) for part in (value if isinstance(value, list) else [value]))


def _sentences(telling: str | list[str] | dict[str, Any]) -> _Text:
    if isinstance(telling, dict):
        return tuple(v for k, v in telling.items() if isinstance(v, str) and names_a_text(str(k)))
    return (telling,) if isinstance(telling, str) else tuple(telling)


def _names_in(cell: str, *, is_list: bool) -> list[str]:
    for separator in (r"[;|\n]", ",", r"\s"):
        parts = [part.strip() for part in re.split(separator, cell) if part.strip()]
        are_bare = is_list and separator != r"\s" and not is_photo_name(cell)
        if len(parts) > 1 and (are_bare or all(is_photo_name(p) or p.isdigit() for p in parts)):
            return parts
    return [cell]


def _photo(value: Any) -> Photo | None:
    if isinstance(value, Photo):
        return value
    name = as_id(value.get("path") if isinstance(value, dict) else value)
    if name is None or len(name) > 1000 or "\0" in name:
        return None
    return Photo(name if "://" in name else posixpath.normpath(name.replace("\\", "/")))


def with_descriptions(photos: tuple[Photo, ...], fields: Fields) -> tuple[Photo, ...]:
    """The photos with the record's `descriptions`. A blank or null one counts as not given."""
    texts = fields.get("descriptions")
    if not texts or not photos:
        return photos
    texts = [texts] if isinstance(texts, str) else texts
    is_texts = isinstance(texts, list) and all(isinstance(text, str | None) for text in texts)
    if not is_texts or len(texts) != len(photos):
        raise fields.fault("descriptions", f"a list of {counted(len(photos), 'text')}, one a photo")
    pairs = zip(photos, texts, strict=True)
    return tuple(Photo(photo.id, photo.path, (text or "").strip() or None) for photo, text in pairs)


def lined_up(stories: Sequence[Story], path: Path) -> list[Story]:
    """The stories that have a sentence for each photo, or are paragraphs about one."""
    has_photos = any(story.photos for story in stories)
    kept, unfit = [], []
    for story in stories:
        count, parts = len(story.photos), story.sentences
        if len(parts) == 1:
            lines = tuple(line.strip() for line in parts[0].splitlines() if line.strip())
            parts = lines if len(lines) == count > 1 else tuple(sentences_of(parts[0]))
        told = tuple(text for text in parts if text.strip())
        if not told:
            fits = count > 0 and (story.split == "test" or bool(story.photos[0].description))
        else:
            fits = count == len(told) == len(parts) or count == int(has_photos)
        if fits:
            kept.append(story if told == story.sentences else replace(story, sentences=told))
        else:
            sizes = f"{counted(count, 'photo')}, {counted(len(told), 'sentence')}"
            unfit.append(f"{story.id} ({sizes})")
    problem = f"photos and sentences do not line up: {name_some(unfit, most=3)}"
    if not kept:
        raise StoryctlError(
            f"{path}: in every story, {problem}.",
            hint="Give each photo its text, in a row, a column or a line of the cell of its own.",
        )
    if unfit:
        count_text = f"{len(unfit):,} of {counted(len(stories), 'story')}"
        warn(f"{path}: left out {count_text} whose {problem}.")
    return kept


def with_own_ids(stories: Sequence[Story]) -> list[Story]:
    """The first text with an id keeps it, and the others get `ID-2`, `ID-3` and so on."""
    taken, uses = {story.id for story in stories}, Counter[str]()
    named = []
    for story in stories:
        uses[story.id] += 1
        if uses[story.id] > 1:
            while (name := f"{story.id}-{uses[story.id]}") in taken:
                uses[story.id] += 1
            taken.add(name)
            story = replace(story, id=name)
        named.append(story)
    return named
