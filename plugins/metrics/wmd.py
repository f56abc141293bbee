"""Word mover's distance (Kusner et al. 2015), as the similarity exp(-distance)."""

from collections import Counter
from collections.abc import Collection
from pathlib import Path

import numpy as np

from storyctl.api import (
    STOP_WORDS,
    Corpus,
    Metric,
    Options,
    StoryctlError,
    find_model,
    name_some,
    note,
    words_of,
)
from storyctl.errors import first_line
from storyctl.files.hub import TOKENIZER_FILES, WEIGHTS_FILE
from storyctl.scoring.signature import file_signature
from storyctl_plugins.rewards.word_vectors import WordVectors, find_word_vectors

# The cost of moving words grows with the product of two texts' counts, in memory and in time.
_MOST_WORDS = 2500


class WordMoversOptions(Options):
    """The options of the word mover's metric."""

    vectors: Path | None = None
    """A word2vec or GloVe file, gzipped or not. Ilinykh and Dobnik 2020 used word2vec."""
    model: str = "sentence-transformers/all-MiniLM-L6-v2"
    """The model whose word embeddings stand in where there is no such file."""


class WordMovers(Metric):
    """A metric of similarity to the references, by the word mover's distance.

    It is exp(-d), where d is the distance to the nearest reference, without stop words.
    """

    Options = WordMoversOptions
    options: WordMoversOptions
    higher_is_better = True
    reads = ("references",)

    def __init__(self, options: WordMoversOptions | None = None) -> None:
        super().__init__(options)
        self._vectors: WordVectors = {}
        self._sought: set[str] = set()
        self._source = ""

    def check(self) -> None:
        self._look_up({"photo"})

    def statistics(self, corpus: Corpus) -> list[float]:
        texts = [
            [_content(passage.story.text) for passage in (item.prediction, *item.references)]
            for item in corpus.items
        ]
        sizes = (max(len(set(words)) for words in item) for item in texts)
        if ids := [item.id for item, n in zip(corpus.items, sizes, strict=True) if n > _MOST_WORDS]:
            raise StoryctlError(
                f"WMD takes at most {_MOST_WORDS:,} different words a text, "
                f"and the texts of these items have more: {name_some(ids)}.",
                hint="Shorten them, or leave this metric out.",
            )
        self._look_up({word for item in texts for words in item for word in words})
        return [
            max(self._similarity(ours, theirs) for theirs in references)
            for ours, *references in texts
        ]

    def signature(self, corpus: Corpus) -> dict[str, object]:
        return {"vectors": self._source}

    def _look_up(self, words: set[str]) -> None:
        if not (new := words - self._sought) and self._source:
            return
        self._sought |= new
        if path := self.options.vectors:
            self._vectors |= find_word_vectors(path, new)
            if words and not self._vectors:
                raise StoryctlError(
                    f"{path} has none of the texts' words.", hint="Name English word vectors."
                )
            self._source = self._source or file_signature(path)
            return
        source = find_model(self.options.model)
        if not self._source:
            note(
                f"WMD: the word embeddings of {source.name} stand in for word2vec's, so the scores "
                "are on another scale. Name the paper's file with --set metric.wmd.vectors=FILE."
            )
        self._vectors |= _embeddings(source.fetched(TOKENIZER_FILES[:1]), new)
        self._source = self._source or source.signature()

    def _similarity(self, ours: list[str], theirs: list[str]) -> float:
        import ot
        from scipy.spatial.distance import cdist

        bags = [Counter(w for w in words if w in self._vectors) for words in (ours, theirs)]
        if not all(bags):
            return 0.0
        # The vectors keep their lengths: unit vectors could not give the paper's low scores.
        costs = cdist(*([self._vectors[word] for word in bag] for bag in bags))
        shares = (np.array(list(bag.values())) / bag.total() for bag in bags)
        return float(np.exp(-ot.emd2(*shares, costs, numItermax=10**7)))


def _content(text: str) -> list[str]:
    return [w for w in words_of(text) if w not in STOP_WORDS and any(map(str.isalnum, w))]


def _embeddings(folder: Path, words: Collection[str]) -> WordVectors:
    """Each word's mean over its pieces, in a BERT-like model's first layer."""
    from safetensors import safe_open
    from tokenizers import Tokenizer

    try:
        tokenizer = Tokenizer.from_file(str(folder / TOKENIZER_FILES[0]))
        with safe_open(folder / WEIGHTS_FILE, "np") as file:
            [name] = (key for key in list(file.keys()) if key.endswith("word_embeddings.weight"))
            table = file.get_tensor(name)
    except Exception as error:
        raise StoryctlError(
            f"Cannot read word embeddings in {folder}: {first_line(error)}.",
            hint="Name a BERT-like metric.wmd.model, or a file as metric.wmd.vectors.",
        ) from error
    tokenizer.no_padding()
    pieces = {word: tokenizer.encode(word, add_special_tokens=False).ids for word in words}
    return {word: table[ids].mean(axis=0) for word, ids in pieces.items() if ids}
