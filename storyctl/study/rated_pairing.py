"""Rated stories beside their references, as one corpus, so that CIDEr weighs all words alike."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from storyctl.data.story_file import StoryFile
from storyctl.errors import StoryctlError, name_some
from storyctl.records import Story
from storyctl.scoring import text_checks
from storyctl.scoring.findings import Findings
from storyctl.scoring.inputs import open_predictions
from storyctl.scoring.matching import targets_of
from storyctl.scoring.pairing import Pairing, pair
from storyctl.scoring.stated_photos import StatedPhotos
from storyctl.study.ratings import Rated


@dataclass(frozen=True, kw_only=True)
class Sources:
    """Where the rated stories' references and photos are, and how to match them, as in `score`."""

    references: Sequence[Path]
    protocol: str | None
    data: Path | None
    photos_from: Sequence[Path]
    subset: bool
    clean: bool


def pair_rated(
    rated: list[Rated], path: Path, sources: Sources, *, needs_references: bool
) -> tuple[Pairing, dict[str, Rated]]:
    """A pairing with one target for each rated story, and the ratings under the targets' names."""
    stated = StatedPhotos(list(map(open_predictions, sources.photos_from)))
    file = StoryFile(name=str(path), format="ratings", stories=[stated(r.story) for r in rated])
    findings = Findings()
    if sources.clean:
        file = text_checks.cleaned(file, findings)
    # `pair` takes one story an id, so it gets just the ids, and the texts are checked below.
    ids = {story.id: replace(story, sentences=("text",)) for story in file.stories}
    pairing = pair(
        [replace(file, stories=list(ids.values()))],
        references=sources.references,
        protocol=sources.protocol,
        clean=sources.clean,
        subset=True,
        data=sources.data,
        needs_references=needs_references,
    )
    if pairing.references.protocol.per_photo:
        raise StoryctlError("Ratings are of whole stories.", hint="Use another --protocol.")
    rows: dict[str, Rated] = {}
    stories: dict[str, Story] = {}
    origins: dict[str, str] = {}
    unknown = []
    for entry, target in zip(rated, targets_of(file.stories, pairing.references), strict=True):
        if target:
            rows[name := str(len(rows))] = entry
            origins[name], stories[name] = target
        else:
            unknown.append(entry.story.id)
    if unknown:
        problem = f"{path} has stories without references: {name_some(sorted(set(unknown)))}."
        if not sources.subset:
            raise StoryctlError(problem, hint="Name the right --references, or add --subset.")
        findings.record("unknown", file.name, unknown, problem)
    references = pairing.references.renamed(origins)
    passages = list(map(references.passage, stories.values()))
    text_checks.check_texts(file.name, "prediction", passages, references, findings)
    checks = findings.found + [found for found in pairing.checks if found["file"] != file.name]
    paired = replace(
        pairing, references=references, systems=[stories], subset_of=None, checks=checks
    )
    return paired, rows
