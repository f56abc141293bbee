import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageCms

from storyctl.api import open_photo
from storyctl.files.photos import is_recoloured
from support.cameras import cmyk_profile, grey_profile, rgb_profile, scene, shoot

SRGB = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
# Adobe RGB's numbers for sRGB's pure green.
GREEN = (144, 255, 60)


def seen(tmp_path, name, mode, colour, **options):
    photo = open_photo(shoot(tmp_path / name, Image.new(mode, (32, 32), colour), **options))
    return pytest.approx(photo.getpixel((16, 16)), abs=4)


@pytest.mark.parametrize("name", ["a.png", "a.tiff", "a.webp", "a.jpg", "a.heic"])
def test_a_profile_is_applied_in_every_format(tmp_path, name):
    # Adobe RGB's numbers for sRGB's (200, 100, 50).
    found = seen(tmp_path, name, "RGB", (177, 100, 56), icc_profile=rgb_profile(), quality=100)
    assert found == (200, 100, 50)
    assert is_recoloured(tmp_path / name) and "icc_profile" not in open_photo(tmp_path / name).info


@pytest.mark.parametrize(
    ("name", "mode", "colour", "profile", "expected"),
    [
        ("linear.png", "L", 55, grey_profile(1), (128,) * 3),
        ("linear.png", "LA", (55, 255), grey_profile(1), (128,) * 3),
        ("linear.png", "I;16", 55 * 257, grey_profile(1), (128,) * 3),
        ("press.tiff", "CMYK", (255, 255, 0, 0), cmyk_profile(), (119,) * 3),
        ("press.jpg", "CMYK", (255, 0, 0, 0), cmyk_profile(), (185,) * 3),
        ("palette.png", "P", (177, 100, 56), rgb_profile(), (200, 100, 50)),
        ("clear.png", "RGBA", (0, 90, 0, 0), rgb_profile(), (255,) * 3),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_each_kind_of_pixel_takes_its_profile(tmp_path, name, mode, colour, profile, expected):
    assert seen(tmp_path, name, mode, colour, icc_profile=profile) == expected


@pytest.mark.parametrize(
    "profile",
    [SRGB, b"nonsense", rgb_profile()[:150], grey_profile(1), cmyk_profile()],
    ids=["srgb", "nonsense", "cut", "grey", "cmyk"],
)
def test_a_plain_damaged_or_unfitting_profile_changes_no_pixel(tmp_path, profile):
    path = shoot(tmp_path / "a.png", scene(1), icc_profile=profile)
    assert np.array_equal(open_photo(path), scene(1)) and not is_recoloured(path)


@pytest.mark.parametrize(
    ("primaries", "transfer", "colour", "expected"),
    [
        (12, 13, (187, 105, 62), (200, 100, 50)),
        # BT.2408 puts a grey card at 38% of the signal, under both curves.
        (9, 16, (97,) * 3, (101,) * 3),
        (9, 18, (97,) * 3, (118,) * 3),
        (1, 13, GREEN, GREEN),
    ],
    ids=["display-p3", "pq", "hlg", "srgb"],
)
def test_the_colour_codes_of_heif_are_applied(tmp_path, primaries, transfer, colour, expected):
    codes = {"color_primaries": primaries, "transfer_characteristics": transfer, "quality": 100}
    assert seen(tmp_path, "a.hif", "RGB", colour, save_nclx_profile=True, **codes) == expected


def test_features_from_before_profiles_open_and_extract_renews_them(
    storyctl, swatch, album, stored
):
    raw = Image.new("RGB", (8, 8), (177, 100, 56))
    raw.save("data/3.png", icc_profile=rgb_profile())
    with pytest.MonkeyPatch.context() as earlier_release:
        earlier_release.setattr("storyctl.files.photos.conversion_to_srgb", lambda image: None)
        store = storyctl("extract", "--json").json["store"]
    for index in Path(store).glob("shards/*/photos.json"):
        document = json.loads(index.read_text())
        del document["in_srgb"]
        index.write_text(json.dumps(document))
    assert stored(store, ["3.png"]).values.tolist() == [[[177, 100, 56]]]

    again = storyctl("extract", "--json").json
    assert (again["store"], again["encoded"], again["reused"]) == (store, 1, 6)
    assert stored(store, ["3.png"]).values[0, 0] == pytest.approx((200, 100, 50), abs=2)
    assert storyctl("extract", "--json").json["encoded"] == 0
