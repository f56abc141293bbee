"""AREL's reward (Wang et al. 2018): convolutions over a sentence, beside its photo."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal

import torch
from pydantic import Field
from torch import Tensor, nn

from storyctl.api import (
    Batch,
    Decoder,
    LearnedReward,
    RewardContext,
    RewardOptions,
    StoryctlError,
    StreamShape,
    note,
)
from storyctl.options import LISTED
from storyctl_plugins.rewards.word_vectors import check_word_vectors, read_word_vectors

_PHOTO_WIDTH = 300


class ArelOptions(RewardOptions):
    """The options of AREL's reward."""

    vectors: Path | None = None
    """A GloVe text file to use in place of the decoder's word vectors."""
    widths: Annotated[tuple[Annotated[int, Field(ge=1, le=30)], ...], LISTED] = Field(
        (2, 3, 4, 5), min_length=1
    )
    """The widths of the convolutions' kernels. The paper has 2, 3 and 4."""
    filters: int = Field(512, ge=1, le=16384)
    """The number of filters of each width. The paper has 128."""
    dropout: float = Field(0.5, ge=0, lt=1)
    """The dropout rate before the score."""
    squash: Literal["softsign", "tanh"] = "softsign"
    """The function that brings the score to between -1 and 1."""


class Arel(LearnedReward):
    """A learned reward that is trained to tell human sentences from the decoder's.

    It is a convolutional network, which minimises the sampled sentences' mean score minus the human
    sentences'. `arel-prefers-human` in the log is how often it ranks the human one higher. It works
    with any decoder, but cannot score a file, since it is learnt with that decoder.

    Unlike the released code, storyctl trains the convolutions. It also hides unknown words from the
    reward, since only people write them.
    """

    Options = ArelOptions
    options: ArelOptions
    defaults: ClassVar[Mapping[str, Mapping[str, Any]]] = {
        "rl": {
            "rate": 2e-4,
            "betas": (0.8, 0.999),
            "amsgrad": False,
            "batch_size": 64,
            "clip": 10,
            "select": "meteor",
            "decay": 0.5,
            "decay_after": 10,
            "patience": 30,
            "baseline": "critic",
            "mle_weight": 0.5,
            "rl_weight": 0.5,
            "normalise": "tokens",
            "min_length": 6,
        }
    }
    vectors: Tensor

    def check(self, context: RewardContext) -> None:
        if self.options.vectors:
            check_word_vectors(self.options.vectors)

    def build(self, decoder: Decoder[Any], streams: Mapping[str, StreamShape]) -> None:
        options = self.options
        self._tokenizer, self._stream = decoder.tokenizer, decoder.streams[0]
        self.register_buffer("vectors", self._word_vectors(decoder))
        width = self.vectors.shape[1]
        self.convolutions = nn.ModuleList(
            nn.Linear(span * width, options.filters) for span in options.widths
        )
        self.photo = nn.Linear(streams[self._stream].width, _PHOTO_WIDTH)
        self.dropout = nn.Dropout(options.dropout)
        self.output = nn.Linear(len(options.widths) * options.filters + _PHOTO_WIDTH, 1)

    def forward(self, batch: Batch, stories: Sequence[Sequence[str]]) -> Tensor:
        words, owners = self._windows([sentence for story in stories for sentence in story])
        photos = self.photo(batch.streams[self._stream].mean())[batch.photo_rows[batch.mask]]
        pooled = []
        for span, convolution in zip(self.options.widths, self.convolutions, strict=True):
            found = convolution(words[:, :span].flatten(1)).relu()
            highest = found.new_zeros(len(photos), found.shape[1])
            pooled.append(
                highest.scatter_reduce(0, owners[:, None].expand_as(found), found, "amax")
            )
        joined = self.dropout(torch.cat([*pooled, photos], dim=1))
        # In half precision, sentences about one photo would often tie.
        with torch.autocast(joined.device.type, enabled=False):
            score = self.output(joined.float())[:, 0]
        return score.tanh() if self.options.squash == "tanh" else nn.functional.softsign(score)

    def signature(self) -> dict[str, object]:
        vectors = self.options.vectors
        return dict(super().signature()) | {"vectors": vectors.name if vectors else "the decoder's"}

    def _windows(self, sentences: Sequence[str]) -> tuple[Tensor, Tensor]:
        """The words [N, widest, D] from each place on, padded with ends, and their sentence."""
        widest, windows, owners = max(self.options.widths), [], []
        for number, sentence in enumerate(sentences):
            # People's unknown words would give them away, since the decoder never writes one.
            tokens = [
                t for t in self._tokenizer.encode(sentence) if t not in self._tokenizer.banned
            ]
            padded = tokens + [self._tokenizer.end] * widest
            windows += [padded[start : start + widest] for start in range(max(1, len(tokens)))]
            owners += [number] * max(1, len(tokens))
        device = self.vectors.device
        return self.vectors[torch.tensor(windows, device=device)], torch.tensor(
            owners, device=device
        )

    def _word_vectors(self, decoder: Decoder[Any]) -> Tensor:
        size = decoder.tokenizer.size
        if self.options.vectors:
            words = [decoder.tokenizer.decode([token]).strip() for token in range(size)]
            return torch.from_numpy(read_word_vectors(self.options.vectors, words))
        for module in decoder.modules():
            if isinstance(module, nn.Embedding) and module.num_embeddings >= size:
                note("The arel reward has no vector file, so it copies the decoder's embeddings.")
                return module.weight.detach().clone()
        raise StoryctlError(
            "The arel reward needs word vectors, and this decoder has no embeddings to lend.",
            hint="Name a file with --set reward.arel.vectors=FILE.",
        )
