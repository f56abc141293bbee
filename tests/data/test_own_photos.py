"""Albums as cameras leave them."""

import logging
from pathlib import Path

import pytest
from PIL import Image, ImageDraw, ImageEnhance

from storyctl.data.own_photos import sequences_from
from storyctl.errors import StoryctlError
from support.cameras import scene, shoot

DAY = "2023:08:19"


@pytest.fixture
def told(tmp_path, monkeypatch, caplog):
    """The names of the photos that are told, of the folder `trip` or of some files in it."""
    monkeypatch.chdir(tmp_path)
    caplog.set_level(logging.INFO, "storyctl")

    def names(*files, **choices):
        [story] = sequences_from([Path("trip", f) for f in files] or [Path("trip")], **choices)
        return list(story.photo_ids)

    return names


def test_a_folder_goes_by_the_time_taken_in_any_format_and_says_so(told, caplog):
    names = ["P998.JPG", "P999.HIF", "P001.png", "P002.webp", "P003.heic"]
    for hour, name in enumerate(names):
        shoot(f"trip/{name}", scene(hour), f"{DAY} 1{hour}:00:00")
    assert told() == names and "by the time taken" in caplog.text
    assert told(order="name") == sorted(names)
    assert told(*names[::-1]) == names[::-1]
    assert told(*names[::-1], order="time") == names
    assert told(*names, order="Name") == sorted(names)


@pytest.mark.parametrize(
    ("times", "expected"),
    [
        # A flight westwards lands before it left, by the local clocks.
        ([("09:00:00", "-07:00", None), ("11:00:00", "+01:00", None)], [2, 1]),
        # A camera without zones is beside a phone with them.
        (
            [("12:00:00", "+09:00", None), ("11:00:00", None, None), ("10:00:00", "+09:00", None)],
            [3, 2, 1],
        ),
        ([("10:00:00", None, "5"), ("10:00:00", None, "25"), ("10:00:00", None, "075")], [3, 2, 1]),
        ([("10:00:00", None, None)] * 10 + [("09:00:00", "   :  ", "  ")], [11, *range(1, 11)]),
    ],
    ids=["zones", "some-zones", "fractions", "equal"],
)
def test_zones_and_fractions_count_and_names_break_ties(told, times, expected):
    for number, (clock, zone, fraction) in enumerate(times, start=1):
        shoot(f"trip/{number}.jpg", scene(number), f"{DAY} {clock}", zone=zone, fraction=fraction)
    assert told() == [f"{number}.jpg" for number in expected]


@pytest.mark.parametrize("spelling", ["2023-08-18T23:00:00", "2023/08/18 23:00:00\0"])
def test_other_spellings_of_a_time_are_read(told, spelling):
    shoot("trip/1.jpg", scene(1), f"{DAY} 01:00:00")
    shoot("trip/2.jpg", scene(2), spelling)
    assert told() == ["2.jpg", "1.jpg"]


@pytest.mark.parametrize("lacking", [None, "0000:00:00 00:00:00", "    :  :     :  :  ", "soon"])
def test_one_photo_without_a_time_is_named_and_no_order_is_guessed(told, caplog, lacking):
    for name, taken in [("a", f"{DAY} 12:00:00"), ("b", lacking), ("c", f"{DAY} 10:00:00")]:
        shoot(f"trip/{name}.jpg", scene(ord(name)), taken)
    assert told() == ["a.jpg", "b.jpg", "c.jpg"]
    assert "by name, since there is no time taken in b.jpg" in caplog.text
    with pytest.raises(StoryctlError, match=r"by time, since there is no time taken in b\.jpg"):
        told(order="time")


@pytest.mark.parametrize(
    ("kept", "twin"),
    [("a.JPG", "a.HEIC"), ("Dsc1.jpeg", "DSC1.hif"), ("a.HEIC.jpg", "a.HEIC"), ("a.jpg", "a.png")],
)
def test_a_shot_in_two_formats_counts_once_and_keeps_its_time(told, caplog, kept, twin):
    shoot(f"trip/{twin}", scene(1, (192, 128)), f"{DAY} 12:00:00")
    shoot(f"trip/{kept}", scene(1), quality=40)
    shoot("trip/z.jpg", scene(2), f"{DAY} 11:00:00")
    assert told() == ["z.jpg", kept] and f"{twin} is {kept}" in caplog.text
    assert told(twin, kept, "z.jpg") == [kept, "z.jpg"]
    assert told(twin, "z.jpg", twin) == [twin, "z.jpg", twin]


def test_formats_of_one_moment_may_be_toned_differently(told):
    shoot("trip/a.jpg", scene(1), f"{DAY} 12:00:00")
    shoot("trip/a.hif", ImageEnhance.Brightness(scene(1)).enhance(0.8), f"{DAY} 12:00:00")
    assert told() == ["a.jpg"]


def test_different_photos_that_share_a_name_are_all_told(told):
    for name, seed, clock in [
        ("1.jpg", 1, 10),
        ("1.png", 2, 10),
        ("2.jpg", 3, 11),
        ("2.png", 3, 12),
    ]:
        shoot(f"trip/{name}", scene(seed), f"{DAY} {clock}:00:00")
    assert told() == ["1.jpg", "1.png", "2.jpg", "2.png"]
    for name, top in (("note.jpg", 10), ("note.png", 40)):
        page = Image.new("RGB", (64, 64), "white")
        ImageDraw.Draw(page).line((8, top, 56, top), "black")
        shoot(f"trip/{name}", page)
    assert told()[4:] == ["note.jpg", "note.png"]


def test_a_raw_file_is_its_jpegs_twin_and_a_lone_one_is_named(told, caplog):
    shoot("trip/dsc_1.jpg", scene(1))
    scene(1).save("trip/DSC_1.NEF", "TIFF")
    assert told() == told("DSC_1.NEF", "dsc_1.jpg") == ["dsc_1.jpg"] and "NEF" not in caplog.text
    Path("trip/DSC_2.CR3").write_bytes(b"raw")
    assert told() == ["dsc_1.jpg"] and "Left out 1 photo of trip" in caplog.text
    Path("trip/dsc_1.jpg").unlink()
    with pytest.raises(StoryctlError, match=r"Export them as JPEG.*DSC_1\.NEF"):
        told()


def test_picks_span_the_album_evenly_and_keep_its_order(told, caplog):
    for number in range(41):
        shoot(f"trip/{number}.jpg", scene(number))
    assert told(pick=5) == [f"{number}.jpg" for number in (0, 10, 20, 30, 40)]
    assert "Picked 5 of 41" in caplog.text
    assert told(pick=1) == ["20.jpg"] and len(told(pick=99)) == 41 and len(set(told(pick=40))) == 40


def test_picks_pass_over_bursts_returns_and_blank_frames(told):
    scenes = [None, 1, *[2] * 30, 1, 3, 2, 4, 4, None]
    for number, seed in enumerate(scenes):
        image = scene(seed, noise=number) if seed else Image.new("RGB", (96, 64))
        shoot(f"trip/{number}.jpg", image)
    assert sorted(scenes[int(name[:-4])] for name in told(pick=4)) == [1, 2, 3, 4]


def test_picks_reach_the_days_with_few_photos(told):
    days = [1] * 30 + [2, 3, 4]
    for number, day in enumerate(days):
        shoot(f"trip/{number}.jpg", scene(number), f"2023:08:0{day} 10:{number:02}:00")
    assert len({days[int(name[:-4])] for name in told(pick=5)}) >= 3


def test_bad_choices_and_bad_photos_are_refused_by_name(told):
    shoot("trip/1.jpg", scene(1))
    Path("trip/2.jpg").write_text("<html>")
    for choices, message in [
        ({"pick": 0}, "--pick cannot be 0"),
        ({"order": "size"}, "Choose time or name"),
        ({"pick": 1}, r"2\.jpg cannot be used: it is a web page"),
    ]:
        with pytest.raises(StoryctlError, match=message):
            told(**choices)
