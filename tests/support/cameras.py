"""Photos as cameras save them, with times and colour profiles."""

import struct
from pathlib import Path

import numpy as np
import pillow_heif
from PIL import ExifTags, Image

# The XYZ of red, green and blue under D50.
ADOBE_RGB = [(0.6097, 0.3111, 0.0195), (0.2053, 0.6257, 0.0609), (0.1492, 0.0632, 0.7446)]


def scene(seed, size=(96, 64), noise=0):
    """A smooth picture that depends on `seed`. Each `noise` gives another take of it."""
    cells = np.random.default_rng(seed).integers(0, 256, (3, 4, 3))
    cells += np.random.default_rng(noise).integers(-6, 7, cells.shape) if noise else 0
    return Image.fromarray(cells.clip(0, 255).astype(np.uint8)).resize(size)


def shoot(path, image, taken=None, *, zone=None, fraction=None, **options):
    path, exif, tag = Path(path), Image.Exif(), ExifTags.Base
    tags = {tag.DateTimeOriginal: taken, tag.OffsetTimeOriginal: zone}
    tags |= {tag.SubsecTimeOriginal: fraction}
    exif.get_ifd(ExifTags.IFD.Exif).update({key: value for key, value in tags.items() if value})
    exif[tag.Make], exif[tag.DateTime] = "PRIVATE-MAKE", "2031:01:01 00:00:00"
    pillow_heif.register_heif_opener()
    path.parent.mkdir(parents=True, exist_ok=True)
    image.save(path, exif=exif.tobytes(), **options)
    return path


def _fixed(*numbers):
    return b"".join(struct.pack(">i", round(number * 65536)) for number in numbers)


def _profile(kind, space, connection, tags):
    white = _fixed(0.9642, 1, 0.8249)
    tags = {b"wtpt": b"XYZ \0\0\0\0" + white} | tags
    table, body, start = struct.pack(">I", len(tags)), b"", 132 + 12 * len(tags)
    for name, content in tags.items():
        table += name + struct.pack(">II", start + len(body), len(content))
        body += content + bytes(-len(content) % 4)
    header = struct.pack(">I4xI", start + len(body), 0x02100000) + kind + space + connection
    return (header + bytes(12) + b"acsp" + bytes(28) + white).ljust(128, b"\0") + table + body


def _curve(gamma):
    return b"curv\0\0\0\0" + struct.pack(">IH", 1, round(gamma * 256))


def rgb_profile(primaries=ADOBE_RGB, gamma=2.2):
    tags = {}
    for channel, xyz in zip((b"r", b"g", b"b"), primaries, strict=True):
        tags |= {channel + b"XYZ": b"XYZ \0\0\0\0" + _fixed(*xyz), channel + b"TRC": _curve(gamma)}
    return _profile(b"mntr", b"RGB ", b"XYZ ", tags)


def grey_profile(gamma):
    return _profile(b"mntr", b"GRAY", b"XYZ ", {b"kTRC": _curve(gamma)})


def cmyk_profile():
    """A press on which each of the four inks, at its fullest, darkens the paper by a quarter."""
    corners = b"".join(bytes([255 - 255 * n.bit_count() // 4, 128, 128]) for n in range(16))
    head = b"mft1\0\0\0\0" + bytes([4, 3, 2, 0]) + _fixed(1, 0, 0, 0, 1, 0, 0, 0, 1)
    table = head + bytes(range(256)) * 4 + corners + bytes(range(256)) * 3
    return _profile(b"prtr", b"CMYK", b"Lab ", {b"A2B0": table})
