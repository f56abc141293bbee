"""Records as stories: reading each row, joining a story's rows, and lining up its sentences."""

import posixpath
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from itertools import accumulate, pairwise
from pathlib import Path
from typing import Any, Literal

from storyctl.data.cells import (
    Fields,
    Records,
    as_id,
    chat_answer,
    chat_photos,
    filled_down,
    is_blank,
    is_chat,
    plain_name,
    unpacked,
    whole_number,
)
from storyctl.data.choices import FOLDER, flag, flag_lines, missing_column
from storyctl.data.columns import Columns, Role, names_a_text, names_whole_stories, text_fault
from storyctl.data.photos import is_photo_name, sequence_id
from storyctl.data.splits import canonical_split
from storyctl.errors import StoryctlError, counted, name_some
from storyctl.records import Photo, Story
from storyctl.reporting import warn
from storyctl.text.preparation import sentences_of

MAX_TEXT_CHARACTERS = 20_000

# As R, pandas and spreadsheets write an empty cell.
_NO_TEXT = {"NA", "N/A", "#N/A", "<NA>", "nan", "NaN", "NULL"}

_Text = tuple[str, ...]
"""One story's sentences."""
_Told = str | tuple[_Text, ...]
"""What one row tells: its stories, or just the text if that is all, which saves memory."""


@dataclass(frozen=True, kw_only=True)
class StoryFile:
    """The stories read from one file, and what else the file says about them.

    `protocol` is the one that the file or its format names. `references` are embedded ones.

    `albums_may_repeat` marks files like AREL's, with a line for each sequence under its album's id.
    `id_kind` is what the ids name, where the file says. `source` is what storyctl's own predictions
    record of their making, and `files` are all that were read. A table that `has_both_sides` can be
    read again for its references.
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
    has_both_sides: bool = False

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


class SharedPositionError(StoryctlError):
    """The error for two different rows at one position of a story."""


class Rows:
    """A table's cells as the parts of stories. Each list has an entry for every row.

    `split` is that of the rows which name none. `remarks` say what was inferred, as clauses.
    """

    def __init__(
        self, records: Records, columns: Columns, role: Role, split: str | None = None
    ) -> None:
        self.records, self.columns, self.role = records, columns, role
        self.remarks: list[str] = []
        self.photos = self._photos()
        ids, albums = (self.folders(k) or records.ids(k) for k in (columns.id, columns.album))
        self.ids = self._merged(columns.id, ids)
        albums = self._merged(columns.album, albums, always=records.is_sheet)
        spelt = {name.casefold(): name for name in sorted(set(filter(None, albums)), reverse=True)}
        self.albums = [name and spelt[name.casefold()] for name in albums]
        self.writers = self._within_stories(
            records.column(columns.writer) if columns.writer else []
        )
        # Karpathy's `restval` is trained on.
        named = ("train" if name == "restval" else name for name in records.ids(columns.split))
        splits = [name and canonical_split(name) for name in named]
        # Where only the held-out rows are marked, a blank is not the split above it.
        splits = self._merged(columns.split, splits) if "train" in splits else splits
        self.splits = [name or split for name in self._within_stories(splits)]
        self.names = [name or self._name(row) for row, name in enumerate(self.ids)]
        self.tellings = self._tellings()

    def folders(self, key: str | None) -> list[str]:
        """The folder of each row's first photo, if that is what the key stands for."""
        if key != FOLDER or key in self.records.keys:
            return []
        names = (own[0].id if own and "://" not in own[0].id else "" for own in self.photos)
        return [name.rpartition("/")[0] or "." for name in names]

    def _merged(self, key: str | None, cells: list[Any], *, always: bool = False) -> list[Any]:
        """The cells with each blank one repeating the one above, if the column groups rows so."""
        if key is None or self.columns.is_published or all(cells):
            return cells
        are_many = self.records.is_sheet and 3 * sum(not cell for cell in cells) >= len(cells)
        is_needed = self.columns.is_ordered and key != self.columns.split
        if not (is_needed or (cells[0] and (always or are_many))):
            return cells
        self.remarks.append(f"a blank cell in {key!r} repeats the one above")
        return filled_down(cells)

    def _within_stories(self, cells: list[Any]) -> list[Any]:
        """The cells, with a blank one repeating the one above if both are of one story or album."""
        owners = self.albums if self.columns.id is None else self.ids
        for row in range(1, len(cells)) if any(cells) else ():
            if is_blank(cells[row]) and owners[row] and owners[row] == owners[row - 1]:
                cells[row] = cells[row - 1]
        return cells

    def groups(self) -> list[list[int]]:
        """The rows of each story, in the order of its sentences."""
        columns, every = self.columns, range(len(self.names))
        are_apart = "position" in columns.chosen and not columns.is_ordered
        if are_apart or self.role in ("ratings", "pairs"):
            return [[row] for row in every]
        cells = self.records.column(columns.position) if columns.position else []
        positions = [-1 if (number := whole_number(cell)) is None else number for cell in cells]
        owners: Iterable[object] = self.names
        if columns.id is None and columns.album and columns.is_ordered:
            owners = (album or name for album, name in zip(self.albums, self.names, strict=True))
        elif columns.id is None and positions and "id" in columns.chosen:
            # With nothing to name them, a story begins wherever the positions begin again.
            owners = accumulate((now <= before for before, now in pairwise(positions)), initial=0)
        elif not columns.is_published:
            owners = zip(self.albums, self.names, strict=True)
        groups = _grouped(every, zip(owners, self.splits, strict=True) if columns.split else owners)
        if columns.writer:
            parts = (self._by_writer(rows, positions) for rows in groups)
            groups = [rows for part in parts for rows in part]
        several = [rows for rows in groups if len(rows) > 1]
        if not (several and (columns.is_ordered or self._are_sentences(several))):
            return [[row] for row in every]
        return self._in_order(groups, positions) if positions else groups

    def stories(self, groups: list[list[int]] | None = None) -> list[Story]:
        groups = groups or self.groups()
        columns, is_joined = self.columns, len(groups) < len(self.names)
        # A whole story may stand beside each of its photos, or in one cell that spans their rows.
        are_copies = not columns.is_published and all(
            self.tellings[row] in (self.tellings[rows[0]], "")
            for rows in groups
            for row in rows[1:]
        )
        # Stories may be numbered anew in each album.
        uses = Counter(self.ids[rows[0]] for rows in groups if is_joined)
        if shared := {name for name, count in uses.items() if name and count > 1}:
            homes = {(self.ids[rows[0]], self.albums[rows[0]]) for rows in groups}
            shared &= {name for name, count in Counter(n for n, _ in homes).items() if count > 1}
        abouts, tones = map(self._notes, ("about", "tone"))
        stories = []
        for rows in groups:
            first, photos = rows[0], self.photos[rows[0]]
            # Rows either have one photo each, or all repeat the story's photos.
            if columns.is_published or any(self.photos[row] != photos for row in rows[1:]):
                photos = tuple([photo for row in rows for photo in self.photos[row]])
            name = self.ids[first] or sequence_id([p.id for p in photos]) or self.names[first]
            for text in _stories_in(self.tellings[first]) if are_copies else self._joined(rows):
                story = Story(
                    id=f"{self.albums[first]}-{name}" if name in shared else name,
                    album=self.albums[first],
                    split=self.splits[first],
                    photos=photos,
                    sentences=text,
                    about=abouts.get(first),
                    tone=tones.get(first),
                )
                stories.append(story)
        if is_joined:
            what = f"{counted(len(self.names), 'row')} into {counted(len(stories), 'story')}"
            how = f"the order of {key!r}" if (key := columns.position) else "the file's order"
            equal = f"merged {what}, as each has one text"
            self.remarks.append(equal if are_copies else f"joined {what}, in {how}")
        return stories

    def _notes(self, name: str) -> dict[int, str | None]:
        if (key := self.records.key(name)) is None or key in self.columns.texts:
            return {}
        return dict(enumerate(map(as_id, self.records.column(key))))

    def _joined(self, rows: list[int]) -> list[_Text]:
        """The story in these rows, or several where each row has a sentence of each."""
        told = [self.tellings[row] for row in rows]
        if len(texts := [text for text in told if isinstance(text, str)]) == len(rows):
            return [tuple(texts)]
        parts = list(map(_stories_in, told))
        if odd := [row for row, own in zip(rows, parts, strict=True) if len(own) != len(parts[0])]:
            raise StoryctlError(
                f"{self._story_at(odd[0])} has another number of texts here than in its first row.",
                hint="Give each telling a sentence in every row, or rows of its own and a writer.",
            )
        return [tuple(map(" ".join, telling)) for telling in zip(*parts, strict=True)]

    def _by_writer(self, rows: list[int], positions: list[int]) -> list[list[int]]:
        """Each writer's rows, if they tell the story more than once. Writers may share one too."""
        shown = len({self.photos[row] for row in rows})
        is_retold = shown < len(rows)
        if positions:
            is_retold = len({positions[row] for row in rows}) < len(rows) or 1 < shown < len(rows)
        if is_retold or "writer" in self.columns.chosen:
            return _grouped(rows, (str(self.writers[row]) for row in rows))
        return [rows]

    def _are_sentences(self, groups: list[list[int]]) -> bool:
        """Without positions: whether one id's rows each have a photo, or are called sentences."""
        columns = self.columns
        if columns.id is None or len(columns.texts) != 1:
            return False
        if columns.has_story_ids and plain_name(columns.texts[0]) == "sentence":
            return True
        has_one_photo = all(len(self.photos[row]) == 1 for rows in groups for row in rows)
        return has_one_photo and any(len({self.photos[r] for r in rows}) > 1 for rows in groups)

    def _in_order(self, groups: list[list[int]], positions: list[int]) -> list[list[int]]:
        scope = "" if self.role == "dataset" else f"{self.role}."
        other_way = f". To take the file's order, add {flag(f'columns.{scope}position', 'row')}"
        other_way = "" if self.columns.is_published else other_way
        if -1 in positions:
            key = str(self.columns.position)
            raise self.records.fault(positions.index(-1), key, f"a whole number from 0{other_way}")
        # Most stories are numbered alike, so each numbering is checked once.
        numberings = defaultdict[tuple[int, ...], list[list[int]]](list)
        for rows in groups:
            rows.sort(key=positions.__getitem__)
            if len(set(places := tuple(map(positions.__getitem__, rows)))) < len(rows):
                rows[:] = self._without_repeats(rows, positions)
                places = tuple(dict.fromkeys(places))
            numberings[places].append(rows)
        starts, steps = Counter[int](), Counter[int]()
        for places, alike in numberings.items():
            starts[places[0]] += len(alike)
            for before, after in pairwise(places):
                steps[after - before] += len(alike)
        # People also count in tens. Among uneven steps, a missing row does not show.
        step, count = steps.most_common(1)[0] if steps else (1, 0)
        if step >= 5 and 2 * count <= steps.total():
            return groups
        step = step if step >= 5 else 1
        # Positions may run on through the whole file, so only a start that most share is binding.
        [(usual, count)] = starts.most_common(1)
        start = (usual - step,) if 2 * count > len(groups) else ()
        for places, alike in numberings.items():
            for before, after in pairwise(start + places):
                if after >= before + 2 * step:
                    raise StoryctlError(
                        f"{self._story_at(alike[0][places.index(after)])} has no sentence at "
                        f"position {before + step}.",
                        hint="Restore that row, check how its story is spelt, or number the rows "
                        f"without gaps{other_way}.",
                    )
        return groups

    def _without_repeats(self, rows: list[int], positions: list[int]) -> list[int]:
        kept: dict[int, int] = {}
        for row in rows:
            first = kept.setdefault(positions[row], row)
            is_equal = all(part[row] == part[first] for part in (self.tellings, self.photos))
            if row != first and (self.columns.is_published or not is_equal):
                raise SharedPositionError(
                    f"{self._story_at(row)} has a second sentence at position {positions[row]}.",
                    hint='Remove one of the two, or give each story its own "story_id".',
                )
        return list(kept.values())

    def _story_at(self, row: int) -> str:
        name = self.ids[row] or self.albums[row] or self.names[row]
        return f"{self.records.place(row)}: story {name}"

    def _name(self, row: int) -> str:
        """The name of a row that has no id: its photos, its album or its number."""
        columns, name = self.columns, None
        if columns.id is None:
            name = sequence_id([photo.id for photo in self.photos[row]]) or self.albums[row]
        # A dataset's row without photos is left out later, and counted.
        if name or self.role == "pairs" or (self.role == "dataset" and columns.id is None):
            return name or str(row + 1)
        if keys := [k for k in (columns.id, columns.album, *columns.photos) if k is not None]:
            raise self.records.fault(row, keys[0], "a name or a whole number")
        if columns.has_both_sides or "id" in columns.chosen:
            return str(row + 1)
        raise StoryctlError(
            f'{self.records.place(row)}: "id" is missing.{missing_column()}',
            hint="Name the column of ids, or none to pair the files by their order:\n"
            + flag_lines("id", [*columns.spare[:7], "none"]),
        )

    def _photos(self) -> list[tuple[Photo, ...]]:
        records, keys = self.records, self.columns.photos
        shown: list[tuple[Photo, ...]] = [()] * len(records.rows)
        for key in keys:
            known: dict[object, tuple[Photo, ...]] = {}
            for row, cell in enumerate(records.column(key)):
                label = cell if isinstance(cell, str | int) else (row,)
                if label not in known:
                    known[label] = self._photos_in(cell, row, key)
                shown[row] += known[label]
        if len(keys) == 1 and not self.columns.is_ordered:
            shown = self._merged(keys[0], shown)
        # Karpathy's files give the folder apart from the name.
        if "filepath" in records.keys and "filepath" not in keys:
            for row, folder in enumerate(records.ids("filepath")):
                if folder and len(shown[row]) == 1 and not is_photo_name(folder):
                    shown[row] = (replace(shown[row][0], id=f"{folder}/{shown[row][0].id}"),)
        if records.key("descriptions") in (None, *self.columns.texts):
            return shown
        # Outside a dataset, a column of that name that holds no lists may mean anything.
        return [
            with_descriptions(photos, fields)
            if self.role == "dataset" or isinstance(fields.get("descriptions"), list)
            else photos
            for photos, fields in zip(shown, records, strict=True)
        ]

    def _photos_in(self, cell: Any, row: int, key: str) -> tuple[Photo, ...]:
        if self.columns.is_published:
            if name := as_id(cell):
                return (Photo(name),)
            raise self.records.fault(row, key, "a name or a whole number")
        value = unpacked(self.records.unguarded(cell, row), self.records.place(row))
        if is_blank(value):
            return ()
        if is_chat(value):
            value = chat_photos(value)
        elif isinstance(value, str):
            value = _names_in(value, is_list=key.lower().endswith("s"))
        photos = tuple(map(_photo, value if isinstance(value, list) else [value]))
        if all(photos):
            return tuple(filter(None, photos))
        if self.role in ("dataset", "photos"):
            raise self.records.fault(row, key, "a photo's name or path, or a list of them")
        return ()

    def _tellings(self) -> Sequence[_Told]:
        records, columns = self.records, self.columns
        cells = list(map(self._texts, columns.texts))
        if len(cells) == 1 and all(isinstance(cell, str) for cell in cells[0]):
            return cells[0]
        are_sentences = columns.are_sentences
        if not are_sentences and len(cells) == 1 and not names_whole_stories(columns.texts[0]):
            pairs = zip(cells[0], map(len, self.photos), strict=True)
            fitting = sum(isinstance(texts, list) and len(texts) == n > 1 for texts, n in pairs)
            if are_sentences := 2 * fitting > len(self.photos):
                self.remarks.append("a list has one sentence for each photo")
        is_beside = self.role == "dataset" and are_sentences and len(columns.photos) == len(cells)
        beside = [records.column(key) for key in columns.photos] if is_beside else []
        tellings: list[_Told] = []
        for row in range(len(self.photos)):
            texts = [t for c in cells for t in (c[row] if isinstance(c[row], list) else [c[row]])]
            if not all(isinstance(text, str) for text in texts):
                tellings.append(tuple(map(_sentences, texts)))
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
            told = (tuple(texts),) if are_sentences or not texts else tuple((t,) for t in texts)
            tellings.append(texts[0] if len(texts) == 1 else told)
        return tellings

    def _texts(self, key: str) -> list[Any]:
        cells = self.records.column(key)
        if not self.columns.is_published:
            return [self._text(cell, row, key) for row, cell in enumerate(cells)]
        if odd := [row for row, cell in enumerate(cells) if not isinstance(cell, str)]:
            raise self.records.fault(odd[0], key, "text")
        return cells

    def _text(self, cell: Any, row: int, key: str) -> Any:
        """The text in a cell, or its list of texts or of stories."""
        value = unpacked(cell, self.records.place(row))
        turns = [value] if isinstance(value, dict) else value
        value = chat_answer(turns) if is_chat(turns) else "" if is_blank(value) else value
        if isinstance(value, str):
            return "" if self.records.is_sheet and value in _NO_TEXT else value
        if isinstance(value, list):
            value = ["" if is_blank(part) else part for part in value]
            if all(map(_is_telling, value)):
                return value
        raise text_fault(self.records, row, key, self.role)


def _stories_in(told: _Told) -> tuple[_Text, ...]:
    return ((told,),) if isinstance(told, str) else told


def _grouped(rows: Iterable[int], keys: Iterable[object]) -> list[list[int]]:
    groups = defaultdict[object, list[int]](list)
    for row, key in zip(rows, keys, strict=True):
        groups[key].append(row)
    return list(groups.values())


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
    value = value.get("path") or value.get("url") if isinstance(value, dict) else value
    # A file's name keeps its accents as they are stored.
    name = value.strip() if isinstance(value, str) else as_id(value)
    if not name or len(name) > 1000 or "\0" in name:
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
    kept, unfit, crowded, short = [], [], [], 0
    for story in stories:
        count, parts = len(story.photos), story.sentences
        if len(parts) == 1:
            lines = tuple(line.strip() for line in parts[0].splitlines() if line.strip())
            parts = lines if len(lines) == count > 1 else tuple(sentences_of(parts[0]))
            short += 0 < len(parts) < count
            if 1 < count < len(parts):
                crowded.append(story.id)
                parts = _joined_down_to(count, list(parts))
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
    # So many misfits mean that the texts are not cut as their writers meant.
    if not kept or 10 * short > len(stories):
        raise StoryctlError(
            f"{path}: in {counted(len(unfit), 'story') if kept else 'every story'}, {problem}.",
            hint="Give each photo its text, in a row, a column or a line of the cell of its own.",
        )
    if unfit:
        count_text = f"{len(unfit):,} of {counted(len(stories), 'story')}"
        warn(f"{path}: left out {count_text} whose {problem}.")
    if crowded:
        warn(
            f"{path}: the shortest sentences were joined to the ones before them in "
            f"{counted(len(crowded), 'story')} with more sentences than photos: "
            f"{name_some(crowded, most=3)}. To choose yourself, give each photo a line of the cell."
        )
    return kept


def _joined_down_to(count: int, sentences: list[str]) -> _Text:
    while len(sentences) > count:
        at = min(range(1, len(sentences)), key=lambda index: len(sentences[index]))
        sentences[at - 1 : at + 1] = [" ".join(sentences[at - 1 : at + 1])]
    return tuple(sentences)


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
