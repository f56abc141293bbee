"""BERTScore (Zhang et al. 2020), with the arithmetic of the `bert-score` package."""

import os
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property
from math import log
from tempfile import TemporaryFile
from typing import Literal, NamedTuple
from weakref import finalize

import numpy as np
import torch
from numpy.typing import NDArray
from pydantic import NonNegativeInt
from torch.nn.utils.rnn import pad_sequence

from storyctl.api import (
    Corpus,
    Metric,
    Options,
    Passage,
    StoryctlError,
    best_device,
    find_model,
    load_frozen,
    loading_model,
    note,
    progress,
    tally,
    tidy,
    warn,
)
from storyctl.files.hub import TOKENIZER_FILES

_TOKENS_AT_ONCE = 1024
_HINT = "Name a BERT-like text encoder, such as FacebookAI/roberta-large."


class TokenStates:
    """A text encoder that ends at `layer`, or at its last, and remembers what it has encoded.

    The states wait in a temporary file: those of VIST's test references alone take 1.2 GB.
    `ids` holds each encoded text's tokens, and `cut` the texts that had more than `limit`.
    """

    def __init__(self, name: str, layer: int | None, *, prefix_space: bool) -> None:
        from transformers import AutoConfig, AutoModel, AutoTokenizer

        source = find_model(name)
        folder = source.fetched(TOKENIZER_FILES)
        with loading_model(name, "a text encoder", hint=_HINT):
            config = AutoConfig.from_pretrained(folder, trust_remote_code=False)
            depth = config.num_hidden_layers
            if layer is None:
                note(
                    f"BERTScore: no best layer is known for {name}, so its last, {depth}, is read."
                )
            elif layer > depth:
                raise StoryctlError(
                    f"{name} has no layer {layer}.", hint=f"Choose one from 0 to {depth}."
                )
            self.layer = config.num_hidden_layers = depth if layer is None else layer
            model = load_frozen(AutoModel, source, config=config)
            spacing = {"add_prefix_space": True} if prefix_space else {}
            self._tokenizer = AutoTokenizer.from_pretrained(
                folder, trust_remote_code=False, **spacing
            )
        self._model = (model.get_encoder() if config.is_encoder_decoder else model).to(
            best_device()
        )
        self.identity = source.signature()
        self.markers = {self._tokenizer.cls_token_id, self._tokenizer.sep_token_id}
        stated = self._tokenizer.model_max_length
        positions = getattr(config, "max_position_embeddings", stated)
        # A tokenizer may state no limit, and RoBERTa's positions start at 2.
        self.limit = stated if stated <= positions else positions - 2
        self.ids: dict[str, list[int]] = {}
        self.cut: set[str] = set()
        self._places: dict[str, slice] = {}
        self._file = TemporaryFile()  # noqa: SIM115
        finalize(self, self._file.close)

    def encode(self, texts: Iterable[str]) -> None:
        new = [text for text in dict.fromkeys(texts) if text not in self._places]
        for text in new:
            self.ids[text] = self._tokens(text, self.limit + 1)
            if len(self.ids[text]) > self.limit:
                self.ids[text] = self._tokens(text, self.limit)
                self.cut.add(text)
        with progress("Encoding texts", len(new)) as task:
            for batch in self._batches(new):
                for text, states in zip(batch, self._states(batch), strict=True):
                    start = self._file.seek(0, os.SEEK_END)
                    written = self._file.write(states[: len(self.ids[text])].tobytes())
                    self._places[text] = slice(start, start + written)
                task.advance(len(batch))

    def __getitem__(self, text: str) -> NDArray[np.float32]:
        """The unit vectors [token, width] of a text that has been encoded."""
        place = self._places[text]
        self._file.seek(place.start)
        content = self._file.read(place.stop - place.start)
        return np.frombuffer(content, np.float32).reshape(len(self.ids[text]), -1)

    def _tokens(self, text: str, most: int) -> list[int]:
        return self._tokenizer.encode(text, truncation=True, max_length=most)

    def _batches(self, texts: Sequence[str]) -> Iterator[Sequence[str]]:
        """Texts of like length together, so that little is padding."""
        texts, start = sorted(texts, key=lambda text: -len(self.ids[text])), 0
        while start < len(texts):
            size = max(1, _TOKENS_AT_ONCE // len(self.ids[texts[start]]))
            yield texts[start : start + size]
            start += size

    @torch.inference_mode()
    def _states(self, texts: Sequence[str]) -> NDArray[np.float32]:
        rows = [torch.tensor(self.ids[text]) for text in texts]
        ids = pad_sequence(rows, batch_first=True, padding_value=self._tokenizer.pad_token_id or 0)
        mask = pad_sequence(list(map(torch.ones_like, rows)), batch_first=True)
        device = self._model.device
        states = self._model(ids.to(device), attention_mask=mask.to(device))[0]
        return torch.nn.functional.normalize(states, dim=-1).cpu().numpy()


class _Published(NamedTuple):
    """The layer that agreed best with people, and its mean F1 for unrelated English sentences."""

    layer: int
    baseline: float


# From the tables of bert-score 0.3.13.
_PUBLISHED = {
    "FacebookAI/roberta-large": _Published(17, 0.83122575),
    "FacebookAI/roberta-base": _Published(10, 0.814463),
    "FacebookAI/xlm-roberta-base": _Published(9, 0.81639785),
    "distilbert/distilroberta-base": _Published(5, 0.8473319),
    "distilbert/distilbert-base-uncased": _Published(5, 0.66620487),
    "google-bert/bert-base-uncased": _Published(9, 0.35219112),
    "google-bert/bert-base-multilingual-cased": _Published(9, 0.63146895),
    "microsoft/deberta-large-mnli": _Published(18, 0.45173016),
    "microsoft/deberta-xlarge-mnli": _Published(40, 0.5150192),
}
# Papers name them without their owners, as the hub still allows.
_PUBLISHED |= {name.partition("/")[2]: found for name, found in _PUBLISHED.items()}


class BertScoreOptions(Options):
    """BERTScore's options."""

    model: str = "FacebookAI/roberta-large"
    """A BERT-like hub model or folder."""
    layer: NonNegativeInt | None = None
    """The layer to read: by default `bert-score`'s for nine common models, or else the last."""
    idf: bool = False
    """Weights tokens by their rarity in the references."""
    rescale: bool = False
    """Moves the published baseline score to 0, for those nine models."""
    text: Literal["written", "tokens"] = "written"
    """`tokens` applies the protocol's tokeniser first, which suits VIST's references."""
    prefix_space: bool = False
    """Starts each text with a space, as `bert-score` did for RoBERTa before transformers 5."""


class BertScore(Metric):
    """The BERTScore metric: the F1 of matching each token with the likest one in the other text.

    Tokens are compared by the cosine of their states in one layer of a text encoder. An item takes
    its best reference. References are encoded once for all the systems.
    """

    Options = BertScoreOptions
    options: BertScoreOptions
    higher_is_better = True

    def __init__(self, options: BertScoreOptions | None = None) -> None:
        super().__init__(options)
        self.reads = ("references",) if self.options.text == "written" else ()
        self._layer, self._baseline = self.options.layer, 0.0
        published = _PUBLISHED.get(self.options.model)
        if published and self._layer in (None, published.layer):
            self._layer = published.layer
            self._baseline = published.baseline if self.options.rescale else 0.0
        elif self.options.rescale:
            raise StoryctlError(
                f"BERTScore knows no baseline for this layer of {self.options.model}.",
                hint="Leave out metric.bertscore.rescale, or use the default model and layer.",
            )

    def check(self) -> None:
        self._states.encode([])

    def statistics(self, corpus: Corpus) -> list[float]:
        ours = [self._text(item.prediction, corpus) for item in corpus.items]
        theirs = [[self._text(p, corpus) for p in item.references] for item in corpus.items]
        references = [text for texts in theirs for text in texts]
        if "".join(ours) and _has_capitals(ours) != _has_capitals(references):
            warn(
                "BERTScore reads texts as they are written, and only one side has capitals. To put "
                "both in the protocol's tokens, add --set metric.bertscore.text=tokens."
            )
        states = self._states
        states.encode(filter(None, [*ours, *references]))
        happened = f"ran past the {states.limit} tokens that BERTScore reads, and got cut"
        tally("cut", sum(text in states.cut for text in [*ours, *references]), "text", happened)
        weight = self._weighing(references)
        best = (
            max(self._f1(text, reference, weight) for reference in texts)
            for text, texts in zip(ours, theirs, strict=True)
        )
        return [(f1 - self._baseline) / (1 - self._baseline) for f1 in best]

    def signature(self, corpus: Corpus) -> dict[str, object]:
        options = self.options
        return {
            "model": self._states.identity,
            "layer": self._states.layer,
            "idf": "yes" if options.idf else "no",
            "rescale": "yes" if options.rescale else "no",
            "text": f"{options.text}+space" if options.prefix_space else options.text,
        }

    @cached_property
    def _states(self) -> TokenStates:
        return TokenStates(self.options.model, self._layer, prefix_space=self.options.prefix_space)

    def _text(self, passage: Passage, corpus: Corpus) -> str:
        if corpus.verbatim or self.options.text == "tokens":
            return passage.text.strip()
        return tidy(passage.story.text)

    def _weighing(self, references: Sequence[str]) -> Callable[[int], float]:
        """Each token's weight. The start and end markers can be matched, but weigh nothing."""
        markers, ids = self._states.markers, self._states.ids
        if not self.options.idf:
            return lambda token: token not in markers
        uses = Counter(token for text in references if text for token in set(ids[text]))
        every = len(references) + 1
        return lambda token: 0.0 if token in markers else log(every / (uses[token] + 1))

    def _f1(self, prediction: str, reference: str, weight: Callable[[int], float]) -> float:
        if not (prediction and reference):
            return 0.0
        states = self._states
        ours, theirs = (list(map(weight, states.ids[text])) for text in (prediction, reference))
        if not (any(ours) and any(theirs)):
            return 0.0
        cosines = states[prediction] @ states[reference].T
        precision = np.average(cosines.max(axis=1), weights=ours)
        recall = np.average(cosines.max(axis=0), weights=theirs)
        return float(2 * precision * recall / (precision + recall))


def _has_capitals(texts: Sequence[str]) -> bool:
    return 2 * sum(text != text.lower() for text in texts) > len(texts)
