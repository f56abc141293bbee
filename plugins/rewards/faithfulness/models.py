"""The two pretrained models of faithfulness: one for single words, and one for entailment."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from transformers import AutoModel, AutoModelForSequenceClassification, AutoTokenizer

from storyctl.api import best_device, find_model, load_frozen, loading_model, tally
from storyctl.files.hub import TOKENIZER_FILES
from storyctl_plugins.rewards.faithfulness.word_lists import NAMING, TELLING

_WORDS_AT_ONCE, _MOST_PIECES_A_WORD = 128, 16
_PAIRS_AT_ONCE, _MOST_PIECES_A_PAIR = 16, 256
# The regression is fitted to -1 and 1. Its answers within this of zero are a matter of degree.
_UNSURE = 0.3


class WordModel:
    """A sentence encoder that reads one word at a time, and remembers each word's unit vector."""

    def __init__(self, name: str) -> None:
        source = find_model(name)
        folder = source.fetched(TOKENIZER_FILES)
        self._vectors: dict[str, NDArray[np.float32]] = {}
        with loading_model(name, "a sentence encoder", hint="Name a sentence-transformers model."):
            self._tokenizer = AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
            self._model = load_frozen(AutoModel, source).to(best_device())
            self._coefficients = self._fit_weights(TELLING.split(), NAMING.split())
        self.identity = source.signature()

    def learn(self, words: Iterable[str], *, singly: bool = False) -> None:
        """Encode the new words. `singly` is slower, but no bit then depends on the other words."""
        new = sorted(set(words) - self._vectors.keys(), key=lambda word: (len(word), word))
        size = 1 if singly else _WORDS_AT_ONCE
        for start in range(0, len(new), size):
            batch = new[start : start + size]
            self._vectors.update(zip(batch, self._encode(batch), strict=True))

    def vectors(self, words: Iterable[str]) -> NDArray[np.float32]:
        return np.stack([self._vectors[word] for word in words])

    def weight(self, word: str) -> float:
        """How surely the word names something, from 0 to 1."""
        answer = self._vectors[word] @ self._coefficients[:-1] + self._coefficients[-1]
        return float(np.interp(answer, (-_UNSURE, _UNSURE), (0, 1)))

    def _fit_weights(self, telling: list[str], naming: list[str]) -> NDArray[np.float64]:
        """Ridge regression from a vector to its list, in which the two lists count alike."""
        self.learn(telling + naming)
        sizes = [len(telling), len(naming)]
        inputs = np.column_stack([self.vectors(telling + naming), np.ones(sum(sizes))])
        weighted = inputs.T * np.repeat([1, len(telling) / len(naming)], sizes)
        ridge = weighted @ inputs + np.eye(inputs.shape[1])
        return np.linalg.solve(ridge, weighted @ np.repeat([-1.0, 1.0], sizes))

    @torch.inference_mode()
    def _encode(self, words: list[str]) -> NDArray[np.float32]:
        pieces = _pieces(self._tokenizer, _MOST_PIECES_A_WORD, words).to(self._model.device)
        states = self._model(**pieces).last_hidden_state * pieces["attention_mask"][..., None]
        return torch.nn.functional.normalize(states.sum(dim=1).float(), dim=1).cpu().numpy()


class EntailmentModel:
    """A cross-encoder for natural language inference."""

    def __init__(self, name: str) -> None:
        source = find_model(name)
        folder = source.fetched(TOKENIZER_FILES)
        hint = "Name a cross-encoder with the labels entailment and contradiction."
        with loading_model(name, "an entailment model", hint=hint):
            self._tokenizer = AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
            self._model = load_frozen(AutoModelForSequenceClassification, source).to(best_device())
            labels = {label.lower(): n for n, label in self._model.config.id2label.items()}
            if not {"entailment", "contradiction"} <= labels.keys():
                raise ValueError(f"its labels are {', '.join(labels)}")
        self._entailed, self._contradicted = labels["entailment"], labels["contradiction"]
        self.identity = source.signature()

    @torch.inference_mode()
    def doubts(self, pairs: Sequence[tuple[str, str]]) -> dict[tuple[str, str], float]:
        """For each premise and sentence: 0 if entailed, 1 if neutral and 2 if contradicted."""
        ordered = sorted(set(pairs), key=lambda pair: (len("".join(pair)), pair))
        doubts: dict[tuple[str, str], float] = {}
        cut = 0
        for start in range(0, len(ordered), _PAIRS_AT_ONCE):
            batch = ordered[start : start + _PAIRS_AT_ONCE]
            pieces = _pieces(self._tokenizer, _MOST_PIECES_A_PAIR, *zip(*batch, strict=True))
            cut += int((pieces["attention_mask"].sum(dim=1) == _MOST_PIECES_A_PAIR).sum())
            chances = self._model(**pieces.to(self._model.device)).logits.float().softmax(dim=1)
            found = 1 + chances[:, self._contradicted] - chances[:, self._entailed]
            doubts.update(zip(batch, found.tolist(), strict=True))
        limit = f"the {_MOST_PIECES_A_PAIR} tokens that faithfulness's entailment model reads"
        tally("cut", cut, "sentence", f"with the references reached {limit}, and got cut")
        return doubts


def _pieces(tokenizer: Any, most: int, *texts: Sequence[str]) -> Any:
    columns = map(list, texts)
    return tokenizer(*columns, padding=True, truncation=True, max_length=most, return_tensors="pt")
