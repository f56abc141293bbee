"""Faithfulness: a sentence's value is halved for each thing that it names without support."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np

from storyctl.api import (
    Example,
    Reward,
    RewardContext,
    RewardOptions,
    StoryctlError,
    as_prose,
    name_some,
)
from storyctl.text.sentences import STOP_WORDS
from storyctl_plugins.rewards.faithfulness.models import EntailmentModel, WordModel
from storyctl_plugins.rewards.faithfulness.terms import Term, rules_identity, terms_of

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
DEBERTA = "cross-encoder/nli-deberta-v3-xsmall"

# A word's support rises from none to full between these cosines with the nearest given word.
_COSINES = (0.4, 0.8)
_LEAST_DOUBT_TO_MARK = 0.5
_SENTENCES_A_PREMISE = 5


class FaithfulnessOptions(RewardOptions):
    """The options of the faithfulness reward."""

    support: Literal["auto", "descriptions", "references"] = "auto"
    """What a sentence is checked against. `auto` takes the descriptions if there are any."""
    model: str = MINILM
    """The encoder that compares words. The thresholds were chosen for the default."""
    entailment: bool | None = None
    """Asks if the references bear out the whole sentence. It is on, except in training."""
    entailment_model: str = DEBERTA
    """The hub model or folder that answers that question."""


class _Finding(NamedTuple):
    """What the words of one sentence show.

    `doubts` holds the doubt, up to 1, of each word that lacks full support. `naming` is how surely
    the sentence names anything at all.
    """

    doubts: dict[str, float]
    naming: float


class Faithfulness(Reward):
    """A reward of whether what each sentence names is supported.

    Support comes from the descriptions of all the story's photos and from the owner's note, or else
    from the references. Each word has a doubt from 0 to 1, and a sentence's value is 0.5 to the
    power of their sum. A sentence without words earns 0. A word whose doubt is at least 0.5 is
    marked as unsupported.

    A word has no doubt if the support has its stem, or if it is a function word or a word of
    telling, such as "day" or "fun". Otherwise a name, a placeholder, a relative or a placing has a
    doubt of 1, and a colour or a number 0.5. Any other word has its weight, times a share that
    falls from 1 to 0 as its cosine with the nearest word of the support rises from 0.4 to 0.8.
    Listed words such as "restaurant" weigh 1, and other weights come from a linear regression on
    the word lists, which are model-written.

    With `entailment`, a sentence that names something gets a further doubt of 1 + P(contradiction)
    - P(entailment), scaled down if its words weigh less than 1 in all. The premise is the five
    references that share the most words with it. This is slow, and helps on captions but not on
    VIST's stories.

    It never sees the photos, so a describer's mistake counts as support, and a true detail that no
    one mentioned counts as invented. Apart from entailment, it ignores negation, who does what, and
    which photo shows a thing. Near words such as "cat" and "dog" pass for each other in part,
    figures of speech are taken literally, and a lower-case name such as "jack" is read as a word.
    Systems that wrote from different descriptions are each judged by their own.
    """

    Options = FaithfulnessOptions
    options: FaithfulnessOptions
    reads = ("references", "descriptions")
    reads_prose = True

    def __init__(self, options: FaithfulnessOptions | None = None) -> None:
        super().__init__(options)
        self._support = self.options.support
        self._is_training = False
        self.needs_references = self._support == "references"

    def check(self, context: RewardContext) -> None:
        self._is_training = context.folder is not None
        if self._is_training and context.stories:
            self._choose_support(any(p.description for s in context.stories for p in s.photos))
        self.signature()  # It names the models in use, which loads them.

    def prepare(self, context: RewardContext) -> None:
        self.check(context)

    def values(self, examples: Sequence[Example], stories: Sequence[Sequence[str]]) -> list[float]:
        findings = list(self._findings(examples, stories))
        sentences = [sentence for story in stories for sentence in story]
        doubts = np.array([sum(finding.doubts.values()) for finding in findings], dtype=float)
        if self._uses_entailment:
            references = [texts for example in examples for texts in example.written_for]
            pairs = {
                place: (_premise(references[place], sentence), as_prose(sentence))
                for place, sentence in enumerate(sentences)
                if findings[place].naming
            }
            judged = self._entailment.doubts(list(pairs.values()))
            for place, pair in pairs.items():
                doubts[place] += findings[place].naming * judged[pair]
        has_words = [any(map(str.isalnum, sentence)) for sentence in sentences]
        return list((0.5**doubts * has_words).tolist())

    def unsupported_words(
        self, examples: Sequence[Example], stories: Sequence[Sequence[str]]
    ) -> list[list[str]]:
        return [
            [word for word, doubt in finding.doubts.items() if doubt >= _LEAST_DOUBT_TO_MARK]
            for finding in self._findings(examples, stories)
        ]

    def signature(self) -> dict[str, object]:
        choices: dict[str, object] = {
            "support": "references" if self._support == "references" else "descriptions",
            "model": self._words.identity,
            "rules": rules_identity(),
        }
        if self._uses_entailment:
            choices["entailment"] = self._entailment.identity
        return choices

    @cached_property
    def _words(self) -> WordModel:
        return WordModel(self.options.model)

    @cached_property
    def _entailment(self) -> EntailmentModel:
        return EntailmentModel(self.options.entailment_model)

    @property
    def _uses_entailment(self) -> bool:
        wanted = self.options.entailment
        return self._support == "references" and (
            not self._is_training if wanted is None else wanted
        )

    def _choose_support(self, has_descriptions: bool) -> None:
        """The first data decides, so that all stories and systems are judged in one way."""
        if self._support == "auto":
            self._support = "descriptions" if has_descriptions else "references"
            self.needs_references = not has_descriptions

    def _findings(
        self, examples: Sequence[Example], stories: Sequence[Sequence[str]]
    ) -> Iterator[_Finding]:
        if examples:
            self._choose_support(any(example.descriptions for example in examples))
        given = {example: self._given_terms(example) for example in dict.fromkeys(examples)}
        told = [terms_of(sentence) for story in stories for sentence in story]
        words = {term.word for terms in told for term in terms if term.weight != 0}
        words.update(*map(_content_words, given.values()))
        # An exact resume needs values that do not depend on what was encoded before.
        self._words.learn(words, singly=self._is_training)
        for example, story in zip(examples, stories, strict=True):
            yield from (self._finding(terms_of(sentence), given[example]) for sentence in story)

    def _given_terms(self, example: Example) -> set[Term]:
        if self._support == "descriptions":
            texts = [*example.descriptions, example.about or ""] if example.descriptions else []
        else:
            texts = [text for story in example.album for text in story.sentences]
            texts += [text for written in example.written_for for text in written]
        if not any(map(str.strip, texts)):
            raise self._lacks_support(example)
        return {term for text in texts for term in terms_of(text)}

    def _finding(self, terms: Sequence[Term], given: set[Term]) -> _Finding:
        keys = {term.key for term in given}
        doubts: dict[str, float] = {}
        naming = 0.0
        for term in terms:
            weight = self._words.weight(term.word) if term.weight is None else term.weight
            naming += weight
            if weight and term.key not in keys:
                keys.add(term.key)  # Naming a thing twice is one fault.
                doubts[term.word] = weight * (1 - self._likeness(term, given))
        return _Finding(doubts, min(1.0, naming))

    def _likeness(self, term: Term, given: set[Term]) -> float:
        if term.is_exact or not (others := _content_words(given)):
            return 0.0
        vectors = self._words.vectors([term.word, *others])
        return float(np.interp((vectors[1:] @ vectors[0]).max(), _COSINES, (0, 1)))

    def _lacks_support(self, example: Example) -> StoryctlError:
        photos = name_some([photo.id for photo in example.shown], most=2) or "a story's photos"
        lacking = "descriptions" if self._support == "descriptions" else "references"
        if self.options.support == "auto" and self._support == "references":
            lacking = "descriptions or references"
        return StoryctlError(
            f"Faithfulness has no {lacking} of {photos}.",
            hint="Give the photos `descriptions` in the dataset, or use a model that writes from "
            "descriptions. To judge by human stories, name them and set support=references under "
            "metric.faithfulness or reward.faithfulness.",
        )


def _content_words(terms: set[Term]) -> list[str]:
    return sorted({term.word for term in terms} - STOP_WORDS)


def _premise(references: Sequence[str], sentence: str) -> str:
    """The references that share the most words with the sentence, as one text."""
    keys = {term.key for term in terms_of(sentence) if term.weight != 0}
    nearest = sorted(references, key=lambda text: -len(keys & {t.key for t in terms_of(text)}))
    return " ".join(map(as_prose, nearest[:_SENTENCES_A_PREMISE]))
