"""Language features: a text encoder's mean hidden state over a phrase."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np
import torch
from numpy.typing import NDArray

from storyctl.api import TOKENIZER_FILES, ModelSource, best_device, load_frozen, loading_model
from storyctl_plugins.encoders.weights import weights_digest

_MOST_PIECES = 64
_REMEMBERED = 20_000


class TextEncoder:
    """A pretrained text model that turns each phrase into its mean hidden state."""

    def __init__(self, source: ModelSource) -> None:
        from transformers import AutoModel, AutoTokenizer

        folder = source.fetched(TOKENIZER_FILES)
        with loading_model(
            source.name, "a text encoder", hint="Name a BERT-like encoder.text_encoder."
        ):
            self._tokenizer = AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
            self._model = load_frozen(AutoModel, source)
            weights = self._model.state_dict()
            self.digest = weights_digest({k: v for k, v in weights.items() if "pooler." not in k})
            self._model.to(best_device())
            self.width = len(self._encode("a photo"))
        # Phrases recur, and encoding each by itself keeps its bits independent of any batch.
        self._vector = lru_cache(_REMEMBERED)(self._encode)

    def __call__(self, phrases: Sequence[str]) -> NDArray[np.float32]:
        return np.array([self._vector(phrase) for phrase in phrases]).reshape(-1, self.width)

    @torch.inference_mode()
    def _encode(self, phrase: str) -> NDArray[np.float32]:
        pieces = self._tokenizer(
            phrase, truncation=True, max_length=_MOST_PIECES, return_tensors="pt"
        )
        states = self._model(**pieces.to(self._model.device)).last_hidden_state
        return states[0].mean(dim=0).cpu().numpy()
