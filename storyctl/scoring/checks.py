"""The checks made before scoring, which find the ids and texts whose scores would mislead."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import TypedDict

from storyctl.data.stories import StoryFile
from storyctl.errors import StoryctlError, counted, name_some
from storyctl.records import Story
from storyctl.reporting import note, warn
from storyctl.scoring.matching import Matching
from storyctl.scoring.metric import Passage
from storyctl.scoring.protocols import Protocol
from storyctl.scoring.reference_set import ReferenceSet, clean_story
from storyctl.text.preparation import tidy

_MOST_IDS = 20
_LABELS = {
    "markup": "with markup",
    "cleaned": "cleaned of markup",
    "erased": "with letters erased",
    "unspaced": "without spaces between words",
    "cut": "cut for scoring",
    "failed": "refused or failed",
    "cut-short": "stopped at the length limit",
    "unaligned": "unaligned",
    "stand-in": "written without some of their photos",
    "empty": "empty",
    "missing": "missing",
    "unknown": "without references",
    "duplicate": "with several texts",
    "same": "scored against themselves",
    "ambiguous": "with the id of both a story and an album",
    "other-photos": "about other photos than their references",
}

_CHANCE_SHARE = 0.1

# Longer than any word: Chinese and Japanese; then Thai, Lao, Tibetan, Burmese and Khmer.
_UNSPACED = re.compile("[\u3040-\u309f\u3400-\u9fff]{5}|[\u0e00-\u109f\u1780-\u17ff]{16}")

# For each key of `source`: the kind of finding, and what happened to the stories that it names.
_RECORDED = {
    "faults": ("failed", "that the model refused or failed to write"),
    "cut_short": ("cut-short", "stopped at the length limit"),
    "unaligned": ("unaligned", "without the sentences that were asked for"),
    "stand_ins": ("stand-in", "written without some of their own photos"),
}


class Finding(TypedDict):
    """One kind of fault in one file, with how many texts have it and the first of their ids.

    What a metric counted has no `ids`.
    """

    kind: str
    file: str
    count: int
    ids: list[str]
    message: str


class Findings:
    """The findings of one check, in the order found."""

    def __init__(self) -> None:
        self.found: list[Finding] = []

    def add(self, kind: str, file: str, ids: Sequence[str], message: str) -> None:
        """Record a fault and warn of it, if any text has it."""
        if ids:
            self.record(kind, file, ids, message)
            warn(message)

    def record(self, kind: str, file: str, ids: Sequence[str], message: str) -> None:
        """Record what the user asked for, which needs no warning."""
        first = list(dict.fromkeys(ids))[:_MOST_IDS]
        self.found.append(Finding(kind=kind, file=file, count=len(ids), ids=first, message=message))


def summary_lines(findings: Sequence[Finding]) -> list[str]:
    """One short line for each file with findings, and each metric's own, to stand by the scores."""
    by_file: dict[str, list[str]] = {}
    for finding in (finding for finding in findings if finding["ids"]):
        part = f"{finding['count']:,} {_LABELS[finding['kind']]}"
        by_file.setdefault(finding["file"], []).append(part)
    lines = [f"Texts in {file}: {', '.join(parts)}." for file, parts in by_file.items()]
    return lines + [
        f"{found['file']}: {found['message']}" for found in findings if not found["ids"]
    ]


def examples(ids: Sequence[str]) -> str:
    distinct = list(dict.fromkeys(ids))
    return name_some(distinct, most=2 if distinct and len(distinct[0]) >= 30 else 5)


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


def cleaned(file: StoryFile, findings: Findings) -> StoryFile:
    """The file without the markup in its stories."""
    stories = list(map(clean_story, file.stories))
    ids = [old.id for old, new in zip(file.stories, stories, strict=True) if new is not old]
    if ids:
        message = f"{file.name}: took the markup out of {counted(len(ids), 'text')}."
        note(f"{message} --no-clean keeps it.")
        findings.record("cleaned", file.name, ids, message)
    return replace(file, stories=stories)


def check_texts(
    name: str,
    noun: str,
    passages: Sequence[Passage],
    references: ReferenceSet,
    findings: Findings,
    *,
    is_cleaned: bool,
) -> None:
    """Check the predictions or the references that will be scored, from the file `name`."""
    stories = [passage.story for passage in passages]
    _check_tokens(name, passages, references, findings)
    _check_empty(name, stories, noun, findings)
    if not is_cleaned:
        _check_markup(name, stories, findings)
    _check_cut(name, references.cut(passages), references.protocol, findings)


def check_sides(file: StoryFile, humans: StoryFile, findings: Findings) -> None:
    """Notice where one table gave the same column as both predictions and references."""
    is_one_file = {path.resolve() for path in file.files} & {p.resolve() for p in humans.files}
    if is_one_file and [s.text for s in file.stories] == [s.text for s in humans.stories]:
        message = (
            f"The texts of {file.name} are scored against themselves. If it holds both sides, "
            "name their columns with --set data.columns.prediction=NAME and data.columns.reference."
        )
        findings.add("same", file.name, [story.id for story in file.stories], message)


def _check_markup(name: str, stories: Sequence[Story], findings: Findings) -> None:
    if marked := [story.id for story in stories if clean_story(story) is not story]:
        message = (
            f"{counted(len(marked), 'text')} in {name} with markup, such as a title, list marks, "
            f"reasoning or special tokens: {examples(marked)}. It is scored as words. "
            "--clean takes it out."
        )
        findings.add("markup", name, marked, message)


def _check_empty(name: str, stories: Sequence[Story], noun: str, findings: Findings) -> None:
    empty = [story.id for story in stories if not story.text.strip()]
    effect = "scored 0 and kept in the count" if noun == "prediction" else "which can lower scores"
    message = f"{counted(len(empty), f'empty {noun}')} in {name}, {effect}: {examples(empty)}."
    findings.add("empty", name, empty, message)


def _check_tokens(
    name: str, passages: Sequence[Passage], references: ReferenceSet, findings: Findings
) -> None:
    """Count the texts that the tokeniser cannot handle, and refuse a file that it mostly erases."""
    foreign = [passage for passage in passages if not passage.story.text.isascii()]
    lost = [(p.story.id, share) for p in foreign if (share := _share_erased(p))]
    remedy = (
        "--protocol vist-album and paragraph-uncut keep every script, "
        "and --verbatim takes tokens of your own."
    )
    if 2 * len(gone := [story for story, share in lost if share > 0.5]) >= len(passages):
        raise StoryctlError(
            f"The {references.tokenisation} tokeniser of {references.protocol.name} erased the "
            f"text of {len(gone):,} of {counted(len(passages), 'story')} in {name}: "
            f"{examples(gone)}.",
            hint=remedy,
        )
    ids = [story for story, _ in sorted(lost, key=lambda pair: -pair[1])]
    message = (
        f"The {references.tokenisation} tokeniser erased letters from {counted(len(ids), 'text')} "
        f"in {name}, and most letters from {len(gone):,} of them: {examples(ids)}. {remedy}"
    )
    findings.add("erased", name, ids, message)
    ids = [passage.story.id for passage in foreign if _UNSPACED.search(passage.text)]
    message = (
        f"{counted(len(ids), 'text')} in {name} without spaces between words, so a whole phrase "
        f"counts as one token: {examples(ids)}. Segment both sides into words or characters."
    )
    findings.add("unspaced", name, ids, message)


def _check_cut(
    name: str, cut: Sequence[tuple[str, int]], protocol: Protocol, findings: Findings
) -> None:
    """`cut` holds each shortened reference's id, and how many sentences it lost."""
    message = (
        f"The protocol {protocol.name} cut {counted(len(cut), 'reference')} in {name} to "
        f"{protocol.reference_sentences} sentences, and so left out "
        f"{counted(sum(count for _, count in cut), 'sentence')}. "
        "--protocol paragraph-uncut cuts nothing."
    )
    findings.add("cut", name, [story for story, _ in cut], message)


def _share_erased(passage: Passage) -> float:
    written = _letters(tidy(passage.story.text).lower())
    # ASCII is left out of the count, since a tokeniser may add some, as in `-lrb-`.
    before, after = (sum(not c.isascii() for c in s) for s in (written, _letters(passage.text)))
    return (before - after) / len(written) if before > after else 0.0


def _letters(text: str) -> list[str]:
    # Indic vowel signs are marks, and so is the selector that follows an emoji.
    return [c for c in text if unicodedata.category(c)[0] in "LM" and c != "\ufe0f"]


def check_source(file: StoryFile, scored: Iterable[Story], findings: Findings) -> None:
    names = [story.id for story in scored]
    for key, (kind, happened) in _RECORDED.items():
        recorded = file.source.get(key)
        listed = set(map(str, recorded)) if isinstance(recorded, list | dict) else set()
        ids = [name for name in names if name in listed]
        message = (
            f"{file.name} has {counted(len(ids), 'story')} {happened} (source.{key}), "
            f"scored like any other: {examples(ids)}."
        )
        findings.add(kind, file.name, ids, message)
