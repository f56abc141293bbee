"""A metric that gives each story one number, and so can measure the human stories too."""

from abc import abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import replace

from storyctl.api import Corpus, Item, Metric, Passage, Story, StoryctlError, name_some

_MOST_SENTENCES, _MOST_DIFFERENT = 2000, 200


class StoryMeasure(Metric):
    """The base of metrics that give each story one number without reading references."""

    whole_stories = True
    needs_references = False

    def statistics(self, corpus: Corpus) -> list[float]:
        return self.measure([item.prediction for item in corpus.items], corpus)

    @abstractmethod
    def measure(self, passages: Sequence[Passage], corpus: Corpus) -> list[float]:
        """One number for each story. An empty one scores 0."""


def in_sentences(passage: Passage) -> Story:
    """The passage's story, cut into sentences of which none is blank."""
    sentences = tuple(sentence for sentence in passage.written_sentences if sentence.strip())
    return replace(passage.story, sentences=sentences)


def references_alike(item: Item) -> Sequence[Passage]:
    """The references about the prediction's own photos, or else all of them."""
    photos = item.prediction.story.photo_ids
    return [p for p in item.references if p.story.photo_ids == photos] or item.references


def refuse_endless(passages: Iterable[Passage], metric: str) -> None:
    """Refuse texts of too many sentences for a metric that sets each beside all the others."""
    ids = [
        passage.story.id
        for passage in passages
        if len(sentences := passage.written_sentences) > _MOST_SENTENCES
        or len(set(sentences)) > _MOST_DIFFERENT
    ]
    if ids:
        raise StoryctlError(
            f"{metric} takes at most {_MOST_SENTENCES:,} sentences a text, {_MOST_DIFFERENT} of "
            f"them different, and these have more: {name_some(ids)}.",
            hint="Shorten them, or measure their repetition with --metric rovist-nr.",
        )
