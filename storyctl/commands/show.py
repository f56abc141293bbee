"""The `storyctl show` command."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from storyctl.commands.flags import Html, HtmlStories
from storyctl.errors import StoryctlError
from storyctl.output.console import show_stories
from storyctl.reporting import warn
from storyctl.scoring import defaults

if TYPE_CHECKING:
    from storyctl.storage.predictions import Predictions


def show(
    predictions: Annotated[
        Path, typer.Argument(metavar="PREDICTIONS", help="A file that `sample --output` saved.")
    ],
    html: Html = None,
    html_stories: HtmlStories = defaults.HTML_STORIES,
) -> None:
    """Show saved stories as the file has them, with any edits. No model is run."""
    from storyctl.files.atomic import check_outputs
    from storyctl.storage.edited_predictions import read_edited

    check_page(html, html_stories)
    edited = read_edited(predictions)
    check_outputs(inputs=[predictions], pages=[html])
    if html:
        save_page(html, edited, most=html_stories, saved_as=predictions)
    show_stories(edited.stories)


def check_page(html: Path | None, html_stories: int) -> None:
    if html_stories != defaults.HTML_STORIES and not html:
        raise StoryctlError("--html-stories has no effect without a page.", hint="Add --html FILE.")


def save_page(
    path: Path, predictions: "Predictions", *, most: int, saved_as: Path | None = None
) -> None:
    """Save the page to send of one's own photos, or the page to search of a dataset's split."""
    from storyctl.comparison.page import illustrate_predictions
    from storyctl.output.album_page import write_album_page
    from storyctl.storage.edited_predictions import with_photo_files

    if not predictions.has_own_photos:
        illustrate_predictions(path, predictions, most=most)
        return
    stories = with_photo_files(predictions, saved_as)
    if len(stories) > most:
        warn(f"The page has {most:,} of {len(stories):,} stories. --html-stories N shows more.")
    write_album_page(path, stories[:most])
