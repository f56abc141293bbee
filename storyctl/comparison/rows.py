"""The rows of a comparison: the user's systems, then the controls made from the baseline."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from storyctl.comparison import controls
from storyctl.errors import counted
from storyctl.records import Story
from storyctl.reporting import note
from storyctl.scoring.choices import one_of
from storyctl.scoring.inputs import open_predictions
from storyctl.scoring.reference_set import ReferenceSet

CONTROLS = ("fixed", "shuffled", "human", "references")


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
    typed = ",".join([names] if isinstance(names, str) else names).split(",")
    chosen = {one_of(name, (*CONTROLS, "all"), "control") for name in typed if name}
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
        seeds = [controls.shuffled(stories, references, rng) for stories in baseline.seeds]
        return Entry("shuffled stories", seeds, kind)
    if kind == "references":
        firsts = {name: references.targets[name].references[0].story for name in stories}
        return Entry("references", [firsts], kind)
    if kind == "human":
        held, others = controls.held_out_human(list(stories), references, rng)
        if without := len(stories) - len(held):
            noun = references.protocol.unit
            note(f"Human control: left out {counted(without, noun)} with a single reference.")
        return Entry("held-out human", [held], kind, others)
    if fixed_story is None:
        story = controls.best_fixed_story(stories, references)
        note(f"Fixed story, the best of {baseline.name}'s on BLEU-4 here: {story.text.strip()}")
    else:
        story = open_predictions({"fixed": fixed_story}, name="--fixed-story").stories[0]
    return Entry("fixed story", [controls.fixed(stories, story, references)], kind)
