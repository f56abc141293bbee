"""VIST as it is published: `<split>.story-in-sequence.json` and folders of photos."""

from pathlib import Path

from storyctl.api import Reader, Story, StoryctlError, read_json
from storyctl.data.fields import canonical_split
from storyctl.data.photo_search import photos_by_stem
from storyctl.data.vist import parse_vist

_ENDING = "story-in-sequence.json"


class VistReader(Reader):
    """The reader of VIST.

    It takes the dataset's folder, its `sis` folder, or one annotation file.
    """

    protocol = "vist-album"

    @classmethod
    def detect(cls, path: Path) -> bool:
        return bool(_annotation_files(path))

    def read(self, path: Path) -> list[Story]:
        if path.is_file() and not _is_annotations(path):
            path = path.resolve()
        photo = photos_by_stem(_dataset_root(path))
        by_split: dict[str, Path] = {}
        for file in _annotation_files(path):
            split = canonical_split(file.name[: -len(_ENDING)].rstrip("._-")) or "train"
            if (other := by_split.setdefault(split, file)) != file:
                raise StoryctlError(
                    f"Both {other} and {file} hold the {split} split.",
                    hint="Move one of them out of the dataset's folder.",
                )
        stories: dict[str, Story] = {}
        for split, file in by_split.items():
            for story in parse_vist(read_json(file), file, split=split, photo=photo):
                if (earlier := stories.setdefault(story.id, story)) is not story:
                    raise StoryctlError(
                        f"{file}: story {story.id} is also in the {earlier.split} split.",
                        hint="Keep each story in one split only.",
                    )
        return list(stories.values())


def _annotation_files(path: Path) -> list[Path]:
    if not path.is_dir():
        # A workspace's `data` may be a link to the file.
        return [file for file in (path, path.resolve()) if _is_annotations(file)][:1]
    # Globbing every child would list each of the 210,000 photos.
    folders = [path, path / "sis", *(path / name / "sis" for name in ("annotations", "SIS"))]
    folders.append(path / "annotations")
    return [
        file
        for folder in folders
        for file in sorted(folder.glob("*.[jJ][sS][oO][nN]"))
        if _is_annotations(file)
    ]


def _is_annotations(file: Path) -> bool:
    return file.name.lower().endswith(_ENDING) and not file.name.startswith(".")


def _dataset_root(path: Path) -> Path:
    root = path if path.is_dir() else path.parent
    while root.resolve().name.lower() in ("sis", "annotations"):
        root = root.resolve().parent
    return root
