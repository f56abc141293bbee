"""The rows of a comparison, and the controls among them.

A control shows what a score is worth without the photos, or from a person.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import cycle, islice

import numpy as np

from storyctl.errors import StoryctlError, counted
from storyctl.records import Story
from storyctl.reporting import note
from storyctl.scoring.inputs import open_predictions
from storyctl.scoring.ngrams import NgramTable, bleu_scores, bleu_totals_if_fixed
from storyctl.scoring.protocols import one_of
from storyctl.scoring.reference_set import ReferenceSet

CONTROLS = ("fixed", "shuffled", "human", "references")

Stories = Mapping[str, Story]


@dataclass(frozen=True)
class Entry:
    """A row of a comparison: a system or a control, with its stories for each seed.

    The human control has references of its own.
    """

    name: str
    seeds: list[dict[str, Story]]
    control: str | None = None
    references: ReferenceSet | None = None


def chosen_controls(names: Sequence[str], fixed_story: str | None) -> list[str]:
    specs = ",".join([names] if isinstance(names, str) else names).split(",")
    chosen = {one_of(name, (*CONTROLS, "all"), "control") for name in specs if name}
    if fixed_story is not None:
        chosen.add("fixed")
    # The references would be scored against themselves, which suits few metrics.
    chosen |= set(CONTROLS) - {"references"} if "all" in chosen else set()
    return [name for name in CONTROLS if name in chosen]


def control_entries(
    kinds: Sequence[str],
    systems: Sequence[Entry],
    references: ReferenceSet,
    *,
    fixed_story: str | None,
    seed: int,
) -> list[Entry]:
    """The controls' rows, made from the first of `systems` and named apart from them all."""
    taken = {system.name for system in systems}
    entries = [_control_entry(kind, systems[0], references, fixed_story, seed) for kind in kinds]
    return [replace(e, name=f"{e.name} (control)") if e.name in taken else e for e in entries]


def _control_entry(
    kind: str, baseline: Entry, references: ReferenceSet, fixed_story: str | None, seed: int
) -> Entry:
    stories = baseline.seeds[0]
    rng = np.random.default_rng([seed, 1 + CONTROLS.index(kind)])
    if kind == "shuffled":
        seeds = [shuffled(stories, references, rng) for stories in baseline.seeds]
        return Entry("shuffled stories", seeds, kind)
    if kind == "references":
        firsts = {name: references.targets[name].references[0].story for name in stories}
        return Entry("references", [firsts], kind)
    if kind == "human":
        held, others = held_out_human(list(stories), references, rng)
        if without := len(stories) - len(held):
            noun = references.protocol.unit
            note(f"Human control: left out {counted(without, noun)} with a single reference.")
        return Entry("held-out human", [held], kind, others)
    if fixed_story is None:
        story = best_fixed_story(stories, references)
        note(f"Fixed story, the best of {baseline.name}'s on BLEU-4 here: {story.text.strip()}")
    else:
        story = open_predictions({"fixed": fixed_story}, name="--fixed-story").stories[0]
    return Entry("fixed story", [fixed(stories, story, references)], kind)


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
