"""Sets one or more systems' predictions beside the same references, under one protocol."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TypedDict

from storyctl.data.choices import require_chosen_columns
from storyctl.data.photos import sequence_id
from storyctl.data.published import COCO_FORMAT, challenge_sequences
from storyctl.data.splits import canonical_split
from storyctl.data.stories import StoryFile
from storyctl.errors import StoryctlError, counted, name_some
from storyctl.records import Story, natural_key
from storyctl.reporting import note, warn
from storyctl.scoring.checks import (
    Finding,
    Findings,
    check_ids,
    check_matches,
    check_sides,
    check_source,
    check_texts,
    cleaned,
)
from storyctl.scoring.inputs import (
    NO_REFERENCES,
    References,
    Source,
    blank_references,
    embedded_references,
    in_line,
    open_references,
    open_stated_photos,
    sources_in,
    without_blanks,
)
from storyctl.scoring.matching import Matching, StatedPhotos, match, matched_references
from storyctl.scoring.metric import HOW_TO_STATE_PHOTOS
from storyctl.scoring.photo_locator import PhotoLocator
from storyctl.scoring.protocols import PROTOCOLS, Protocol, protocol_named
from storyctl.scoring.reference_set import ReferenceSet
from storyctl.text.preparation import sentences_of
from storyctl.workspace import PathLike, as_paths


class PairingOptions(TypedDict, total=False):
    """The flags of `score` and `compare` that say what is scored against what. See `pair`."""

    references: References | None
    protocol: str | None
    verbatim: bool
    clean: bool | None
    subset: bool
    split: str | None
    template: str | Path | None
    data: str | Path | None
    photos_from: PathLike | Sequence[PathLike] | None


@dataclass(frozen=True, kw_only=True)
class Pairing:
    """Systems' predictions, matched with the references that they are scored against.

    Each of `systems` has a story for the same targets, in the same order, and is from the file of
    that place in `names`. A story has no photos where the files do not say which it tells.
    `samples` are the first system's further samples, by their number.

    `subset_of` counts the targets on offer, where ids on either side were left out. `files` are
    all that were read.
    """

    references: ReferenceSet
    systems: list[dict[str, Story]]
    names: list[str]
    samples: dict[int, dict[str, Story]]
    subset_of: int | None
    has_references: bool
    has_stated_photos: bool
    is_cleaned: bool
    checks: list[Finding]
    files: list[Path]
    locate: PhotoLocator

    @property
    def albums(self) -> int:
        """How many albums are scored. An item that names none is an album of its own."""
        return len({self.references.targets[name].album for name in self.systems[0]})

    def unknown_photos(self) -> str | None:
        """What to tell the user where photos are shown, if some stories' are not known."""
        parts = [
            f"{counted(count, 'story')} in {name}"
            for name, stories in zip(self.names, self.systems, strict=False)
            if (count := sum(not story.photos for story in stories.values()))
        ]
        said = f"The files do not say which photos are told by {name_some(parts)}."
        return f"{said} {HOW_TO_STATE_PHOTOS}" if parts else None


def pair(
    files: Sequence[StoryFile],
    *,
    references: References | None = None,
    protocol: str | None = None,
    verbatim: bool = False,
    clean: bool | None = None,
    subset: bool = False,
    split: str | None = None,
    template: str | Path | None = None,
    data: str | Path | None = None,
    photos_from: PathLike | Sequence[PathLike] | None = None,
    needs_references: bool = True,
) -> Pairing:
    """Match the files with their references, and check both sides before any is scored.

    Markup is taken out unless `clean` is false, or is None and the texts are wanted `verbatim`.
    """
    clean = not verbatim if clean is None else clean
    named, given = protocol_named(protocol) if protocol else None, sources_in(references)
    sources = _reference_files(files, given, needs_references)
    stating = list(map(open_stated_photos, as_paths(photos_from)))
    require_chosen_columns()
    *files, humans = in_line([*files, sources[0]])
    if humans.id_kind == "line" and humans.format != NO_REFERENCES:
        note("No file has ids, so the texts are paired by line.")
    humans, findings = _chosen_split(humans, files, split), Findings()
    has_references = humans.format != NO_REFERENCES
    if clean:
        files = [cleaned(file, findings) for file in files]
        humans = cleaned(humans, findings)
    humans = without_blanks(humans)
    chosen = named or _implied(files, humans, template)
    _check_references_suit(chosen, humans)
    _check_same_references(sources, chosen, verbatim)
    reference_set = ReferenceSet(humans.stories, chosen, verbatim=verbatim)

    required, unreferenced = _required_targets(reference_set, template, subset=subset)
    stated = StatedPhotos(stating)
    matchings = [match(file, reference_set, stated) for file in files]
    is_subset = bool(unreferenced)
    for file, matching in zip(files, matchings, strict=True):
        if template:
            matching = _within_template(file, matching, required)
        is_subset |= check_ids(file, matching, required, humans, chosen, findings, subset=subset)
        check_matches(file, matching, chosen, findings)
    names = _shared_targets(matchings, required, chosen)
    systems = [{name: matching.stories[name] for name in names} for matching in matchings]
    for file, stories in zip(files, systems, strict=True):
        passages = list(map(reference_set.passage, stories.values()))
        check_texts(file.name, "prediction", passages, reference_set, findings, is_cleaned=clean)
        check_source(file, stories.values(), findings)
        if given:
            check_sides(file, humans, findings)
    if has_references:
        passages = [p for name in names for p in reference_set.targets[name].references]
        check_texts(humans.name, "reference", passages, reference_set, findings, is_cleaned=clean)
    read = [path for file in (*files, *sources, *stating) for path in file.files]
    return Pairing(
        references=reference_set,
        systems=systems,
        names=[file.name for file in files],
        samples={
            number: {name: stories[name] for name in names if name in stories}
            for number, stories in sorted(matchings[0].samples.items())
        },
        subset_of=len(required) + unreferenced if is_subset else None,
        has_references=has_references,
        has_stated_photos=bool(stating),
        is_cleaned=clean,
        checks=findings.found,
        files=list(dict.fromkeys(read + as_paths(template))),
        locate=PhotoLocator(files, data, given),
    )


def _reference_files(
    files: Sequence[StoryFile], given: list[Source], are_needed: bool
) -> list[StoryFile]:
    """The references that were named, or else those in each predictions file."""
    if given:
        return [open_references(given, [file.source for file in files])]
    holders = [file for file in files if file.references]
    if holders or are_needed:
        return list(map(embedded_references, holders or files))
    return [blank_references(files)]


def _shared_targets(
    matchings: Sequence[Matching], required: list[str], protocol: Protocol
) -> list[str]:
    shared = set(required).intersection(*(matching.stories for matching in matchings))
    if not shared:
        raise StoryctlError(
            "No id is in every one of the files.", hint="Compare predictions for the same split."
        )
    if len(matchings) > 1 and len(shared) < len(required):
        note(f"Subset: scoring the {counted(len(shared), protocol.unit)} that every file has.")
    return sorted(shared, key=natural_key)


def _chosen_split(humans: StoryFile, files: Sequence[StoryFile], split: str | None) -> StoryFile:
    present = list(dict.fromkeys(story.split for story in humans.stories))
    if split is not None:
        wanted: set[str | None] = {canonical_split(split)}
        # The references in a predictions file are all of the split that its source names.
        if present == [None] and {file.source.get("split") for file in files} == wanted:
            return humans
        if not wanted <= set(present):
            raise StoryctlError(
                f"{humans.name} has no {split} split.",
                hint=f"It has: {', '.join(filter(None, present)) or 'none; leave out --split'}.",
            )
    elif len(present) > 1:
        named = (matched_references(file, humans.stories) for file in files)
        wanted = {story.split for stories in named for story in stories} or set(present)
        if len(wanted) < len(present):
            splits = " and ".join(sorted(name or "unnamed" for name in wanted))
            note(f"References: the {splits} split of {humans.name}, where the predictions are.")
    else:
        return humans
    return replace(humans, stories=[story for story in humans.stories if story.split in wanted])


def _implied(files: Sequence[StoryFile], humans: StoryFile, template: object) -> Protocol:
    if humans.format == NO_REFERENCES:
        name = files[0].protocol or str(humans.protocol)
        note(f"Protocol: {name}, without references.")
        return protocol_named(name)
    if template:
        note("Protocol: vist-challenge (implied by --template).")
        return protocol_named("vist-challenge")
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
    if humans.format == NO_REFERENCES:
        if protocol.per_photo:
            raise StoryctlError("per-photo needs references.", hint="Leave out --protocol.")
        return
    if protocol.unit != "sequence" or all(story.photos for story in humans.stories):
        return
    if protocol.per_photo:
        raise StoryctlError(
            f"per-photo needs to know each sentence's photo, and {humans.name} does not say.",
            hint="Use VIST's story-in-sequence file, or JSON Lines with photos.",
        )
    warn(f"There are no photos in {humans.name}, so each id is taken to be a photo sequence.")


def _check_same_references(
    sources: Sequence[StoryFile], protocol: Protocol, verbatim: bool
) -> None:
    for source in sources[1:]:
        if source.stories == sources[0].stories:
            continue
        first, other = (
            ReferenceSet(file.stories, protocol, verbatim=verbatim) for file in (sources[0], source)
        )
        if (one := first.digest(first.targets)) != (two := other.digest(other.targets)):
            unit = protocol.unit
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
    sequences = challenge_sequences(Path(template))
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


def infer_protocol(predictions: StoryFile, references: StoryFile) -> tuple[str, str]:
    """The protocol's name, and the reason for it."""
    stories = references.stories
    has_photos = all(story.photos for story in stories)
    if predictions.protocol == "vist-challenge" and not has_photos:
        return "vist-album", "the references name no photo sequences"
    # COCO's results format is also used for paragraphs, so there the references decide.
    if predictions.protocol and not (predictions.format == COCO_FORMAT and references.protocol):
        return predictions.protocol, f"implied by {predictions.name}"
    if references.protocol:
        return references.protocol, f"implied by {references.name}"
    if has_photos and all(len(story.photos) == 1 for story in stories):
        return _for_single_photos(stories)
    if all(story.album for story in stories):
        return "vist-album", "the references are stories in albums"
    if has_photos:
        return "vist-sequence", "the references are stories without albums"
    if _in_vist_tokens(stories):
        return "vist-album", "the references are in VIST's tokens"
    raise StoryctlError(
        f"Neither {predictions.name} nor {references.name} shows which protocol applies.",
        hint="Add --protocol vist-album for stories, coco for captions, or paragraph.",
    )


def _for_single_photos(stories: Sequence[Story]) -> tuple[str, str]:
    counts = [len(s.sentences if len(s.sentences) > 1 else sentences_of(s.text)) for s in stories]
    if 2 * sum(count > 1 for count in counts) < len(counts):
        return "coco", "the references are single sentences about one photo"
    reason = "the references are paragraphs about one photo"
    if max(counts) > (most := PROTOCOLS["paragraph"].reference_sentences or 0):
        return "paragraph-uncut", f"{reason}, and `paragraph` would cut some to {most} sentences"
    return "paragraph", reason


def _in_vist_tokens(stories: Sequence[Story]) -> bool:
    texts = (story.text.strip() for story in stories)
    alike = sum(text == text.lower() and text.endswith((" .", " !", " ?")) for text in texts)
    return alike > len(stories) / 2
