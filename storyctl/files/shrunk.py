"""Photos at the size that a chat model is shown them."""

from pathlib import Path

from PIL.Image import Image

from storyctl.files.photos import open_photo


def open_shrunk(path: Path | None, size: int | None) -> Image:
    """Decode a photo as `open_photo` does, with no side above `size` pixels."""
    image = open_photo(path, smallest_side=size)
    if size:
        image.thumbnail((size, size))
    return image
