"""A metric that gives each story one number, and so can measure the human stories too."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import replace

from storyctl.api import Corpus, Metric, Passage, Story


class StoryMeasure(Metric):
    """The base of metrics that give each story one number without reading references."""

    whole_stories = True
    needs_references = False

    def statistics(self, corpus: Corpus) -> list[float]:
        return self.measure([in_sentences(item.prediction) for item in corpus.items], corpus)

    @abstractmethod
    def measure(self, stories: Sequence[Story], corpus: Corpus) -> list[float]:
        """One number for each story. No sentence is blank, and a story without any scores 0."""


def in_sentences(passage: Passage) -> Story:
    sentences = tuple(sentence for sentence in passage.written_sentences if sentence.strip())
    return replace(passage.story, sentences=sentences)
