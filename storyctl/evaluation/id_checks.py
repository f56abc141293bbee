"""Tells the user which ids are missing, unknown, passed over or empty."""

from storyctl.errors import StoryctlError, counted, name_some
from storyctl.formats.story_file import StoryFile
from storyctl.records import Story
from storyctl.reporting import note, warn
from storyctl.scoring.matching import Matching
from storyctl.scoring.protocols import Protocol
from storyctl.scoring.reference_set import ReferenceSet


def check_ids(
    file: StoryFile,
    matching: Matching,
    required: list[str],
    humans: StoryFile,
    protocol: Protocol,
    *,
    subset: bool,
) -> bool:
    """Refuse missing and unknown ids, or under `subset` say whether there were any."""
    missing = [name for name in required if name not in matching.stories]
    if len(missing) == len(required):
        raise StoryctlError(
            f"No id in {file.name} is in {humans.name}. The predictions have "
            f"{_examples([story.id for story in file.stories])}; "
            f"the references have {_examples(required)}.",
            hint="Check that both are for the same dataset and split. "
            "Story ids need references that have them, such as VIST's story-in-sequence file.",
        )
    problems = {
        f"{counted(len(ids), noun)} {fault}": ids
        for ids, noun, fault in (
            (missing, protocol.unit, "missing a prediction"),
            (matching.unknown, "unknown id", "with no references"),
        )
        if ids
    }
    if problems and not subset:
        listed = " and ".join(f"{what} ({_examples(ids)})" for what, ids in problems.items())
        raise StoryctlError(
            f"{file.name} does not match {humans.name}: {listed}.",
            hint="Correct the ids, or add --subset to score only those on both sides.",
        )
    if problems:
        note(f"Subset of {file.name}: left out {' and '.join(problems)}.")
    return bool(problems)


def mention_passed_over(file: StoryFile, matching: Matching, protocol: Protocol) -> None:
    if matching.passed_over:
        which = "first story in the file" if matching.by_file_order else "lowest story id"
        note(
            f"{file.name}: took each {protocol.unit}'s {which}, "
            f"and passed over {counted(matching.passed_over, 'story')}."
        )


def mention_empty(file: StoryFile, stories: dict[str, Story]) -> None:
    if empty := [story.id for story in stories.values() if not story.text.strip()]:
        warn(
            f"{counted(len(empty), 'empty prediction')} in {file.name}, "
            f"scored 0 and kept in the count: {_examples(empty)}."
        )


def mention_blank_references(references: ReferenceSet, names: list[str], humans: StoryFile) -> None:
    stories = (passage.story for name in names for passage in references.targets[name].references)
    if blank := [story.id for story in stories if not story.text.strip()]:
        warn(
            f"{counted(len(blank), 'empty reference')} in {humans.name}, "
            f"which can lower scores: {_examples(blank)}."
        )


def _examples(ids: list[str]) -> str:
    return name_some(ids, most=5 if len(ids[0]) < 30 else 2)
