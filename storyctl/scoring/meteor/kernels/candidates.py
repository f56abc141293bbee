"""Lists every possible match between two texts, in the Java program's order, which breaks ties."""

from storyctl.scoring.meteor.kernels.jit import Pointer, Record, kernel
from storyctl.scoring.meteor.layout import (
    EXACT,
    HYPOTHESIS,
    MAX_CANDIDATES,
    PARAPHRASE,
    REFERENCE,
    STEM,
    SYNONYM,
)


@kernel
def list_candidates(work: Record, synsets: Pointer, paraphrases: Pointer) -> bool:
    """Fill `work.candidates`, and say whether they all fitted."""
    found, hypothesis, reference = work.candidates, work.hypothesis, work.reference
    found.size = 0
    for position in range(max(hypothesis.length, reference.length)):
        found.first[position] = 0
        found.coverage[HYPOTHESIS, position] = found.coverage[REFERENCE, position] = 0
    _match_spellings(found, hypothesis, reference)
    if not _are_identical(hypothesis, reference):
        _match_stems(found, hypothesis, reference)
        _match_synonyms(work, synsets)
        _match_paraphrases(found, reference, hypothesis, paraphrases, REFERENCE)
        _match_paraphrases(found, hypothesis, reference, paraphrases, HYPOTHESIS)
    return found.size <= MAX_CANDIDATES


@kernel
def _are_identical(hypothesis: Record, reference: Record) -> bool:
    if hypothesis.length != reference.length:
        return False
    for position in range(hypothesis.length):
        if hypothesis.words[position].spelling != reference.words[position].spelling:
            return False
    return True


@kernel
def _match_spellings(found: Record, hypothesis: Record, reference: Record) -> None:
    for position in range(reference.length):
        spelling = reference.words[position].spelling
        for other in range(hypothesis.length):
            if hypothesis.words[other].spelling == spelling:
                _add(found, EXACT, position, 1, other, 1)


@kernel
def _match_stems(found: Record, hypothesis: Record, reference: Record) -> None:
    for position in range(reference.length):
        stem, spelling = reference.words[position].stem, reference.words[position].spelling
        for other in range(hypothesis.length):
            word = hypothesis.words[other]
            if word.stem == stem and word.spelling != spelling:
                _add(found, STEM, position, 1, other, 1)


@kernel
def _match_synonyms(work: Record, synsets: Pointer) -> None:
    hypothesis, index = work.hypothesis, work.hypothesis_synsets
    for position in range(work.reference.length):
        # The pair is refused by now, and this loop could run on for many seconds.
        if work.candidates.size > MAX_CANDIDATES:
            return
        word = work.reference.words[position]
        any_shared = False
        for form in range(2):
            for row in range(word.synsets[form, 0], word.synsets[form, 1]):
                link = index.heads[synsets[row] & index.mask]
                while link:
                    entry = index.entries[link]
                    link = entry.next
                    if (
                        entry.key == synsets[row]
                        and hypothesis.words[entry.start].spelling != word.spelling
                    ):
                        work.shares_synset[entry.start] = any_shared = True
        for other in range(hypothesis.length if any_shared else 0):
            if work.shares_synset[other]:
                work.shares_synset[other] = False
                _add(work.candidates, SYNONYM, position, 1, other, 1)


@kernel
def _match_paraphrases(
    found: Record, source: Record, target: Record, paraphrases: Pointer, source_side: int
) -> None:
    """Match each listed phrase of `source` with those of its paraphrases that are in `target`."""
    spans, mask = target.spans, target.spans.mask
    for number in range(source.phrase_count):
        phrase = source.phrases[number]
        for row in range(phrase.first, phrase.stop):
            link = spans.heads[paraphrases[row] & mask]
            while link:
                span = spans.entries[link]
                link = span.next
                if span.key != paraphrases[row]:
                    continue
                if source_side == REFERENCE:
                    _add(found, PARAPHRASE, phrase.start, phrase.length, span.start, span.length)
                else:
                    _add(found, PARAPHRASE, span.start, span.length, phrase.start, phrase.length)


@kernel
def _add(
    found: Record,
    kind: int,
    reference_start: int,
    reference_length: int,
    hypothesis_start: int,
    hypothesis_length: int,
) -> None:
    found.size += 1
    if found.size > MAX_CANDIDATES:
        return
    match = found.entries[found.size]
    match.kind, match.next = kind, 0
    match.reference_start, match.reference_length = reference_start, reference_length
    match.hypothesis_start, match.hypothesis_length = hypothesis_start, hypothesis_length
    if found.first[reference_start]:
        found.entries[found.last[reference_start]].next = found.size
    else:
        found.first[reference_start] = found.size
    found.last[reference_start] = found.size
    for offset in range(reference_length):
        found.coverage[REFERENCE, reference_start + offset] += 1
    for offset in range(hypothesis_length):
        found.coverage[HYPOTHESIS, hypothesis_start + offset] += 1
