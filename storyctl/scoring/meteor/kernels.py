"""METEOR's alignment, as loops that numba compiles when this module is imported.

Users run them from `kernels.bc`, which `build.py` writes, so they allocate and raise nothing.
"""

from typing import Any

import numba
from numba import carray, types, uintp
from numba.extending import register_jitable

from storyctl.scoring.meteor.layout import (
    BEAM_WIDTH,
    BUCKET_BITS,
    COUNTS,
    EXACT,
    HYPOTHESIS,
    MAX_CANDIDATES,
    MAX_PHRASE_WORDS,
    PARAPHRASE,
    REFERENCE,
    STEM,
    SYNONYM,
    WORD,
    WORKSPACE,
)

Record = Any
"""A structure from `layout`, passed by reference."""

Pointer = Any
"""The address of an array's first element, which can be indexed."""

# Unlike `njit`, this compiles no wrappers for Python and no copy for each constant argument.
kernel = register_jitable(error_model="numpy")


# 1. The 64-bit hashes of words and phrases. A phrase of one word has that word's hash.

# FNV-1a for bytes, and the first multiplier of MurmurHash3's finaliser, as signed integers.
_FNV_BASIS = 0xCBF29CE484222325 - 2**64
_FNV_PRIME = 0x100000001B3
_MULTIPLIER = 0xFF51AFD7ED558CCD - 2**64
_SPACE, _LINE_FEED = b" \n"


@kernel
def _scramble(value: int) -> int:
    value = (value ^ ((value >> 32) & 0xFFFFFFFF)) * _MULTIPLIER
    return value ^ ((value >> 32) & 0xFFFFFFFF)


@kernel
def extend_phrase(phrase: int, word: int) -> int:
    """The hash of a phrase with one more word. The empty phrase is 0."""
    return _scramble(phrase) ^ word


@kernel
def hash_each_line(text: Pointer, size: int, hashes: Pointer) -> int:
    lines, phrase, word = 0, 0, _FNV_BASIS
    for position in range(size):
        byte = text[position]
        if byte != _SPACE and byte != _LINE_FEED:
            word = (word ^ byte) * _FNV_PRIME
            continue
        phrase, word = extend_phrase(phrase, _scramble(word)), _FNV_BASIS
        if byte == _LINE_FEED:
            hashes[lines] = phrase
            lines, phrase = lines + 1, 0
    return lines


# 2. A text is indexed by its phrases and synsets, so that finding matches takes no search.

# Most look-ups fail, and a sparse table lets them fail at the first step.
_SLOTS_PER_WORD = 256


@kernel
def load_text(text: Record, words: Pointer, start: int, stop: int) -> None:
    """Copy in a text's words, and index every span that is short enough to be a paraphrase."""
    text.length = stop - start
    for position in range(text.length):
        text.words[position] = words[start + position]
    _clear(text.spans, text.length)
    # Backwards, so that each chain runs from left to right.
    for position in range(text.length - 1, -1, -1):
        phrase = 0
        for length in range(1, min(MAX_PHRASE_WORDS, text.length - position) + 1):
            phrase = extend_phrase(phrase, text.words[position + length - 1].hash)
            _add_span(text.spans, phrase, position, length)


@kernel
def list_phrases(
    text: Record, filters: Pointer, buckets: Pointer, keys: Pointer, ranges: Pointer
) -> None:
    """List the spans that the paraphrase table has entries for, by start and then by length."""
    count = 0
    for position in range(text.length):
        phrase = 0
        for length in range(1, min(MAX_PHRASE_WORDS, text.length - position) + 1):
            phrase = extend_phrase(phrase, text.words[position + length - 1].hash)
            bucket = (phrase >> (64 - BUCKET_BITS)) + (1 << (BUCKET_BITS - 1))
            if not (filters[bucket] >> (phrase & 63)) & 1:
                continue
            for row in range(buckets[bucket], buckets[bucket + 1]):
                if keys[row] == phrase:
                    listed = text.phrases[count]
                    listed.start, listed.length = position, length
                    listed.first, listed.stop = ranges[2 * row], ranges[2 * row + 1]
                    count += 1
    text.phrase_count = count


@kernel
def index_synsets(index: Record, text: Record, synsets: Pointer) -> None:
    _clear(index, text.length)
    for position in range(text.length):
        ranges = text.words[position].synsets
        for form in range(2):
            for row in range(ranges[form, 0], ranges[form, 1]):
                _add_span(index, synsets[row], position, 1)


@kernel
def _clear(index: Record, words: int) -> None:
    slots = _SLOTS_PER_WORD
    while slots < min(words * _SLOTS_PER_WORD, len(index.heads)):
        slots *= 2
    for slot in range(slots):
        index.heads[slot] = 0
    index.mask, index.size = slots - 1, 0


@kernel
def _add_span(index: Record, key: int, start: int, length: int) -> None:
    index.size += 1
    entry = index.entries[index.size]
    entry.key, entry.start, entry.length = key, start, length
    entry.next = index.heads[key & index.mask]
    index.heads[key & index.mask] = index.size


# 3. Every possible match is listed, in the Java program's order, which breaks ties.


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
                _add_match(found, EXACT, position, 1, other, 1)


@kernel
def _match_stems(found: Record, hypothesis: Record, reference: Record) -> None:
    for position in range(reference.length):
        stem, spelling = reference.words[position].stem, reference.words[position].spelling
        for other in range(hypothesis.length):
            word = hypothesis.words[other]
            if word.stem == stem and word.spelling != spelling:
                _add_match(found, STEM, position, 1, other, 1)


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
                _add_match(work.candidates, SYNONYM, position, 1, other, 1)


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
                    _add_match(
                        found, PARAPHRASE, phrase.start, phrase.length, span.start, span.length
                    )
                else:
                    _add_match(
                        found, PARAPHRASE, span.start, span.length, phrase.start, phrase.length
                    )


@kernel
def _add_match(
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


# 4. A beam search chooses among the matches as the Java program's does, quirks and all. A path's
# cost orders it by gain (high first), then closed chunks, then distance. Equal children keep the
# order of their parents and then that of their candidates, with the skip last.

# The unit of each part of a cost. A child's key is its cost plus its parent's rank.
_DISTANCE = 1 << 6
_CHUNK = 1 << 36
_GAIN = 1 << 49
_NO_OPEN_CHUNK = -1


@kernel
def best_path(beam: Record, found: Record, hypothesis_length: int, reference_length: int) -> int:
    """The last step of the best alignment; 0 if it has no match."""
    blocks = hypothesis_length // 64 + 1
    start = beam.paths[0, 0]
    start.cost = start.reference_end = start.last_step = beam.step_count = 0
    start.hypothesis_end = _NO_OPEN_CHUNK
    for block in range(blocks):
        start.used[block] = 0
    turn, width = 0, 1
    for position in range(reference_length):
        # Past a word that nothing matches, no chunk is open and another such word changes nothing.
        if position and not (found.first[position] or found.coverage[REFERENCE, position - 1]):
            continue
        children = _choose_children(beam, turn, width, found, position)
        _grow_paths(beam, turn, children, found, position, blocks)
        turn, width = 1 - turn, children
    best = beam.paths[turn, 0]
    for rank in range(1, width):
        if _closed(beam.paths[turn, rank]) < _closed(best):
            best = beam.paths[turn, rank]
    return best.last_step


@kernel
def _choose_children(beam: Record, turn: int, width: int, found: Record, position: int) -> int:
    """Keep the cheapest ways to go past `position` in `beam.children`, and count them.

    Going candidate by candidate meets the exact matches first, so most others are turned away
    at one comparison.
    """
    count, link = 0, found.first[position]
    forced = link != 0 and _has_no_rival(found, found.entries[link])
    while link:
        match = found.entries[link]
        gain, distance = _gain(match) * _GAIN, abs(position - match.hypothesis_start) * _DISTANCE
        for parent in range(width):
            path = beam.paths[turn, parent]
            if path.reference_end <= position and _is_free(path, match):
                cost = path.cost if path.hypothesis_end == match.hypothesis_start else _closed(path)
                count = _offer(beam, count, cost - gain + parent, link)
                # The Java program charges the distance to the parent instead of the child, so it
                # is the later siblings that pay for it.
                path.cost += distance
        link = match.next
    for parent in range(0 if forced else width):
        path = beam.paths[turn, parent]
        cost = path.cost if path.reference_end > position else _closed(path)
        count = _offer(beam, count, cost + parent, 0)
    return count


@kernel
def _offer(beam: Record, count: int, key: int, candidate: int) -> int:
    """Insert a child after those with no greater key, dropping the worst if the beam is full."""
    children = beam.children
    if count == BEAM_WIDTH and key >= children[BEAM_WIDTH - 1].key:
        return count
    # Unsigned, to spare the hottest loop numba's handling of negative indices.
    rank = uintp(min(count, BEAM_WIDTH - 1))
    while rank and children[rank - uintp(1)].key > key:
        children[rank] = children[rank - uintp(1)]
        rank -= uintp(1)
    children[rank].key, children[rank].candidate = key, candidate
    return min(count + 1, BEAM_WIDTH)


@kernel
def _grow_paths(
    beam: Record, turn: int, children: int, found: Record, position: int, blocks: int
) -> None:
    for rank in range(children):
        child = beam.children[rank]
        parent, path = beam.paths[turn, child.key % _DISTANCE], beam.paths[1 - turn, rank]
        path.cost, path.last_step = child.key - child.key % _DISTANCE, parent.last_step
        path.hypothesis_end, path.reference_end = parent.hypothesis_end, parent.reference_end
        path.used[0] = parent.used[0]
        for block in range(1, blocks):
            path.used[block] = parent.used[block]
        if child.candidate:
            match = found.entries[child.candidate]
            path.hypothesis_end = match.hypothesis_start + match.hypothesis_length
            path.reference_end = position + match.reference_length
            for word in range(match.hypothesis_start, path.hypothesis_end):
                path.used[word >> 6] |= 1 << (word & 63)
            beam.step_count += 1
            step = beam.steps[beam.step_count]
            step.candidate, step.previous = child.candidate, parent.last_step
            path.last_step = beam.step_count
        elif parent.reference_end <= position:
            path.hypothesis_end = _NO_OPEN_CHUNK


@kernel
def _has_no_rival(found: Record, match: Record) -> bool:
    """Whether no other candidate touches these words, so that every path must take them."""
    covering = 0
    for offset in range(match.reference_length):
        covering += found.coverage[REFERENCE, match.reference_start + offset]
    for offset in range(match.hypothesis_length):
        covering += found.coverage[HYPOTHESIS, match.hypothesis_start + offset]
    return covering == match.reference_length + match.hypothesis_length


@kernel
def _is_free(path: Record, match: Record) -> bool:
    for word in range(match.hypothesis_start, match.hypothesis_start + match.hypothesis_length):
        if (path.used[word >> 6] >> (word & 63)) & 1:
            return False
    return True


@kernel
def _gain(match: Record) -> int:
    # Other kinds weigh a half and the Java program rounds down, so one such word gains nothing.
    if match.kind == EXACT:
        return 2
    return (match.hypothesis_length >> 1) + (match.reference_length >> 1)


@kernel
def _closed(path: Record) -> int:
    return path.cost + (0 if path.hypothesis_end == _NO_OPEN_CHUNK else _CHUNK)


# 5. The alignment becomes a row of counts.


@kernel
def count_alignment(work: Record, last_step: int, counts: Record) -> None:
    """Fill `counts`, which starts as zeros, by walking the alignment from its end."""
    hypothesis, reference = work.hypothesis, work.reference
    for position in range(hypothesis.length):
        counts.words[HYPOTHESIS, hypothesis.words[position].word_class] += 1
    for position in range(reference.length):
        counts.words[REFERENCE, reference.words[position].word_class] += 1
    unmatched = hypothesis.length + reference.length
    next_in_hypothesis = next_in_reference = -1
    while last_step:
        step = work.beam.steps[last_step]
        match = work.candidates.entries[step.candidate]
        hypothesis_end = match.hypothesis_start + match.hypothesis_length
        reference_end = match.reference_start + match.reference_length
        for position in range(match.hypothesis_start, hypothesis_end):
            counts.matched[HYPOTHESIS, hypothesis.words[position].word_class, match.kind] += 1
        for position in range(match.reference_start, reference_end):
            counts.matched[REFERENCE, reference.words[position].word_class, match.kind] += 1
        if hypothesis_end != next_in_hypothesis or reference_end != next_in_reference:
            counts.chunks += 1
        unmatched -= match.hypothesis_length + match.reference_length
        next_in_hypothesis, next_in_reference = match.hypothesis_start, match.reference_start
        last_step = step.previous
    # A perfect match has no fragmentation, alone or in a corpus.
    if unmatched == 0 and counts.chunks == 1:
        counts.chunks = 0


# 6. The functions that Python calls.

_INTEGER = types.int64
_INTEGERS = types.CPointer(_INTEGER)
_RECORDS = types.voidptr


@numba.cfunc(_INTEGER(types.CPointer(types.uint8), _INTEGER, _INTEGERS))
def hash_lines(text: Pointer, size: int, hashes: Pointer) -> int:
    """Hash the phrase on each line of UTF-8 text, and count the lines."""
    return hash_each_line(text, size, hashes)


@numba.cfunc(
    _INTEGER(_RECORDS, _INTEGERS, _INTEGERS, _INTEGER, *[_INTEGERS] * 6, _RECORDS, _RECORDS),
)
def align_items(
    word_records: Pointer,
    text_starts: Pointer,
    item_starts: Pointer,
    items: int,
    synsets: Pointer,
    phrase_filters: Pointer,
    phrase_buckets: Pointer,
    phrase_keys: Pointer,
    phrase_ranges: Pointer,
    paraphrases: Pointer,
    workspace: Pointer,
    count_records: Pointer,
) -> int:
    """Fill in the counts of each item's first text against each of its others.

    Returns how many items were done, which is fewer than all if one has too many candidates.
    """
    work = carray(workspace, 1, WORKSPACE)[0]
    words = carray(word_records, text_starts[item_starts[items]], WORD)
    counts = carray(count_records, item_starts[items] - items, COUNTS)
    for item in range(items):
        for number in range(item_starts[item], item_starts[item + 1]):
            is_hypothesis = number == item_starts[item]
            text = work.hypothesis if is_hypothesis else work.reference
            load_text(text, words, text_starts[number], text_starts[number + 1])
            list_phrases(text, phrase_filters, phrase_buckets, phrase_keys, phrase_ranges)
            if is_hypothesis:
                index_synsets(work.hypothesis_synsets, text, synsets)
                continue
            if not list_candidates(work, synsets, paraphrases):
                return item
            last_step = best_path(work.beam, work.candidates, work.hypothesis.length, text.length)
            count_alignment(work, last_step, counts[number - item - 1])
    return items
