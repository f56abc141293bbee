"""The readers of VIST, Stanford's paragraphs and COCO, which find the files for their presets."""

import re
from collections.abc import Callable
from pathlib import Path

from storyctl.api import PhotoFinder, Reader, Story, StoryctlError, read_json
from storyctl.data import published
from storyctl.data.splits import canonical_split

_VIST_FILE = re.compile(r"(?i)(?!\.)(.*?)[._-]*story-in-sequence\.json")
_COCO_FILE = re.compile(r"(?i)(?!\.).*captions.*\.json")
_STANFORD_FILE = re.compile(r"paragraphs_v1\.json")


class VistReader(Reader):
    """The reader of VIST. It takes the dataset's folder, its `sis` folder, or one file."""

    protocol = "vist-album"

    @classmethod
    def detect(cls, path: Path) -> bool:
        return bool(_vist_files(path))

    def read(self, path: Path) -> list[Story]:
        by_split: dict[str, Path] = {}
        for file in _vist_files(path):
            split = canonical_split(_VIST_FILE.sub(r"\1", file.name)) or "train"
            if (other := by_split.setdefault(split, file)) != file:
                raise StoryctlError(
                    f"Both {other} and {file} hold the {split} split.",
                    hint="Move one of them out of the dataset's folder.",
                )
        stories: dict[str, Story] = {}
        finder = PhotoFinder(path if path.is_dir() or not by_split else file.parent)
        # Parsing the training file is the peak of memory, so nothing else is held by then.
        read = {
            split: published.vist_stories(published.records_in(file, "annotations"), split, finder)
            for split, file in sorted(by_split.items(), key=lambda pair: pair[0] != "train")
        }
        for split, file in by_split.items():
            for story in read[split]:
                if (earlier := stories.setdefault(story.id, story)) is not story:
                    raise StoryctlError(
                        f"{file}: story {story.id} is also in the {earlier.split} split.",
                        hint="Keep each story in one split only.",
                    )
        return list(stories.values())


class StanfordReader(Reader):
    """The reader of Stanford's paragraphs (Krause et al. 2017). It takes the file or its folder."""

    protocol = "paragraph"

    @classmethod
    def detect(cls, path: Path) -> bool:
        return bool(_files(path, _STANFORD_FILE.fullmatch))

    def read(self, path: Path) -> list[Story]:
        absent = path / "paragraphs_v1.json" if path.is_dir() else path.resolve()
        return published.stanford_stories(
            next(iter(_files(path, _STANFORD_FILE.fullmatch)), absent)
        )


class CocoReader(Reader):
    """The reader of COCO. It takes the dataset's folder, its `annotations` folder, or one file."""

    protocol = "coco"

    @classmethod
    def detect(cls, path: Path) -> bool:
        return any(map(_is_coco, _files(path, _COCO_FILE.fullmatch, "annotations")))

    def read(self, path: Path) -> list[Story]:
        files = _files(path, _COCO_FILE.fullmatch, "annotations") or [path]
        stories, homes, finder = [], dict[str, Path](), PhotoFinder(files[0].parent)
        for file in files:
            found = re.search(r"(?i)(?<![a-z])(train|val|dev|test)", file.stem)
            for story in published.coco_stories(file, found and canonical_split(found[1]), finder):
                if (other := homes.setdefault(story.id, file)) != file:
                    raise StoryctlError(
                        f"Both {other} and {file} have captions for photo {story.photos[0].id}.",
                        hint="Keep the files of one year's release in the folder, or name one.",
                    )
                stories.append(story)
        return stories


def _files(path: Path, fits: Callable[[str], object], *inner: str) -> list[Path]:
    """The files whose names fit, at `path` or in its `inner` folders."""
    if not path.is_dir():
        # A workspace's `data` may be a link to the file.
        return [file for file in (path, path.resolve()) if fits(file.name)][:1]
    # Looking in every folder would list each of VIST's 210,000 photos.
    listed = (sorted((path / name).glob("*.[jJ][sS][oO][nN]")) for name in ("", *inner))
    return [file for files in listed for file in files if fits(file.name)]


def _vist_files(path: Path) -> list[Path]:
    return _files(path, _VIST_FILE.fullmatch, "sis", "annotations/sis", "SIS/sis", "annotations")


def _is_coco(file: Path) -> bool:
    """People give their own lists of captions such names too."""
    if re.fullmatch(r"captions_[a-z]+[0-9]{4}\.json", file.name):
        return True
    try:
        document = read_json(file)
    except StoryctlError:
        return False
    return isinstance(document, dict) and {"annotations", "images"} <= set(map(str.lower, document))
