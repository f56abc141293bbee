"""The `storyctl extract` command."""

from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated

import typer

from storyctl.commands.flags import AsJson, Assignments, ConfigFile, Data
from storyctl.errors import counted
from storyctl.output.console import plain, show, show_json
from storyctl.reporting import warn

if TYPE_CHECKING:
    from storyctl.commands.extract_job import Extraction

_MOST_BAD_PHOTOS_SHOWN = 200


def extract(
    data: Data = None,
    backbone: Annotated[
        str | None,
        typer.Option(
            metavar="NAME",
            help="A torchvision ResNet, or a timm or transformers model. Default: resnet152",
        ),
    ] = None,
    weights: Annotated[
        str | None,
        typer.Option(metavar="FILE_OR_HUB_NAME", help="Other weights for the backbone."),
    ] = None,
    encoder: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="An encoder plugin, such as arel. Default: backbone"),
    ] = None,
    config: ConfigFile = None,
    assignments: Assignments = None,
    as_json: AsJson = False,
) -> None:
    """Turn a dataset's photos into stored features. Repeat the command to resume it."""
    from storyctl.commands.extract_job import extract as extract_features

    result = extract_features(
        data=data,
        backbone=backbone,
        weights=weights,
        encoder=encoder,
        config=config,
        set=assignments,
    )
    _warn_of_bad_photos(result)
    if as_json:
        show_json(asdict(result))
        return
    show(
        plain(
            f"{counted(result.encoded + result.reused, 'photo')} in {result.store}: "
            f"{result.encoded:,} encoded now, {result.reused:,} already there, "
            f"{len(result.bad_photos):,} bad."
        )
    )


def _warn_of_bad_photos(result: "Extraction") -> None:
    for bad in result.bad_photos[:_MOST_BAD_PHOTOS_SHOWN]:
        warn(f"Bad photo {bad.path or bad.id}: {bad.reason}. Stories: {', '.join(bad.stories)}.")
    if (unshown := len(result.bad_photos) - _MOST_BAD_PHOTOS_SHOWN) > 0:
        warn(f"{counted(unshown, 'more bad photo')}. Add --json to list them all.")
    if result.bad_photos:
        warn(
            "Policy: `train` leaves out the stories with a bad photo. `sample` keeps every story, "
            "shows the model the nearest good photo instead, and records that. "
            "Replace the files and repeat this command to add them."
        )
