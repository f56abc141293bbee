"""Finds the texts whose scores would mislead: the empty, erased, cut, unspaced and marked up."""

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import replace

from storyctl.data.story_file import StoryFile
from storyctl.errors import StoryctlError, counted
from storyctl.records import Story
from storyctl.reporting import note
from storyctl.scoring.corpus import Passage
from storyctl.scoring.findings import Findings, examples
from storyctl.scoring.protocols import Protocol
from storyctl.scoring.reference_set import ReferenceSet
from storyctl.text.markup import without_markup
from storyctl.text.preparation import tidy

# Longer than any word: Chinese and Japanese; then Thai, Lao, Tibetan, Burmese and Khmer.
_UNSPACED = re.compile("[\u3040-\u309f\u3400-\u9fff]{5}|[\u0e00-\u109f\u1780-\u17ff]{16}")


def cleaned(file: StoryFile, findings: Findings) -> StoryFile:
    """The file as `--clean` leaves it."""
    stories = list(map(_without_markup, file.stories))
    ids = [old.id for old, new in zip(file.stories, stories, strict=True) if new is not old]
    if ids:
        note(message := f"{file.name}: took the markup out of {counted(len(ids), 'text')}.")
        findings.record("cleaned", file.name, ids, message)
    return replace(file, stories=stories)


def check_texts(
    name: str, noun: str, passages: Sequence[Passage], references: ReferenceSet, findings: Findings
) -> None:
    """Check the predictions or the references that will be scored, from the file `name`."""
    stories = [passage.story for passage in passages]
    _check_tokens(name, passages, references, findings)
    _check_empty(name, stories, noun, findings)
    _check_markup(name, stories, findings)
    _check_cut(name, references.cut(passages), references.protocol, findings)


def check_sides(file: StoryFile, humans: StoryFile, findings: Findings) -> None:
    """Notice where one table gave the same column as both predictions and references."""
    is_one_file = {path.resolve() for path in file.files} & {p.resolve() for p in humans.files}
    if is_one_file and [s.text for s in file.stories] == [s.text for s in humans.stories]:
        message = (
            f"The texts of {file.name} are scored against themselves. If it holds both sides, "
            'call their columns "prediction" and "reference".'
        )
        findings.add("same", file.name, [story.id for story in file.stories], message)


def _check_markup(name: str, stories: Sequence[Story], findings: Findings) -> None:
    if marked := [story.id for story in stories if _without_markup(story) is not story]:
        message = (
            f"{counted(len(marked), 'text')} in {name} with markup, such as a title, list marks, "
            f"reasoning or special tokens: {examples(marked)}. It is scored as words. "
            "Add --clean to take it out."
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


def _without_markup(story: Story) -> Story:
    """The very same story, if it has none."""
    if (sentences := without_markup(story.sentences)) == tuple(story.sentences):
        return story
    # A title is no sentence of the story, unless it holds a photo's place.
    if len(sentences) != len(story.photos):
        pairs = zip(sentences, story.sentences, strict=True)
        sentences = tuple(new for new, old in pairs if new or not old) or ("",)
    return replace(story, sentences=sentences)


def _share_erased(passage: Passage) -> float:
    written = _letters(tidy(passage.story.text).lower())
    # ASCII is left out of the count, since a tokeniser may add some, as in `-lrb-`.
    before, after = (sum(not c.isascii() for c in s) for s in (written, _letters(passage.text)))
    return (before - after) / len(written) if before > after else 0.0


def _letters(text: str) -> list[str]:
    # Indic vowel signs are marks, and so is the selector that follows an emoji.
    return [c for c in text if unicodedata.category(c)[0] in "LM" and c != "\ufe0f"]
