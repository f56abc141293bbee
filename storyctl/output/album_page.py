"""The page of one's own photos, which is made to be sent: a title, the photos and the sentences."""

import re
import textwrap
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from storyctl.errors import BadPhotoError, StoryctlError, counted
from storyctl.files.atomic import write_text
from storyctl.output.rendering import Picture, picture, render
from storyctl.records import Photo, Story
from storyctl.reporting import note, progress
from storyctl.text.preparation import sentences_of, tidy

# Either size keeps a page under about 20 MB, which mail still carries, up to 100 photos.
_SIDE, _SMALLER_SIDE, _MANY_PHOTOS = 1600, 1080, 30
_LONGEST_TITLE = 90
_UNTITLED = "Our story"


class _Album(NamedTuple):
    title: str
    frames: list[tuple[Picture, str]]


def write_album_page(path: Path, stories: Sequence[Story]) -> None:
    """Write the stories to `path`, with every photo in the page itself."""
    photos = list(dict.fromkeys(photo for story in stories for photo in story.photos))
    side = _SIDE if len(photos) <= _MANY_PHOTOS else _SMALLER_SIDE
    pictures = {}
    with progress("Shrinking photos", len(photos)) as task:
        for photo in photos:
            pictures[photo] = _picture(photo, side)
            task.advance()
    uses: Counter[str] = Counter()
    albums = []
    for story in stories:
        uses[title := _title(story)] += 1
        frames = zip(map(pictures.__getitem__, story.photos), _captions(story), strict=True)
        albums.append(_Album(f"{title} ({uses[title]})" if uses[title] > 1 else title, [*frames]))
    title = textwrap.shorten(" · ".join(uses), _LONGEST_TITLE, placeholder="…")
    write_text(path, render("album.html", title=title, albums=albums))
    note(f"Saved a page of {counted(len(stories), 'story')} to {path}.")


def _picture(photo: Photo, side: int) -> Picture:
    try:
        return picture(photo, side)
    except BadPhotoError as error:
        raise StoryctlError(
            f"{photo.path} cannot be shown: {error.message}.", hint="Replace it, or leave it out."
        ) from None


def _captions(story: Story) -> list[str]:
    """The text under each photo. A paragraph, or an unaligned story, follows the last one."""
    sentences = ["\n".join(map(tidy, text.splitlines())).strip() for text in story.sentences]
    if len(sentences) == len(story.photos):
        return sentences
    return [*[""] * (len(story.photos) - 1), " ".join(sentences).strip()]


def _title(story: Story) -> str:
    """The first sentence of the owner's note, or else the name of the photos' folder."""
    opening = sentences_of(story.about or "")[:1]
    title = re.sub(r"(?<!\.)\.$", "", opening[0]) if opening else _folder_name(story)
    if len(title) > _LONGEST_TITLE:
        title = title[:_LONGEST_TITLE].rsplit(" ", 1)[0].rstrip(",;:") + "…"
    return title[:1].upper() + title[1:] if title.split()[0].islower() else title


def _folder_name(story: Story) -> str:
    folders = {photo.path.parent.resolve() for photo in story.photos if photo.path}
    # The home folder's name is its owner's login.
    if len(folders) != 1 or Path.home().resolve() in folders:
        return _UNTITLED
    return tidy(re.sub(r"_|(?<![0-9])-|-(?![0-9])", " ", folders.pop().name)) or _UNTITLED
