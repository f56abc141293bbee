"""What the illustrated page shows of one system's predictions, or of a comparison."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cache
from itertools import combinations, islice, product, zip_longest
from pathlib import Path, PureWindowsPath
from typing import Any

from storyctl.comparison.marks import Marker, entities_in, unmarked
from storyctl.comparison.page import (
    STORIES_AT_ONCE,
    Column,
    Illustrated,
    Summary,
    SummaryRow,
    Telling,
    without_folders,
    write_page,
)
from storyctl.comparison.results import Output, SystemResult, gap
from storyctl.comparison.tables import Layout, label
from storyctl.data.stories import StoryFile
from storyctl.errors import name_some
from storyctl.records import Photo, Story, album_of, sequence_of
from storyctl.reporting import note, warn
from storyctl.scoring import defaults
from storyctl.scoring.pairing import Pairing
from storyctl.scoring.photo_locator import PhotoLocator
from storyctl.scoring.protocols import title
from storyctl.storage.predictions import Predictions, StoredStory

_MINOR_SCORES = ("bleu-1", "bleu-2", "bleu-3")
# In a signature, the folders of a model that is on the author's disk.
_FOLDERS = re.compile(r"(?<![\w./])(?:~|\.\.?)?/(?:[^|/]+/)+")


def illustrate_predictions(path: Path, predictions: Predictions, *, most: int) -> None:
    source, stories = predictions.source, list(map(StoredStory.story, predictions.stories))
    locate = PhotoLocator([StoryFile(name="", format="", stories=stories, source=source)], None)
    descriptions = {story.id: story.descriptions or () for story in predictions.stories}
    scores = source.get("reranking", {}).get("scores", {})
    marker = Marker((album_of(story), story.sentences) for story in stories)
    humans = _by_sequence(map(StoredStory.story, predictions.references))
    sequences, shown = _by_sequence(stories), []
    for sequence, samples in islice(sequences.items(), most):
        pairs = zip_longest(map(locate, samples[0].photos), descriptions[samples[0].id])
        photos = [replace(photo, description=text) for photo, text in pairs]
        own = humans.get(sequence, [])
        entities = entities_in(human.text for human in own)
        tellings = [
            Telling(
                without_folders(sample.id) if len(samples) > 1 else "model",
                marker.marked(sample.sentences, entities),
                photos,
                scores.get(sample.id) or {},
            )
            for sample in samples
        ]
        references = [Telling("human", unmarked(human.sentences), human.photos) for human in own]
        shown.append(Illustrated(samples[0].id, tellings, references))
    notes = []
    if any(descriptions.values()):
        notes.append("The model read only the small text under each photo.")
    if len(shown) < len(sequences):
        notes.append(f"The first {len(shown):,} of {len(sequences):,} stories.")
    write_page(path, shown, title=_heading_of(source), total=len(sequences), notes=notes)


def _heading_of(source: Mapping[str, Any]) -> str:
    """The page's title, which names the run, or else the model or the generator."""
    options = source.get("decoder") or source.get("options") or {}
    writer = source.get("run") or options.get("model") or source.get("generator")
    stories = f"{source['split']} stories".capitalize() if source.get("split") else "Stories"
    return f"{stories} by {PureWindowsPath(str(writer)).name}" if writer else stories


def illustrate_comparison(
    path: Path,
    layout: Layout,
    outputs: Sequence[Output],
    pairing: Pairing,
    *,
    ranking: str | None,
    most: int | None,
) -> None:
    """Write the page of the systems' `outputs`. `most` stories are shown, all with their photos.

    Without `most`, the page has the text of many more stories than it has the photos of.
    """
    total, locate = len(outputs[0].stories), cache(pairing.locate)
    layout = _for_sharing(layout, pairing.names)
    systems = [s.name for s in layout.comparison.systems if not s.control and not s.quoted]
    names = sorted(layout.names, key=lambda name: name != ranking)
    kept = _likeliest_first(outputs, names)[: most or defaults.HTML_COMPARED_STORIES]
    bare = set() if most else _past_the_photo_limit(kept, outputs, locate)
    notes = []
    if unknown := pairing.unknown_photos():
        warn(unknown)
    if (whole := len(kept) - len(bare)) < total:
        texts = f"{len(kept):,} of the" if len(kept) < total else "all"
        notes.append(
            f"The page has {texts} {total:,} stories"
            + f", and the photos of {whole:,}" * bool(bare)
            + ". The worst, the best, the widest gaps and the opening stories were taken first."
        )
        note(notes[-1] + f" --html-stories {total} shows every photo." * bool(bare))
    if any(system.seeds > 1 for system in layout.comparison.systems):
        notes.append("Of several seeds, the first one's stories and their own scores are shown.")
    stories = _illustrated(set(kept), dict(zip(systems, outputs, strict=True)), pairing, locate)
    write_page(
        path,
        [replace(story, has_photos=story.name not in bare) for story in stories],
        title=f"Stories by {name_some(systems, most=4)}",
        total=total,
        notes=notes,
        summary=_summary(layout, systems, names[0]),
        decimals=layout.decimals,
    )


def _for_sharing(layout: Layout, files: Sequence[str]) -> Layout:
    """The comparison without its author's paths. `files` names each seed's predictions."""
    comparison = layout.comparison
    names: dict[str, str] = {}
    for system in comparison.systems:
        name, path = system.name, Path(system.name)
        # Files of one name are told apart by their paths.
        if path.parent.name and any(Path(file).is_relative_to(path) for file in files):
            name = f"{path.name} ({path.parent.name})"
        names[system.name] = f"{name} {len(names) + 1}" if name in names.values() else name
    owners = (names[s.name] for s in comparison.systems for _ in range(s.seeds))
    names = dict(zip(files, owners, strict=False)) | names
    checks = [
        finding | {"file": names.get(finding["file"], Path(finding["file"]).name)}
        for finding in comparison.checks
    ]
    shared = replace(
        comparison,
        systems=[replace(system, name=names[system.name]) for system in comparison.systems],
        checks=checks,
        signature=_FOLDERS.sub("…/", comparison.signature),
    )
    return replace(layout, comparison=shared)


def _by_sequence(stories: Iterable[Story]) -> dict[object, list[Story]]:
    found: dict[object, list[Story]] = {}
    for story in stories:
        found.setdefault(sequence_of(story), []).append(story)
    return found


def _likeliest_first(outputs: Sequence[Output], names: Sequence[str]) -> list[str]:
    """The targets, in the order that a reader is likely to meet them.

    These are both ends of every order that the page can sort them in, and the page's opening
    stories. The first score is the one that the page opens with, so its orders go deeper.
    """
    targets = list(outputs[0].stories)
    turns = [(1.5, target) for target in targets[:STORIES_AT_ONCE]]
    for name in names:
        columns = [[output.scores[target][name] for target in targets] for output in outputs]
        columns += [list(map(gap, one, other)) for one, other in combinations(columns, 2)]
        known = [{t: v for t, v in zip(targets, c, strict=True) if v is not None} for c in columns]
        step = 1 if name == names[0] else 3
        for is_descending, values in product((False, True), known):
            order = sorted(values, key=values.__getitem__, reverse=is_descending)
            turns += [(place * step, target) for place, target in enumerate(order, start=1)]
    turns.sort(key=lambda turn: turn[0])
    return list(dict.fromkeys([*(target for _, target in turns), *targets]))


def _past_the_photo_limit(
    targets: Sequence[str], outputs: Sequence[Output], locate: Callable[[Photo], Photo]
) -> set[str]:
    stored: set[Path] = set()
    bare = set()
    for target in targets:
        photos = (locate(photo) for output in outputs for photo in output.stories[target].photos)
        new = {photo.path for photo in photos if photo.path} - stored
        if len(stored) + len(new) <= defaults.HTML_COMPARED_PHOTOS:
            stored |= new
        else:
            bare.add(target)
    return bare


def _illustrated(
    kept: set[str],
    systems: Mapping[str, Output],
    pairing: Pairing,
    locate: Callable[[Photo], Photo],
) -> list[Illustrated]:
    targets, outputs = pairing.references.targets, list(systems.values())
    sentences = [
        {t: pairing.references.passage(story).written_sentences for t, story in o.stories.items()}
        for o in outputs
    ]
    markers = [Marker((targets[t].album, told) for t, told in each.items()) for each in sentences]
    stories = []
    for target in filter(kept.__contains__, outputs[0].stories):
        humans = targets[target].references * pairing.has_references
        entities = entities_in(human.story.text for human in humans)
        tellings = [
            Telling(
                system,
                marker.marked(told[target], entities, output.unsupported.get(target, ())),
                list(map(locate, output.stories[target].photos)),
                {title(name): score for name, score in output.scores[target].items()},
            )
            for (system, output), marker, told in zip(
                systems.items(), markers, sentences, strict=True
            )
        ]
        references = [
            Telling("human", unmarked(h.written_sentences), h.story.photos) for h in humans
        ]
        stories.append(Illustrated(target, tellings, references))
    return stories


def _summary(layout: Layout, systems: list[str], ranking: str) -> Summary:
    def row(system: SystemResult) -> SummaryRow:
        cells = [layout.cell(system, name) for name in layout.names]
        is_shown = not system.control and not system.quoted
        return SummaryRow(
            label(system),
            [(cell.score, cell.after_score, cell.is_best) for cell in cells],
            systems.index(system.name) if is_shown else None,
        )

    directions = layout.comparison.higher_is_better
    return Summary(
        systems=systems,
        columns=[
            Column(title(name), layout.heading(name), directions[name], name in _MINOR_SCORES)
            for name in layout.names
        ],
        groups=[(heading, list(map(row, members))) for heading, members in layout.groups()],
        notes=[*layout.notes(), layout.comparison.signature],
        ranking=layout.names.index(ranking),
    )
