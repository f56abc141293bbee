"""Human stories grouped as a protocol says, ready to have predictions set beside them."""

import hashlib
import json
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from storyctl.errors import StoryctlError, counted, name_some
from storyctl.records import Photo, Story, album_of, natural_key, sequence_of
from storyctl.rewards import Examples, photos_by_sentence
from storyctl.scoring.inputs import open_references
from storyctl.scoring.metric import Corpus, Item, Passage
from storyctl.scoring.protocols import PROTOCOLS, Protocol
from storyctl.text.markup import without_markup
from storyctl.text.preparation import TOKENISATIONS, sentences_of, tidy


@dataclass(frozen=True, kw_only=True)
class Target:
    """An album, photo sequence or photo that takes one prediction, with its references.

    Targets of one `album` are resampled together.
    """

    id: str
    album: str
    references: tuple[Passage, ...]


class ReferenceSet:
    """Human stories, grouped into the targets that a protocol scores.

    A target is named by its album, or else by the lowest id among its stories.

    Stories that name neither album nor photos are grouped by id, as in AREL's references.
    """

    def __init__(self, stories: Iterable[Story], protocol: Protocol, *, verbatim: bool) -> None:
        self.protocol, self.verbatim = protocol, verbatim
        self.tokenisation = "verbatim" if verbatim else protocol.tokenisation
        self.stories = sorted(stories, key=lambda story: natural_key(story.id))
        by_album = protocol.unit == "album"
        group_of = album_of if by_album else sequence_of
        groups: dict[object, list[Story]] = {}
        for story in self.stories:
            groups.setdefault(group_of(story), []).append(story)
        self.targets: dict[str, Target] = {}
        self._cut: dict[Passage, int] = {}
        for first, *others in groups.values():
            name = first.album if by_album and first.album else first.id
            if name in self.targets:
                raise StoryctlError(
                    f"The references use the id {name} for two different {protocol.unit}s.",
                    hint="Give each its own id.",
                )
            references = tuple(map(self._reference, (first, *others)))
            self.targets[name] = Target(id=name, album=first.album or name, references=references)

    def passage(self, story: Story) -> Passage:
        return Passage(story, TOKENISATIONS[self.tokenisation], sentences_of)

    def corpus(self, stories: Mapping[str, Story], *, whole: bool) -> tuple[Corpus, list[str]]:
        """The items for `stories`, which are keyed by target, and the album of each item."""
        items: list[Item] = []
        albums: list[str] = []
        if not whole:
            self._check_sentence_counts(stories)
        for name, story in stories.items():
            target, prediction = self.targets[name], self.passage(story)
            if whole:
                items.append(Item(id=name, prediction=prediction, references=target.references))
            else:
                items += self._sentence_items(target, story)
            albums += [target.album] * (len(items) - len(albums))
        corpus = Corpus(
            items=items,
            protocol=self.protocol.name,
            verbatim=self.verbatim,
            _by_photo=lambda: self.by_photo,
            _texts_by_photo=lambda: self._texts_by_photo,
        )
        return corpus, albums

    def without(self, held: Mapping[str, Story]) -> "ReferenceSet":
        """These references, less one story of each named target. Targets keep their names."""
        rest = ReferenceSet((), self.protocol, verbatim=self.verbatim)
        for name, target in self.targets.items():
            kept = tuple(p for p in target.references if p.story is not held.get(name))
            rest.targets[name] = replace(target, references=kept)
            rest.stories += [passage.story for passage in kept]
        return rest

    def renamed(self, origins: Mapping[str, str]) -> "ReferenceSet":
        """A copy with a target under each new name, taken from the one that it maps to."""
        copied = ReferenceSet((), self.protocol, verbatim=self.verbatim)
        copied.stories = self.stories
        copied.targets = {new: replace(self.targets[old], id=new) for new, old in origins.items()}
        return copied

    def mapped(self, names: Iterable[str], change: Callable[[Story], Story]) -> "ReferenceSet":
        """A copy with only these targets, whose stories have gone through `change`."""
        copied = self.renamed({name: name for name in names})
        for name, target in copied.targets.items():
            changed = tuple(self.passage(change(passage.story)) for passage in target.references)
            copied.targets[name] = replace(target, references=changed)
        return copied

    def stories_of(self, names: Iterable[str]) -> list[Story]:
        return [passage.story for name in names for passage in self.targets[name].references]

    def as_written(self, names: Iterable[str]) -> Iterator[object]:
        """What each target holds beyond its tokens, without ids, which differ between formats.

        That is each story's own sentences, and all those that were written for its photos.
        """
        for name in names:
            passages = self.targets[name].references
            photos = {photo for passage in passages for photo in passage.story.photo_ids}
            yield (
                sorted(list(map(tidy, passage.written_sentences)) for passage in passages),
                sorted(sorted(map(tidy, self._texts_by_photo.get(photo, ()))) for photo in photos),
            )

    @cached_property
    def by_photo(self) -> dict[str, tuple[Passage, ...]]:
        """Every sentence written for each photo, as a passage that has the photo's id."""
        photos = {photo.id: photo for story in self.stories for photo in story.photos}
        return {
            name: tuple(self._sentence(name, text, photos[name]) for text in texts)
            for name, texts in self._texts_by_photo.items()
        }

    @cached_property
    def _texts_by_photo(self) -> Mapping[str, Sequence[str]]:
        return Examples(self._aligned(story) for story in self.stories if story.photos).by_photo

    def documents(self, names: Iterable[str]) -> list[list[str]]:
        """The prepared references of each item that these targets give."""
        targets = [self.targets[name] for name in names]
        if self.protocol.per_photo:
            photos = (photo for t in targets for photo in t.references[0].story.photo_ids)
            return [[passage.text for passage in self.by_photo[photo]] for photo in photos]
        return [[passage.text for passage in target.references] for target in targets]

    def digest(self, names: Iterable[str]) -> str:
        """A hash of what these targets are scored against, whatever the file's format or order."""
        content = json.dumps(sorted(map(sorted, self.documents(names))))
        return hashlib.sha256(content.encode()).hexdigest()[:8]

    def cut(self, passages: Iterable[Passage]) -> list[tuple[str, int]]:
        """The id of each of these references that the protocol cut, and the sentences it lost."""
        return [(p.story.id, self._cut[p]) for p in passages if p in self._cut]

    def _reference(self, story: Story) -> Passage:
        passage, most = self.passage(story), self.protocol.reference_sentences
        if most is None or self.verbatim:
            return passage
        sentences = story.sentences
        if len(sentences) == 1:
            # As Stanford's reader splits them, so that its folder and its file score alike.
            sentences = tuple(sentences_of(story.text, look_ahead=False))
        if len(sentences) <= most:
            return passage
        kept = self.passage(replace(story, sentences=sentences[:most]))
        self._cut[kept] = len(sentences) - most
        return kept

    def _sentence_items(self, target: Target, prediction: Story) -> list[Item]:
        story = self._aligned(prediction)
        photos = photos_by_sentence(story.photos, len(story.sentences))
        return [
            Item(
                id=f"{target.id}/{number}",
                prediction=self._sentence(story.id, text, photo),
                references=self.by_photo[photo.id],
            )
            for number, (text, photo) in enumerate(zip(story.sentences, photos, strict=True), 1)
            if photo
        ]

    def _sentence(self, name: str, text: str, photo: Photo) -> Passage:
        return self.passage(Story(id=name, sentences=(text,), photos=(photo,)))

    def _aligned(self, story: Story) -> Story:
        """The story cut into sentences that each have a photo. A paragraph's share theirs.

        An empty story gets an empty sentence for each photo. Where the counts differ, the sentences
        or photos that are left over are dropped.
        """
        sentences = self.passage(story).written_sentences or ("",) * len(story.photos)
        if len(story.photos) == 1:
            return replace(story, sentences=sentences)
        count = min(len(sentences), len(story.photos))
        return replace(story, sentences=sentences[:count], photos=story.photos[:count])

    def _check_sentence_counts(self, stories: Mapping[str, Story]) -> None:
        misfits = [
            f"{story.id} ({count} for {len(story.photos)} photos)"
            for story in stories.values()
            if len(story.photos) > 1
            and (count := len(self.passage(story).written_sentences)) not in (0, len(story.photos))
        ]
        if misfits:
            raise StoryctlError(
                f"per-photo needs one sentence a photo, and {counted(len(misfits), 'story')} "
                f"cannot be cut that way: {name_some(misfits, most=3)}.",
                hint="Give each story as a list of sentences, or use --protocol vist-sequence.",
            )


def clean_story(story: Story) -> Story:
    """The story without markup, which is the very same object if it has none."""
    if (sentences := without_markup(story.sentences)) == tuple(story.sentences):
        return story
    # A title is no sentence of the story, unless it holds a photo's place.
    if len(sentences) != len(story.photos):
        pairs = zip(sentences, story.sentences, strict=True)
        sentences = tuple(new for new, old in pairs if new or not old) or ("",)
    return replace(story, sentences=sentences)


class ReferenceDocuments:
    """The references in any file that `--references` takes. The file is read at once."""

    def __init__(self, path: Path) -> None:
        self._stories = open_references(path).stories

    def prepared_like(self, corpus: Corpus) -> tuple[list[list[str]], str]:
        """Each item's texts under the corpus's protocol, and a digest of them for signatures."""
        stories = map(clean_story, self._stories) if corpus.clean else self._stories
        found = ReferenceSet(stories, PROTOCOLS[corpus.protocol], verbatim=corpus.verbatim)
        return found.documents(found.targets), found.digest(found.targets)
