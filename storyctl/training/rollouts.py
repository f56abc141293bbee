"""Stories that the decoder writes for itself to learn from."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.func import functional_call

from storyctl.models.batch import Batch, Sentences
from storyctl.models.decoder import Decoder, Policy, TeacherForced
from storyctl.models.device import upload
from storyctl.records import Floats
from storyctl.rewards import WeightedReward
from storyctl.search.beam import Constraints, generate
from storyctl.search.settings import SearchOptions
from storyctl.training.objective import MeanStat
from storyctl.training.settings import RlOptions

Result = TypeVar("Result")


@dataclass(frozen=True, kw_only=True)
class Rollout:
    """A batch of stories that the decoder wrote.

    `inputs` is the row of the first batch that each answers. `sentences` close with the end token,
    and `texts` do not.
    """

    batch: Batch
    inputs: list[int]
    sentences: Sentences
    texts: list[tuple[str, ...]]

    @property
    def lengths(self) -> NDArray[np.int64]:
        """Each sentence's tokens, its end included."""
        return np.array([len(sentence) for story in self.sentences for sentence in story])

    @property
    def group_ids(self) -> NDArray[np.int64]:
        """For each sentence, a number shared by those at one input and position, counted from 0."""
        counts = dict(zip(self.inputs, map(len, self.sentences), strict=True))
        starts = np.cumsum([0, *counts.values()])
        return np.concatenate([starts[row] + np.arange(counts[row]) for row in self.inputs])


class Sampler:
    """A decoder's sampling policy. It draws rollouts and rescores them, without dropout."""

    def __init__(self, decoder: Decoder[Any], options: RlOptions) -> None:
        self._decoder, self._options = decoder, options
        tokenizer = decoder.tokenizer
        self._policy = Policy(
            temperature=options.temperature,
            banned=tuple(sorted(tokenizer.banned - {tokenizer.end})),
            end=tokenizer.end,
            min_length=options.min_length,
        )

    def draw(self, batch: Batch, names: Sequence[str], count: int, seed: int) -> Rollout:
        inputs = [row for row in range(len(batch)) for _ in range(count)]
        labels = [f"{name}/{number}" for name in names for number in range(count)]
        search = self._search(method="sample", temperature=self._options.temperature, seed=seed)
        return self._write(batch, inputs, search, labels)

    def greedy(self, batch: Batch) -> Rollout:
        search = self._search(method="greedy", block_ngrams=self._options.block_ngrams)
        return self._write(batch, list(range(len(batch))), search, None)

    def rollout_of(
        self, batch: Batch, inputs: list[int], stories: Sequence[Sequence[Sequence[int]]]
    ) -> Rollout:
        """`stories` hold no end tokens."""
        tokenizer = self._decoder.tokenizer
        return Rollout(
            batch=batch.take(inputs),
            inputs=inputs,
            sentences=[[(*sentence, tokenizer.end) for sentence in story] for story in stories],
            texts=[tuple(map(tokenizer.decode, story)) for story in stories],
        )

    def rescore(self, rollout: Rollout, weights: dict[str, Tensor] | None = None) -> TeacherForced:
        """With `weights`, as the decoder would if these were its own."""
        arguments = rollout.batch, rollout.sentences, self._policy
        with without_dropout(self._decoder):
            if weights:
                return functional_call(self._decoder, weights, arguments)
            return self._decoder(*arguments)

    def loss_mask(self, rollout: Rollout) -> Tensor:
        """1 for each token, but 0 for an end that a length limit forced, which was not chosen."""
        lengths = rollout.lengths
        chosen = np.ones(lengths.sum(), dtype=bool)
        must_end = Constraints(self._decoder.tokenizer, self._search()).must_end
        forced = [must_end(tuple(s[:-1])) for story in rollout.sentences for s in story]
        chosen[lengths.cumsum() - 1] = np.logical_not(forced)
        return upload(chosen, rollout.batch.mask.device, torch.float32)

    def _search(self, **choices: Any) -> SearchOptions:
        least, most = self._options.min_length, self._options.max_length
        soft = most if self._options.soft_length is None else self._options.soft_length
        return SearchOptions(min_length=least, soft_length=soft, max_length=most, **choices)

    def _write(
        self, batch: Batch, inputs: list[int], search: SearchOptions, names: Sequence[str] | None
    ) -> Rollout:
        with without_dropout(self._decoder):
            found = generate(self._decoder, batch.take(inputs), search, names)
        return self.rollout_of(batch, inputs, [story.sentences for story in found])


class StartingPolicy(nn.Module):
    """A decoder's weights as the stage found them, which is the reference policy of GRPO and DPO.

    Only what training changes is copied, so a frozen model under adapters is held once. The copies
    are frozen parameters, which checkpoints hold and processes never exchange.
    """

    def __init__(self, decoder: Decoder[Any]) -> None:
        super().__init__()
        saved = decoder.state_dict().keys()
        tensors = (*decoder.named_parameters(), *decoder.named_buffers())
        changing = {name: tensor for name, tensor in tensors if name in saved}
        for number, tensor in enumerate(changing.values()):
            self.register_parameter(str(number), nn.Parameter(tensor.detach().clone(), False))
        self._names = [f"decoder.{name}" for name in changing]

    def run(self, decoder: Decoder[Any], work: Callable[[], Result]) -> Result:
        """Call `work`, without gradients or dropout, while `decoder` has these weights."""
        weights: dict[str, Tensor] = dict(zip(self._names, self.parameters(), strict=True))
        with torch.no_grad(), without_dropout(decoder):
            return functional_call(_Working(decoder), weights, (work,))


class _Working(nn.Module):
    """Lets `functional_call`, which only calls `forward`, cover any use of a decoder."""

    def __init__(self, decoder: Decoder[Any]) -> None:
        super().__init__()
        self.decoder = decoder

    def forward(self, work: Callable[[], Result]) -> Result:
        return work()


def weighted_sum(
    rewards: Sequence[WeightedReward], values: dict[str, Floats]
) -> tuple[Floats, dict[str, MeanStat]]:
    """Each sentence's reward, and stats of it and of each part of the mix."""
    total = np.sum([reward.weight * values[reward.name] for reward in rewards], axis=0)
    # A metric that selects the weights may share a reward's name.
    named = {"reward": total} | {f"reward:{name}": found for name, found in values.items()}
    return total, {name: MeanStat(float(found.sum()), len(found)) for name, found in named.items()}


@contextmanager
def without_dropout(module: nn.Module) -> Iterator[None]:
    """Keep the module in evaluation mode while the block runs."""
    was_training = module.training
    module.eval()
    try:
        yield
    finally:
        module.train(was_training)
