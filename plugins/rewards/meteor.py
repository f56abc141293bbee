"""METEOR as a reward: each sentence against all those written for its photo."""

from collections.abc import Sequence

from storyctl.api import (
    Example,
    Floats,
    Reward,
    RewardContext,
    RewardOptions,
    meteor_scorer,
    words_of,
)


class MeteorOptions(RewardOptions):
    """The METEOR reward's options."""

    hter: bool = True
    """Chooses VIST's parameters for METEOR, and not COCO's."""


class Meteor(Reward):
    """A reward of each sentence's METEOR against all the sentences written for its photo."""

    Options = MeteorOptions
    options: MeteorOptions
    # Leave this line out to be given the photos and their descriptions too.
    reads = ("references",)

    def __init__(self, options: MeteorOptions | None = None) -> None:
        super().__init__(options)
        self._scorer = meteor_scorer(hter=self.options.hter)

    def check(self, context: RewardContext) -> None:
        # The first text builds the tables, which is all that can fail.
        self._scorer.statistics(["a"], [["a"]])

    def values(self, examples: Sequence[Example], stories: Sequence[Sequence[str]]) -> Floats:
        sentences = [_joined(sentence) for story in stories for sentence in story]
        references = [list(map(_joined, texts)) for e in examples for texts in e.written_for]
        return self._scorer.score(self._scorer.statistics(sentences, references))


def _joined(sentence: str) -> str:
    return " ".join(words_of(sentence))
