"""Pictures of the regions that each sentence attended to, one file a story."""

import re
import textwrap
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, cast

import numpy as np
import torch
from numpy.typing import NDArray

from storyctl.errors import BadPhotoError, StoryctlError, counted, name_some
from storyctl.files.atomic import atomic_path
from storyctl.files.photos import open_photo
from storyctl.generation.decoder import DecoderGenerator, TokenGeneration
from storyctl.generation.generator import Generation, Request
from storyctl.records import Photo
from storyctl.reporting import note, progress, warn
from storyctl.storage.encoder import BOXES
from storyctl.storage.runs import Run

_REGIONS_SHOWN = 5
_COLUMNS = 3
_SIDE = 480


def require_attention(run: Run | None) -> None:
    if run is None or not run.manifest.fusion or BOXES not in run.manifest.encoder.streams:
        raise StoryctlError(
            f"{run.path if run else 'This model'} attends to no regions that could be drawn.",
            hint="Train with --fusion on features that have boxes, such as --encoder regions.",
        )


def draw_attention(generator: Any, answers: Mapping[Request, Generation], folder: Path) -> None:
    """`generator` is the `RunGenerator` that wrote the stories."""
    taken: set[str] = set()
    undrawn = []
    with progress("Drawing attention", len(answers)) as task:
        for request, answer in answers.items():
            try:
                figure = _figure(generator, request, answer)
            except BadPhotoError:
                undrawn.append(request.id)
                continue
            with (
                atomic_path(folder / _file_name(request.id, taken)) as file,
                warnings.catch_warnings(),
            ):
                # A glyph that the font lacks is drawn as a box, which needs no warning.
                warnings.simplefilter("ignore", UserWarning)
                figure.savefig(file, format="png")
            task.advance()
    if undrawn:
        warn(f"No picture, for want of the photo or its boxes: {name_some(undrawn)}.")
    note(f"Drew {counted(len(taken), 'picture')} of attention in {folder}.")


@torch.no_grad()
def _figure(generator: DecoderGenerator, request: Request, answer: Generation) -> Any:
    from matplotlib.figure import Figure

    tokens = cast(TokenGeneration, answer).tokens
    decoder, count = generator.decoder, len(tokens)
    batch = generator.batch([request], BOXES)
    whole = [(*sentence, decoder.tokenizer.end) for sentence in tokens]
    if (attention := decoder(batch, [whole]).attention) is None:
        raise StoryctlError(
            "This run's fusion does not say which regions it used.", hint="Leave out --attention."
        )
    boxes = batch.streams[BOXES]
    if not boxes.mask.any():
        raise BadPhotoError("it has no boxes")
    columns, rows = min(count, _COLUMNS), -(-count // _COLUMNS)
    figure = Figure(figsize=(4 * columns, 4.2 * rows), layout="constrained")
    for place, sentence in enumerate(tokens):
        axes, row = figure.add_subplot(rows, columns, place + 1), int(batch.photo_rows[0, place])
        weights = (attention[0, place] * boxes.mask[row]).cpu().numpy()
        _draw(axes, batch.photos[row], boxes.values[row].cpu().numpy(), weights)
        text = f"{place + 1}. {decoder.tokenizer.decode(sentence)}"
        axes.set_title(textwrap.fill(text, 48), fontsize=10, parse_math=False)
    return figure


def _draw(axes: Any, photo: Photo, boxes: NDArray[Any], weights: NDArray[Any]) -> None:
    from matplotlib.patches import Rectangle

    image = open_photo(photo.path, smallest_side=_SIDE)
    image.thumbnail((_SIDE, _SIDE))
    axes.imshow(image)
    axes.set_axis_off()
    heaviest: Sequence[int] = np.argsort(weights)[-_REGIONS_SHOWN:].tolist()
    for region in (region for region in heaviest if weights[region] > 0):
        left, top, right, bottom = boxes[region] * max(image.size)
        strength = float(weights[region] / weights.max())
        colour = "yellow" if region == heaviest[-1] else "cyan"
        style: dict[str, Any] = {
            "fill": False,
            "edgecolor": colour,
            "linewidth": 0.5 + 2.5 * strength,
        }
        axes.add_patch(Rectangle((left, top), right - left, bottom - top, **style))
        label = {"facecolor": colour, "edgecolor": "none", "pad": 1}
        # Above the box where there is room, since a small box would vanish under its label.
        side = "bottom" if top > image.height / 20 else "top"
        axes.text(left, top, f"{weights[region]:.0%}", fontsize=8, va=side, bbox=label)


def _file_name(story: str, taken: set[str]) -> str:
    """Ids may hold slashes, and may differ only in what a file name cannot hold."""
    stem = re.sub(r"[^\w.-]+", "-", story).strip("-.")[-60:] or "story"
    name, number = stem, 1
    while name.casefold() in taken:
        number += 1
        name = f"{stem}-{number}"
    taken.add(name.casefold())
    return f"{name}.png"
