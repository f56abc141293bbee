"""Editing a saved story, and the page that is sent."""

import base64
import io
import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from PIL import Image

from support.cameras import scene, shoot

SENTENCES = ["We left at dawn.", "Ida <b>swam</b> & sang. " + "w" * 90, "Then it rained."]
SIZES = [(2400, 1600), (1200, 1800), (300, 100)]


@pytest.fixture
def edit(storyctl, tmp_path):
    """Save a story about the folder `lake_day-out`, with some of its keys changed."""
    files = {
        f"IMG_{n}.jpg": str(shoot(tmp_path / "lake_day-out" / f"IMG_{n}.jpg", scene(n, size)))
        for n, size in enumerate(SIZES)
    }
    story = {"id": "lake_day-out", "photos": list(files), "sentences": SENTENCES}
    story["descriptions"] = ["A misty jetty.", "A swimmer.", "Umbrellas."]

    def save(**changes):
        document = {"format": "storyctl-predictions", "version": 1, "stories": [story | changes]}
        document["source"] = {"split": None, "files": files, "run": str(tmp_path / "runs/a")}
        (tmp_path / "story.json").write_text(json.dumps(document, indent=2), encoding="utf-8-sig")
        return tmp_path / "story.json"

    return save


def page_of(storyctl, file):
    outcome = storyctl("show", file, "--html", "page.html")
    assert outcome.status == 0, outcome.stderr
    return Path("page.html").read_text()


def pictures_in(page):
    return [base64.b64decode(text) for text in re.findall(r'base64,([^"]+)', page)]


def sizes_in(page):
    return [Image.open(io.BytesIO(content)).size for content in pictures_in(page)]


def test_the_terminal_has_the_descriptions_and_the_page_nothing_private(storyctl, edit, tmp_path):
    printed = " ".join(storyctl("show", edit()).stdout.split())
    assert "IMG_0.jpg We left at dawn. Described as: A misty jetty. IMG_1.jpg Ida <b>" in printed
    page = page_of(storyctl, "story.json")
    assert sizes_in(page) == [(1600, 1067), (1067, 1600), (300, 100)]
    assert not any(b"PRIVATE" in content or b"Exif" in content for content in pictures_in(page))
    text = re.sub(r'base64,[^"]+', "", page)
    for private in (tmp_path.name, "IMG_", "jetty", "storyctl", "--describe", "<b>", "<script"):
        assert private not in text


@pytest.mark.parametrize(
    ("about", "title"),
    [
        (None, "Lake day out"),
        (" ", "Lake day out"),
        ("Ida's day at St. Anne. She is the one in red.", "Ida&#39;s day at St. Anne"),
        ("iPhone club <outing>!", "iPhone club &lt;outing&gt;!"),
        ("far " * 40, "Far" + " far" * 21 + "…"),
    ],
)
def test_the_title_is_from_the_note_or_else_the_folder(storyctl, edit, about, title):
    page = page_of(storyctl, edit(about=about))
    assert re.findall(r"<(?:title|h1)[^>]*>(.*)</", page) == [title, title]


def test_photos_may_be_reordered_dropped_and_added(storyctl, edit):
    shoot("lake_day-out/extra.png", scene(9, (50, 60)))
    file = edit(photos=["IMG_2.jpg", "extra.png"], sentences=["Rain first.", ""])
    page = page_of(storyctl, file)
    assert sizes_in(page) == [(300, 100), (50, 60)]
    assert re.findall(r"<figcaption.*>(.*)</", page) == ["Rain first."]
    outcome = storyctl("show", file)
    assert "2 photos but 3 descriptions" in outcome.stderr and "jetty" not in outcome.stdout


def test_one_photo_has_its_whole_paragraph(storyctl, edit):
    page = page_of(storyctl, edit(photos=["IMG_2.jpg"], sentences=["One.", "Two."]))
    assert re.findall(r"<figcaption.*>(.*)</", page) == ["One. Two."]


@pytest.mark.parametrize("new_home", ["moved/lake_day-out", "moved"])
def test_the_photos_are_found_from_any_folder_and_after_a_move(
    storyctl, edit, tmp_path, monkeypatch, new_home
):
    file = edit()
    Path("elsewhere").mkdir()
    monkeypatch.chdir("elsewhere")
    shoot("lake_day-out/IMG_0.jpg", scene(7))
    expected = pictures_in(page_of(storyctl, "../story.json"))
    shutil.move(tmp_path / "lake_day-out", tmp_path / "aside")
    shutil.copytree(tmp_path / "aside", tmp_path / new_home)
    file = shutil.move(file, tmp_path / "moved")
    assert pictures_in(page_of(storyctl, file)) == expected and len(expected) == 3


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"sentences": SENTENCES[:2]}, "story lake_day-out: 3 photos but 2 sentences"),
        ({"photos": []}, "0 photos but 3 sentences"),
        ({"sentences": "One. Two. Three."}, "sentences: input should be a valid list"),
        ({"sentences": ["One.", None, "Three."]}, "sentences.1: input should be a valid string"),
        ({"photos": ["IMG_0.jpg", "IMG_7.jpg", "IMG_2.jpg"]}, "there is no photo IMG_7.jpg"),
        ({"photos": ["IMG_0.jpg", "../story.json", "IMG_2.jpg"]}, "story.json cannot be shown"),
    ],
)
def test_a_bad_edit_is_named_and_the_last_page_is_kept(storyctl, edit, changes, message):
    Path("page.html").write_text("<p>earlier")
    outcome = storyctl("show", edit(**changes), "--html", "page.html")
    assert outcome.status == 1 and message in outcome.stderr and "story.json" in outcome.stderr
    assert Path("page.html").read_text() == "<p>earlier"


def test_broken_json_and_unknown_keys_are_named(storyctl, edit):
    file = edit(title="Our day")
    assert "title is not read" in storyctl("show", file).stderr
    file.write_text(file.read_text().replace("at dawn", 'at "dawn"'))
    outcome = storyctl("show", file)
    assert outcome.status == 1 and re.search(r"story\.json, line \d+, column \d+", outcome.stderr)
    assert "would replace" in storyctl("show", edit(), "--html", "story.json").stderr


def test_showing_imports_no_torch(edit):
    code = "import sys; from storyctl.commands.main import run; "
    code += "assert run(sys.argv[1:]) == 0; assert 'torch' not in sys.modules"
    subprocess.run([sys.executable, "-c", code, "show", edit(), "--html", "page.html"], check=True)


@pytest.mark.parametrize(
    ("width", "height", "media"),
    [(390, 750, "screen"), (1366, 680, "screen"), (794, 1123, "print")],
)
def test_each_sentence_shares_a_screen_with_its_large_photo(
    storyctl, edit, page, width, height, media
):
    page_of(storyctl, edit())
    page.set_viewport_size({"width": width, "height": height})
    page.emulate_media(media=media)
    page.goto(Path("page.html").absolute().as_uri())
    assert page.locator("figcaption").all_inner_texts() == SENTENCES
    for figure, size in zip(page.locator("figure").all(), SIZES, strict=True):
        photo, text = (figure.locator(part).bounding_box() for part in ("img", "figcaption"))
        assert photo["width"] / photo["height"] == pytest.approx(size[0] / size[1], rel=0.01)
        assert max(photo["width"], photo["height"]) >= 320
        assert text["y"] == pytest.approx(photo["y"] + photo["height"], abs=1)
        assert photo["height"] + text["height"] <= height
        assert figure.evaluate("figure => getComputedStyle(figure).breakInside") == "avoid"
    assert page.evaluate("document.documentElement.scrollWidth") == width
