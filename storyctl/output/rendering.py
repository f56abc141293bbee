"""Templates, and photos to put in them. Whatever a template is given is escaped."""

from base64 import b64encode
from io import BytesIO
from typing import Any, NamedTuple

from storyctl.errors import BadPhotoError
from storyctl.files.photos import open_photo
from storyctl.records import Photo

SIDE = 480


def render(template: str, **values: Any) -> str:
    from jinja2 import Environment, PackageLoader, StrictUndefined

    environment = Environment(
        loader=PackageLoader("storyctl.output"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    return environment.get_template(template).render(values)


class Picture(NamedTuple):
    """A photo as a JPEG. It keeps no metadata, such as where it was taken."""

    jpeg: bytes
    width: int
    height: int

    @property
    def address(self) -> str:
        return f"data:image/jpeg;base64,{b64encode(self.jpeg).decode()}"


def picture(photo: Photo, side: int = SIDE) -> Picture:
    """Shrink a photo until neither side is above `side`. A bad one raises `BadPhotoError`."""
    image = open_photo(photo.path, smallest_side=side)
    image.thumbnail((side, side))
    image.info.clear()
    image.save(content := BytesIO(), "JPEG", quality=80)
    return Picture(content.getvalue(), *image.size)


def thumbnail(photo: Photo, side: int = SIDE) -> Picture | None:
    """A small picture, or None for a bad photo."""
    try:
        return picture(photo, side)
    except BadPhotoError:
        return None


def data_address(photo: Photo, side: int = SIDE) -> str | None:
    found = thumbnail(photo, side)
    return found.address if found else None
