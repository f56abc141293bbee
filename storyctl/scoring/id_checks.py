"""Finds the ids that are missing, unknown, repeated or ambiguous."""

from storyctl.data.story_file import StoryFile
from storyctl.errors import StoryctlError, counted
from storyctl.reporting import note, warn
from storyctl.scoring.findings import Findings, examples
from storyctl.scoring.matching import Matching
from storyctl.scoring.protocols import Protocol

_CHANCE_SHARE = 0.1


def check_ids(
    file: StoryFile,
    matching: Matching,
    required: list[str],
    humans: StoryFile,
    protocol: Protocol,
    findings: Findings,
    *,
    subset: bool,
) -> bool:
    """Refuse missing and unknown ids, or under `subset` say whether there were any."""
    missing = [name for name in required if name not in matching.stories]
    _refuse_unrelated(file, matching, required, len(required) - len(missing), humans)
    problems = [
        (kind, ids, f"{counted(len(ids), noun)} {fault}")
        for kind, ids, noun, fault in (
            ("missing", missing, protocol.unit, "missing a prediction"),
            ("unknown", matching.unknown, "unknown id", "with no references"),
        )
        if ids
    ]
    if problems and not subset:
        listed = " and ".join(f"{what} ({examples(ids)})" for _, ids, what in problems)
        raise StoryctlError(
            f"{file.name} does not match {humans.name}: {listed}.",
            hint="Correct the ids, or add --subset to score only those on both sides.",
        )
    if problems:
        note(f"Subset of {file.name}: left out {' and '.join(what for *_, what in problems)}.")
    for kind, ids, what in problems:
        findings.record(kind, file.name, ids, f"--subset left out {what}.")
    return bool(problems)


def check_matches(
    file: StoryFile, matching: Matching, protocol: Protocol, findings: Findings
) -> None:
    """Say where a choice was made in matching, or where the two sides disagree."""
    if matching.passed_over:
        which = "first story in the file" if matching.repeated else "lowest story id"
        message = (
            f"{file.name}: took each {protocol.unit}'s {which}, "
            f"and passed over {counted(matching.passed_over, 'story')}."
        )
        if not matching.repeated:
            note(message)
        elif file.id_kind == "album":
            # One story an album is the protocol's own rule, and so no fault of the file.
            warn(f"{message} These have several: {examples(matching.repeated)}.")
        else:
            message += f" These ids have several texts: {examples(matching.repeated)}."
            findings.add("duplicate", file.name, matching.repeated, message)
    message = (
        f"The ids in {file.name} name stories and albums alike ({examples(matching.ambiguous)}), "
        'and are taken for stories. A column named "story_id" or "album_id" says which.'
    )
    findings.add("ambiguous", file.name, matching.ambiguous, message)
    message = (
        f"{counted(len(matching.other_photos), 'story')} in {file.name} with other photos than "
        f"their references: {examples(matching.other_photos)}."
    )
    findings.add("other-photos", file.name, matching.other_photos, message)


def _refuse_unrelated(
    file: StoryFile, matching: Matching, required: list[str], shared: int, humans: StoryFile
) -> None:
    """Refuse files that share no id, or so few that story ids may have met album ids by chance."""
    unshared = min(len(matching.unknown), len(required) - shared)
    by_chance = shared <= _CHANCE_SHARE * (shared + unshared) or (shared == 1 and unshared > 1)
    if not by_chance:
        return
    found = f"No id in {file.name} is in {humans.name}"
    if shared:
        found = f"{file.name} shares only {counted(shared, 'id')} with {humans.name}, as by chance"
    raise StoryctlError(
        f"{found}. The predictions have {examples([story.id for story in file.stories])}; "
        f"the references have {examples(required)}.",
        hint="Check that both are for the same dataset and split. "
        "Story ids need references that have them, such as VIST's story-in-sequence file.",
    )
