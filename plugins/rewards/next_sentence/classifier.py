"""A BERT-like model with a two-way head over a pair of sentences."""

import hashlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from storyctl.api import StoryctlError, tally
from storyctl.errors import first_line
from storyctl.files.hub.fetch import quiet_transformers
from storyctl.files.hub.models import WEIGHTS_FILE
from storyctl.models.fast.linear import speed_up_linears
from storyctl_plugins.rewards.next_sentence.pairs import Pair

_MOST_TOKENS_AT_ONCE = 2048
_MOST_PADDING = 96


def weights_digest(folder: Path) -> str:
    with (folder / WEIGHTS_FILE).open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:8]


class PairClassifier(nn.Module):
    """A BERT-like model that says whether the second of two sentences follows the first.

    `has_head` is false where the checkpoint had none, so that its head is still random.
    """

    def __init__(self, folder: Path, *, max_pieces: int) -> None:
        super().__init__()
        try:
            with quiet_transformers():
                self._tokenizer, self.model, self.has_head = _load(folder)
        except Exception as error:
            raise StoryctlError(
                f"Cannot use {folder} for coherence: {first_line(error)}",
                hint="Name a BERT-like text encoder, such as google-bert/bert-base-uncased.",
            ) from error
        speed_up_linears(self.model)
        positions = getattr(self.model.config, "max_position_embeddings", max_pieces + 2)
        self._max_pieces = min(max_pieces, positions - 2)

    def forward(self, pairs: Sequence[Pair]) -> Tensor:
        """Logits [N, 2], for `follows` first. Pairs of like length run together."""
        encoded = self._tokenizer(
            [pair.first for pair in pairs],
            [pair.second for pair in pairs],
            truncation=True,
            max_length=self._max_pieces,
        )
        lengths = list(map(len, encoded["input_ids"]))
        order = sorted(range(len(pairs)), key=lambda row: -lengths[row])
        logits = []
        for rows in _runs_of_like_length(order, lengths):
            inputs = {
                name: self._padded([values[row] for row in rows], name)
                for name, values in encoded.items()
            }
            logits.append(self.model(**inputs).logits.float())
        return torch.cat(logits)[torch.tensor(order).argsort()]

    def tally_cut(self, pairs: Sequence[Pair]) -> None:
        """Report how many of these pairs `forward` cannot read whole."""
        most = self._max_pieces
        texts = [pair.first for pair in pairs], [pair.second for pair in pairs]
        pieces = self._tokenizer(*texts, truncation=True, max_length=most + 1)["input_ids"]
        happened = f"of sentences ran past the {most} tokens that coherence reads, and got cut"
        tally("cut", sum(len(ids) > most for ids in pieces), "pair", happened)

    def save(self, folder: Path) -> None:
        with quiet_transformers():
            self.model.save_pretrained(folder)
            self._tokenizer.save_pretrained(folder)
        # safetensors makes a private file, which would keep colleagues out.
        (folder / WEIGHTS_FILE).chmod((folder / "config.json").stat().st_mode)

    def _padded(self, rows: list[list[int]], name: str) -> Tensor:
        filler = (self._tokenizer.pad_token_id or 0) if name == "input_ids" else 0
        filled = [row + [filler] * (len(rows[0]) - len(row)) for row in rows]
        return torch.tensor(filled, device=self.model.device)


def _load(folder: Path) -> tuple[Any, Any, bool]:
    import transformers

    config = transformers.AutoConfig.from_pretrained(folder, trust_remote_code=False)
    is_classifier = any("SequenceClassification" in name for name in config.architectures or ())
    kind: Any = transformers.AutoModelForSequenceClassification
    if (
        type(config) in transformers.MODEL_FOR_NEXT_SENTENCE_PREDICTION_MAPPING
        and not is_classifier
    ):
        kind = transformers.AutoModelForNextSentencePrediction
    config.num_labels = 2
    # A new head starts the same every time, whatever the run's seed, since runs share its cache.
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        model, report = kind.from_pretrained(
            folder,
            config=config,
            dtype=torch.float32,
            use_safetensors=True,
            # Otherwise a GPU gets kernels from the hub, which may be out of reach.
            use_kernels=False,
            ignore_mismatched_sizes=True,
            output_loading_info=True,
        )
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
    return tokenizer, model, not (report["missing_keys"] or report["mismatched_keys"])


def _runs_of_like_length(order: list[int], lengths: list[int]) -> Iterator[list[int]]:
    rows: list[int] = []
    padding = 0
    for row in order:
        width = lengths[rows[0] if rows else row]
        padding += width - lengths[row]
        if rows and (padding > _MOST_PADDING or width * (len(rows) + 1) > _MOST_TOKENS_AT_ONCE):
            yield rows
            rows, padding = [], 0
        rows.append(row)
    yield rows
