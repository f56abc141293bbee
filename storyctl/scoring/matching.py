"""Matches each prediction with the target that it is scored against."""

import re
from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from storyctl.data.photos import photo_stem, sequence_id
from storyctl.data.stories import StoryFile
from storyctl.errors import StoryctlError, counted, name_some
from storyctl.records import Story, natural_key, sequence_of
from storyctl.scoring.inputs import open_predictions
from storyctl.scoring.metric import Corpus
from storyctl.scoring.protocols import PROTOCOLS
from storyctl.scoring.reference_set import ReferenceSet, clean_story


class _Key(NamedTuple):
    """One thing that a prediction and a human story may have in common."""

    of_prediction: Callable[[Story], Hashable]
    of_reference: Callable[[Story], Hashable]


def _loosely(story: Story) -> tuple[str, ...]:
    """The story's photos, or else its id, without folders, endings, separators or padding."""
    stems = " ".join(map(photo_stem, story.photo_ids or (story.id,)))
    return tuple(part.lstrip("0") for part in re.split(r"[\W_]+", stems))


_PHOTOS = _Key(lambda story: story.photo_ids or story.id, lambda story: story.photo_ids)
_STORY = _Key(lambda story: story.id, lambda story: story.id)
_ALBUM = _Key(lambda story: story.album or story.id, lambda story: story.album or story.id)
_PHOTO_NAMES = _Key(lambda story: story.id, lambda story: sequence_id(story.photo_ids))
_PHOTO_STEMS = _Key(_loosely, _loosely)


@dataclass(frozen=True, kw_only=True)
class Matching:
    """One file's predictions, matched with their targets.

    `stories` is keyed by target, and so is each of the further `samples`, by its number.
    `repeated` names the targets where no story id could choose among several stories.
    """

    stories: dict[str, Story]
    samples: dict[int, dict[str, Story]]
    unknown: list[str]
    passed_over: int
    repeated: list[str]
    ambiguous: list[str]
    other_photos: list[str]


class _Index:
    """The references, looked up in the one way that suits a file's predictions."""

    def __init__(self, key: _Key, references: ReferenceSet) -> None:
        self._key, self._targets = key, references.targets
        self.homes: dict[Hashable, dict[str, Story]] = {}
        for name, target in references.targets.items():
            for story in (passage.story for passage in target.references):
                self.homes.setdefault(key.of_reference(story), {}).setdefault(name, story)
        # Where some albums have several sequences, others may have more than the references hold.
        self._tells_photos = key is not _ALBUM or len(self.homes) == len(
            {(key.of_reference(story), story.photo_ids) for story in references.stories}
        )

    def find(self, story: Story) -> tuple[str, Story] | None:
        """The story's target, and the human story that it names. Its own album comes first."""
        homes = self.homes_of(story)
        name = story.album if story.album in homes else next(iter(homes), None)
        return None if name is None else (name, homes[name])

    def homes_of(self, story: Story) -> dict[str, Story]:
        return self.homes.get(self._key.of_prediction(story), {})

    def with_photos(self, story: Story, target: str, human: Story) -> Story:
        """The story with the photos that it names or implies, as the references spell them."""
        # COCO's results name a photo only by their id.
        if story.photo_ids in ((), (story.id,)):
            return _about_photos_of(human, story) if self._tells_photos and human.photos else story
        humans = [human, *(passage.story for passage in self._targets[target].references)]
        for key in (_PHOTOS, _PHOTO_STEMS):
            wanted = key.of_prediction(story)
            if same := next(
                (h for h in humans if h.photos and key.of_reference(h) == wanted), None
            ):
                return _about_photos_of(same, story)
        return story


def _about_photos_of(human: Story, story: Story) -> Story:
    """The story with the human story's photos, but with any files and descriptions of its own."""
    photos = human.photos
    if len(story.photos) == len(photos) and any(p.description or p.path for p in story.photos):
        photos = tuple(
            replace(p, path=p.path or own.path, description=own.description or p.description)
            for own, p in zip(story.photos, photos, strict=True)
        )
    return replace(story, photos=photos)


def matched_references(file: StoryFile, references: Sequence[Story]) -> list[Story]:
    """The human stories that some prediction names."""
    key = _best_key(file.stories, references)
    named = set(map(key.of_prediction, file.stories))
    return [story for story in references if key.of_reference(story) in named]


def match(file: StoryFile, references: ReferenceSet, stated: Callable[[Story], Story]) -> Matching:
    """Match a file's predictions with the targets. `stated` adds the photos that the user named.

    Of several stories for one target, take the lowest story id, or else the file's first.
    """
    protocol, stories = references.protocol, list(map(stated, file.stories))
    by_album = protocol.unit == "album"
    # Stating photos must not change which story stands for an album.
    key = _best_key(file.stories if by_album else stories, references.stories, by_album=by_album)
    if not (by_album and file.albums_may_repeat and _are_albums(key, references)):
        _refuse_repeats(file)
    index = _Index(key, references)
    if key is _ALBUM and (split := [name for name, homes in index.homes.items() if len(homes) > 1]):
        raise StoryctlError(
            f"{file.name} names albums, but {protocol.name} scores photo sequences, "
            f"and album {split[0]} has several.",
            hint="Use --protocol vist-album, name each prediction by its story id, "
            "or state its photos with --photos-from FILE.",
        )
    candidates: dict[str, list[tuple[tuple[str, ...], Story]]] = {}
    unknown, other_photos = [], []
    for story in stories:
        if (found := index.find(story)) is None:
            unknown.append(story.id)
            continue
        name, human = found
        story = index.with_photos(story, name, human)
        is_a_part = len(story.photos) == 1 < len(human.photos)
        must_agree = key is _STORY or (key is _ALBUM and not by_album and story.photos)
        if is_a_part or (must_agree and human.photos and story.photo_ids != human.photo_ids):
            other_photos.append(story.id)
        candidates.setdefault(name, []).append((_story_ids(story, human, key), story))
    # Albums may share a sequence, and then its one story answers for each that has no other.
    if untold := (references.targets.keys() - candidates.keys() if key is _PHOTOS else ()):
        for story in stories:
            for name, human in index.homes_of(story).items():
                if name in untold:
                    own = _story_ids(story, human, key), index.with_photos(story, name, human)
                    candidates.setdefault(name, []).append(own)
    contested = {name: rivals for name, rivals in candidates.items() if len(rivals) > 1}
    samples: dict[int, dict[str, Story]] = {}
    for name, rivals in contested.items():
        rivals.sort(key=lambda rival: [natural_key(part) for part in rival[0]])
        for _, story in rivals:
            if number := re.fullmatch(rf"{re.escape(rivals[0][1].id)}/([0-9]{{1,6}})", story.id):
                samples.setdefault(int(number[1]), {})[name] = story
    return Matching(
        stories={name: rivals[0][1] for name, rivals in candidates.items()},
        samples=samples,
        unknown=list(dict.fromkeys(unknown)),
        passed_over=sum(len(rivals) - 1 for rivals in contested.values()),
        repeated=[name for name, rivals in contested.items() if rivals[0][0] == rivals[1][0]],
        ambiguous=_also_albums(file, references.stories) if key is _STORY else [],
        other_photos=other_photos,
    )


def targets_of(
    stories: Sequence[Story], references: ReferenceSet
) -> list[tuple[str, Story] | None]:
    """Each story's target, and the story with its photos. Many may answer for one target."""
    by_album = references.protocol.unit == "album"
    index = _Index(_best_key(stories, references.stories, by_album=by_album), references)
    found = ((story, index.find(story)) for story in stories)
    return [hit and (hit[0], index.with_photos(story, *hit)) for story, hit in found]


def _best_key(
    predictions: Sequence[Story], references: Sequence[Story], *, by_album: bool = True
) -> _Key:
    # A file is matched in one way throughout, because VIST has a story and an album with one id.
    keys = [_PHOTOS, _STORY, _ALBUM, _PHOTO_NAMES, _PHOTO_STEMS]
    if all(story.id == story.album for story in predictions):
        keys = [_PHOTOS, _ALBUM, _PHOTO_STEMS] if any(s.photos for s in predictions) else [_ALBUM]
    if not by_album and _ALBUM in keys and all(story.photos for story in predictions):
        # An album would set a story beside those about other photos, so it is the last resort.
        keys = [*(key for key in keys if key is not _ALBUM), _ALBUM]
    best, most = keys[0], -1
    for key in keys:
        if key is _ALBUM and key is keys[-1] and most > 0 and not by_album:
            break
        known = set(map(key.of_reference, references))
        # Photos in different folders may have one name.
        if key is _PHOTO_STEMS and len(known) < len(set(map(sequence_of, references))):
            continue
        if (hits := sum(key.of_prediction(story) in known for story in predictions)) > most:
            best, most = key, hits
        if most == len(predictions):
            break
    return best


def _also_albums(file: StoryFile, references: Sequence[Story]) -> list[str]:
    """The ids that would match other references as albums, if all the file's are albums' too."""
    albums = {story.id: story.album for story in references}
    if file.id_kind == "story" or any(story.album or story.photos for story in file.stories):
        return []
    if not {story.id for story in file.stories} <= set(albums.values()):
        return []
    return [story.id for story in file.stories if albums.get(story.id) != story.id]


def _are_albums(key: _Key, references: ReferenceSet) -> bool:
    return key is _ALBUM or not any(story.album or story.photos for story in references.stories)


def _story_ids(prediction: Story, human: Story, key: _Key) -> tuple[str, ...]:
    """What ranks a prediction among its rivals; nothing, where only its album is known."""
    if key is not _ALBUM:
        return human.id, prediction.id
    is_named = prediction.id not in (_ALBUM.of_reference(human), sequence_id(prediction.photo_ids))
    return (prediction.id,) if is_named else ()


def _refuse_repeats(file: StoryFile) -> None:
    uses = Counter(story.id for story in file.stories)
    if repeated := [name for name, count in uses.items() if count > 1]:
        raise StoryctlError(
            f"{file.name} has {counted(len(repeated), 'duplicate id')}: {name_some(repeated)}.",
            hint='Keep one prediction for each id. If each row is a sentence, add a "position".',
        )


class StatedPhotos:
    """The photo sequences in the files of `--photos-from`, by story id and by album.

    A record that has a text speaks only for the story with that text.
    """

    def __init__(self, files: Sequence[StoryFile]) -> None:
        self._records: dict[str, list[Story]] = {}
        for file in files:
            if not (stories := [story for story in file.stories if story.photos]):
                raise StoryctlError(
                    f"{file.name} names no photos.",
                    hint='--photos-from needs an "album_id" or "id", and "photos", in each record.',
                )
            for story in stories:
                for name in {story.id, story.album or story.id}:
                    self._records.setdefault(name, []).append(story)

    def __call__(self, story: Story) -> Story:
        """The story with its photos, if it had none and exactly one sequence is stated for it."""
        if story.photos or not self._records:
            return story
        records = self._records.get(story.id) or self._records.get(story.album or "", [])
        found = {record.photos for record in records if _words(record) == _words(story)}
        found = found or {record.photos for record in records if not _words(record)}
        return replace(story, photos=found.pop()) if len(found) == 1 else story


def _words(story: Story) -> str:
    return "".join(filter(str.isalnum, clean_story(story).text.casefold()))


class OtherSystem:
    """The predictions in any file that `score` takes. The file is read at once."""

    def __init__(self, path: Path) -> None:
        self._file = open_predictions(path)

    def beside(self, corpus: Corpus) -> list[Story]:
        """Its story for each item of a corpus of whole stories, chosen as `score` would choose."""
        humans = dict.fromkeys(p.story for item in corpus.items for p in item.references)
        references = ReferenceSet(humans, PROTOCOLS[corpus.protocol], verbatim=corpus.verbatim)
        stories = list(map(clean_story, self._file.stories)) if corpus.clean else self._file.stories
        matched = match(replace(self._file, stories=stories), references, lambda s: s).stories
        by_human = {
            passage.story: story
            for name, story in matched.items()
            for passage in references.targets[name].references
        }
        if absent := [item.id for item in corpus.items if item.references[0].story not in by_human]:
            raise StoryctlError(
                f"{self._file.name} has no story for {counted(len(absent), 'item')}: "
                f"{name_some(absent)}.",
                hint="Name a system that tells all the stories that are scored.",
            )
        return [by_human[item.references[0].story] for item in corpus.items]
