"""Control systems, which show what a score is worth without the photos, or from a person."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import cycle, islice

import numpy as np

from storyctl.errors import StoryctlError
from storyctl.records import Story
from storyctl.scoring.bleu import bleu_scores, bleu_totals_if_fixed
from storyctl.scoring.ngrams import NgramTable
from storyctl.scoring.reference_set import ReferenceSet

Stories = Mapping[str, Story]


def best_fixed_story(stories: Stories, references: ReferenceSet) -> Story:
    """The story that gets the best BLEU-4 when it is told for every target."""
    candidates = list(stories.values())
    table = NgramTable(
        [references.passage(story).text for story in candidates],
        [[passage.text for passage in references.targets[name].references] for name in stories],
    )
    return candidates[int(np.argmax(bleu_scores(bleu_totals_if_fixed(table))[:, -1]))]


def fixed(stories: Stories, story: Story, references: ReferenceSet) -> dict[str, Story]:
    return {name: _retold(own, story, references) for name, own in stories.items()}


def shuffled(
    stories: Stories, references: ReferenceSet, rng: np.random.Generator
) -> dict[str, Story]:
    """Every story once, each moved to another album than its own."""
    albums: dict[str, list[str]] = {}
    for name in stories:
        albums.setdefault(references.targets[name].album, []).append(name)
    groups = list(albums.values())
    largest = max(map(len, groups))
    if 2 * largest > len(stories):
        raise StoryctlError(
            "The stories cannot be shuffled across albums: one album holds over half of them.",
            hint="Score more albums, or leave out the shuffled control.",
        )
    order = [name for index in rng.permutation(len(groups)) for name in groups[index]]
    # An album's stories are neighbours, so a shift by the largest album's size clears them all.
    donors = dict(zip(order, order[largest:] + order[:largest], strict=True))
    return {name: _retold(own, stories[donors[name]], references) for name, own in stories.items()}


def held_out_human(
    names: Sequence[str], references: ReferenceSet, rng: np.random.Generator
) -> tuple[dict[str, Story], ReferenceSet]:
    """One human story of each target that has several, and the references without them."""
    held = {
        name: passages[rng.integers(len(passages))].story
        for name in names
        if len(passages := references.targets[name].references) > 1
    }
    if not held:
        raise StoryctlError(
            "No human story can be held out: every item has just one reference.",
            hint="Leave out the human control.",
        )
    return held, references.without(held)


def _retold(own: Story, other: Story, references: ReferenceSet) -> Story:
    """`other`'s words about `own`'s photos."""
    sentences = other.sentences
    if references.protocol.per_photo and len(own.photos) > 1:
        written = references.passage(other).written_sentences
        sentences = tuple(islice(cycle(written), len(own.photos)))
    return replace(own, sentences=sentences)
