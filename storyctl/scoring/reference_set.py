"""Human stories grouped as a protocol says, ready to have predictions set beside them."""

import hashlib
import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from storyctl.contracts.corpus import Corpus, Item, Passage
from storyctl.errors import StoryctlError, counted, name_some
from storyctl.records import Story, album_of, natural_key, sequence_of
from storyctl.scoring.protocols import Protocol
from storyctl.text.preparation import TOKENISATIONS, sentences_of


@dataclass(frozen=True, kw_only=True)
class Target:
    """What one prediction answers for. Targets of one `album` are resampled together."""

    id: str
    album: str
    references: tuple[Passage, ...]


class ReferenceSet:
    """A target is named by its album, or else by the lowest id among its stories.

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
                items += self._sentence_items(target, prediction)
            albums += [target.album] * (len(items) - len(albums))
        corpus = Corpus(
            items=items,
            protocol=self.protocol.name,
            verbatim=self.verbatim,
            _by_photo=lambda: self.by_photo,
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
        """With a target under each new name, copied from the one that it maps to."""
        copied = ReferenceSet((), self.protocol, verbatim=self.verbatim)
        copied.stories = self.stories
        copied.targets = {new: replace(self.targets[old], id=new) for new, old in origins.items()}
        return copied

    @cached_property
    def by_photo(self) -> dict[str, tuple[Passage, ...]]:
        """Every sentence written for each photo."""
        found: dict[str, list[Passage]] = {}
        for story in self.stories:
            for part in self._by_sentence(self.passage(story)) if story.photos else ():
                found.setdefault(part.story.photos[0].id, []).append(part)
        return {photo: tuple(passages) for photo, passages in found.items()}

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

    def _reference(self, story: Story) -> Passage:
        passage, most = self.passage(story), self.protocol.reference_sentences
        if most is None or self.verbatim or len(passage.written_sentences) <= most:
            return passage
        return self.passage(replace(story, sentences=passage.written_sentences[:most]))

    def _sentence_items(self, target: Target, prediction: Passage) -> list[Item]:
        return [
            Item(
                id=f"{target.id}/{number}",
                prediction=part,
                references=self.by_photo[part.story.photos[0].id],
            )
            for number, part in enumerate(self._by_sentence(prediction), start=1)
        ]

    def _by_sentence(self, passage: Passage) -> list[Passage]:
        """A passage for each sentence, with its photo. A paragraph's sentences share theirs."""
        story = passage.story
        sentences: Sequence[str] = passage.written_sentences or [""] * len(story.photos)
        photos = story.photos * len(sentences) if len(story.photos) == 1 else story.photos
        return [
            self.passage(Story(id=story.id, sentences=(sentence,), photos=(photo,)))
            for sentence, photo in zip(sentences, photos, strict=False)
        ]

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
