"""`study export`: a blind study of some systems' stories, and its key."""

import re
import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from random import Random

from storyctl.data.photo_locator import PhotoLocator
from storyctl.errors import StoryctlError, counted, name_some
from storyctl.evaluation.compare.systems import open_systems
from storyctl.evaluation.pairing import Pairing, pair
from storyctl.files.atomic import atomic_path
from storyctl.files.photos import faults_of
from storyctl.formats.story_file import StoryFile
from storyctl.records import Photo, Story
from storyctl.reporting import note, warn
from storyctl.study.design import Plan, design_study
from storyctl.study.forms import Photos, write_mturk, write_pages
from storyctl.study.key import Key, StudyItem
from storyctl.text.preparation import TOKENISATIONS, tidy

HUMAN = "human"


@dataclass(frozen=True, kw_only=True)
class Material:
    """The choice of stories for a study. `items` is how many to draw, and None takes them all."""

    files: Sequence[str]
    data: Path | None
    references: Path | None
    human: bool
    subset: bool
    items: int | None
    even_text: bool


def export_study(
    material: Material, plan: Plan, *, output: Path, key_file: Path, photo_url: str | None
) -> Key:
    if key_file.resolve().is_relative_to(output.resolve()):
        raise StoryctlError(
            f"The key {key_file} would be inside {output}, which raters get.",
            hint="Name a --key outside that folder.",
        )
    systems, pairing = _systems(material)
    items, photos = _items(systems, pairing, material, plan.seed)
    key = design_study(list(systems), items, plan)
    _warn_of_telling_styles(key)
    _refuse_to_replace(key, key_file, output)
    key.write(key_file)
    with atomic_path(output) as folder:
        write_pages(folder, key, photos)
        write_mturk(folder / "mturk", key, photos, photo_url or "photos")
        # Only this very study's own files can be here.
        shutil.rmtree(output, ignore_errors=True)
    if not photo_url:
        note(f"For Mechanical Turk, serve {output}/mturk/photos and repeat this with --photo-url.")
    return key


def _systems(material: Material) -> tuple[dict[str, dict[str, Story]], Pairing]:
    seeds = open_systems(material.files)
    if several := [name for name, files in seeds.items() if len(files) > 1]:
        warn(f"Only the first seed of {name_some(several)} is shown.")
    if len(seeds) + material.human < 2 or (material.human and HUMAN in seeds):
        raise StoryctlError(
            "A study needs two or more systems with names of their own.",
            hint="Name another predictions file, as NAME=FILE, or add --human.",
        )
    files = [first for first, *_ in seeds.values()]
    references = material.references or _dataset_if_needed(files, material)
    pair_by = partial(
        pair,
        files,
        references=references,
        subset=material.subset or (references is not None and material.references is None),
        data=material.data,
        needs_references=material.human,
    )
    try:
        pairing = pair_by(protocol="vist-sequence")
    except StoryctlError:
        # Files like AREL's name only albums.
        pairing = pair_by(protocol="vist-album")
    systems = dict(zip(seeds, pairing.systems, strict=True))
    if material.human:
        random, targets = Random(0), pairing.references.targets
        systems[HUMAN] = {}
        for name, story in pairing.systems[0].items():
            every = [passage.story for passage in targets[name].references]
            same = [human for human in every if human.photo_ids == story.photo_ids]
            systems[HUMAN][name] = random.choice(same or every)
    return systems, pairing


def _dataset_if_needed(files: Sequence[StoryFile], material: Material) -> Sequence[Story] | None:
    """Predictions that name no photos, or lack the human stories, get them from the dataset."""
    lacks_photos = not all(story.photos for file in files for story in file.stories)
    if any(file.references for file in files) or not (lacks_photos or material.human):
        return None
    return PhotoLocator(files, material.data).stories or None


def _items(
    systems: dict[str, dict[str, Story]], pairing: Pairing, material: Material, seed: int
) -> tuple[dict[str, StudyItem], Photos]:
    first = pairing.systems[0]
    unlike = {
        n for n, s in first.items() if any(o[n].photo_ids != s.photo_ids for o in systems.values())
    }
    _leave_out(unlike, "whose stories are about different photos")
    names = [name for name in first if name not in unlike and first[name].photos]
    _leave_out(first.keys() - unlike - set(names), "whose photos are not named")
    Random(seed).shuffle(names)
    photos: dict[str, list[Photo]] = {}
    unseen = set()
    for name in names:
        if len(photos) == material.items:
            break
        located = list(map(pairing.locate, first[name].photos))
        if faults_of(located):
            unseen.add(name)
        else:
            photos[name] = located
    _leave_out(unseen, "with a photo that is missing or bad")
    if not photos:
        raise StoryctlError(
            "No story can be shown with its photos.",
            hint="Name their dataset with --data, and use predictions that name stories or photos.",
        )
    prepare = TOKENISATIONS["paragraph"] if material.even_text else tidy
    items = {
        name: StudyItem(
            album=pairing.references.targets[name].album,
            photos=list(first[name].photo_ids),
            texts={system: prepare(stories[name].text) for system, stories in systems.items()},
            sentences={system: list(told[name].sentences) for system, told in systems.items()},
        )
        for name in first
        if name in photos
    }
    return items, photos


def _leave_out(names: set[str], reason: str) -> None:
    if names:
        warn(
            f"Left out {counted(len(names), 'item')} {reason}: {name_some(sorted(names), most=3)}."
        )


def _warn_of_telling_styles(key: Key) -> None:
    def style(system: str) -> tuple[bool, ...]:
        texts = [item.texts[system] for item in key.items.values()]
        marks = (sum(bool(re.search(mark, text)) for text in texts) for mark in ("[A-Z]", r" \."))
        return tuple(2 * count > len(texts) for count in marks)

    if len(set(map(style, key.systems))) > 1:
        warn("Capitals or spacing tell these systems apart. --even-text puts all in one form.")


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
