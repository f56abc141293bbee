"""The page of a comparison, or of a split's predictions: what it shows, and how it is written."""

import hashlib
import re
from base64 import b64encode
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from itertools import combinations, islice, product, zip_longest
from pathlib import Path, PureWindowsPath
from typing import Any, NamedTuple
from urllib.parse import quote

from storyctl.comparison.marks import Marker, Sentence, entities_in, unmarked
from storyctl.comparison.results import Output, SystemResult, gap
from storyctl.comparison.tables import Layout, label
from storyctl.data.stories import StoryFile
from storyctl.errors import counted, name_some
from storyctl.files.atomic import write_text
from storyctl.output.rendering import SIDE, data_address, render
from storyctl.records import Photo, Story, album_of, sequence_of
from storyctl.reporting import note, progress, warn
from storyctl.scoring import defaults
from storyctl.scoring.pairing import Pairing
from storyctl.scoring.photo_locator import PhotoLocator
from storyctl.scoring.protocols import title
from storyctl.storage.predictions import Predictions, StoredStory

_STORIES_AT_ONCE = 20
_PHOTOS_A_ROW = 6
# A smaller side makes a page of many photos about half as large.
_MANY_PHOTOS, _SMALLER_SIDE = 500, 320
_MINOR_SCORES = ("bleu-1", "bleu-2", "bleu-3")
# In a signature, the folders of a model that is on the author's disk.
_FOLDERS = re.compile(r"(?<![\w./])(?:~|\.\.?)?/(?:[^|/]+/)+")


@dataclass(frozen=True)
class Telling:
    """One system's or person's story on the page. `photos` is empty where they are not known."""

    system: str
    sentences: Sequence[Sentence]
    photos: Sequence[Photo]
    scores: Mapping[str, float | None] = field(default_factory=dict)


class Scene(NamedTuple):
    """The stories that tell the same photos, which are drawn together."""

    photos: Sequence[Photo]
    tellings: list[Telling]

    @property
    def rows(self) -> list[range]:
        """The places of the photos in each row."""
        count = max(1, len(self.photos))
        return [range(at, min(count, at + _PHOTOS_A_ROW)) for at in range(0, count, _PHOTOS_A_ROW)]


@dataclass(frozen=True)
class Illustrated:
    """One album, sequence or photo on the page, with the systems' stories and people's.

    Without `has_photos`, its photos are left out to keep the file small.
    """

    name: str
    tellings: Sequence[Telling]
    references: Sequence[Telling] = ()
    has_photos: bool = True

    @property
    def anchor(self) -> str:
        return f"story-{quote(without_folders(self.name), safe='', errors='backslashreplace')}"

    @property
    def scenes(self) -> list[Scene]:
        """Each sequence that a system tells, with its stories and then the first human one."""
        scenes: dict[tuple[str, ...], Scene] = {}
        for telling in self.tellings:
            scenes.setdefault(_ids(telling), Scene(telling.photos, [])).tellings.append(telling)
        for ids, scene in scenes.items():
            scene.tellings.extend(
                [human for human in self.references if ids and _ids(human) == ids][:1]
            )
        return sorted(scenes.values(), key=lambda scene: not scene.photos)


class Column(NamedTuple):
    """One score of a comparison. `is_minor` hides it beside stories until they are sorted by it."""

    title: str
    heading: str
    higher_is_better: bool | None
    is_minor: bool


class SummaryRow(NamedTuple):
    """A row of the table of scores. Each cell is a score, what follows it, and whether it is best.

    `system` is its place among every story's tellings, if its stories are on the page.
    """

    label: str
    cells: Sequence[tuple[str, str, bool]]
    system: int | None


@dataclass(frozen=True, kw_only=True)
class Summary:
    """The scores of a comparison. Stories are sorted by the column `ranking` at first."""

    systems: Sequence[str]
    columns: Sequence[Column]
    groups: Sequence[tuple[str, Sequence[SummaryRow]]]
    notes: Sequence[str]
    ranking: int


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
    _write_page(path, shown, title=_heading_of(source), total=len(sequences), notes=notes)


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
    _write_page(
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
    turns = [(1.5, target) for target in targets[:_STORIES_AT_ONCE]]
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


def _write_page(
    path: Path,
    stories: Sequence[Illustrated],
    *,
    title: str,
    total: int,
    notes: Sequence[str] = (),
    summary: Summary | None = None,
    decimals: int = 1,
) -> None:
    """Write the page to `path`. `stories` are some of `total`."""
    photos = _Photos(stories)
    script = render("stories.js")
    sentences = [s for story in stories for telling in story.tellings for s in telling.sentences]
    marks = {mark for s in sentences for _, marks in s.spans for mark in marks.split()}
    page = render(
        "stories.html",
        title=title,
        stories=stories,
        without_folders=without_folders,
        notes=notes,
        summary=summary,
        decimals=decimals,
        photos=photos,
        marks=marks | {"stock" for sentence in sentences if sentence.elsewhere},
        at_once=_STORIES_AT_ONCE,
        script=script,
        script_hash=b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )
    write_text(path, page)
    if photos.absent:
        absent = name_some(photos.absent, most=3)
        warn(f"The page lacks {absent}. Say where the photos are with --data.")
    more = " --html-stories N shows more." * (len(stories) < total)
    note(f"Saved a page of {counted(len(stories), 'story')} to {path}.{more}")


class _Photos:
    """A page's photos, numbered. Each is stored where it first appears; the script copies it."""

    def __init__(self, stories: Sequence[Illustrated]) -> None:
        wanted = [p for s in stories if s.has_photos for t in s.tellings for p in t.photos]
        files = {photo.path: photo for photo in wanted if photo.path}
        side = _SMALLER_SIDE if len(files) > _MANY_PHOTOS else SIDE
        numbers: dict[str, int] = {}
        self._numbers: dict[Path | None, int] = {}
        with progress("Shrinking photos", len(files)) as task:
            for file, photo in files.items():
                if address := data_address(photo, side):
                    self._numbers[file] = numbers.setdefault(address, len(numbers) + 1)
                task.advance()
        self._unwritten = {number: address for address, number in numbers.items()}
        self.absent = dict.fromkeys(photo.id for photo in wanted if not self.number(photo))

    def number(self, photo: Photo) -> int | None:
        return self._numbers.get(photo.path)

    def has_any(self, photos: Sequence[Photo]) -> bool:
        return any(map(self.number, photos))

    def take(self, number: int) -> str | None:
        """The photo's data, the first time that it is asked for."""
        return self._unwritten.pop(number, None)


def without_folders(name: str) -> str:
    """A name as a page may show it: a path that leads out of the workspace loses its folders."""
    # This kind of path is cut at either slash.
    path = PureWindowsPath(name)
    return (path.name or name) if path.root or path.parts[:1] in (("..",), ("~",)) else name


def _ids(telling: Telling) -> tuple[str, ...]:
    return tuple(photo.id for photo in telling.photos)
