"""Finds which column of a table holds the id, the text, the album and the photos."""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from storyctl.data.cells import Records, chat_answer, chat_photos, is_chat, plain_name, whole_number
from storyctl.data.choices import FOLDER, NONE, ROW, chosen_columns, flag_lines, missing_column
from storyctl.data.photos import is_photo_name
from storyctl.data.splits import split_called, split_named_by
from storyctl.errors import StoryctlError, name_some
from storyctl.records import Photo

Role = Literal["predictions", "references", "dataset", "ratings", "pairs", "photos"]
"""What a file is read as. `photos` and `pairs` need no column of texts."""


def _names(names: str) -> tuple[str, ...]:
    return tuple(names.split())


# Each list is in order of preference, as `plain_name` spells it.
_PHOTO_IDS = _names("cocoid imageid imgid photoid photoflickrid flickrid imagekey")
# COCO's records have an `id` of their own beside the image's, so that name comes late.
_IDS = _names("storyid cocoid imageid imgid id photoid itemid key exampleid segid docid imagekey")
_LAST_RESORT_IDS = _names("item sampleid customid questionid sequenceid index idx unnamed0")
_ALBUMS = _names("albumid album albumname albumtitle scenefullid")
_PHOTO_LISTS = _names(
    "photos photosequence photoids images imageids imagefiles imagepaths imagenames photopaths "
    "filenames files flickrids pictures"
)
_PHOTO_FILES = _names(
    "photo image img picture filename file imagefile imagename imagepath imgpath photofile "
    "photopath photoname"
)
_PHOTO_PLACES = _names("filepath path imageurl url urls imageurls")
_POSITIONS = _names(
    "position pos order workerarrangedphotoorder photoorder imageorder photoindex imageindex "
    "sentenceorder sentenceindex sentenceidx sentencenumber sentencenum sentenceno sentidx "
    "sentenceposition photoposition photonumber photono"
)
# These are positions only where they number each story's rows anew.
_COUNTERS = _names("sentence sent sentenceid sentid step frame turn")
_WRITERS = _names("referenceid refid workerid writerid annotatorid worker writer annotator author")
_SPLITS = _names("split partition set")
SYSTEMS = _names("system sys systemname systemid model modelname method")
# What a model was asked is never taken for the text, and nor are the owner's notes.
_PROMPTS = _names("prompt question instruction input query system arguments about tone")
# Many rows share such a figure or label, and are no album for that.
_MEASURE = re.compile("(width|height|size|length|(?<!ac)count|score|rating|stars|licen[cs]e)$")
# Texts have tiers. Two names of one tier are ambiguous, and a later tier is only a fallback.
_PREDICTIONS = (
    _names(
        "prediction predictions pred predicted predictedstory hypothesis hyp candidate generated "
        "generatedstory generatedtext generation output filteredresps"
    ),
    _names("predict predictedcaption generatedcaption modeloutput modelanswer response completion"),
    _names("resps"),
)
_REFERENCES = (
    _names("reference references ref refs captions stories groundtruth gold target human"),
    _names("referencestory referencecaption referencecaptions gt gts answers"),
)
_NEUTRAL = (
    _names("story storytext storytextnormalized text caption paragraph"),
    _names("sentence description texts narrative raw answer comment"),
)
_TEXTS = {"sentences"}.union(*_PREDICTIONS, *_REFERENCES, *_NEUTRAL)
_KEYS = {*_IDS, *_LAST_RESORT_IDS, *_ALBUMS, *_PHOTO_IDS, *_PHOTO_LISTS, *_PHOTO_FILES}
_NUMBERED_SENTENCE = re.compile(r"(?:sentence|sent|text)([0-9]{1,3})")
_NUMBERED_STORY = re.compile(r"(?:reference|ref|caption|story)([0-9]{1,3})")
_NUMBERED_PHOTO = re.compile(
    r"(?:photo|image|img|picture|link|url|file|filename)(?:id|path|url)?([0-9]{1,3})"
)
_SIDES = {"predictions": "prediction", "references": "reference"}
_ROWS_SAMPLED = 50


class UnclearTableError(StoryctlError):
    """The error for a table that can be read in several ways.

    `as_it_stands` are the columns of the reading that passes over whatever is unclear, if any.
    """

    as_it_stands: Mapping[str, str] = {}


@dataclass(frozen=True, kw_only=True)
class Columns:
    """The keys that hold each part of a story, as the file spells them.

    `texts` are one story's sentences if `are_sentences`. A story's rows are joined by `position`,
    or `in_file_order`, and `writer` tells such stories apart where they share an id. `chosen` are
    the parts that the user named, and `spare` the columns that are not understood. In a file that
    `is_published`, each cell is filled, and means just what it says.
    """

    id: str | None = None
    album: str | None = None
    photos: tuple[str, ...] = ()
    texts: tuple[str, ...] = ()
    are_sentences: bool = False
    split: str | None = None
    position: str | None = None
    in_file_order: bool = False
    writer: str | None = None
    chosen: Collection[str] = ()
    spare: tuple[str, ...] = ()
    has_both_sides: bool = False
    is_published: bool = False

    @property
    def is_ordered(self) -> bool:
        return self.position is not None or self.in_file_order

    @property
    def has_story_ids(self) -> bool:
        """Whether the ids are known to be those of stories, and not of rows or photos."""
        return self.id is not None and ("id" in self.chosen or plain_name(self.id) == "storyid")

    def described(self, role: Role) -> str:
        """Say which column was taken for what, as in `ids in 'key', albums in 'album_id'`."""
        texts = role if role in ("predictions", "references") else "texts"
        parts = {"ids": [self.id], "albums": [self.album], "photos": self.photos}
        parts |= {texts: self.texts, "splits": [self.split]}
        spans = {
            part: f"{keys[0]!r} to {keys[-1]!r}" if len(keys) > 2 else " and ".join(map(repr, keys))
            for part, keys in parts.items()
            if keys and keys[0] is not None
        }
        return ", ".join(f"{part} in {span}" for part, span in spans.items())


def find_columns(records: Records, role: Role, named: Mapping[str, str] | None = None) -> Columns:
    """Find the column of each part of a story. `named` holds the user's own choices."""
    found = _Finder(records, role, named or {})
    album, split = found.first("album", _ALBUMS), found.first("split", _SPLITS)
    is_guessed = split and plain_name(split) == "set" and "split" not in found.chosen
    if split and is_guessed and not _may_be_splits(found.sample[split]):
        split = None
    position, photos = found.first("position", _POSITIONS), found.photos()
    id_key = found.first("id", [name for name in _IDS if name not in _PHOTO_IDS])
    if not (position and (album or id_key)):
        # Karpathy's `imgid` is only a count, where there is a file's name.
        id_key = found.first("id", [name for name in _IDS if name != "imgid" or not photos])
    photo_id = found.first("photos", _PHOTO_IDS)
    if photo_id and not photos and (photo_id != id_key or role == "dataset"):
        photos = (photo_id,)
    if not (id_key or album or photos):
        id_key = found.first("id", (*_LAST_RESORT_IDS, ""))
    texts, are_sentences = found.texts((id_key, album, *photos), has_sequences=len(photos) > 1)
    spare = [key for key in found.sample if key not in (*texts, id_key, album)]
    if not photos and "photos" not in found.chosen:
        # A column of photos' names is known by them, whatever it is called.
        files = [key for key in spare if all(map(_is_photo_file, found.sample[key]))]
        if not files and role == "dataset" and id_key in found.sample:
            files = [id_key] if all(map(_is_photo_file, found.sample[id_key])) else []
        files = files or [key for key, turns in found.chats.items() if chat_photos(turns)]
        photos = tuple(files) if len(files) == 1 else ()
    if id_key is None and not (album or photos or "id" in found.chosen) and len(found.sample) == 2:
        id_key = next((key for key in spare if not names_a_text(key)), None)
    writer = found.first("writer", _WRITERS)
    known = (*photos, id_key, split, position, writer, "filepath", "descriptions")
    spare = [path for key in spare if key not in known for path in found.paths_in(key)]
    spare = [key for key in spare if not _is_understood(plain_name(key))]
    if role == "dataset" and not (split or "split" in found.chosen):
        found.refuse_splits_in(spare)
    # A chat or a list of sentences is whole, wherever its photo lies.
    is_plain = not (are_sentences or found.chats or album or "album" in found.chosen)
    if role == "dataset" and is_plain and FOLDER not in (id_key, *records.keys):
        spare.append(FOLDER)
    return Columns(
        id=id_key,
        album=album,
        photos=photos,
        texts=texts,
        are_sentences=are_sentences or role not in ("references", "dataset"),
        split=split,
        position=position,
        in_file_order=found.chosen.get("position") == (ROW,) and position is None,
        writer=writer,
        chosen=found.chosen.keys(),
        spare=tuple(spare),
        has_both_sides=found.has_both_sides(texts),
    )


class _Finder:
    """Looks up a table's columns by their plain names, and by what their first rows hold."""

    def __init__(self, records: Records, role: Role, named: Mapping[str, str]) -> None:
        self._records, self._role = records, role
        cells = {key: records.column(key, _ROWS_SAMPLED) for key in records.keys}
        self.chats = {key: column[0] for key, column in cells.items() if is_chat(column[0])}
        firsts = {key: list(map(_first, column)) for key, column in cells.items()}
        # Some tables hold each photo itself, in base64.
        self.sample = {k: v for k, v in firsts.items() if len(cells) < 3 or not _is_encoded(v)}
        self._prose = [k for k, v in self.sample.items() if 2 * sum(map(is_prose, v)) > len(v)]
        self._prose += [key for key, turns in self.chats.items() if chat_answer(turns)]
        self.chosen = chosen_columns(records, role, named)
        is_human = role in ("references", "dataset")
        own, other = ("reference", "prediction") if is_human else ("prediction", "reference")
        self._other_side = self.chosen.pop(other, ())
        if (keys := self.chosen.pop(own, None)) and "text" not in named:
            self.chosen["text"] = keys
        elif role == "references" and "text" in self.chosen and self._holds_predictions("text"):
            self._other_side = self.chosen.pop("text")
        named_keys = {
            part: tuple(key for key in keys if key not in (NONE, ROW))
            for part, keys in self.chosen.items()
        }
        self._named = self._shown() | named_keys
        # One column may name both a story and its album, or both a story and its photo.
        taken = {key for part, keys in self._named.items() if part != "id" for key in keys}
        taken.update(self._other_side, (k for k in self._named.get("id", ()) if names_a_text(k)))
        self._free = {key: plain_name(key) for key in self.sample if key not in taken}

    def _holds_predictions(self, part: str) -> bool:
        """Whether a chosen column stands beside one that is called the references."""
        others = (key for key in self.sample if key not in self.chosen[part])
        return not any(map(_names_references, self.chosen[part])) and any(
            map(_names_references, others)
        )

    def has_both_sides(self, texts: Collection[str]) -> bool:
        """Whether one row holds a prediction and its references, and so needs no id."""
        others = [key for key in self.sample if key not in texts]
        if self._role == "references":
            return bool(self._other_side) or any(map(_names_predictions, others))
        is_named = any(map(_names_predictions, texts)) and any(map(names_a_text, others))
        return bool(self._other_side) or is_named or any(map(_names_references, others))

    def first(self, part: str, names: Sequence[str]) -> str | None:
        found = (key for name in names for key, plain in self._free.items() if plain == name)
        return next(iter(self._named.get(part, found)), None)

    def photos(self) -> tuple[str, ...]:
        if "photos" in self._named:
            return self._named["photos"]
        if keys := self._numbered(_NUMBERED_PHOTO):
            return keys
        # An imagefolder's photos are under `file_name`, or any name that ends so.
        suffixed = [name for name in self._free.values() if re.search("filenames?$", name)]
        for names in (_PHOTO_LISTS, (*_PHOTO_FILES, *suffixed)):
            if (key := self.first("photos", names)) is not None:
                return self._only("photos", names) if self._role == "dataset" else (key,)
        return (key,) if (key := self.first("photos", _PHOTO_PLACES)) else ()

    def texts(
        self, taken: Collection[str | None], *, has_sequences: bool
    ) -> tuple[tuple[str, ...], bool]:
        """The keys of the text, and whether they hold one story's sentences."""
        if self._role == "pairs":
            return (), False
        if keys := self._named.get("text"):
            return keys, has_sequences or plain_name(keys[0]).startswith("sent")
        is_human = self._role in ("references", "dataset")
        own, other = (_REFERENCES, _PREDICTIONS) if is_human else (_PREDICTIONS, _REFERENCES)
        for tier in own:
            if keys := self._only("text", tier):
                return keys, False
        if (is_human or has_sequences) and (keys := self._numbered(_NUMBERED_STORY)):
            return keys, has_sequences and not plain_name(keys[0]).startswith(("ref", "story"))
        if keys := self._only("text", ["sentences"]) or self._numbered(_NUMBERED_SENTENCE):
            return keys, True
        # Training on the wrong column costs hours, so a dataset's fallbacks count as rivals.
        for tier in [(*_NEUTRAL[0], *_NEUTRAL[1])] if self._role == "dataset" else _NEUTRAL:
            if keys := self._only("text", tier):
                return keys, False
        if self._role == "photos":
            return (), False
        prose = {plain_name(key) for key in self._prose if key not in taken}
        # A dataset for fine-tuning has its texts under a name such as `output`.
        barred = () if self._role == "dataset" else other
        if keys := self._only("text", prose.difference(_PROMPTS, *barred)):
            return keys, False
        listed = name_some([repr(key) for key in self.sample], most=8)
        raise self._fault("text", f"none of {listed} names the text")

    def paths_in(self, key: str) -> list[str]:
        """The column, or the fields of the records that it holds."""
        cell = self._records.column(key, 1)[0]
        return [f"{key}.{inner}" for inner in cell] if isinstance(cell, dict) else [key]

    def refuse_splits_in(self, keys: Sequence[str]) -> None:
        """Splits that were made in spite of such a column would mix the user's own."""
        for key in keys:
            if split_called(map(str, self._records.column(key, _ROWS_SAMPLED))):
                names = set(map(str, self._records.column(key)))
                if len({split_called([name.strip()]) for name in names} - {None}) > 1:
                    raise self._fault("split", f"{key!r} may name the splits", (key, "none"))

    def _only(self, part: str, names: Collection[str]) -> tuple[str, ...]:
        keys = tuple(key for key, plain in self._free.items() if plain in names)
        if len(keys) > 1:
            problem = f"{name_some([repr(key) for key in keys])} could each be the {part}"
            raise self._fault(part, problem, keys)
        return keys

    def _numbered(self, pattern: re.Pattern[str]) -> tuple[str, ...]:
        found = {key: m for key, name in self._free.items() if (m := pattern.fullmatch(name))}
        return tuple(sorted(found, key=lambda key: int(found[key][1])))

    def _shown(self) -> dict[str, tuple[str, ...]]:
        """The parts that the values show, where a column's name says nothing or misleads."""
        parts, spelt = dict[str, tuple[str, ...]](), {plain_name(key): key for key in self.sample}
        if len(held := [k for k, cells in self.sample.items() if isinstance(cells[0], Photo)]) == 1:
            parts["photos"] = (held[0],)
        if not any(map(names_a_text, self._prose)):
            return parts
        story = spelt.get("storyid")
        if story is None and (key := spelt.get("story")) and all(map(_is_word, self.sample[key])):
            story, parts["id"] = key, (key,)
        owner = story or spelt.get("id") or spelt.get("albumid")
        counters = (spelt[name] for name in _COUNTERS if owner and name in spelt)
        records = self._records
        if key := next((k for k in counters if counts_rows(records, k, records.ids(owner))), None):
            parts["position"] = (key,)
        return parts

    def _fault(self, part: str, problem: str, rivals: Sequence[str] = ()) -> StoryctlError:
        part = _SIDES.get(self._role, part) if part == "text" else part
        options = rivals or list(_paths_to_prose(self._records.rows[0])) or ["NAME"]
        hint = f"Say which, with one of:\n{flag_lines(part, options)}"
        problem = f"{self._records.place(0)}: {problem}.{missing_column()}"
        if not rivals:
            return StoryctlError(problem, hint=hint)
        error = UnclearTableError(problem, hint=hint)
        error.as_it_stands = {part: "none"} if "none" in rivals else {}
        return error


def _paths_to_prose(value: Any, path: str = "") -> Iterator[str]:
    if isinstance(value, dict | list):
        for step, inner in value.items() if isinstance(value, dict) else enumerate(value[:1]):
            yield from _paths_to_prose(inner, f"{path}.{step}")
    elif is_prose(value):
        yield path[1:]


def text_fault(records: Records, row: int, key: str, role: Role) -> StoryctlError:
    """The error for a cell that holds no text, with the paths to any texts within it."""
    error = records.fault(row, key, "text, a list of texts, or a chat with an assistant's turn")
    if paths := list(_paths_to_prose(records.column(key)[row], f".{key}")):
        part = _SIDES.get(role, "text")
        error.hint = f"{error.hint} To take a part of it, add one of:\n{flag_lines(part, paths)}"
    return error


def counts_rows(records: Records, key: str, owners: Sequence[object]) -> bool:
    """Whether this column numbers the rows of each owner anew, in equal steps."""
    if whole_number(records.column(key, 1)[0]) is None:
        return False
    numbers: dict[object, set[int | None]] = {}
    for owner, cell in zip(owners, records.column(key), strict=True):
        numbers.setdefault(owner, set()).add(whole_number(cell))
    return len(numbers) < len(owners) == sum(map(len, numbers.values())) and any(
        all(own == set(range(first, first + step * len(own), step)) for own in numbers.values())
        for first, step in ((0, 1), (1, 1), (0, 10), (10, 10))
    )


def _first(value: Any) -> Any:
    return value[0] if isinstance(value, list) and value else value


def _is_encoded(cells: list[Any]) -> bool:
    return all(isinstance(c, str) and len(c) > 1000 and c.isascii() and " " not in c for c in cells)


def _may_be_splits(cells: list[Any]) -> bool:
    """A column called `set` may as well name sets of photos."""
    names = set(map(str, cells))
    return len(names) <= 3 or split_named_by(names) is not None


def _is_understood(name: str) -> bool:
    return name in _PROMPTS or bool(_MEASURE.search(name))


def _is_word(value: Any) -> bool:
    return isinstance(value, str | int) and len(str(value).split()) < 2


def _is_photo_file(value: Any) -> bool:
    return isinstance(value, str) and is_photo_name(value.strip(" ]'\""))


def is_prose(value: Any) -> bool:
    """Whether a value reads as a text: it has several words, or is long and in another script."""
    if not isinstance(value, str) or _is_photo_file(value):
        return False
    return " " in value.strip() or sum(not letter.isascii() for letter in value) > 5


def is_header(cells: list[str]) -> bool:
    """Whether this row names columns, and is not a text that holds such a word between commas."""
    names = [name for cell in cells if (name := plain_name(cell))]
    first = cells[0].strip()
    if len(names) < 2 or any(len(cell) > 60 or "\t" in cell.strip() for cell in cells):
        return False
    if first.isdigit() or is_photo_name(first.partition("#")[0]):
        return False
    keys = [name for name in names if names_an_id(name)]
    has_text = any(map(names_a_text, names))
    # `key` and `photo` are ordinary words too, and prose has spaces after its commas.
    is_spaced = any(cell.startswith(" ") for cell in cells)
    if any(name.endswith("id") for name in keys) or (keys and (has_text or not is_spaced)):
        return True
    is_pair = len(names) == 2 and not any(map(str.isdigit, names[0]))
    return (names_a_text(names[-1]) and is_pair) or (has_text and not is_spaced and len(names) > 2)


def is_unknown_header(cells: list[str]) -> bool:
    """Whether a row holds only labels, as a header does in another language."""
    labels = [cell.strip() for cell in cells if cell.strip()]
    label = r"[^\W\d][\w/#-]*( [\w/#()-]+){0,2}" if len(labels) > 2 else r"[^\W\d]+"
    return all(re.fullmatch(label, cell) for cell in labels)


def names_an_id(key: str) -> bool:
    """Whether a column of this name holds the ids of stories, albums or photos."""
    name = plain_name(key)
    return name in _KEYS or name in _PHOTO_PLACES or bool(_NUMBERED_PHOTO.fullmatch(name))


def names_photos(key: str) -> bool:
    return plain_name(key) in (*_PHOTO_LISTS, *_PHOTO_FILES)


def names_a_text(key: str) -> bool:
    name = plain_name(key)
    return name in _TEXTS or any(p.fullmatch(name) for p in (_NUMBERED_SENTENCE, _NUMBERED_STORY))


def names_photo_ids(key: str) -> bool:
    return plain_name(key) in _PHOTO_IDS


def _names_predictions(key: str) -> bool:
    return any(plain_name(key) in tier for tier in _PREDICTIONS)


def _names_references(key: str) -> bool:
    name = plain_name(key)
    return any(name in tier for tier in _REFERENCES) or bool(_NUMBERED_STORY.fullmatch(name))


def names_whole_stories(key: str) -> bool:
    """Whether a list under this name is of stories, even if it is as long as their photos."""
    return plain_name(key) != "captions" and _names_references(key)
