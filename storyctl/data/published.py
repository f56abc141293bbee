"""Formats with a layout of their own, as presets of the one path from records to stories.

They are VIST, its challenge, COCO, Stanford's paragraphs, Flickr's lists and storyctl's own lines.
"""

import posixpath
import re
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from storyctl.data.cells import Fields, Records, as_id, filled_down, plain_name
from storyctl.data.choices import chosen_columns, flag, table_options
from storyctl.data.columns import (
    SYSTEMS,
    Columns,
    Role,
    names_a_text,
    names_an_id,
    names_photos,
)
from storyctl.data.photos import PhotoFinder, photo_stem, sequence_id
from storyctl.data.readings import read_rows
from storyctl.data.splits import canonical_split
from storyctl.data.stories import Rows, StoryFile, with_descriptions, with_own_ids
from storyctl.data.tables import LINES_FORMAT, json_records, listed_records
from storyctl.errors import StoryctlError, counted, name_some
from storyctl.files.text import read_json, read_text
from storyctl.records import Photo, Story, natural_key
from storyctl.reporting import note
from storyctl.text.preparation import sentences_of

COCO_FORMAT = "COCO captions"

_VIST = Columns(
    id="story_id",
    album="album_id",
    photos=("photo_flickr_id",),
    texts=("text",),
    position="worker_arranged_photo_order",
    is_published=True,
)
_COCO = Columns(id="image_id", photos=("image_id",), texts=("caption",), is_published=True)
_STANFORD = replace(_COCO, texts=("paragraph",))
_FLICKR_LIST = re.compile(r"(?:.*[._-])?(train|val|dev|test)(?:[._-]?images)?\.txt", re.IGNORECASE)
_STANFORD_LIST = re.compile(r"(train|val|test)_split\.json")


class SeveralSystemsError(StoryctlError):
    """The error for a table of several `systems`' predictions, of which none was chosen."""

    def __init__(self, name: str, key: str, systems: list[str]) -> None:
        flags = (f"  {flag('system', system)}" for system in systems[:12])
        super().__init__(
            f"{name} holds the predictions of {len(systems):,} systems, in {key!r}.",
            hint="\n".join(
                ["Say which to take:", *flags, "or add " + flag("columns.system", "none")]
            ),
        )
        self.systems = systems


def read_stories(records: Records, role: Role, named: Mapping[str, str] | None = None) -> StoryFile:
    """The stories in any records, with what their format implies. `named` are chosen columns."""
    path, keys, named = Path(records.name), set(records.keys), dict(named or {})

    def file_of(stories: list[Story], format: str = records.format, **known: Any) -> StoryFile:
        return StoryFile(name=records.name, format=format, stories=stories, **known)

    if not records.rows:
        return file_of([])
    if records.format == LINES_FORMAT:
        texts = enumerate(records.column("text"), start=1)
        return file_of([Story(id=str(n), sentences=(text,)) for n, text in texts], id_kind="line")
    chosen = chosen_columns(records, role, named)
    if role != "dataset" and records.unit == "annotation" and {_VIST.id, *_VIST.photos} <= keys:
        stories = vist_stories(records, texts=chosen.get("reference", _VIST.texts))
        return file_of(stories, format="VIST", protocol="vist-album")
    is_human = role in ("references", "dataset") and all(v[0] == p for p, v in chosen.items())
    if is_human and records.format == "JSON Lines" and _is_own_line(records.rows[0]):
        lines = zip(records.places, records.rows, strict=True)
        return file_of(parse_story_lines(lines, path, may_be_untold=role == "dataset"))
    _refuse_broken_lines(records, is_named=bool(chosen))
    # VIST's descriptions in isolation are captions, though they say where their photos stand.
    if "photo_order_in_story" in keys and "position" not in chosen:
        named["position"] = "none"
    records = _of_one_system(records, chosen) if role == "predictions" else records
    rows, stories = read_rows(records, role, named)
    columns, remarks = rows.columns, rows.remarks
    if role == "predictions":
        if copies := len(stories) - len(stories := list(dict.fromkeys(stories))):
            remarks.append(f"merged {counted(copies, 'equal duplicate')}")
    elif (most := max(Counter(rows.names).values())) > 1 and len(stories) == len(rows.names):
        remarks.append(f"rows that share an id are separate texts, up to {most} of them")
    if records.has_names or records.is_sheet:
        is_pair = not records.has_names and len(records.header) == 2
        unnamed = "no header, so each is an id and a text"
        remarks.insert(0, unnamed if is_pair else columns.described(role))
    if remarks:
        note(f"{path}: {counted(len(records.rows), 'row')}; {'; '.join(remarks)}.")
    known = _kind_of_ids(records, columns, stories)
    if records.is_sheet:
        if role != "predictions" and all(len(s.photos) == 1 and not s.split for s in stories):
            stories = _without_unlisted(_with_listed_splits(stories, path, _FLICKR_LIST), path)
    elif "output_stories" in records.document:
        known |= {"format": "a challenge submission", "protocol": "vist-challenge"}
    elif role != "dataset" and {_STANFORD.id, *_STANFORD.texts} <= keys:
        known |= {"format": "Stanford paragraphs", "protocol": "paragraph"}
        stories = _first_paragraphs(stories, path) if role == "references" else stories
    elif role != "dataset" and {_COCO.id, *_COCO.texts} <= keys:
        known |= {"format": COCO_FORMAT, "protocol": "coco"}
        stories = [s if s.photos else replace(s, photos=(Photo(s.id),)) for s in stories]
    return file_of(stories, has_both_sides=columns.has_both_sides, **known)


def _of_one_system(records: Records, chosen: Mapping[str, tuple[str, ...]]) -> Records:
    """The rows of `data.system`, where a table holds several systems' predictions."""
    keys = chosen.get("system") or filter(None, map(records.key, SYSTEMS))
    if (key := next(iter(keys), None)) is None or not records.key(key):
        return records
    systems = filled_down(map(as_id, records.column(key)))
    names, wanted = list(dict.fromkeys(filter(None, systems))), table_options().system
    # Chat records have a prompt under `system`.
    if len(names) < 2 or any(len(name) > 80 or name.endswith(".") for name in names):
        return records
    if wanted not in names:
        raise SeveralSystemsError(records.name, key, names)
    kept = [row for row, name in enumerate(systems) if name == wanted]
    rows, places = ([part[row] for row in kept] for part in (records.rows, records.places))
    note(f"{records.name}: took the rows of {wanted}.")
    return replace(records, rows=rows, places=places)


def _refuse_broken_lines(records: Records, *, is_named: bool) -> None:
    if not (records.has_names or is_named) and len(records.header) > 2:
        raise StoryctlError(
            f"{records.name} has {len(records.header)} columns and no header that names them.",
            hint="Add a header, or name the columns by their numbers, as in "
            "--set data.columns.id=1 --set data.columns.text=3.",
        )
    for index, row in enumerate(records.rows if records.is_sheet else ()):
        if len(row) == 1 and len(next(iter(row.values())).split()) > 1:
            raise StoryctlError(
                f"{records.place(index)}: expected an id and a text, in cells of their own.",
                hint="If this continues the line above, join the two or put that text in quotes.",
            )


def _kind_of_ids(records: Records, columns: Columns, stories: list[Story]) -> dict[str, Any]:
    by_album = all(story.id == story.album for story in stories)
    by_photos = all(s.album and s.id == sequence_id(s.photo_ids) for s in stories)
    kind = None
    if by_album or by_photos or (len(records.header) == 2 and not records.has_names):
        kind = "album"
    elif plain_name(columns.id or "") == "storyid":
        kind = "story"
    elif columns.id is None and not (columns.album or columns.photos):
        kind = "line"
    return {"id_kind": kind, "albums_may_repeat": by_album or records.is_sheet}


def records_in(path: Path, *keys: str) -> Records:
    """The records of a published JSON file, which is an object with a list under these `keys`."""
    document = read_json(path)
    if not keys:
        return json_records(document, str(path))
    fields = Fields(document, str(path))
    if absent := [key for key in keys if not isinstance(fields.get(key), list)]:
        raise fields.fault(absent[0], "a list, as in the published file")
    unit = "annotation" if keys[0] == "annotations" else "record"
    records = listed_records(fields.get(keys[0]), str(path), "JSON", unit)
    records.document = {key: fields.get(key) for key in keys[1:]}
    return records


def vist_stories(
    records: Records,
    split: str | None = None,
    finder: PhotoFinder | None = None,
    texts: tuple[str, ...] = _VIST.texts,
) -> list[Story]:
    """The stories in VIST's annotations, sorted by id, whatever order the records came in."""
    for index, row in enumerate(records.rows):
        if row.get("photo_order_in_story") is not None and row.get("story_id") is None:
            raise StoryctlError(
                f"{records.place(index)} is one of the descriptions in isolation, and no story.",
                hint="Use the story-in-sequence file.",
            )
    stories = _located(Rows(records, replace(_VIST, texts=texts), "references", split), finder)
    return sorted(stories, key=lambda story: natural_key(story.id))


def coco_stories(path: Path, split: str | None, finder: PhotoFinder) -> list[Story]:
    """The captions in one of COCO's files, with their photos' files."""
    records = records_in(path, "annotations", "images")
    images = json_records(records.document["images"], f"{path}, images")
    names = dict(zip(images.ids("id"), images.ids("file_name"), strict=True))
    captions = _located(Rows(records, _COCO, "references", split), finder, names)
    return with_own_ids(list(map(_in_plain_sentences, captions)))


def stanford_stories(path: Path) -> list[Story]:
    """Stanford's paragraphs, in the splits that the lists beside them give."""
    records = records_in(path)
    told = _located(Rows(records, _STANFORD, "references"), PhotoFinder(path.parent))
    paragraphs = list(map(_in_plain_sentences, told))
    if blank := [row for row, story in enumerate(paragraphs) if not story.text]:
        raise records.fault(blank[0], "paragraph", "at least one sentence")
    return _without_unlisted(_first_paragraphs(paragraphs, path), path)


def challenge_sequences(path: Path) -> list[tuple[str, ...]]:
    """Each distinct photo sequence in the VIST challenge's template, in the file's order."""
    records = records_in(path, "output_stories")
    if not records.rows:
        raise StoryctlError(f"{path} lists no photo sequences.", hint="Download it again.")
    return list(dict.fromkeys(tuple(fields.ids("photo_sequence")) for fields in records))


def _located(
    rows: Rows, finder: PhotoFinder | None, names: Mapping[Any, str | None] | None = None
) -> list[Story]:
    """The stories with their photos' files, which are found by id or by `names` for the ids."""
    if finder:
        sought = {photo.id: (names or {}).get(photo.id) or photo.id for (photo,) in rows.photos}
        found = finder.search(sought.values())
        shown = {key: (Photo(key, found[name]),) for key, name in sought.items() if name in found}
        rows.photos = [shown.get(own[0].id, own) for own in rows.photos]
    return rows.stories()


def _in_plain_sentences(story: Story) -> Story:
    # Runs are known by their sentences, so these datasets' must stay as they are.
    return replace(story, sentences=tuple(sentences_of(story.text, look_ahead=False)) or ("",))


def _first_paragraphs(paragraphs: Sequence[Story], path: Path) -> list[Story]:
    firsts: dict[str, Story] = {}
    for story in paragraphs:
        photos = story.photos if story.photo_ids == (story.id,) else (Photo(story.id),)
        firsts.setdefault(story.id, replace(story, photos=photos, split=None))
    if later := len(paragraphs) - len(firsts):
        note(f"{path}: kept each photo's first paragraph and passed over {later:,}.")
    return _with_listed_splits(list(firsts.values()), path, _STANFORD_LIST)


def is_split_list(file: Path) -> bool:
    """Whether this is a split's list of photos, and not a table of its texts."""
    return bool(_FLICKR_LIST.fullmatch(file.name) and _listed_photos(file))


def _with_listed_splits(stories: list[Story], path: Path, pattern: re.Pattern[str]) -> list[Story]:
    """Texts about one photo each, in the splits that the lists beside `path` put the photos in."""
    splits: dict[str, str] = {}
    folder = path.resolve().parent if pattern is _FLICKR_LIST else path.parent
    lists = ((pattern.fullmatch(file.name), file) for file in folder.glob("*.[tj][xs][to]*"))
    named = ((canonical_split(m[1]), f) for m, f in lists if m and not f.samefile(path))
    for split, listing in sorted(named, key=lambda pair: (pair[0] != "train", pair)):
        for name in map(photo_stem, _listed_photos(listing)):
            if splits.setdefault(name, split) != split:
                raise StoryctlError(
                    f"{listing}: photo {name} is also in the {splits[name]} split.",
                    hint="Keep each photo in one split only.",
                )
    if not splits:
        return stories
    return [replace(story, split=splits.get(photo_stem(story.photos[0].id))) for story in stories]


def _listed_photos(listing: Path) -> list[str]:
    if listing.suffix == ".json":
        if not isinstance(ids := read_json(listing), list) or None in map(as_id, ids):
            raise StoryctlError(f"{listing} is not a list of ids.", hint="Download it again.")
        return list(filter(None, map(as_id, ids)))
    names = [line.strip() for line in read_text(listing).splitlines() if line.strip()]
    return [] if any(re.search(r"[\t,;]", name) for name in names) else names


def _without_unlisted(stories: list[Story], path: Path) -> list[Story]:
    """Counting the photos in no list as training data could put test photos into it."""
    if not (listed := [story for story in stories if story.split]):
        return stories
    rest = list(dict.fromkeys(story.photos[0].id for story in stories if not story.split))
    left_out = f"; left out {counted(len(rest), 'photo')} in none ({name_some(rest, most=3)})"
    note(f"{path}: the splits are from the lists of photos beside it{left_out if rest else ''}.")
    return listed


def is_story_line(record: Any) -> bool:
    """Whether a record is in storyctl's own format, and has no photos under another name."""
    if not isinstance(record, dict):
        return False
    keys = {key.strip().lower(): value for key, value in record.items()}
    if "id" not in keys or not isinstance(keys.get("sentences", keys.get("descriptions")), list):
        return False
    if "sentences" not in keys and any(map(names_a_text, keys)):
        return False
    return "photos" in keys or not any(map(names_photos, keys))


def _is_own_line(record: Any) -> bool:
    own = {"id", "album", "photos"}
    return is_story_line(record) and not any(map(names_an_id, record.keys() - own))


def parse_story_lines(
    lines: Iterable[tuple[Any, Any]],
    path: Path,
    *,
    photo: Callable[[str], Photo] = Photo,
    may_be_untold: bool = False,
) -> list[Story]:
    """Turn numbered records in storyctl's own format into stories.

    A photo's id is its path as written, tidied. With `may_be_untold`, a record that has
    descriptions needs no sentences.
    """
    stories = []
    first_seen: dict[str, int] = {}
    for number, record in lines:
        story = _story(Fields(record, f"{path}, line {number}"), photo, may_be_untold)
        if (earlier := first_seen.setdefault(story.id, number)) != number:
            raise StoryctlError(
                f"{path}, line {number}: the id {story.id} is already used on line {earlier}.",
                hint="Give every text its own id.",
            )
        stories.append(story)
    return stories


def _story(fields: Fields, photo: Callable[[str], Photo], may_be_untold: bool) -> Story:
    is_untold = may_be_untold and fields.get("descriptions") and not fields.get("sentences")
    story_id, sentences = fields.id("id"), [] if is_untold else fields.texts("sentences")
    names = [] if fields.get("photos") is None else fields.texts("photos")
    if not (sentences or is_untold):
        raise fields.fault("sentences", "a list of at least one sentence")
    if not all(name.strip() and "\0" not in name for name in names):
        raise fields.fault("photos", "a list of paths, relative to this file")
    if sentences and len(names) > 1 and len(names) != len(sentences):
        raise StoryctlError(
            f"{fields.place}: {counted(len(names), 'photo')} "
            f"but {counted(len(sentences), 'sentence')}.",
            hint="A story has one sentence a photo; a paragraph has exactly one photo.",
        )
    photos = (photo(posixpath.normpath(name.strip().replace("\\", "/"))) for name in names)
    split = fields.optional_id("split")
    return Story(
        id=story_id,
        album=fields.optional_id("album"),
        split=canonical_split(split) if split else None,
        photos=with_descriptions(tuple(photos), fields),
        sentences=tuple(sentences),
        about=fields.optional_text("about"),
        tone=fields.optional_text("tone"),
    )
