"""Finding the files of photos that predictions know only by id."""

from collections.abc import Callable, Iterator, Sequence
from functools import cache, cached_property
from pathlib import Path, PurePath

from storyctl.data.dataset import detect_reader, open_dataset
from storyctl.errors import StoryctlError
from storyctl.files.photo_search import PHOTO_SUFFIXES, photos_by_stem
from storyctl.formats.story_file import StoryFile
from storyctl.records import Photo, Story

_Finder = Callable[[str], Path | None]


class PhotoLocator:
    """Finds the file of a photo from its id.

    It looks in `data` if that is named. Otherwise it looks where the predictions were made, beside
    the references, and in `./data`. Nothing is opened until a photo is asked for.
    """

    def __init__(
        self, files: Sequence[StoryFile], data: str | Path | None, references: Sequence[object] = ()
    ) -> None:
        self._files, self._references = files, references
        self._data = Path(data).expanduser() if data else None
        if self._data and not self._data.exists():
            raise StoryctlError(f"There is nothing at {self._data}.", hint="Check --data.")
        self._finder = cache(_finder_for)

    def __call__(self, photo: Photo) -> Photo:
        found = (path for path in self._candidates(photo) if path and _is_file(path))
        return Photo(photo.id, next(found, None))

    @property
    def stories(self) -> Sequence[Story]:
        """The stories of `data`, or else of `./data`, if that is a dataset."""
        path = self._data or Path("data")
        return _stories_in(path) if path.exists() else ()

    def _candidates(self, photo: Photo) -> Iterator[Path | None]:
        if self._data is None:
            yield photo.path
            for file in self._files:
                if isinstance(named := file.source.get("files"), dict) and photo.id in named:
                    yield Path(str(named[photo.id]))
        yield from (self._finder(place)(photo.id) for place in self._places)

    @cached_property
    def _places(self) -> list[Path]:
        if self._data:
            return [self._data]
        named = [*(file.source.get("data") for file in self._files), *self._references, "data"]
        paths = (Path(name) for name in named if isinstance(name, str | Path))
        return [path for path in dict.fromkeys(paths) if path.exists() and detect_reader(path)]


def _is_file(path: Path) -> bool:
    try:
        return path.is_file()
    except OSError:
        # Predictions from another account may name folders that this one cannot enter.
        return False


def _stories_in(path: Path) -> Sequence[Story]:
    return open_dataset(path).stories if detect_reader(path) else ()


def _finder_for(path: Path) -> _Finder:
    known = {photo.id: photo.path for story in _stories_in(path) for photo in story.photos}
    below = cache(lambda: photos_by_stem(path))

    def find(name: str) -> Path | None:
        if name in known or not path.is_dir():
            return known.get(name)
        file = PurePath(name)
        if not file.is_absolute() and ".." not in file.parts and _is_file(path / file):
            return path / file
        return below()(file.stem if file.suffix.lower() in PHOTO_SUFFIXES else file.name).path

    return find
