"""Finds the files and descriptions of photos that predictions know only by id."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cache, cached_property
from pathlib import Path, PurePath

from storyctl.data.dataset import columns_of, dataset_at
from storyctl.data.photos import PhotoFinder
from storyctl.data.stories import StoryFile
from storyctl.errors import StoryctlError
from storyctl.records import Photo, Story
from storyctl.reporting import warn
from storyctl.storage.runs import dataset_behind
from storyctl.workspace import resolve

_Finder = Callable[[str], Path | None]


class PhotoLocator:
    """Finds the file of a photo, or its description, from its id.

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
        self._stories_in = cache(self._read)
        self._described_in = cache(lambda path: _descriptions(self._stories_in(path)))
        self._finder = cache(lambda path: _finder_for(path, self._stories_in(path)))

    def __call__(self, photo: Photo) -> Photo:
        found = (path for path in self._candidates(photo) if path and _is_file(path))
        return Photo(photo.id, next(found, None))

    def completer(
        self, known: Sequence[Story], *, files: bool, descriptions: bool
    ) -> Callable[[Story], Story]:
        """A function that gives a story its photos' `files`, and any `descriptions` that it lacks.

        A description comes from the first of the `known` stories that has one, or else from the
        dataset. A missing note comes from a known story about the same photos.
        """
        texts = {p.id: p.description for s in reversed(known) for p in s.photos if p.description}
        notes = {s.photo_ids: s.about for s in reversed(known) if s.about and s.photos}

        @cache
        def complete_photo(photo: Photo) -> Photo:
            text = photo.description
            if descriptions and not text:
                text = texts.get(photo.id) or self._description(photo)
            return replace(photo, path=self(photo).path if files else photo.path, description=text)

        return lambda story: replace(
            story,
            photos=tuple(map(complete_photo, story.photos)),
            about=story.about or (notes.get(story.photo_ids) if descriptions else None),
        )

    def _description(self, photo: Photo) -> str | None:
        # A photo that has its file came from a dataset, and with all that this knows of it.
        places = self._places if self._data or not photo.path else ()
        return next(filter(None, (self._described_in(p).get(photo.id) for p in places)), None)

    @property
    def stories(self) -> Sequence[Story]:
        """The stories of `data`, or else of `./data`, if that is a dataset."""
        return self._stories_in(self._data or resolve("data"))

    def _read(self, path: Path) -> Sequence[Story]:
        own = (f.source for f in self._files if _is_same(dataset_behind(f.source), path))
        try:
            dataset = dataset_at(path, columns_of(next(own, {})))
        except StoryctlError as error:
            if self._data:
                raise
            warn(f"No photos or descriptions come from {path}: {error.message}")
            return ()
        return dataset.stories if dataset else ()

    def _candidates(self, photo: Photo) -> Iterator[Path | None]:
        if self._data is None:
            yield photo.path
            for file in self._files:
                if isinstance(named := file.source.get("files"), dict) and photo.id in named:
                    yield resolve(str(named[photo.id]))
        places = (place for place in self._places if self._data or self._stories_in(place))
        yield from (self._finder(place)(photo.id) for place in places)

    @cached_property
    def _places(self) -> list[Path]:
        if self._data:
            return [self._data]
        named = [*(dataset_behind(file.source) for file in self._files), *self._references, "data"]
        return list(dict.fromkeys(resolve(name) for name in named if isinstance(name, str | Path)))


def _descriptions(stories: Sequence[Story]) -> dict[str, str]:
    return {p.id: p.description for story in stories for p in story.photos if p.description}


def _is_same(recorded: str | Path | None, path: Path) -> bool:
    return recorded is not None and resolve(recorded).resolve() == path.resolve()


def _is_file(path: Path) -> bool:
    try:
        return path.is_file()
    except OSError:
        # Predictions from another account may name folders that this one cannot enter.
        return False


def _finder_for(path: Path, stories: Sequence[Story]) -> _Finder:
    known = {photo.id: photo.path for story in stories for photo in story.photos}
    finder = PhotoFinder(path)

    def find(name: str) -> Path | None:
        if name in known or not path.is_dir():
            return known.get(name)
        file = PurePath(name)
        if not file.is_absolute() and ".." not in file.parts and _is_file(path / file):
            return path / file
        return finder.search([name]).get(name)

    return find
