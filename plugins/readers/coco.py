"""COCO captions: `annotations/captions_<split><year>.json` and folders of photos."""

import re
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path, PurePosixPath
from typing import Any

from storyctl.api import Fields, Photo, Reader, Story, StoryctlError, read_json, sentences_of
from storyctl.data.fields import canonical_split
from storyctl.data.photo_search import photos_by_stem

_SPLIT = re.compile(r"(?<![a-z])(train|val|dev|test)", re.IGNORECASE)


class CocoReader(Reader):
    """The reader of COCO captions.

    It takes the dataset's folder, its `annotations` folder, or one file of captions.

    A photo's first caption has the photo's id, and its others `ID-2`, `ID-3` and so on.
    """

    protocol = "coco"

    @classmethod
    def detect(cls, path: Path) -> bool:
        return any(map(_is_coco, _caption_files(path)))

    def read(self, path: Path) -> list[Story]:
        files = _caption_files(path) or [path]
        root = files[0].parent
        photo = photos_by_stem(root.resolve().parent if _is_annotations(root) else root)
        stories: list[Story] = []
        homes: dict[str, Path] = {}
        for file in files:
            for story in _captions(file, photo):
                if (other := homes.setdefault(story.id, file)) != file:
                    raise StoryctlError(
                        f"Both {other} and {file} have captions for photo {story.photos[0].id}.",
                        hint="Keep the files of one year's release in the folder, or name one.",
                    )
                stories.append(story)
        return stories


def _captions(file: Path, photo: Callable[[str], Photo]) -> Iterator[Story]:
    document = Fields(read_json(file), str(file))
    found = _SPLIT.search(file.stem)
    split = canonical_split(found[1]) if found else None
    names = {
        fields.id("id"): fields.optional_id("file_name") for fields in _records(document, "images")
    }
    uses: Counter[str] = Counter()
    for fields in _records(document, "annotations"):
        name = fields.id("image_id")
        uses[name] += 1
        yield Story(
            id=name if uses[name] == 1 else f"{name}-{uses[name]}",
            split=split,
            photos=(Photo(name, photo(PurePosixPath(names.get(name) or name).stem).path),),
            # Runs are known by their sentences, so this dataset's must stay as they are.
            sentences=tuple(sentences_of(fields.text("caption"), look_ahead=False)) or ("",),
        )


def _records(document: Fields, key: str) -> Iterator[Fields]:
    records: Any = document.get(key)
    if not isinstance(records, list):
        raise document.fault(key, "a list, as in COCO's caption files")
    return (Fields(r, f"{document.place}, {key} {n:,}") for n, r in enumerate(records, start=1))


def _caption_files(path: Path) -> list[Path]:
    if path.is_dir():
        candidates = [*sorted(path.glob("*.json")), *sorted(path.glob("annotations/*.json"))]
    else:
        # A workspace's `data` may be a link to the file.
        candidates = [path if path.suffix else path.resolve()]
    return [f for f in candidates if re.fullmatch(r"(?!\.).*captions.*\.json", f.name, re.I)]


def _is_coco(file: Path) -> bool:
    """People give their own lists of captions such names too."""
    if re.fullmatch(r"captions_[a-z]+[0-9]{4}\.json", file.name):
        return True
    try:
        document = read_json(file)
    except StoryctlError:
        return False
    return isinstance(document, dict) and {"annotations", "images"} <= set(map(str.lower, document))


def _is_annotations(folder: Path) -> bool:
    return folder.resolve().name.lower() == "annotations"
