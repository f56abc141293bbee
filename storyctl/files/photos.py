"""The one place where a photo file becomes upright sRGB pixels, or its header is read."""

import re
import struct
import warnings
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext, suppress
from datetime import datetime
from functools import cache, lru_cache
from io import BytesIO
from pathlib import Path
from threading import Lock

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageCms, ImageFilter, UnidentifiedImageError

from storyctl.errors import BadPhotoError, first_line
from storyctl.records import Photo
from storyctl.reporting import progress

Conversion = Callable[[Image.Image], Image.Image]

_MODES = {"RGB ": "RGB", "GRAY": "L", "CMYK": "CMYK"}
# Makers' sRGB profiles differ by this many levels of 255, and photos that have one stay untouched.
_ROUNDING = 2

# HEIF may name its colours by the codes of ITU-T H.273, in place of a profile.
_PQ, _HLG = 16, 18
_TO_SRGB_PRIMARIES = {
    9: [[1.6605, -0.5876, -0.0728], [-0.1246, 1.1329, -0.0083], [-0.0182, -0.1006, 1.1187]],
    12: [[1.2249, -0.2249, 0.0], [-0.0421, 1.0421, 0.0], [-0.0196, -0.0786, 1.0983]],
}
"""From the linear light of BT.2020 and of Display P3."""
_TABLE_SIDE = 52
_KNEE = 0.75


def conversion_to_srgb(image: Image.Image) -> Conversion | None:
    """The function that gives an opaque image's colours in sRGB, or None if they already are.

    Only the file's header is read. As in viewers, a profile is ignored if it is damaged or is
    made for another kind of pixel.
    """
    if isinstance(profile := image.info.get("icc_profile"), bytes) and profile:
        is_grey = Image.getmodebase(image.mode) == "L"
        return _by_profile(profile, "CMYK" if image.mode == "CMYK" else "L" if is_grey else "RGB")
    if codes := image.info.get("nclx_profile"):
        return _by_codes(codes["color_primaries"], codes["transfer_characteristics"])
    return None


@lru_cache(maxsize=16)
def _by_profile(content: bytes, mode: str) -> Conversion | None:
    try:
        profile = ImageCms.ImageCmsProfile(BytesIO(content))
        if _MODES.get(profile.profile.xcolor_space) != mode:
            return None
        transform = ImageCms.buildTransform(profile, ImageCms.createProfile("sRGB"), mode, "RGB")
    except (OSError, ValueError, ImageCms.PyCMSError):
        return None

    def convert(image: Image.Image) -> Image.Image:
        return transform.apply(image if image.mode == mode else image.convert(mode))

    probe = Image.fromarray((255 * _colour_cube(6)).astype(np.uint8)[None]).convert(mode)
    change = np.asarray(convert(probe), int) - np.asarray(probe.convert("RGB"), int)
    return convert if np.abs(change).max() > _ROUNDING else None


@lru_cache(maxsize=4)
def _by_codes(primaries: int, transfer: int) -> Conversion | None:
    is_hdr = transfer in (_PQ, _HLG)
    if primaries not in _TO_SRGB_PRIMARIES and not is_hdr:
        return None
    light = _linear_light(_colour_cube(_TABLE_SIDE), transfer)
    light = (light @ np.transpose(_TO_SRGB_PRIMARIES.get(primaries, np.eye(3)))).clip(min=0)
    if is_hdr:
        # Highlights above white are eased into the top of the range, and not clipped.
        eased = _KNEE + (1 - _KNEE) * np.tanh((light - _KNEE) / (1 - _KNEE))
        light = np.minimum(light, np.maximum(eased, _KNEE))
    srgb = np.where(light < 0.0031308, 12.92 * light, 1.055 * light ** (1 / 2.4) - 0.055)
    table = ImageFilter.Color3DLUT(_TABLE_SIDE, srgb.clip(0, 1).astype(np.float32).ravel())
    return lambda image: image.convert("RGB").filter(table)


def _linear_light(signal: NDArray[np.float64], transfer: int) -> NDArray[np.float64]:
    """Undo a transfer curve (ITU-R BT.2100). White becomes 1, at the levels of ITU-R BT.2408."""
    if transfer == _PQ:
        power = signal ** (1 / 78.84375)
        share = ((power - 0.8359375).clip(min=0) / (18.8515625 - 18.6875 * power)) ** 6.277395
        return share * 10_000 / 203
    if transfer == _HLG:
        bright = (np.exp((signal - 0.55991073) / 0.17883277) + 0.28466892) / 12
        return np.where(signal <= 0.5, signal**2 / 3, bright) / 0.265
    return np.where(signal < 0.04045, signal / 12.92, ((signal + 0.055) / 1.055) ** 2.4)


def _colour_cube(side: int) -> NDArray[np.float64]:
    """Evenly spaced colours [side³, 3] from 0 to 1, with red changing fastest."""
    return np.indices((side,) * 3)[::-1].reshape(3, -1).T / (side - 1)


_PHOTOS_IN_FLIGHT = 256
_THREADS = 8
# A decoded photo takes four bytes a pixel, so threads take turns at the large ones.
_LARGE_PIXELS = 25_000_000
_HUGE_PIXELS = 64_000_000
_one_large_photo = Lock()

# Pillow would otherwise try every format it knows, and hand PostScript to Ghostscript.
_FORMATS = ("JPEG", "PNG", "WEBP", "GIF", "BMP", "TIFF", "AVIF")
_TO_UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_TAG = ExifTags.Base
# `DateTime` is not among these, since it is when the file was last edited.
_TIME_TAGS = (
    (_TAG.DateTimeOriginal, _TAG.SubsecTimeOriginal, _TAG.OffsetTimeOriginal),
    (_TAG.DateTimeDigitized, _TAG.SubsecTimeDigitized, _TAG.OffsetTimeDigitized),
)


def open_photo(path: Path | None, *, smallest_side: int | None = None) -> Image.Image:
    """Decode the first frame in sRGB, rotated as its EXIF says, with transparency on white.

    A large JPEG is decoded at a reduced scale that keeps both sides at `smallest_side` or more,
    which is several times faster.
    """
    with _decoded(path, smallest_side) as image:
        photo = _to_rgb(_upright(image), conversion_to_srgb(image))
        if smallest_side and photo.width * photo.height > _HUGE_PIXELS:
            # Other formats have no reduced decoding, and callers hold several photos at once.
            return photo.reduce(max(1, min(photo.size) // smallest_side))
        return photo


@contextmanager
def _decoded(path: Path | None, smallest_side: int | None) -> Iterator[Image.Image]:
    try:
        if path is None or not path.is_file():
            raise BadPhotoError("there is no such file")
        with (
            _opened(path) as image,
            _one_large_photo if image.width * image.height > _LARGE_PIXELS else nullcontext(),
        ):
            if smallest_side:
                image.draft(None, (smallest_side, smallest_side))
            image.load()
            yield image
    except (BadPhotoError, ImportError):
        raise
    except UnidentifiedImageError:
        raise BadPhotoError(_what_it_is_instead(path)) from None
    except Image.DecompressionBombError:
        limit = 2 * (Image.MAX_IMAGE_PIXELS or 0)
        raise BadPhotoError(f"it is over the limit of {limit:,} pixels") from None
    except MemoryError:
        raise BadPhotoError("it is too large to decode in the memory that is free") from None
    except PermissionError:
        raise BadPhotoError("permission to read it is denied") from None
    except Exception as error:
        # Decoders raise nearly anything on damaged data: OSError, SyntaxError, struct.error.
        raise BadPhotoError(f"it is damaged ({first_line(error)})") from None


def faults_of(photos: Sequence[Photo]) -> dict[Photo, str]:
    """Decode each photo, and say what is wrong with the bad ones."""

    def fault(photo: Photo) -> str | None:
        try:
            with _decoded(photo.path, smallest_side=1) as image:
                # This frees the pixels before the next large photo takes its turn.
                image.close()
        except BadPhotoError as error:
            return error.message
        return None

    found: dict[Photo, str] = {}
    with ThreadPoolExecutor(_THREADS) as pool, progress("Checking photos", len(photos)) as task:
        for start in range(0, len(photos), _PHOTOS_IN_FLIGHT):
            some = photos[start : start + _PHOTOS_IN_FLIGHT]
            found |= {p: why for p, why in zip(some, pool.map(fault, some), strict=True) if why}
            task.advance(len(some))
    return found


def time_taken(path: Path) -> datetime | None:
    """When the photo was taken by its EXIF, with the time zone if that is recorded too."""
    tags = {}
    # Damaged metadata raises nearly anything, and decoding says what is wrong with a bad photo.
    with suppress(Exception), _opened(path) as image:
        tags = {**image.getexif(), **image.getexif().get_ifd(ExifTags.IFD.Exif)}
    for names in _TIME_TAGS:
        clock, fraction, zone = (str(tags.get(name, "")).strip("\0 ") for name in names)
        # Programs differ in the marks between the digits, and an unset clock writes zeros.
        digits = re.sub("[^0-9]", "", clock)[:14]
        fraction = fraction if fraction.isdecimal() else "0"
        zone = zone if re.fullmatch("[+-][01][0-9]:[0-5][0-9]", zone) else ""
        with suppress(ValueError):
            return datetime.fromisoformat(f"{digits[:8]}T{digits[8:]}.{fraction}{zone}")
    return None


def is_recoloured(path: Path | None) -> bool:
    """Whether `open_photo` converts the photo's colours, which the first releases did not."""
    if path and path.is_file():
        with suppress(Exception), _opened(path) as image:
            return conversion_to_srgb(image) is not None
    return False


def _opened(path: Path) -> Image.Image:
    try:
        return Image.open(path, formats=_supported_formats())
    except UnidentifiedImageError:
        if _start_of(path)[4:8] != b"ftyp":
            raise
    import pillow_heif

    pillow_heif.register_heif_opener()
    return Image.open(path, formats=["HEIF"])


@cache
def _supported_formats() -> tuple[str, ...]:
    Image.init()
    # Phones take photos between Pillow's warning size and its refusal size, and flawed
    # metadata is common. Neither warning would name the file.
    warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)
    warnings.filterwarnings("ignore", category=UserWarning, module="PIL.TiffImagePlugin")
    return tuple(name for name in _FORMATS if name in Image.OPEN)


def _upright(image: Image.Image) -> Image.Image:
    # `ImageOps.exif_transpose` also rewrites the other tags, and fails on a camera's odd ones.
    try:
        turn = _TO_UPRIGHT.get(image.getexif().get(ExifTags.Base.Orientation, 1))
    except (SyntaxError, ValueError, struct.error):
        return image
    return image if turn is None else image.transpose(turn)


def _to_rgb(image: Image.Image, to_srgb: Conversion | None) -> Image.Image:
    if image.mode.startswith("I") or image.mode == "F":
        # Pillow clips deep pixels at 255 instead of scaling them, which gives a white photo.
        pixels = np.asarray(image, dtype=np.float32)
        full_scale = 1.0 if image.mode == "F" else 65535.0
        scaled = pixels.clip(min=0) * (255 / max(full_scale, float(pixels.max())))
        image = Image.fromarray(scaled.round().astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    if to_srgb:
        image = to_srgb(image)
        image.info.clear()
    return image if image.mode == "RGB" else image.convert("RGB")


def _start_of(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(256)


def _what_it_is_instead(path: Path | None) -> str:
    start = _start_of(path) if path else b""
    if not start:
        return "the file is empty"
    if start.lstrip(b"\xef\xbb\xbf \t\r\n").startswith(b"<"):
        return "it is a web page, not a photo"
    return "it is not in a photo format that storyctl reads"


def open_shrunk(path: Path | None, size: int | None) -> Image.Image:
    """Decode a photo as `open_photo` does, with no side above `size` pixels."""
    image = open_photo(path, smallest_side=size)
    if size:
        image.thumbnail((size, size))
    return image
