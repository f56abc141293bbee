"""`study export`: a blind study of some systems' stories, and its key."""

import re
import shutil
from pathlib import Path

from storyctl.errors import StoryctlError
from storyctl.files.atomic import atomic_path
from storyctl.files.outputs import check_outputs
from storyctl.reporting import note
from storyctl.study.design import Plan, design_study, without_photos
from storyctl.study.forms import write_mturk, write_pages
from storyctl.study.key import Key
from storyctl.study.material import Material, gather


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
    _refuse_to_replace(key, key_file, output)
    key.write(key_file)
    with atomic_path(output) as folder:
        write_pages(folder, key, photos)
        write_mturk(folder / "mturk", key, photos, photo_url or "photos")
        # Only this very study's own files can be here.
        shutil.rmtree(output, ignore_errors=True)
    return key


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
