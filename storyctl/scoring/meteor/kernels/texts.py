"""Indexes a text by its phrases and synsets, so that finding matches takes no search."""

from storyctl.scoring.meteor.kernels.hashing import extend_phrase
from storyctl.scoring.meteor.kernels.jit import Pointer, Record, kernel
from storyctl.scoring.meteor.layout import BUCKET_BITS, MAX_PHRASE_WORDS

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
            _add(text.spans, phrase, position, length)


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
                _add(index, synsets[row], position, 1)


@kernel
def _clear(index: Record, words: int) -> None:
    slots = _SLOTS_PER_WORD
    while slots < min(words * _SLOTS_PER_WORD, len(index.heads)):
        slots *= 2
    for slot in range(slots):
        index.heads[slot] = 0
    index.mask, index.size = slots - 1, 0


@kernel
def _add(index: Record, key: int, start: int, length: int) -> None:
    index.size += 1
    entry = index.entries[index.size]
    entry.key, entry.start, entry.length = key, start, length
    entry.next = index.heads[key & index.mask]
    index.heads[key & index.mask] = index.size
