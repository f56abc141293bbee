"""The nouns of human sentences, tagged once and kept in the cache."""

import hashlib
import json
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import ClassVar

from storyctl.api import Story, progress, words_of
from storyctl.files.cache import Cache
from storyctl.files.manifest import Manifest
from storyctl_plugins.rewards.bleu import Words
from storyctl_plugins.rewards.taggers import Lemmas, Tagger

# A file for each so many sentences, so that an interrupted job keeps what it has tagged.
_SENTENCES_A_FILE = 2000


class _Tags(Manifest):
    FORMAT: ClassVar[str] = "storyctl-nouns"
    VERSION: ClassVar[int] = 1

    lemmas: list[Lemmas]


class Nouns:
    """Finds the nouns of human sentences, and the lemmas of words.

    The table of lemmas comes from `stories` alone: each word's commonest reading there.
    """

    def __init__(self, tagger: Tagger, stories: Sequence[Story], others: Sequence[Story]) -> None:
        self._tagger, self._cache = tagger, Cache("nouns")
        self._nouns: dict[str, tuple[str, ...]] = {}
        readings: dict[str, Counter[str | None]] = defaultdict(Counter)
        for words, lemmas in self._learn(stories):
            for word, lemma in zip(words, lemmas, strict=True):
                readings[word][lemma] += 1
        self._learn(others)
        commonest = {word: counts.most_common(1)[0][0] for word, counts in readings.items()}
        self._lemmas = {word: lemma for word, lemma in commonest.items() if lemma}

    def of(self, sentence: str) -> tuple[str, ...]:
        """The lemmas of a human sentence's common nouns."""
        if sentence not in self._nouns:
            self._learn([Story(id="", sentences=(sentence,))])
        return self._nouns[sentence]

    def lemmatised(self, words: Words) -> Words:
        return tuple(map(self._lemmas.get, words, words))

    def _learn(self, stories: Sequence[Story]) -> list[tuple[Words, Lemmas]]:
        sentences = sorted({sentence for story in stories for sentence in story.sentences})
        tagged: list[tuple[Words, Lemmas]] = []
        with progress("Finding nouns", len(sentences)) as task:
            for start in range(0, len(sentences), _SENTENCES_A_FILE):
                texts = list(map(words_of, sentences[start : start + _SENTENCES_A_FILE]))
                tagged += zip(texts, self._cached_tags(texts), strict=True)
                task.advance(len(texts))
        for sentence, (_, lemmas) in zip(sentences, tagged, strict=True):
            self._nouns[sentence] = tuple(filter(None, lemmas))
        return tagged

    def _cached_tags(self, texts: list[Words]) -> list[Lemmas]:
        key = hashlib.sha256(json.dumps([self._tagger.identity, texts]).encode()).hexdigest()[:24]
        kept = self._cache.get_document(f"{key}.json", _Tags)
        if kept and list(map(len, kept.lemmas)) == list(map(len, texts)):
            return kept.lemmas
        lemmas = self._tags(texts)
        self._cache.put_document(f"{key}.json", _Tags(lemmas=lemmas))
        return lemmas

    def _tags(self, texts: list[Words]) -> list[Lemmas]:
        spoken = [words for words in texts if words]
        tagged = iter(self._tagger.tag(spoken) if spoken else ())
        return [
            # VIST's placeholders, such as [female], stand for proper nouns.
            [None if w[0] == "[" else lemma for w, lemma in zip(words, next(tagged), strict=True)]
            if words
            else []
            for words in texts
        ]
