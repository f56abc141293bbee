"""The functions that Python calls. Importing this module compiles them."""

import numba
from numba import carray, types

from storyctl.scoring.meteor.kernels.beam import best_path
from storyctl.scoring.meteor.kernels.candidates import list_candidates
from storyctl.scoring.meteor.kernels.counting import count_alignment
from storyctl.scoring.meteor.kernels.hashing import hash_each_line
from storyctl.scoring.meteor.kernels.jit import Pointer
from storyctl.scoring.meteor.kernels.texts import index_synsets, list_phrases, load_text
from storyctl.scoring.meteor.layout import COUNTS, WORD, WORKSPACE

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
