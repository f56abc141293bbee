"""Sets one or more systems' predictions beside the same references, under one protocol."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from storyctl.data.photo_locator import PhotoLocator
from storyctl.errors import StoryctlError, counted, name_some
from storyctl.evaluation import id_checks as coverage
from storyctl.evaluation.inputs import (
    NO_REFERENCES,
    Source,
    blank_references,
    embedded_references,
    open_references,
)
from storyctl.formats.fields import canonical_split
from storyctl.formats.story_file import StoryFile, sequence_id
from storyctl.formats.vist_template import read_template
from storyctl.records import Story, natural_key
from storyctl.reporting import note, warn
from storyctl.scoring.matching import Matching, match, matched_references
from storyctl.scoring.protocol_detection import infer_protocol
from storyctl.scoring.protocols import Protocol, protocol_named
from storyctl.scoring.reference_set import ReferenceSet


@dataclass(frozen=True, kw_only=True)
class Pairing:
    """Systems' predictions, matched with the references that they are scored against.

    Each of `systems` has a story for the same targets, in the same order.

    `subset_of` counts the targets on offer, where ids on either side were left out.
    """

    references: ReferenceSet
    systems: list[dict[str, Story]]
    subset_of: int | None
    has_references: bool
    locate: PhotoLocator


def pair(
    files: Sequence[StoryFile],
    *,
    references: Source | None = None,
    protocol: str | None = None,
    verbatim: bool = False,
    subset: bool = False,
    split: str | None = None,
    template: str | Path | None = None,
    data: str | Path | None = None,
    needs_references: bool = True,
) -> Pairing:
    named = protocol_named(protocol) if protocol else None
    if references is not None:
        sources = [open_references(references)]
    elif not needs_references and not any(file.references for file in files):
        sources = [blank_references(files)]
        if not named:
            named = protocol_named(files[0].protocol or str(sources[0].protocol))
            note(f"Protocol: {named.name}, without references.")
    else:
        sources = [embedded_references(f) for f in [f for f in files if f.references] or files]
    humans = _chosen_split(sources[0], files, split)
    if template and not named:
        named = protocol_named("vist-challenge")
        note(f"Protocol: {named.name} (implied by --template).")
    chosen = named or _inferred(files, humans)
    if has_references := humans.format != NO_REFERENCES:
        _check_references_suit(chosen, humans)
    elif chosen.per_photo:
        raise StoryctlError("per-photo needs references.", hint="Leave out --protocol.")
    reference_set = ReferenceSet(humans.stories, chosen, verbatim=verbatim)
    _check_same_references(reference_set, sources)

    required, unreferenced = _required_targets(reference_set, template, subset=subset)
    matchings = [match(file, reference_set) for file in files]
    shared = set(required).intersection(*(matching.stories for matching in matchings))
    names = sorted(shared, key=natural_key)
    is_subset = bool(unreferenced)
    for file, matching in zip(files, matchings, strict=True):
        if template:
            matching = _within_template(file, matching, required)
        is_subset |= coverage.check_ids(file, matching, required, humans, chosen, subset=subset)
        coverage.mention_passed_over(file, matching, chosen)
    if not names:
        raise StoryctlError(
            "No id is in every one of the files.", hint="Compare predictions for the same split."
        )
    if len(files) > 1 and len(names) < len(required):
        note(f"Subset: scoring the {counted(len(names), chosen.unit)} that every file has.")
    systems = [{name: matching.stories[name] for name in names} for matching in matchings]
    for file, stories in zip(files, systems, strict=True):
        coverage.mention_empty(file, stories)
    if has_references:
        coverage.mention_blank_references(reference_set, names, humans)
    return Pairing(
        has_references=has_references,
        locate=PhotoLocator(files, data, references),
        references=reference_set,
        systems=systems,
        subset_of=len(required) + unreferenced if is_subset else None,
    )


def _chosen_split(humans: StoryFile, files: Sequence[StoryFile], split: str | None) -> StoryFile:
    present = list(dict.fromkeys(story.split for story in humans.stories))
    if split is not None:
        wanted: set[str | None] = {canonical_split(split)}
        if not wanted <= set(present):
            raise StoryctlError(
                f"{humans.name} has no {split} split.",
                hint=f"It has: {', '.join(filter(None, present)) or 'none; leave out --split'}.",
            )
    elif len(present) > 1:
        named = (matched_references(file.stories, humans.stories) for file in files)
        wanted = {story.split for stories in named for story in stories} or set(present)
        if len(wanted) < len(present):
            splits = " and ".join(sorted(name or "unnamed" for name in wanted))
            note(f"References: the {splits} split of {humans.name}, where the predictions are.")
    else:
        return humans
    return replace(humans, stories=[story for story in humans.stories if story.split in wanted])


def _inferred(files: Sequence[StoryFile], humans: StoryFile) -> Protocol:
    (name, reason), *others = (infer_protocol(file, humans) for file in files)
    for file, (other, _) in zip(files[1:], others, strict=True):
        if other != name:
            raise StoryctlError(
                f"The protocols differ: {files[0].name} is {name}, but {file.name} is {other}.",
                hint="Scores under different protocols cannot be compared. "
                "Add --protocol NAME to score all the files under one.",
            )
    note(f"Protocol: {name} ({reason}).")
    return protocol_named(name)


def _check_references_suit(protocol: Protocol, humans: StoryFile) -> None:
    if protocol.unit != "sequence" or all(story.photos for story in humans.stories):
        return
    if protocol.per_photo:
        raise StoryctlError(
            f"per-photo needs to know each sentence's photo, and {humans.name} does not say.",
            hint="Use VIST's story-in-sequence file, or JSON Lines with photos.",
        )
    warn(f"There are no photos in {humans.name}, so each id is taken to be a photo sequence.")


def _check_same_references(first: ReferenceSet, sources: Sequence[StoryFile]) -> None:
    for source in sources[1:]:
        if source.stories == sources[0].stories:
            continue
        other = ReferenceSet(source.stories, first.protocol, verbatim=first.verbatim)
        if (one := first.digest(first.targets)) != (two := other.digest(other.targets)):
            unit = first.protocol.unit
            raise StoryctlError(
                f"The references differ: {sources[0].name} has "
                f"{counted(len(first.targets), unit)} (refs:{one}), but {source.name} has "
                f"{counted(len(other.targets), unit)} (refs:{two}).",
                hint="Compare predictions for the same split, or name one set with --references.",
            )


def _required_targets(
    references: ReferenceSet, template: str | Path | None, *, subset: bool
) -> tuple[list[str], int]:
    """The targets to score, and how many more the template asks for that have no references."""
    is_challenge = references.protocol.name == "vist-challenge"
    if not template:
        if is_challenge:
            note("No --template, so every photo sequence in the references counts.")
        return list(references.targets), 0
    if not is_challenge:
        raise StoryctlError(
            f"--template belongs to vist-challenge, not {references.protocol.name}.",
            hint="Leave out one of the two.",
        )
    names = {t.references[0].story.photo_ids: name for name, t in references.targets.items()}
    sequences = read_template(Path(template))
    if absent := [sequence_id(photos) for photos in sequences if photos not in names]:
        problem = f"{counted(len(absent), 'sequence')} with no references"
        if not subset or len(absent) == len(sequences):
            raise StoryctlError(
                f"{template} lists {problem}: {name_some(absent, most=2)}.",
                hint="Use VIST's whole story-in-sequence test file, or add --subset.",
            )
        note(f"Subset: left out {problem} from {template}.")
    return [names[photos] for photos in sequences if photos in names], len(absent)


def _within_template(file: StoryFile, matching: Matching, required: list[str]) -> Matching:
    if extra := len(matching.stories.keys() - set(required)) + len(matching.unknown):
        note(f"{file.name}: passed over {counted(extra, 'story')} outside the template.")
    return replace(matching, unknown=[])
