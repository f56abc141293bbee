"""Sentence-order coherence, after RoViST-C. It has another name because it has other weights."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from statistics import fmean
from typing import Literal

from storyctl.api import Corpus, Options, Passage, RewardContext, Story, note, progress
from storyctl_plugins.metrics.story_measure import StoryMeasure, in_sentences, refuse_endless
from storyctl_plugins.rewards.coherence import Coherence, CoherenceOptions
from storyctl_plugins.rewards.next_sentence import Pair, as_pair_text

_PAIRS_AT_ONCE = 400
_MOST_PIECES = 256


class SentenceOrderOptions(Options):
    """The options of the sentence-order metric."""

    model: str | None = None
    """A next-sentence model. The default, BERT-base, knows topic better than order."""
    context: Literal["previous", "all"] = "previous"
    """Judges a sentence against the one before it, or against all before it."""


class SentenceOrder(StoryMeasure):
    """A metric of how likely each sentence is to follow what comes before it.

    It is the mean over a story's later sentences. An exact repeat of the one before scores 0.

    For a better model than the default, run `storyctl fit coherence` with
    `reward.coherence.negatives=swapped`, and name its folder as `metric.sentence-order.model` or
    `metric.human-distance.order_model`.
    """

    Options = SentenceOrderOptions
    options: SentenceOrderOptions
    higher_is_better = True
    reads = ()

    def check(self) -> None:
        self._coherence.signature()

    def measure(self, passages: Sequence[Passage], corpus: Corpus) -> list[float]:
        if self.options.context == "all":
            refuse_endless(passages, "Sentence order over all the context")
        judge, pairs = self._coherence, [list(self._pairs(in_sentences(p))) for p in passages]
        new = list(dict.fromkeys(pair for story in pairs for pair in story if pair))
        chances: dict[Pair | None, float] = {None: 0.0}
        with progress("Judging sentence order", len(new)) as task:
            for start in range(0, len(new), _PAIRS_AT_ONCE):
                some = new[start : start + _PAIRS_AT_ONCE]
                chances.update(zip(some, judge.probabilities(some), strict=True))
                task.advance(len(some))
        return [fmean(chances[pair] for pair in story) if story else 0.0 for story in pairs]

    def signature(self, corpus: Corpus) -> dict[str, object]:
        return {"model": self._coherence.signature()["model"], "context": self.options.context}

    @cached_property
    def _coherence(self) -> Coherence:
        if self.options.model is None:
            note(
                "Sentence order: stock BERT knows topic better than order. For a better model, run "
                "`storyctl fit coherence --set reward.coherence.negatives=swapped`, and name it."
            )
        judge = Coherence(CoherenceOptions(model=self.options.model, max_pieces=_MOST_PIECES))
        judge.prepare(RewardContext(stories=()))
        return judge

    def _pairs(self, story: Story) -> Iterator[Pair | None]:
        texts = list(map(as_pair_text, story.sentences))
        for place in range(1, len(texts)):
            context = texts[0 if self.options.context == "all" else place - 1 : place]
            yield (
                None if texts[place] == texts[place - 1] else Pair(" ".join(context), texts[place])
            )
