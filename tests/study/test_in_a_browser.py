import csv
import json
from pathlib import Path

import pytest

from study.conftest import NASTY, chosen, open_task


def merits(page):
    """What a scripted rater thinks of each text on the page, from the text alone."""
    texts = page.locator("#texts p").all_inner_texts()
    return [
        8 * t.startswith("this is a fine tale") + 3 * t.startswith("this is a dull tale")
        for t in texts
    ]


def type_each_line(page, keys):
    for number, key in enumerate(keys):
        if number:
            page.keyboard.press("Tab")
        page.keyboard.type(key)


def rate(page, path, design):
    page.goto(path.absolute().as_uri())
    count = int(page.locator("#place").inner_text().split()[-1])
    for number in range(count):
        if number == count // 2:
            page.reload()
        assert page.locator("#place").inner_text() == f"Question {number + 1} of {count}"
        assert page.locator("#photos img").first.evaluate("photo => photo.naturalWidth") == 16
        found = merits(page)
        keys = str(found[0]) * 4 if design == "sliders" else "ab"[found[1] > found[0]] * 3
        type_each_line(page, keys)
        page.keyboard.press("Enter")
    with page.expect_download() as saving:
        page.keyboard.press("Enter")
    saving.value.save_as(Path("answers", saving.value.suggested_filename))


@pytest.mark.parametrize("design", ["pairwise", "sliders"])
def test_a_scripted_preference_survives_a_reload_and_comes_back(export, page, storyctl, design):
    export("--design", design, "--raters", 2)
    for path in sorted(Path("study").glob("*.html")):
        rate(page, path, design)

    report = storyctl("study", "report", "answers", "--json").json

    assert [file["status"] for file in report["files"]] == ["complete"] * 2 and not report[
        "flagged"
    ]
    pairs = [result for result in report["results"] if result["against"]]
    expected = {"win": 100, "tie": 0, "loss": 0} if design == "pairwise" else {"difference": 50}
    assert {(r["system"], r["against"]) for r in pairs} == {("zebra-system", "yak-system")}
    assert all(r["scores"] == expected and r["p_value"] < 0.05 for r in pairs)


def test_the_mouse_works_and_a_half_answered_question_stays(export, page, storyctl):
    export("--checks", 0)
    page.goto(Path("study/rater-01.html").absolute().as_uri())
    page.get_by_role("button", name="About equal").first.click()
    page.get_by_role("button", name="Next").click()
    assert "Answer every line" in page.locator("#message").inner_text()
    page.reload()
    assert chosen(page) == ["tie", None, None]
    with page.expect_download() as saving:
        page.get_by_role("button", name="Save answers").click()
    report = storyctl("study", "report", saving.value.path(), "--json").json
    assert (report["files"][0]["status"], report["files"][0]["counted"]) == ("partial", 1)
    assert report["results"][0]["scores"]["tie"] == 100


def test_a_story_stays_text_in_pages_and_spreadsheets(export, predictions, page):
    texts = dict.fromkeys(json.loads(Path(predictions[0]).read_text()), NASTY)
    Path(predictions[0]).write_text(json.dumps(texts))
    export("--no-clean", "--checks", 0, "--criterion", "wit=<b>Which</b> is </script> wittier?")
    shown = " ".join(NASTY.split()).lower()
    page.goto(Path("study/rater-01.html").absolute().as_uri())
    assert shown in page.locator("#texts p").all_inner_texts()
    assert "<b>Which</b> is </script>" in page.locator("#criteria").inner_text()

    with Path("study/mturk/tasks.csv").open(newline="") as file:
        rows = list(csv.DictReader(file))
    assert not any(cell.startswith(tuple("=+-@")) for row in rows for cell in row.values())
    open_task(page)
    assert shown in page.locator("blockquote").all_inner_texts()
    assert page.locator("img").first.evaluate("photo => photo.naturalWidth") == 16


@pytest.mark.parametrize("design", ["pairwise", "sliders"])
def test_on_a_low_screen_the_message_shows_and_scrolling_answers_nothing(export, page, design):
    export("--design", design, *(f"--criterion=c{letter}" for letter in "abcdefghijk"))
    page.set_viewport_size({"width": 1366, "height": 650})
    page.goto(Path("study/rater-01.html").absolute().as_uri())
    for key in ("ArrowDown", "End", "Home"):
        page.keyboard.press(key)
    assert not any(chosen(page))
    page.keyboard.press("Enter")
    box = page.get_by_text("Answer every line first.").bounding_box()
    assert 0 < box["y"] < 650 - box["height"]


def test_an_empty_story_and_a_scales_ends_are_labelled(export, predictions, page):
    for file in map(Path, predictions):
        file.write_text(json.dumps(dict.fromkeys(json.loads(file.read_text()), " ")))
    export("--design", "sliders", "--criterion", "wit")
    page.goto(Path("study/rater-01.html").absolute().as_uri())
    assert page.locator("#texts p").inner_text() == "(This story is empty.)"
    assert page.locator(".ends span").all_inner_texts() == ["Very poor", "Excellent"]


def test_the_last_save_counts_whatever_its_name(export, page, storyctl):
    export("--design", "sliders", "--criterion", "wit", "--checks", 0)
    page.goto(Path("study/rater-01.html").absolute().as_uri())
    for name, digit in (("c", "1"), ("a", "2"), ("b", "3")):
        page.keyboard.press(digit)
        with page.expect_download() as saving:
            page.keyboard.press("s")
        saving.value.save_as(f"answers/{name}.csv")
    Path("answers/c.csv").touch()
    results = storyctl("study", "report", "answers", "--json").json["results"]
    assert results[0]["scores"] == {"mean": 30}
