"""Raters' forms record only what was chosen, by mouse, keys or touch, on a phone or a laptop."""

import csv
import json
from pathlib import Path

import pytest

from study.conftest import chosen, open_task

SCROLL_KEYS = ["PageUp", "PageDown", "Home", "End", "Space", "Shift+Space"]
SCROLL_KEYS += ["ArrowUp", "ArrowDown", "ArrowLeft", "ArrowRight"]


@pytest.fixture(params=[390, 1366])
def form(request, browser, export):
    """Open a rater's page or a task, on a touch screen that is too low to show all of it."""
    size = {"width": request.param, "height": 400}
    with browser.new_context(offline=True, viewport=size, has_touch=True) as context:
        page = context.new_page()

        def open_form(design, kind="page"):
            export("--design", design)
            if kind == "task":
                open_task(page)
            else:
                page.goto(Path("study/rater-01.html").absolute().as_uri())
            return page

        yield open_form


def middle_of(button):
    button.evaluate("button => button.scrollIntoView({block: 'center'})")
    box = button.bounding_box()
    return box["x"] + box["width"] / 2, box["y"] + box["height"] / 2


def swipe(page, button, across):
    """Drag a finger sideways from a button, and then down. Return how far the page scrolled."""
    (x, y), before = middle_of(button), page.evaluate("scrollY")
    session = page.context.new_cdp_session(page)

    def send(kind, *points):
        session.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": points})

    send("touchStart", {"x": x, "y": y})
    for down in (0, 30, 60, 90):
        send("touchMove", {"x": x + across, "y": y + down})
    # A finger that rests before it lifts starts no fling.
    page.wait_for_timeout(150)
    send("touchEnd")
    return page.evaluate("scrollY") - before


def saved_answers(page):
    with page.expect_download() as saving:
        page.keyboard.press("s")
    return list(csv.reader(saving.value.path().read_text("utf-8-sig").splitlines()))[1][4:-1]


@pytest.mark.parametrize("kind", ["page", "task"])
@pytest.mark.parametrize(("design", "value"), [("sliders", "20"), ("pairwise", "tie")])
def test_scrolling_by_any_means_changes_no_answer(form, design, value, kind):
    page = form(design, kind)
    first, second = page.locator(".criterion").all()[:2]
    other = first.locator("button").last
    assert swipe(page, other, across=0) < 0 and not any(chosen(page))
    first.locator(f"[value='{value}']").tap()
    second.locator(f"[value='{value}']").click()
    expected = chosen(page)
    assert expected[:3] == [value, value, None]

    for across in (-11, -40):
        swipe(page, other, across)
    page.mouse.move(*middle_of(other))
    page.mouse.down()
    page.mouse.move(5, 5)
    page.mouse.up()
    for key in SCROLL_KEYS:
        page.keyboard.press(key)
    page.mouse.move(*middle_of(other))
    page.mouse.wheel(40, -120)
    page.keyboard.press("Enter")
    for key in SCROLL_KEYS:
        page.keyboard.press(key)
    assert chosen(page) == expected
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")


def test_each_button_gives_its_own_rating_and_is_large_enough_for_a_finger(form):
    page = form("sliders")
    for number, button in enumerate(page.locator(".criterion").first.locator("button").all()):
        page.touchscreen.tap(*middle_of(button))
        assert chosen(page)[0] == button.inner_text() == str(10 * number)
        assert button.bounding_box()["width"] >= 24
    assert saved_answers(page) == ["100", "", "", ""]


@pytest.mark.parametrize(
    ("typed", "saved"),
    [
        (["9", "7", "1", "3"], ["90", "70", "10", "30"]),
        (["90", "100", "10", "0"], ["90", "100", "10", "0"]),
        (["75", "9030", "101", "754"], ["", "30", "", "40"]),
    ],
)
def test_typing_as_the_hint_says_saves_what_was_typed_or_nothing(form, typed, saved):
    page = form("sliders")
    for keys in typed:
        page.keyboard.type(keys)
        page.keyboard.press("Tab")
    # The focus has now left the lines, and a stray digit replaces no answer.
    if all(saved):
        page.keyboard.press("5")
    assert saved_answers(page) == saved
    assert ("There is no 75" in page.inner_text("#criteria")) == ("75" in typed)


def test_a_key_that_is_held_acts_once(form):
    page = form("pairwise")

    def hold(key):
        for _ in range(5):
            page.keyboard.down(key)
        page.keyboard.up(key)

    hold("b")
    assert chosen(page) == ["B", None, None]
    for key in ("Tab", "t", "Tab", "a"):
        page.keyboard.press(key)
    assert saved_answers(page) == ["B", "tie", "A"]
    hold("Enter")
    assert page.inner_text("#place").startswith("Question 2 ") and not page.inner_text("#message")


def test_next_waits_for_every_line_and_returns_to_the_top(form):
    page = form("sliders")
    for button in page.locator("button[value='70']").all():
        page.get_by_role("button", name="Next").tap()
        assert "Answer every line" in page.inner_text("#message")
        button.tap()
    assert page.evaluate("scrollY") > 0
    page.get_by_role("button", name="Next").tap()
    assert page.inner_text("#place").startswith("Question 2 ")
    assert page.evaluate("scrollY") == 0 and not any(chosen(page))


def test_progress_from_a_page_with_sliders_is_shown_and_saved(form):
    page = form("sliders")
    study = json.loads(page.text_content("#study"))
    progress = {"at": 0, "answers": {study["questions"][0]["id"]: [84, 0, None, 50]}}
    entry = [f"storyctl/{study['study']}/rater-01", json.dumps(progress)]
    page.evaluate("entry => localStorage.setItem(...entry)", entry)
    page.reload()
    assert "You rated this 84" in page.inner_text("#criteria")
    assert saved_answers(page) == ["84", "0", "", "50"]
