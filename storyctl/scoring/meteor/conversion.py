"""Turns the text tables that come with the Java program into arrays."""

import gzip
import zipfile
import zlib
from collections.abc import Iterable
from itertools import chain
from pathlib import Path

import numpy as np

from storyctl.errors import StoryctlError, first_line
from storyctl.reporting import progress
from storyctl.scoring.meteor.hashes import hash_lines, hash_words
from storyctl.scoring.meteor.layout import BUCKET_BITS, MAX_SYNSETS
from storyctl.scoring.meteor.tables import REINSTALL, Integers

_BLOCK_BYTES = 2**22
_MEGABYTE = 2**20


def convert(jar: Path, paraphrases: Path) -> list[Integers]:
    """The arrays behind the fields of `Tables`, in their order."""
    try:
        with zipfile.ZipFile(jar) as archive:
            parts = [*_word_lists(archive), *_synonyms(archive)]
        return parts + _paraphrases(paraphrases)
    except (OSError, EOFError, KeyError, ValueError, zipfile.BadZipFile, zlib.error) as error:
        raise StoryctlError(
            f"Cannot read METEOR's tables in {jar.parent}: {first_line(error)}.", hint=REINSTALL
        ) from error


def _word_lists(archive: zipfile.ZipFile) -> list[Integers]:
    lines = _lines(archive, "nonbreaking/english.prefixes")
    prefixes = [line.split() for line in lines if line.strip() and not line.startswith("#")]
    return [
        _code_points(_lines(archive, "function/english.words")),
        _code_points(word for word, *marks in prefixes if "#NUMERIC_ONLY#" not in marks),
        _code_points(word for word, *marks in prefixes if "#NUMERIC_ONLY#" in marks),
    ]


def _synonyms(archive: zipfile.ZipFile) -> list[Integers]:
    lemmas = _line_pairs(archive, "synonym/english.synsets")
    own = {lemma: [*map(int, synsets)] for lemma, synsets in lemmas}
    inherited: dict[str, list[int]] = {}
    for base, forms in _line_pairs(archive, "synonym/english.exceptions"):
        for form in forms:
            # A synset of its own marks the form as listed even if its bases have none.
            inherited.setdefault(form, [-1 - len(inherited)]).extend(own.get(base, []))
    parts: list[Integers] = []
    values: list[int] = []
    for synsets_by_word in (own, inherited):
        hashes = hash_words(list(synsets_by_word))
        order = np.argsort(hashes)
        unsorted = list(synsets_by_word.values())
        lists = [unsorted[row] for row in order.tolist()]
        if max(map(len, lists)) > MAX_SYNSETS:
            raise ValueError(f"a word has over {MAX_SYNSETS} synsets")
        parts += [hashes[order], np.cumsum([len(values), *map(len, lists)])]
        values.extend(chain.from_iterable(lists))
    return [*parts, np.array(values, np.int64)]


def _paraphrases(path: Path) -> list[Integers]:
    # Each entry is three lines: a probability, which is not used, a phrase and its paraphrase.
    _, phrases, paraphrases = _hash_gzipped_lines(path).reshape(-1, 3).T
    # Stable, because the table's order decides ties between alignments.
    order = np.argsort(phrases, kind="stable")
    phrases = phrases[order]
    starts = np.flatnonzero(np.r_[True, phrases[1:] != phrases[:-1], True])
    keys = phrases[starts[:-1]]
    half = 2 ** (BUCKET_BITS - 1)
    buckets = np.searchsorted(keys >> (64 - BUCKET_BITS), np.arange(-half, half + 1))
    return [keys, starts, buckets, paraphrases[order]]


def _hash_gzipped_lines(path: Path) -> Integers:
    blocks = []
    megabytes = path.stat().st_size // _MEGABYTE
    with (
        path.open("rb") as packed,
        gzip.open(packed) as file,
        progress("Indexing METEOR's paraphrases (first run only)", megabytes) as task,
    ):
        shown = 0
        while block := file.read(_BLOCK_BYTES):
            blocks.append(hash_lines(block + file.readline()))
            task.advance(packed.tell() // _MEGABYTE - shown)
            shown = packed.tell() // _MEGABYTE
    return np.concatenate(blocks)


def _lines(archive: zipfile.ZipFile, name: str) -> list[str]:
    return archive.read(name).decode().splitlines()


def _line_pairs(archive: zipfile.ZipFile, name: str) -> Iterable[tuple[str, list[str]]]:
    lines = _lines(archive, name)
    return zip(lines[::2], map(str.split, lines[1::2]), strict=True)


def _code_points(words: Iterable[str]) -> Integers:
    return np.array([*map(ord, " ".join(words))], np.int64)
