"""Direct preference optimisation (Rafailov et al. 2023), on given pairs or on sampled ones."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

import numpy as np
import torch
from pydantic import Field, computed_field
from torch import Tensor
from torch.nn.functional import logsigmoid

from storyctl.api import (
    Batch,
    Decoder,
    LearnedReward,
    LossOutput,
    MeanStat,
    Objective,
    ObjectiveContext,
    PreparedBatch,
    RlOptions,
    Sampler,
    Sentences,
    StageName,
    StartingPolicy,
    Story,
    StoryctlError,
    WeightedReward,
)
from storyctl.files.stamps import stamp_of
from storyctl.rewards import Examples
from storyctl.training.rollouts import weighted_sum, without_dropout
from storyctl_plugins.objectives.pairs import Pair, read_pairs, split_pairs


class DpoOptions(RlOptions):
    """DPO's settings."""

    beta: float = Field(0.1, gt=0)
    """How strongly the decoder is held near the one that the stage began with."""
    pairs: Path | None = None
    """A table of chosen and rejected stories. Without one, the rewards make the pairs."""
    samples: int = Field(4, ge=2, le=1000)
    """The number of sampled stories, of which the best and the worst make a pair."""

    @computed_field  # type: ignore[prop-decorator]
    @property
    def pairs_digest(self) -> str | None:
        """Makes an edited file another run."""
        stamp = stamp_of(self.pairs)
        return stamp.digest if stamp else None


class Comparisons(NamedTuple):
    """Each pair's chosen story and then its rejected one, with the rows of the batch they tell.

    `starting` holds their log-probabilities under the starting policy.
    """

    inputs: list[int]
    sentences: Sentences
    starting: Tensor | None = None


class Dpo(Objective):
    """The logistic loss of how much more the decoder has come to prefer each chosen story.

    Training samples its pairs from the decoder as it stands. Validation samples from the starting
    policy, so that it always has the same `pairs`. Its `accuracy` is how often the decoder has
    moved further towards the chosen story than towards the rejected one.

    Of given pairs, those about validation photos are held out, or else a tenth of the albums is. If
    all are about validation photos, the albums that are trained on leave the run's validation.
    """

    Options = DpoOptions
    options: DpoOptions
    stage: ClassVar[StageName] = "rl"
    defaults: ClassVar[Mapping[str, Any]] = {"select": "loss"}
    learns_likelihood = False

    def __init__(self, options: DpoOptions, context: ObjectiveContext) -> None:
        super().__init__(options, context)
        self._rewards, self._examples = context.rewards, Examples(context.stories)
        if any(isinstance(reward.reward, LearnedReward) for reward in self._rewards):
            raise StoryctlError(
                "DPO does not train a learned reward.", hint="Choose a fixed one, such as reco."
            )
        self._sampler = Sampler(self.decoder, options)
        self.starting_policy = StartingPolicy(self.decoder)
        self._given: dict[str, Pair] = {}
        self._held_out: dict[tuple[str, ...], Comparisons] = {}
        self._held_out_examples, self._seed = self._examples, 0

    @classmethod
    def needs_rewards(cls, options: DpoOptions) -> bool:
        return options.pairs is None

    @classmethod
    def unused_options(
        cls, options: DpoOptions, rewards: Sequence[WeightedReward]
    ) -> dict[str, str]:
        sampling = ("samples", "temperature", "min_length", "max_length", "soft_length")
        unused = dict.fromkeys(sampling if options.pairs else (), "the pairs come from a file")
        return unused | {"block_ngrams": "DPO has no greedy baseline"}

    @classmethod
    def check(cls, options: DpoOptions, decoder: Decoder[Any]) -> None:
        if options.pairs:
            read_pairs(options.pairs)

    def split(
        self, training: Sequence[Story], validation: Sequence[Story]
    ) -> tuple[Sequence[Story], Sequence[Story]]:
        if self.options.pairs is None:
            self._held_out_examples = Examples(validation)
            return training, list({story.photo_ids: story for story in validation}.values())
        kept, held_out = split_pairs(self.options.pairs, training, validation)
        self._given = {pair.story.id: pair for pair in (*kept, *held_out)}
        return [pair.story for pair in kept], [pair.story for pair in held_out]

    def begin_step(self, step: int, epoch: float) -> None:
        super().begin_step(step, epoch)
        self._seed = int(torch.randint(2**62, ()))

    def prepare(self, batch: Batch, stories: Sequence[Story]) -> PreparedBatch:
        counts, key = {"items": len(stories)}, tuple(story.id for story in stories)
        if self.training:
            return PreparedBatch(counts, self._with_starting(batch, self._pairs(batch, stories)))
        if key not in self._held_out:
            drawn = self.starting_policy.run(self.decoder, lambda: self._pairs(batch, stories))
            self._held_out[key] = self._with_starting(batch, drawn)
        return PreparedBatch(counts, self._held_out[key])

    def loss(self, batch: Batch, stories: Sequence[Story], prepared: PreparedBatch) -> LossOutput:
        pairs: Comparisons = prepared.material
        if pairs.starting is None:
            trained = (weight for weight in self.decoder.parameters() if weight.requires_grad)
            return LossOutput(next(trained).sum() * 0, {"loss": MeanStat(0, 0)})
        with without_dropout(self.decoder):
            gains = self._log_probs(batch, pairs) - pairs.starting
        margins = self.options.beta * (gains[::2] - gains[1::2])
        total, count = -logsigmoid(margins).sum(), len(margins)
        stats = {
            "loss": MeanStat(total.item(), count),
            # A tie, as at step 0, counts as half right.
            "accuracy": MeanStat(((margins.sign() + 1) / 2).sum().item(), count),
            "margin": MeanStat(margins.sum().item(), count),
        }
        # A stat without a size adds up over batches, and says what the accuracy rests on.
        held_out = {} if self.training else {"pairs": MeanStat(count, 0)}
        return LossOutput(total / prepared.counts["items"], stats | held_out)

    def _pairs(self, batch: Batch, stories: Sequence[Story]) -> Comparisons:
        if not self._given:
            return self._best_and_worst(batch, stories)
        pairs = [self._given[story.id] for story in stories]
        both = [replace(p.story, sentences=text) for p in pairs for text in (p.chosen, p.rejected)]
        return Comparisons([row // 2 for row in range(len(both))], self.encode(both))

    def _best_and_worst(self, batch: Batch, stories: Sequence[Story]) -> Comparisons:
        """A group whose samples all earn the same gives no pair."""
        size, names = self.options.samples, [story.id for story in stories]
        rollout = self._sampler.draw(batch, names, size, self._seed if self.training else 0)
        humans = self._examples if self.training else self._held_out_examples
        examples = [humans.of(stories[row]) for row in rollout.inputs]
        values = {reward.name: reward.values(examples, rollout.texts) for reward in self._rewards}
        starts = np.cumsum([0, *map(len, rollout.texts[:-1])])
        rewards = np.add.reduceat(weighted_sum(self._rewards, values)[0], starts).reshape(-1, size)
        places = [
            row * size + int(place)
            for row, group in enumerate(rewards)
            if group.max() > group.min()
            for place in (group.argmax(), group.argmin())
        ]
        return Comparisons([p // size for p in places], [rollout.sentences[p] for p in places])

    def _with_starting(self, batch: Batch, pairs: Comparisons) -> Comparisons:
        if not pairs.inputs:
            return pairs
        starting = self.starting_policy.run(self.decoder, lambda: self._log_probs(batch, pairs))
        return pairs._replace(starting=starting)

    def _log_probs(self, batch: Batch, pairs: Comparisons) -> Tensor:
        """Each story's log-probability. The two paragraphs of a pair may differ in length."""
        told = batch.take(pairs.inputs)
        counts = told.photo_rows.new_tensor([len(story) for story in pairs.sentences])
        width = max(map(len, pairs.sentences))
        mask = torch.arange(width, device=counts.device) < counts[:, None]
        told = replace(told, photo_rows=told.photo_rows[:, :width], mask=mask)
        tokens = self.decoder(told, pairs.sentences).log_probs
        sizes = [sum(map(len, story)) for story in pairs.sentences]
        return torch.stack([part.sum() for part in tokens.split(sizes)])
