"""Maximum likelihood of the human sentences."""

from collections.abc import Sequence
from typing import Any

from torch import nn

from storyctl.nn.batch import Batch
from storyctl.nn.decoder import Decoder
from storyctl.records import Story
from storyctl.training.objective import Objective, Outcome, Tally


class MaximumLikelihood(Objective):
    """The human sentences' negative log-likelihood, over the batch's sentences or tokens.

    The `loss` that it reports is a token's, which does not depend on sentence length.
    """

    def __init__(self, decoder: Decoder[Any], *, by_token: bool = False) -> None:
        super().__init__()
        self.decoder, self._by_token = decoder, by_token

    @property
    def product(self) -> Decoder[Any]:
        return self.decoder

    def undecayed_parameters(self) -> set[nn.Parameter]:
        return set(self.decoder.parameters()) - set(self.decoder.decayed_parameters())

    def begin_step(self, step: int, epoch: float) -> None:
        self.decoder.begin_step("mle", epoch)

    def forward(self, batch: Batch, stories: Sequence[Story]) -> Outcome:
        return self.likelihood(batch, stories, by_token=self._by_token)

    def likelihood(
        self, batch: Batch, stories: Sequence[Story], *, by_token: bool = False
    ) -> Outcome:
        tokenizer = self.decoder.tokenizer
        sentences = [
            [[*tokenizer.encode(sentence), tokenizer.end] for sentence in story.sentences]
            for story in stories
        ]
        forced = self.decoder(batch, sentences)
        total, tokens, count = (
            -forced.log_probs.sum(),
            len(forced.log_probs),
            sum(map(len, sentences)),
        )
        tallies = {"loss": Tally(total.item(), tokens)}
        for name, extra in forced.losses.items():
            tallies[name] = Tally(extra.item(), count)
            total = total + extra
        return Outcome(total / (tokens if by_token else count), tallies)
