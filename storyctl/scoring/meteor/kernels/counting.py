"""Turns an alignment into a row of counts."""

from storyctl.scoring.meteor.kernels.jit import Record, kernel
from storyctl.scoring.meteor.layout import HYPOTHESIS, REFERENCE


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
