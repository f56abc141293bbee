"""The limits and memory layouts that Python and the compiled kernels share.

The kernels allocate nothing: they work in one `WORKSPACE`, sized for the limits. Only the pages
that a text reaches take up memory.
"""

import numpy as np

MAX_WORDS = 5_000
MAX_CANDIDATES = 5_000_000
MAX_PHRASE_WORDS = 7
MAX_SYNSETS = 128
BEAM_WIDTH = 40

EXACT, STEM, SYNONYM, PARAPHRASE = range(4)
KINDS = 4
HYPOTHESIS, REFERENCE = range(2)
CONTENT, FUNCTION = range(2)

BUCKET_BITS = 17
"""The paraphrase table is entered by this many leading bits of a phrase's hash."""

WORD = np.dtype(
    [
        ("hash", "i8"),
        # The Java program compares words and stems by their 32-bit hash codes alone.
        ("spelling", "u4"),
        ("stem", "u4"),
        ("word_class", "i4"),
        # Start and stop in the synset table, of the word itself and of its base form.
        ("synsets", "i4", (2, 2)),
    ],
    align=True,
)

COUNTS = np.dtype(
    [
        ("words", "f8", (2, 2)),  # [side, word class]
        ("matched", "f8", (2, 2, KINDS)),  # [side, word class, kind]
        ("chunks", "f8"),
    ]
)
"""A row of statistics, with names."""

COLUMNS = COUNTS.itemsize // 8


def _index(capacity: int) -> np.dtype[np.void]:
    """A hash table from keys to spans of a text. Entry 0 ends a chain."""
    entry = np.dtype([("key", "i8"), ("next", "i4"), ("start", "i2"), ("length", "i2")])
    return np.dtype(
        [("mask", "i8"), ("size", "i8"), ("heads", "i4", 2**17), ("entries", entry, capacity + 1)]
    )


# A phrase of a text, and where the table keeps its paraphrases.
_PHRASE = np.dtype([("start", "i4"), ("length", "i4"), ("first", "i4"), ("stop", "i4")])

_TEXT = np.dtype(
    [
        ("length", "i8"),
        ("words", WORD, MAX_WORDS),
        ("spans", _index(MAX_WORDS * MAX_PHRASE_WORDS)),
        ("phrase_count", "i8"),
        ("phrases", _PHRASE, MAX_WORDS * MAX_PHRASE_WORDS),
    ],
    align=True,
)

_CANDIDATE = np.dtype(
    [
        ("next", "i4"),
        ("reference_start", "i2"),
        ("hypothesis_start", "i2"),
        ("reference_length", "i1"),
        ("hypothesis_length", "i1"),
        ("kind", "i1"),
    ],
    align=True,
)

# One chain for each reference position. Entry 0 ends a chain.
_CANDIDATES = np.dtype(
    [
        ("size", "i8"),
        ("first", "i4", MAX_WORDS),
        ("last", "i4", MAX_WORDS),
        ("coverage", "i4", (2, MAX_WORDS)),  # [side, position]
        ("entries", _CANDIDATE, MAX_CANDIDATES + 1),
    ],
    align=True,
)

_PATH = np.dtype(
    [
        ("cost", "i8"),
        ("hypothesis_end", "i2"),
        ("reference_end", "i2"),
        ("last_step", "i4"),
        ("used", "i8", MAX_WORDS // 64 + 1),  # a bit for each hypothesis word
    ]
)

_CHILD = np.dtype([("key", "i8"), ("candidate", "i8")])
_STEP = np.dtype([("candidate", "i4"), ("previous", "i4")])

_BEAM = np.dtype(
    [
        ("paths", _PATH, (2, BEAM_WIDTH)),  # this position's and the next one's, by turns
        ("children", _CHILD, BEAM_WIDTH),
        ("step_count", "i8"),
        ("steps", _STEP, MAX_WORDS * BEAM_WIDTH + 1),
    ]
)

WORKSPACE = np.dtype(
    [
        ("hypothesis", _TEXT),
        ("reference", _TEXT),
        ("shares_synset", "i1", MAX_WORDS),
        ("beam", _BEAM),
        ("hypothesis_synsets", _index(MAX_WORDS * 2 * MAX_SYNSETS)),
        ("candidates", _CANDIDATES),
    ],
    align=True,
)
