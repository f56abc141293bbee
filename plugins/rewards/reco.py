"""The rewards of ReCo-RL (Hu et al. 2020): relevance, expressiveness, and their sum with coherence.

Relevance is BLEU in which the photo's entities count for more. Expressiveness is how little a
sentence repeats those before it. Coherence needs torch, and so has its own file.
"""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from pathlib import Path
from statistics import fmean
from typing import Literal, NamedTuple

from pydantic import Field

from storyctl.api import (
    CombinedReward,
    Example,
    Reward,
    RewardContext,
    RewardOptions,
    StoryctlError,
    words_of,
)
from storyctl_plugins.rewards.bleu import REMEMBERED, References
from storyctl_plugins.rewards.nouns import Nouns
from storyctl_plugins.rewards.taggers import Tagger, TaggerName, choose_tagger


class Reco(CombinedReward):
    """The sum of the relevance, coherence and expressiveness rewards.

    Each part keeps its own options and `weight`, and gives an empty sentence 0.
    """

    parts = ("relevance", "coherence", "expressiveness")


class RelevanceOptions(RewardOptions):
    """The options of the relevance reward."""

    beta: float = Field(5.0, ge=0)
    """An n-gram weighs 1, plus this times the shares of the photo's entities in it."""
    exponents: tuple[float, ...] = Field((0.5, 0.5), min_length=1, max_length=4)
    """The exponents of the precisions of words, of word pairs and so on."""
    smoothing: float = Field(1.0, ge=0)
    """Is added above and below the line of each precision."""
    least_length: int = Field(5, ge=0)
    """The brevity penalty takes the references to be at least this long."""
    references: Literal["photo", "own"] = "photo"
    """Takes all the sentences about the `photo`, or only the story's `own`."""
    lemmatise_references: bool = True
    """Lemmatises the references too, and not only the decoder's words."""
    tagger: TaggerName = "auto"
    """What finds the nouns. `auto` tries stanza, and else warns and uses TextBlob."""
    stanza_folder: Path | None = None
    """The folder of stanza's models."""


class _Target(NamedTuple):
    """`bonus` is beta times each entity's share of the photo's nouns."""

    references: References
    bonus: dict[str, float]


class Relevance(Reward):
    """A reward of each sentence's BLEU, in which n-grams with its photo's entities weigh more.

    A photo's entities are the lemmas of the common nouns in its human sentences, and each has a
    share of their total count. The value is BLEU's brevity penalty times the geometric mean of the
    weighted precisions, or 0 if no word matches. In a file that does not tie sentences to photos,
    all the reference sentences count.

    A tagger finds the nouns once. The decoder's words are lemmatised by their commonest reading in
    the training data, so no tagger runs during RL. The run and the signature record the tagger, and
    a run does not resume with another. The authors' code uses spaCy, which storyctl does not.
    """

    Options = RelevanceOptions
    options: RelevanceOptions
    _tagger: Tagger | None = None
    reads = ("references",)

    @classmethod
    def optional_needs(cls) -> dict[str, Callable[[], str]]:
        return {"tagger": _stanza_identity}

    def check(self, context: RewardContext) -> None:
        self._chosen_tagger()

    def prepare(self, context: RewardContext) -> None:
        self._nouns = Nouns(self._chosen_tagger(), context.stories, context.validation)
        self._target = lru_cache(maxsize=REMEMBERED)(self._target_of)

    def values(self, examples: Sequence[Example], stories: Sequence[Sequence[str]]) -> list[float]:
        values: list[float] = []
        for example, story in zip(examples, stories, strict=True):
            texts = example.own if self.options.references == "own" else example.written_for
            values += map(self._score, story, map(self._target, texts, example.written_for))
        return values

    def signature(self) -> dict[str, object]:
        changed = {k: v for k, v in super().signature().items() if k != "stanza_folder"}
        return changed | {"tagger": self._chosen_tagger().identity}

    def _chosen_tagger(self) -> Tagger:
        self._tagger = self._tagger or choose_tagger(
            self.options.tagger, self.options.stanza_folder
        )
        return self._tagger

    def _target_of(self, references: Sequence[str], written_for: Sequence[str]) -> _Target:
        entities = Counter(noun for sentence in written_for for noun in self._nouns.of(sentence))
        share = self.options.beta / max(1, entities.total())
        texts = map(words_of, references)
        lemmatised = (
            map(self._nouns.lemmatised, texts) if self.options.lemmatise_references else texts
        )
        return _Target(
            References(lemmatised, orders=len(self.options.exponents)),
            {entity: share * count for entity, count in entities.items()},
        )

    def _score(self, sentence: str, target: _Target) -> float:
        words, (references, bonus) = self._nouns.lemmatised(words_of(sentence)), target
        counted, largest = references.count(words), references.counts
        if largest.keys().isdisjoint(counted[0]):
            return 0.0
        score = references.brevity_penalty(len(words), floor=self.options.least_length)
        for counts, exponent in zip(counted, self.options.exponents, strict=True):
            matched = total = 0.0
            for ngram, count in counts.items():
                weight = 1.0
                for word in ngram:
                    if word in bonus:
                        weight += bonus[word]
                total += weight * count
                if ngram in largest:
                    matched += weight * min(count, largest[ngram])
            smoothing = self.options.smoothing
            score *= ((matched + smoothing) / (max(1.0, total) + smoothing)) ** exponent
        return score


def _stanza_identity() -> str:
    try:
        return choose_tagger("stanza", None).identity
    except StoryctlError as error:
        raise StoryctlError(
            f"{error.message} Without them, TextBlob's tagger stands in.",
            hint="Run `storyctl doctor --download --set rl.rewards=relevance`.",
        ) from error


class ExpressivenessOptions(RewardOptions):
    """The options of the expressiveness reward."""

    level: Literal["sentence", "story"] = "sentence"
    """`story` gives each sentence the mean of its whole story or paragraph."""
    lowest_order: int = Field(2, ge=1, le=4)
    """The length of the shortest n-grams that count. The longest have four words."""
    empty: float = Field(0.0, ge=0, le=1)
    """The value of an empty sentence."""


class Expressiveness(Reward):
    """A reward for sentences that share few n-grams with those before them.

    It is 1 minus the sentence's BLEU against the story's earlier sentences. The first gets 1.
    """

    Options = ExpressivenessOptions
    options: ExpressivenessOptions
    needs_references = False
    reads = ()

    def values(self, examples: Sequence[Example], stories: Sequence[Sequence[str]]) -> list[float]:
        values = [list(self._of_story(story)) for story in stories]
        if self.options.level == "story":
            return [fmean(story) for story in values for _ in story]
        return [value for story in values for value in story]

    def _of_story(self, story: Sequence[str]) -> Iterator[float]:
        earlier, lowest = References(), self.options.lowest_order
        for words in map(words_of, story):
            if not words:
                yield self.options.empty
                continue
            counted = earlier.count(words)
            yield 1 - earlier.bleu(len(words), counted, lowest_order=lowest)
            earlier.add(len(words), counted)
