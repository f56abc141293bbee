"""One layer's states for the tokens of texts, each computed once."""

import os
from collections.abc import Iterable, Iterator, Sequence
from tempfile import TemporaryFile
from weakref import finalize

import numpy as np
import torch
from numpy.typing import NDArray
from torch.nn.utils.rnn import pad_sequence

from storyctl.api import (
    StoryctlError,
    best_device,
    find_model,
    load_frozen,
    loading_model,
    note,
    progress,
)
from storyctl.files.hub.models import TOKENIZER_FILES
from storyctl_plugins.metrics.model_identity import identity_of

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
        self.identity = identity_of(source)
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
