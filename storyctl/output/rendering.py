"""Templates, and photos to put in them. Whatever a template is given is escaped."""

from base64 import b64encode
from io import BytesIO
from typing import Any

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


def thumbnail(photo: Photo, side: int = SIDE) -> bytes | None:
    """A small JPEG, or None for a bad photo. It keeps no metadata, such as where it was taken."""
    try:
        image = open_photo(photo.path, smallest_side=side)
    except BadPhotoError:
        return None
    image.thumbnail((side, side))
    image.info.clear()
    image.save(content := BytesIO(), "JPEG", quality=80)
    return content.getvalue()


def data_address(photo: Photo, side: int = SIDE) -> str | None:
    content = thumbnail(photo, side)
    return (content and f"data:image/jpeg;base64,{b64encode(content).decode()}") or None
