"""`study export`: chooses the stories and photos of a blind study, and writes it."""

import re
import shutil
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from random import Random
from typing import Any

from storyctl.comparison.systems import open_systems
from storyctl.data.cells import as_id
from storyctl.data.dataset import Dataset, dataset_at
from storyctl.data.stories import StoryFile
from storyctl.data.tables import read_records
from storyctl.errors import StoryctlError, counted, name_some
from storyctl.files.atomic import atomic_path, check_outputs
from storyctl.files.photos import faults_of
from storyctl.records import Photo, Story
from storyctl.reporting import note, quietly, warn
from storyctl.scoring.pairing import Pairing, pair
from storyctl.study.blinding import blind_texts
from storyctl.study.design import Key, Plan, StudyItem, design_study, without_photos
from storyctl.study.forms import Photos, write_mturk, write_pages

HUMAN = "human"

_Systems = dict[str, dict[str, Story]]


@dataclass(frozen=True, kw_only=True)
class Material:
    """The choice of stories for a study. `items` is how many to draw, and None takes them all."""

    files: Sequence[str]
    data: Path | None
    references: Sequence[Path]
    photos_from: Sequence[Path]
    human: bool
    subset: bool
    clean: bool
    items: int | None
    even_text: bool


def gather(material: Material, seed: int) -> tuple[dict[str, StudyItem], Photos]:
    """The study's items, and the files of each one's photos."""
    files = _first_seeds(material)
    dataset = _dataset(list(files.values()), material)
    pairing = _pairing(list(files.values()), dataset, material)
    systems = dict(zip(files, pairing.systems, strict=True))
    typed = {s: {n: list(story.sentences) for n, story in systems[s].items()} for s in systems}
    if material.human:
        systems[HUMAN] = dict(_human_stories(pairing))
        originals = Originals([*pairing.files, *(dataset.files if dataset else ())])
        typed[HUMAN] = {name: originals.sentences(story) for name, story in systems[HUMAN].items()}
    photos = _drawn(systems, pairing, material.items, seed)
    texts = blind_texts(typed, lower_case=material.even_text)
    items = {
        name: StudyItem(
            album=pairing.references.targets[name].album,
            photos=list(_shared_photos(systems, name)),
            texts={system: texts[system][name] for system in systems},
            sentences={system: list(told[name].sentences) for system, told in systems.items()},
        )
        for name in pairing.systems[0]
        if name in photos
    }
    return items, photos


def _first_seeds(material: Material) -> dict[str, StoryFile]:
    seeds = open_systems(material.files)
    if several := [name for name, files in seeds.items() if len(files) > 1]:
        warn(f"Only the first seed of {name_some(several)} is shown.")
    if len(seeds) + material.human < 2 or (material.human and HUMAN in seeds):
        raise StoryctlError(
            "A study needs two or more systems with names of their own.",
            hint="Name another predictions file, as NAME=FILE, or add --human.",
        )
    return {name: first for name, (first, *_) in seeds.items()}


def _dataset(files: Sequence[StoryFile], material: Material) -> Dataset | None:
    """The dataset, where the predictions name no photos or the human stories are wanted."""
    if not material.human and all(story.photos for file in files for story in file.stories):
        return None
    return dataset_at((material.data or Path("data")).expanduser())


def _pairing(files: Sequence[StoryFile], dataset: Dataset | None, material: Material) -> Pairing:
    has_own = material.references or any(file.references for file in files)
    borrowed = dataset.stories if dataset and not has_own else None
    pair_by = partial(
        pair,
        files,
        references=borrowed or material.references,
        subset=material.subset or borrowed is not None,
        # Raters read the texts themselves, so no tokeniser may refuse them.
        verbatim=True,
        clean=material.clean,
        data=material.data,
        photos_from=material.photos_from,
        needs_references=material.human,
    )
    try:
        return pair_by(protocol="vist-sequence")
    except StoryctlError:
        # Files like AREL's name only albums.
        return pair_by(protocol="vist-album")


def _human_stories(pairing: Pairing) -> Iterator[tuple[str, Story]]:
    random = Random(0)
    for name, story in pairing.systems[0].items():
        every = [passage.story for passage in pairing.references.targets[name].references]
        same = [human for human in every if human.photo_ids == story.photo_ids]
        yield name, random.choice(same or every)


def _shared_photos(systems: _Systems, name: str) -> tuple[str, ...]:
    """An item's photos, if every one of its stories is known to tell them."""
    told = {stories[name].photo_ids for stories in systems.values()}
    return told.pop() if len(told) == 1 else ()


def _drawn(systems: _Systems, pairing: Pairing, most: int | None, seed: int) -> Photos:
    """Draw items that can be shown with their photos, or else show every item without any."""
    first = pairing.systems[0]
    unlike = {n for n in first if len({s[n].photo_ids for s in systems.values()} - {()}) > 1}
    _leave_out(unlike, "whose stories are about different photos")
    names = [name for name in first if name not in unlike]
    Random(seed).shuffle(names)
    unknown = {name for name in names if not _shared_photos(systems, name)}
    if unknown:
        warn(pairing.unknown_photos() or "The references do not say which photos they tell.")
    photos: dict[str, list[Photo]] = {}
    unseen = set()
    for name in (name for name in names if name not in unknown):
        if len(photos) == most:
            break
        located = list(map(pairing.locate, first[name].photos))
        if faults_of(located):
            unseen.add(name)
        else:
            photos[name] = located
    if unknown and not photos:
        note("The pages show no photos.")
        return {name: [] for name in names[:most]}
    _leave_out(unknown, "whose photos are not known")
    _leave_out(unseen, "with a photo that is missing or bad")
    if not photos:
        raise StoryctlError(
            "No story can be shown with its photos.",
            hint="Name their dataset with --data, and use predictions about the same photos.",
        )
    return photos


def _leave_out(names: set[str], reason: str) -> None:
    if names:
        warn(
            f"Left out {counted(len(names), 'item')} {reason}: {name_some(sorted(names), most=3)}."
        )


class Originals:
    """The typed form of each tokenised sentence in those of `files` that are VIST's annotations."""

    def __init__(self, files: Iterable[Path]) -> None:
        self._typed = {
            (as_id(record.get("story_id")), str(record.get("text"))): record["original_text"]
            for path in dict.fromkeys(files)
            if path.suffix.lower() == ".json"
            for record in _annotations(path)
            if isinstance(record.get("original_text"), str)
        }

    def sentences(self, story: Story) -> list[str]:
        """The story's sentences, as typed where that is known."""
        return [self._typed.get((story.id, text)) or text for text in story.sentences]


def _annotations(path: Path) -> list[dict[str, Any]]:
    # A dataset's other files, such as its lists of splits, need not hold records.
    with suppress(StoryctlError), quietly():
        return read_records(path).rows
    return []


def export_study(
    material: Material, plan: Plan, *, output: Path, key_file: Path, photo_url: str | None
) -> Key:
    if key_file.resolve().is_relative_to(output.resolve()):
        raise StoryctlError(
            f"The key {key_file} would be inside {output}, which raters get.",
            hint="Name a --key outside that folder.",
        )
    named = [path for file in material.files for path in (file, file.partition("=")[2])]
    inputs = [*named, *material.references, *material.photos_from, material.data]
    check_outputs(inputs=inputs, files=[key_file], folders=[output])
    items, photos = gather(material, plan.seed)
    if not any(photos.values()):
        plan = without_photos(plan)
        note(f"Criteria: {', '.join(plan.criteria)}.")
    key = design_study(items, plan)
    stored = Key.read(key_file) if key_file.exists() else key
    if stored.study != key.study and _is_same_study(stored, key, plan, material.even_text):
        note(f"{key_file} is this study's, so the pages show the stories as it has them.")
        key = stored
    _refuse_to_replace(key, key_file, output)
    key.write(key_file)
    with atomic_path(output) as folder:
        write_pages(folder, key, photos)
        write_mturk(folder / "mturk", key, photos, photo_url or "photos")
        # Only this very study's own files can be here.
        shutil.rmtree(output, ignore_errors=True)
    return key


def _is_same_study(stored: Key, key: Key, plan: Plan, even_text: bool) -> bool:
    """Whether the same stories and settings made both keys.

    A study's name hashes its texts as they are shown, and releases differ in how they show them.
    """

    def written(source: Key) -> list[object]:
        return [
            (name, item.album, item.photos, {s: item.written(s).split() for s in source.systems})
            for name, item in source.items.items()
        ]

    def is_lower(source: Key) -> bool:
        return all(t == t.lower() for item in source.items.values() for t in item.texts.values())

    # Adding --even-text, or dropping it, asks for another study.
    return (
        written(stored) == written(key)
        and (is_lower(key) if is_lower(stored) else not even_text)
        and design_study(stored.items, plan).study == stored.study
    )


def _refuse_to_replace(key: Key, key_file: Path, output: Path) -> None:
    """Refuse to overwrite another study's key, or files that this study did not write.

    Answers are worthless without their key, and may have been saved beside the pages.
    """
    if key_file.exists() and Key.read(key_file).study != key.study:
        raise StoryctlError(
            f"{key_file} is the key of another study, whose answers need it.",
            hint="Name a new --key and --output.",
        )
    ours = re.compile(r"rater-\d+\.html|mturk(/tasks\.csv|/template\.html|/photos(/\w+\.jpg)?)?")
    held = [file.relative_to(output).as_posix() for file in output.rglob("*")]
    if output.is_file() or (held and not (key_file.exists() and all(map(ours.fullmatch, held)))):
        raise StoryctlError(
            f"{output} is there already, with other files.", hint="Name a new --output."
        )
    if pages := [name for name in held if name.startswith("rater-")]:
        is_ours = key.study in (output / pages[0]).read_text("utf-8", "replace")
        if not is_ours:
            raise StoryctlError(f"{output} holds another study.", hint="Name a new --output.")
