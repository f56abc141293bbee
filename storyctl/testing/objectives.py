"""The contract check of objectives."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from storyctl.models.batch import Batch, Sentences
from storyctl.models.decoder import PLAIN, Decoder, DecoderContext, Policy
from storyctl.models.vocabulary import VocabularyOptions
from storyctl.options import parse_options
from storyctl.rewards.mix import WeightedReward
from storyctl.rewards.reward import Example, Reward
from storyctl.testing.toys import SHAPE, TEXTS, random_batch, require_close, toy_stories
from storyctl.training.objective import Objective, ObjectiveContext
from storyctl.training.settings import STAGE_OPTIONS


def check_objective(kind: type[Objective], **options: Any) -> None:
    """Build `kind` with `options` on a tiny decoder, and test the objective contract."""
    if not issubclass(kind.Options, base := STAGE_OPTIONS[kind.stage]):
        raise AssertionError(f"its Options must be built on {base.__name__}")
    settings = parse_options(kind.Options, {**kind.defaults, **options}, section=kind.stage)
    tokenizer = _Bigrams.fit_tokenizer(VocabularyOptions(), [s for text in TEXTS for s in text])
    decoder = _Bigrams(None, DecoderContext(tokenizer=tokenizer, streams={"visual": SHAPE}))
    stories, batch = toy_stories(), random_batch({"visual": SHAPE})
    length = WeightedReward(name="length", weight=1, reward=_Length())
    rewards = [length] if kind.stage == "rl" else []
    kind.check(settings, decoder)
    objective = kind(settings, ObjectiveContext(decoder=decoder, stories=stories, rewards=rewards))
    objective.train().begin_step(0, 0.0)

    def gradient(*parts: list[int]) -> Tensor:
        pieces = [(batch.take(rows), [stories[row] for row in rows]) for rows in parts]
        with torch.no_grad():
            prepared = [objective.prepare(*piece) for piece in pieces]
        counts = sum((Counter(part.counts) for part in prepared), Counter())
        pairs = zip(pieces, prepared, strict=True)
        loss = torch.stack([objective(*p, own._replace(counts=counts)).loss for p, own in pairs])
        if loss.shape != (len(parts),) or not loss.isfinite().all() or not loss.requires_grad:
            raise AssertionError("the loss must be one finite number, with a gradient")
        return torch.autograd.grad(loss.sum(), decoder.table.weight, materialize_grads=True)[0]

    if not (whole := gradient([0, 1, 2])).any():
        raise AssertionError("the loss gives the decoder no gradient")
    require_close(
        gradient([0, 2], [1]),
        whole,
        "a batch in parts gives another gradient: divide by the prepared counts",
    )
    with torch.no_grad():
        if "loss" not in objective.eval()(batch, stories).stats:
            raise AssertionError("validation must report a stat named loss")


class _Length(Reward):
    def values(self, examples: Sequence[Example], stories: Sequence[Sequence[str]]) -> list[int]:
        return [len(sentence.split()) for story in stories for sentence in story]


class _Bigrams(Decoder[None]):
    """The smallest decoder: each token's logits depend on the one before alone."""

    def __init__(self, options: Any, context: DecoderContext) -> None:
        super().__init__(options, context)
        size, random = context.tokenizer.size, torch.Generator().manual_seed(0)
        self.table = nn.Embedding(size, size, _weight=torch.randn(size, size, generator=random))

    def log_probs(self, batch: Batch, sentences: Sentences, policy: Policy = PLAIN) -> Tensor:
        rows = [
            (before, token, step)
            for story in sentences
            for sentence in story
            for step, (before, token) in enumerate(
                zip([self.tokenizer.start, *sentence], sentence, strict=False)
            )
        ]
        inputs, targets, steps = torch.tensor(rows).unbind(dim=1)
        return policy.log_probs(self.table(inputs), targets, steps)

    def start(self, batch: Batch) -> None:
        return None

    def next_sentence(self, state: None) -> None:
        return None

    def step(self, state: None, tokens: Tensor) -> tuple[Tensor, None]:
        return self.table(tokens), None

    def select(self, state: None, rows: Tensor) -> None:
        return None

    def join(self, states: Sequence[None]) -> None:
        return None
