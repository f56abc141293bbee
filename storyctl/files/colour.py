"""Converting a photo from its own colour space to sRGB, which models and pages expect."""

from collections.abc import Callable
from functools import lru_cache
from io import BytesIO

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageCms, ImageFilter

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
