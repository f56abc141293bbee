"""Writing about one's own albums: choosing the photos, and keeping what the owner has edited."""

import json
import re
from pathlib import Path

import pytest
from PIL import Image

from storyctl.api import load, sample
from support.cameras import rgb_profile, scene, shoot

ECHO = ["--generator", "echo", "--set", "describer.generator=pixel"]


@pytest.fixture
def trip():
    """Nine photos, whose names run against their times."""
    for number in range(9):
        shoot(f"trip/{number}.png", scene(number), f"2023:08:19 {20 - number}:00:00")


def edit(change):
    saved = json.loads(Path("story.json").read_text())
    change(saved["stories"][0])
    Path("story.json").write_text(json.dumps(saved))


def test_pick_and_order_are_flags_and_keywords(storyctl, trip):
    [story] = storyctl("sample", "trip", "--pick", 3, *ECHO, "--json").json["stories"]
    assert story["photos"] == ["8.png", "4.png", "0.png"]
    assert Path("described.log").read_text() == "xxx"
    writer = {"generator": "echo", "set": {"describer.generator": "pixel"}}
    assert sample("trip", pick=2, order="name", **writer).stories[0].photos == ["0.png", "8.png"]
    assert load(**writer).generate("trip", pick=2, order="time").photo_ids == ("8.png", "0.png")
    outcome = storyctl("sample", "--pick", 3, *ECHO)
    assert outcome.status == 1 and "for your own photos" in outcome.stderr


def test_every_own_story_is_printed_and_a_splits_first_are_counted(storyctl):
    folders = [shoot(f"{name}/1.png", scene(1)).parent for name in "abcde"]
    flags = "--generator", "pixel", "--sentences", 1, "--output", "own.json", "--html", "own.html"
    assert storyctl("sample", *folders, *flags).stdout.count("Story ") == 5
    assert re.findall("<h1.*>(.*)</", Path("own.html").read_text()) == list("ABCDE")

    outcome = storyctl("sample", *ECHO, "--output", "split.json")
    total = len(json.loads(Path("split.json").read_text())["stories"])
    assert f"These are 3 of {total}. `storyctl show split.json`" in outcome.stderr
    assert storyctl("show", "split.json", "--html", "split.html").stdout.count("Story ") == total
    page = Path("split.html").read_text()
    assert "<title>Test stories by echo</title>" in page and "data:image/jpeg" in page
    assert "It is red." in page and "--describe" not in page


def test_edited_sentences_outlive_a_retelling(storyctl, trip):
    command = "sample", "trip", *ECHO, "--output", "story.json"
    [first] = storyctl(*command, "--json").json["stories"]
    edit(lambda story: story["sentences"].__setitem__(0, "My own words."))

    outcome = storyctl("sample", "trip", "--descriptions", "story.json", "--html", "page.html")
    assert outcome.status == 0 and "Only sentences are edited" in outcome.stderr
    assert "My own words." in Path("page.html").read_text()

    for place, text in ((1, "A heron."), (2, "A boat.")):
        edit(lambda story, place=place, text=text: story["descriptions"].__setitem__(place, text))
        [story] = storyctl(*command, "--descriptions", "story.json", "--json").json["stories"]
    assert story["sentences"] == ["My own words.", "A heron.", "A boat.", *first["sentences"][3:]]

    edit(lambda story: story["sentences"].__setitem__(0, ""))
    [story] = storyctl(*command, "--descriptions", "story.json", "--json").json["stories"]
    assert story["sentences"][0] == first["sentences"][0]


def test_what_was_kept_of_a_photo_in_the_wrong_colours_is_not_used(storyctl):
    Image.new("RGB", (8, 8), (177, 100, 56)).save("wide.png", icc_profile=rgb_profile())
    command = "sample", "wide.png", "data/red.png", *ECHO, "--json"
    with pytest.MonkeyPatch.context() as earlier_release:
        earlier_release.setattr("storyctl.files.photos.conversion_to_srgb", lambda image: None)
        assert storyctl(*command).json["stories"][0]["descriptions"][0] == "The colour 177-0."
    described = storyctl(*command).json["stories"][0]["descriptions"][0]
    assert re.fullmatch(r"The colour (199|200|201)-0\.", described)
    assert Path("described.log").read_text() == "xxx"


@pytest.mark.parametrize("mode", ["default", "photo", "album", "describe"])
def test_too_many_photos_are_refused_before_any_describing_or_weights(
    storyctl, tiny_storyteller, tiny_vlm, monkeypatch, mode
):
    for number in range(400):
        Image.new("RGB", (2, 2)).save(f"data/{number}.png")
    for module in ("storyteller", "requests"):
        monkeypatch.setattr(f"storyctl.generation.{module}.load_generator", pytest.fail)
    model = ["--model", "default"] if mode == "default" else ["--model", tiny_vlm, "--mode", mode]
    describer = ECHO[2:] if mode in ("default", "describe") else []
    outcome = storyctl("sample", "data", *model, *describer)
    assert outcome.status == 1 and "Add --pick 8" in outcome.stderr, outcome.stderr
    assert re.search(r"has 40\d photos, and this model has room for about \d+ ", outcome.stderr)
    assert not Path("described.log").exists()
