"""Finds which key or column of a record holds the id, the text, the album and the photos."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from storyctl.data.photo_search import is_photo_name
from storyctl.errors import name_some

Role = Literal["predictions", "references", "dataset", "photos"]
"""What a file is read as. One that only states `photos` needs no text."""


def _names(names: str) -> tuple[str, ...]:
    return tuple(names.split())


# Each list is in order of preference, as `plain_name` spells it.
_PHOTO_IDS = _names("cocoid imageid imgid photoid photoflickrid flickrid")
# COCO's records have an `id` of their own beside the image's, so that name comes late.
_IDS = ("storyid", "cocoid", "imageid", "imgid", "id", "photoid", "itemid", "key", "exampleid")
_LAST_RESORT_IDS = _names("item sampleid questionid sequenceid index idx unnamed0")
_ALBUMS = _names("albumid album scenefullid")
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
_WRITERS = _names("referenceid refid workerid writerid annotatorid worker writer annotator author")
_SPLITS = _names("split partition set")
# Texts have tiers. Two names of one tier are ambiguous, and a later tier is only a fallback.
_PREDICTIONS = (
    _names(
        "prediction predictions pred predicted predictedstory hypothesis hyp candidate generated "
        "generatedstory generatedtext generation output"
    ),
    _names("predict predictedcaption generatedcaption modeloutput modelanswer response completion"),
)
_REFERENCES = (
    _names("reference references ref refs captions stories groundtruth gold target human"),
    _names("referencestory referencecaption referencecaptions gt gts answers"),
)
_NEUTRAL = (
    _names("story storytext storytextnormalized text caption paragraph"),
    _names("sentence description texts narrative raw answer comment"),
)
_TEXTS = {name for tier in (*_PREDICTIONS, *_REFERENCES, *_NEUTRAL) for name in tier}
_NUMBERED_SENTENCE = re.compile(r"(?:sentence|sent|text)([0-9]{1,3})")
_NUMBERED_STORY = re.compile(r"(?:reference|ref|caption|story)([0-9]{1,3})")
_NUMBERED_PHOTO = re.compile(
    r"(?:photo|image|img|picture|link|url|file|filename)(?:id|path|url)?([0-9]{1,3})"
)


class ColumnError(ValueError):
    """The error for keys of which none, or several `rivals`, could hold one `part` of a story."""

    def __init__(self, part: str, problem: str, rivals: Sequence[str] = ()) -> None:
        super().__init__(problem)
        self.part, self.rivals = part, rivals


@dataclass(frozen=True, kw_only=True)
class Columns:
    """The keys that hold each part of a story, as the file spells them.

    `texts` are one story's sentences if `are_sentences`. `position` orders the rows of a story
    that takes several, and `writer` tells such stories apart where they share an id.
    """

    id: str | None
    album: str | None
    photos: tuple[str, ...]
    texts: tuple[str, ...]
    are_sentences: bool
    split: str | None
    position: str | None
    writer: str | None

    def described(self, role: Role) -> str:
        """Say which column was taken for what, as in `ids in 'key', albums in 'album_id'`."""
        texts = "texts" if role in ("dataset", "photos") else role
        parts = {"ids": [self.id], "albums": [self.album], "photos": self.photos}
        parts |= {texts: self.texts, "splits": [self.split]}
        spans = {
            part: f"{keys[0]!r} to {keys[-1]!r}" if len(keys) > 2 else " and ".join(map(repr, keys))
            for part, keys in parts.items()
            if keys and keys[0] is not None
        }
        return ", ".join(f"{part} in {span}" for part, span in spans.items())


class _Keys:
    """A record's keys, looked up by their plain names."""

    def __init__(self, keys: Sequence[str], named: Mapping[str, str]) -> None:
        self._all, self._named = keys, named
        taken = {key for part in named for key in self.named(part)}
        self.free = {key: plain_name(key) for key in keys if key not in taken}

    def named(self, part: str) -> tuple[str, ...]:
        """The keys that the user named for this part. Several are separated by commas."""
        if not (typed := self._named.get(part)):
            return ()
        spelt = {plain_name(key): key for key in self._all} | {key: key for key in self._all}
        names = [typed] if typed in spelt else typed.split(",")
        found = [spelt.get(name, spelt.get(plain_name(name))) for name in names]
        if None in found:
            known = name_some([repr(key) for key in self._all], most=8)
            raise ColumnError(
                part, f"there is no column {names[found.index(None)]!r} among {known}"
            )
        return tuple(key for key in found if key is not None)

    def first(self, part: str, names: Sequence[str]) -> str | None:
        found = (key for name in names for key, plain in self.free.items() if plain == name)
        return next(iter(self.named(part) or found), None)

    def only(self, part: str, names: Collection[str]) -> tuple[str, ...]:
        return _only(part, [key for key, plain in self.free.items() if plain in names])

    def numbered(self, pattern: re.Pattern[str]) -> tuple[str, ...]:
        found = [
            (int(m[1]), key) for key, name in self.free.items() if (m := pattern.fullmatch(name))
        ]
        return tuple(key for _, key in sorted(found))


def find_columns(
    keys: Sequence[str],
    role: Role,
    named: Mapping[str, str] | None = None,
    prose: Collection[str] = (),
) -> Columns:
    """Find the key of each part of a story, or raise `ColumnError`.

    `named` holds the user's own choices. `prose` are the keys whose values read as text, of which
    a lone one is the text whatever its name.
    """
    found = _Keys(keys, named or {})
    album, position = found.first("album", _ALBUMS), found.first("position", _POSITIONS)
    photos = found.named("photos") or _photo_keys(found, is_strict=role == "dataset")
    story_ids = [name for name in _IDS if name not in _PHOTO_IDS]
    if position and (album or found.first("id", story_ids)):
        id_key = found.first("id", story_ids)
    else:
        # Karpathy's `imgid` is only a count, where there is a file's name.
        id_key = found.first("id", [n for n in _IDS if n != "imgid" or not photos])
    photo_id = found.first("photos", _PHOTO_IDS)
    if photo_id and not photos and (photo_id != id_key or role == "dataset"):
        photos = (photo_id,)
    if not (id_key or album or photos):
        id_key = found.first("id", (*_LAST_RESORT_IDS, ""))
    split = found.first("split", _SPLITS)
    spare = [key for key in found.free if key in prose and key not in (id_key, album, *photos)]
    texts, are_sentences = _text_keys(found, role, spare, has_sequences=len(photos) > 1)
    if not texts and role != "photos":
        problem = f"none of {name_some([repr(key) for key in keys], most=8)} names the text"
        raise ColumnError("text", problem)
    return Columns(
        id=id_key,
        album=album,
        photos=photos,
        texts=texts,
        are_sentences=are_sentences or role in ("predictions", "photos"),
        split=split,
        position=position,
        writer=found.first("writer", _WRITERS),
    )


def _photo_keys(found: _Keys, *, is_strict: bool) -> tuple[str, ...]:
    if numbered := found.numbered(_NUMBERED_PHOTO):
        return numbered
    # An imagefolder's photos are under `file_name`, or any name that ends so.
    suffixed = [name for name in found.free.values() if name.endswith(("filename", "filenames"))]
    for names in (_PHOTO_LISTS, (*_PHOTO_FILES, *suffixed)):
        if (key := found.first("photos", names)) is not None:
            return found.only("photos", names) if is_strict else (key,)
    return (key,) if (key := found.first("photos", _PHOTO_PLACES)) else ()


def _text_keys(
    found: _Keys, role: Role, spare: Sequence[str], *, has_sequences: bool
) -> tuple[tuple[str, ...], bool]:
    """The keys of the text, and whether they hold one story's sentences."""
    if keys := found.named("text"):
        return keys, has_sequences or plain_name(keys[0]).startswith("sent")
    is_human = role in ("references", "dataset")
    own, other = (_REFERENCES, _PREDICTIONS) if is_human else (_PREDICTIONS, _REFERENCES)
    for tier in own:
        if keys := found.only("text", tier):
            return keys, False
    if (is_human or has_sequences) and (keys := found.numbered(_NUMBERED_STORY)):
        return keys, has_sequences and not plain_name(keys[0]).startswith(("ref", "story"))
    if keys := found.only("text", ["sentences"]) or found.numbered(_NUMBERED_SENTENCE):
        return keys, True
    # Training on the wrong column costs hours, so a dataset's fallbacks count as rivals.
    for tier in [(*_NEUTRAL[0], *_NEUTRAL[1])] if role == "dataset" else _NEUTRAL:
        if keys := found.only("text", tier):
            return keys, False
    unnamed = [key for key in spare if not any(plain_name(key) in tier for tier in other)]
    return () if role == "photos" else _only("text", unnamed), False


def _only(part: str, keys: Sequence[str]) -> tuple[str, ...]:
    if len(keys) > 1:
        listed = name_some([repr(key) for key in keys])
        raise ColumnError(part, f"{listed} could each be the {part}", keys)
    return tuple(keys)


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
    is_prose = any(cell.startswith(" ") for cell in cells)
    if any(name.endswith("id") for name in keys) or (keys and (has_text or not is_prose)):
        return True
    is_pair = len(names) == 2 and not any(map(str.isdigit, names[0]))
    return (names_a_text(names[-1]) and is_pair) or (has_text and not is_prose and len(names) > 2)


def plain_name(key: str) -> str:
    """A key without case or punctuation, so that `Story ID`, `story_id` and `storyId` are equal."""
    return re.sub(r"[\W_]+", "", key.casefold())


def names_an_id(key: str) -> bool:
    """Whether a column of this name holds the ids of stories, albums or photos."""
    name = plain_name(key)
    known = (_IDS, _LAST_RESORT_IDS, _ALBUMS, _PHOTO_IDS, _PHOTO_LISTS, _PHOTO_FILES, _PHOTO_PLACES)
    return any(name in names for names in known) or bool(_NUMBERED_PHOTO.fullmatch(name))


def names_photos(key: str) -> bool:
    return plain_name(key) in (*_PHOTO_LISTS, *_PHOTO_FILES)


def names_a_text(key: str) -> bool:
    name = plain_name(key)
    numbered = _NUMBERED_SENTENCE.fullmatch(name) or _NUMBERED_STORY.fullmatch(name)
    return name in _TEXTS or name == "sentences" or bool(numbered)


def names_whole_stories(key: str) -> bool:
    """Whether a list under this name is of stories, even if it is as long as their photos."""
    return plain_name(key) != "captions" and any(plain_name(key) in tier for tier in _REFERENCES)


def names_both_sides(keys: Sequence[str]) -> bool:
    """Whether one record holds a prediction and its references, and so needs no id."""
    has_own = any(plain_name(key) in tier for key in keys for tier in _PREDICTIONS)
    return has_own and sum(map(names_a_text, keys)) > 1
