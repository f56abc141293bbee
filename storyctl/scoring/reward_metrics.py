"""Any reward, reported as a metric: its mean over all sentences."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import chain, islice
from typing import Any

import numpy as np

from storyctl import registry
from storyctl.records import Floats, Story
from storyctl.reporting import progress
from storyctl.rewards import Example, RewardContext, choose_rewards, example_for
from storyctl.scoring.metric import Corpus, Item, Metric, Passage
from storyctl.scoring.signature import plugin_signature, with_files_signed

PREFIX = "reward:"
_STORIES_AT_ONCE = 100


def reward_metric_names() -> dict[str, str]:
    """The reward behind each metric name. A real metric keeps its name, so `reward:` is needed."""
    taken = {entry.name for entry in registry.available("metric")}
    rewards = [entry.name for entry in registry.available("reward")]
    plain = {name: name for name in rewards if name not in taken}
    return plain | {f"{PREFIX}{name}": name for name in rewards}


class RewardMetric(Metric):
    """A metric that reports a reward's mean over all sentences.

    A combined reward reports its parts too. `options` holds those of every metric, by name.
    """

    whole_stories = True

    def __init__(self, name: str, options: Mapping[str, Any]) -> None:
        super().__init__()
        self._name, names = name, reward_metric_names()
        overrides = {names[key]: values for key, values in options.items() if key in names}
        self.rewards = choose_rewards([names[name]], overrides, section="metric")
        self._is_single = [part.name for part in self.rewards] == [names[name]]
        self.needs_references = any(part.reward.needs_references for part in self.rewards)
        self._needs_photos = any(part.reward.needs_photos for part in self.rewards)
        reads = {name for part in self.rewards for name in part.reward.reads}
        self.reads = reads | {"photos"} if self._needs_photos else reads
        self._prepared_on: list[Story] | None = None
        self._sources: set[str] = set()
        self.unsupported: dict[str, list[list[str]]] = {}
        """The unsupported words of each sentence that was last scored, by item."""

    def check(self) -> None:
        for part in self.rewards:
            part.check(RewardContext(stories=()))

    def statistics(self, corpus: Corpus) -> Floats:
        albums = [list(map(_in_sentences, item.references)) for item in corpus.items]
        self._prepare([story for album in albums for story in album])
        stories = [_prediction(item) for item in corpus.items]
        if self._needs_photos:
            corpus.require_photos()
        examples = [
            _example(story, album, corpus) for story, album in zip(stories, albums, strict=True)
        ]
        self._sources = {"photo" if p else "item" for example in examples for p in example.photos}
        texts = [story.sentences for story in stories]
        counts = np.array([len(text) for text in texts])
        sums = np.add.reduceat(self._values(examples, texts), counts.cumsum() - counts)
        # A reward may have turned to the references on seeing the data.
        self.needs_references = any(part.reward.needs_references for part in self.rewards)
        found = [part.reward.unsupported_words(examples, texts) for part in self.rewards]
        by_sentence = (list(chain(*words)) for words in zip(*found, strict=True))
        unsupported = (list(islice(by_sentence, len(text))) for text in texts)
        self.unsupported = {
            item.id: words
            for item, words in zip(corpus.items, unsupported, strict=True)
            if any(words)
        }
        return np.column_stack([sums, counts])

    def aggregate(self, totals: Floats, count: Floats) -> Floats | dict[str, Floats]:
        means = totals[..., :-1] / totals[..., -1:]
        if self._is_single:
            return means[..., 0]
        parts = {part.name: means[..., column] for column, part in enumerate(self.rewards)}
        return parts | {self._name: means @ np.array([part.weight for part in self.rewards])}

    def signature(self, corpus: Corpus) -> dict[str, object]:
        sources = "+".join(sorted(self._sources))
        choices: dict[str, object] = {"references": sources} if self.needs_references else {}
        for part in self.rewards:
            own = with_files_signed(part.reward.signature(), part.reward.options)
            if not self._is_single:
                own |= plugin_signature("reward", part.name)
                own |= {"weight": part.weight} if part.weight != 1 else {}
                own = {f"{part.name}.{key}": value for key, value in own.items()}
            choices |= own
        return choices

    def _prepare(self, references: list[Story]) -> None:
        if references != self._prepared_on:
            for part in self.rewards:
                part.check(RewardContext(stories=references))
                part.prepare(RewardContext(stories=references))
            self._prepared_on = references

    def _values(self, examples: Sequence[Example], texts: Sequence[Sequence[str]]) -> Floats:
        """Each reward's value for each sentence, as [sentence, reward]."""
        chunks = []
        with progress(f"Scoring {self._name}", len(texts)) as task:
            for start in range(0, len(texts), _STORIES_AT_ONCE):
                chunk = slice(start, start + _STORIES_AT_ONCE)
                columns = [part.values(examples[chunk], texts[chunk]) for part in self.rewards]
                chunks.append(np.column_stack(columns))
                task.advance(len(texts[chunk]))
        return np.concatenate(chunks)


def _in_sentences(passage: Passage) -> Story:
    return replace(passage.story, sentences=passage.written_sentences)


def _prediction(item: Item) -> Story:
    """The item's prediction in sentences. An empty one is a whole story of empty sentences."""
    story = _in_sentences(item.prediction)
    blank = ("",) * max(1, len(item.references[0].written_sentences) or len(story.photos))
    return story if story.text.strip() else replace(story, sentences=blank)


def _example(story: Story, album: list[Story], corpus: Corpus) -> Example:
    own = [other for other in album if other.photo_ids == story.photo_ids] or album
    return example_for(story, own=own, album=album, written_for=corpus.texts_for)
