import io
import time
import unicodedata

import numpy as np
import pillow_heif
import pytest
from PIL import ExifTags, Image, ImageFile, ImageOps

from storyctl.api import BadPhotoError, Photo, open_photo
from storyctl.data.photos import PhotoFinder, photos_in
from storyctl.files.photos import faults_of


@pytest.fixture
def scene():
    """Wider than tall, with four unlike corners, so that any turn or flip shows."""
    corners = np.array([[(200, 30, 30), (30, 200, 30)], [(30, 30, 200), (220, 220, 220)]], np.uint8)
    return Image.fromarray(corners.repeat(32, axis=0).repeat(48, axis=1))


def assert_shows(path, expected):
    found = open_photo(path)
    assert (found.mode, found.size) == ("RGB", expected.size)
    assert np.abs(np.asarray(found, int) - np.asarray(expected.convert("RGB"), int)).mean() < 4


def touch(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).touch()


@pytest.mark.parametrize(
    ("mode", "name"),
    [
        ("L", "grey.jpg"),
        ("1", "bilevel.png"),
        ("LA", "grey.png"),
        ("P", "palette.gif"),
        ("RGBA", "opaque.png"),
        ("CMYK", "print.jpg"),
        ("CMYK", "print.tiff"),
        ("RGB", "phone.webp"),
        ("RGB", "paint.bmp"),
    ],
)
def test_every_colour_mode_and_format_becomes_rgb(tmp_path, scene, mode, name):
    scene.convert(mode).save(tmp_path / name)
    assert_shows(tmp_path / name, scene.convert(mode))


@pytest.mark.parametrize("name", ["deep.png", "deep.tiff"])
def test_sixteen_bits_are_scaled_and_not_clipped(tmp_path, scene, name):
    grey = scene.convert("L")
    Image.fromarray(np.asarray(grey, np.uint16) * 257).save(tmp_path / name)
    assert_shows(tmp_path / name, grey)


def test_transparency_is_laid_on_white(tmp_path):
    Image.new("RGBA", (8, 8), (0, 0, 0, 0)).save(tmp_path / "clear.png")
    Image.new("P", (8, 8)).save(tmp_path / "clear.gif", transparency=0)
    for name in ("clear.png", "clear.gif"):
        assert_shows(tmp_path / name, Image.new("RGB", (8, 8), "white"))


@pytest.mark.parametrize("name", ["moving.gif", "moving.webp", "moving.png"])
def test_an_animation_gives_its_first_frame(tmp_path, scene, name):
    scene.save(tmp_path / name, save_all=True, append_images=[ImageOps.invert(scene)])
    assert_shows(tmp_path / name, scene)


@pytest.mark.parametrize("name", ["turned.jpg", "turned.webp", "turned.png", "turned.tiff"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_exif_orientation_is_applied_once(tmp_path, scene, name, orientation):
    scene.getexif()[ExifTags.Base.Orientation] = orientation
    scene.save(tmp_path / name, exif=scene.getexif())
    assert_shows(tmp_path / name, ImageOps.exif_transpose(scene))


@pytest.mark.parametrize("orientation", [1, 6])
def test_a_phones_heic_is_upright(tmp_path, scene, orientation):
    pillow_heif.register_heif_opener()
    scene.getexif()[ExifTags.Base.Orientation] = orientation
    scene.save(tmp_path / "IMG_1.HEIC", exif=scene.getexif().tobytes(), quality=90)
    assert_shows(tmp_path / "IMG_1.HEIC", ImageOps.exif_transpose(scene))


def test_damaged_exif_does_not_cost_the_photo(tmp_path, scene):
    scene.save(tmp_path / "odd.jpg", exif=b"Exif\0\0nonsense")
    assert_shows(tmp_path / "odd.jpg", scene)


def test_the_content_decides_the_format_and_not_the_name(tmp_path, scene):
    scene.save(tmp_path / "really-png.jpg", "PNG")
    assert_shows(tmp_path / "really-png.jpg", scene)


def test_a_large_jpeg_is_decoded_small_but_never_below_the_side_asked(tmp_path, scene):
    scene.resize((1600, 1000)).save(tmp_path / "large.jpg")
    assert open_photo(tmp_path / "large.jpg", smallest_side=200).size == (400, 250)


@pytest.mark.parametrize("format_name", ["JPEG", "PNG", "GIF", "WEBP"])
def test_a_truncated_photo_is_refused_and_not_padded(tmp_path, photos, format_name):
    open_photo(photos[0].path).save(whole := io.BytesIO(), format_name)
    (tmp_path / "cut.jpg").write_bytes(whole.getvalue()[: whole.tell() // 2])
    with pytest.raises(BadPhotoError, match="damaged"):
        open_photo(tmp_path / "cut.jpg")


def test_a_photo_of_too_many_pixels_is_refused(tmp_path, scene, monkeypatch):
    scene.save(tmp_path / "huge.png")
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 1000)
    with pytest.raises(BadPhotoError, match="limit of 2,000 pixels"):
        open_photo(tmp_path / "huge.png")


def test_a_folder_is_in_natural_order_without_hidden_and_side_files(tmp_path):
    touch(tmp_path, "10.jpg", "2.JPG", "1.heic", "img_10.png", "IMG_9.png", "inner.jpg/3.jpg")
    touch(tmp_path, ".DS_Store", "._1.jpg", "Thumbs.db", "desktop.ini", "1.jpg.xmp", "1.AAE")
    found = [file.name for file in photos_in(tmp_path)]
    assert found == ["1.heic", "2.JPG", "10.jpg", "IMG_9.png", "img_10.png"]


@pytest.mark.parametrize(
    ("asked", "present", "found"),
    [
        ("a.jpg", ["a.gif"], "a.gif"),
        ("a.jpg", ["a.JPG"], "a.JPG"),
        ("a.jpg", ["a.gif", "a.png"], "a.png"),
        ("a.gif", ["a.gif", "a.jpg"], "a.gif"),
        ("a", ["a.png"], "a.png"),
        ("img.1.jpg", ["IMG.1.PNG"], "IMG.1.PNG"),
        ("a.jpg", ["a.txt", "ab.jpg"], "a.jpg"),
    ],
)
def test_a_photo_is_found_under_another_ending_or_case(tmp_path, asked, present, found):
    touch(tmp_path, *present)
    assert PhotoFinder().find(tmp_path / asked).name == found


def test_accents_match_however_they_are_composed(tmp_path):
    touch(tmp_path, unicodedata.normalize("NFD", "café.jpg"))
    assert PhotoFinder().find(tmp_path / unicodedata.normalize("NFC", "café.jpg")).exists()


def test_the_search_follows_links_but_not_loops_or_side_folders(tmp_path):
    touch(tmp_path, "elsewhere/1.png", "root/a/b/2.jpg", "root/__MACOSX/3.jpg", "root/.git/4.jpg")
    (tmp_path / "root" / "linked").symlink_to(tmp_path / "elsewhere")
    (tmp_path / "root" / "a" / "loop").symlink_to(tmp_path / "root")
    assert list(PhotoFinder(tmp_path / "root").search("1234")) == ["1", "2"]


def test_large_photos_are_decoded_one_at_a_time_and_shrunk(tmp_path, scene, monkeypatch):
    monkeypatch.setattr("storyctl.files.photos._LARGE_PIXELS", 100)
    monkeypatch.setattr("storyctl.files.photos._HUGE_PIXELS", 100)
    scene.save(path := tmp_path / "large.png")
    load, decoding, at_once = ImageFile.ImageFile.load, [], []

    def watched(image):
        decoding.append(None)
        time.sleep(0.01)
        at_once.append(len(decoding))
        decoding.pop()
        return load(image)

    monkeypatch.setattr(ImageFile.ImageFile, "load", watched)
    assert faults_of([Photo(str(n), path) for n in range(4)]) == {} and max(at_once) == 1
    assert open_photo(path, smallest_side=16).size == (24, 16)
