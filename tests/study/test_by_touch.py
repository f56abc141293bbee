"""Sliders under a finger, on a phone's screen. The touches go through Chromium's own gestures."""

from pathlib import Path

import pytest

from study.conftest import open_task


class Phone:
    def __init__(self, page):
        self.page, self._session = page, page.context.new_cdp_session(page)
        self.slider = page.locator("input[type=range]").first

    def touch(self, share, across=0, down=0):
        """Put a finger down at this share of the first slider, move it, and lift it."""
        self.slider.evaluate("slider => slider.scrollIntoView({block: 'center'})")
        self.page.wait_for_timeout(200)
        box, before = self.slider.bounding_box(), self.page.evaluate("scrollY")
        x, y = box["x"] + 14 + share * (box["width"] - 28), box["y"] + box["height"] / 2
        self._send("touchStart", {"x": x, "y": y})
        for step in range(1, 9) if across or down else ():
            self._send("touchMove", {"x": x + across * step / 8, "y": y + down * step / 8})
        # A finger that rests before it lifts starts no fling.
        self.page.wait_for_timeout(100)
        self._send("touchEnd")
        return self.page.evaluate("scrollY") - before

    @property
    def rating(self):
        shown = self.page.locator("output").first.inner_text()
        assert self.slider.input_value() == shown.replace("not set", "50")
        return shown

    def _send(self, kind, *points):
        self._session.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": points})


@pytest.fixture
def phone(browser):
    size = {"width": 390, "height": 500}
    with browser.new_context(offline=True, viewport=size, has_touch=True, is_mobile=True) as made:
        yield Phone(made.new_page())


@pytest.mark.parametrize("form", ["page", "task"])
def test_only_a_tap_or_a_sideways_drag_rates(export, phone, form):
    export("--design", "sliders")
    if form == "task":
        open_task(phone.page)
    else:
        phone.page.goto(Path("study/rater-01.html").absolute().as_uri())
    for share, across in ((0.2, 0), (0.5, 30)):
        assert phone.touch(share, across, down=120) < 0 and phone.rating == "not set"
    phone.touch(0.5)
    assert phone.rating == "50"
    phone.touch(0.8)
    assert phone.rating == "80"
    for share, across in ((0.1, 0), (0.8, -30)):
        assert phone.touch(share, across, down=120) < 0 and phone.rating == "80"
    phone.touch(0.8, across=-300)
    assert phone.rating == "0"


def test_next_waits_for_every_slider_and_returns_to_the_top(export, phone):
    export("--design", "sliders")
    page = phone.page
    page.goto(Path("study/rater-01.html").absolute().as_uri())
    phone.touch(0.3)
    page.get_by_role("button", name="Next").tap()
    assert "Answer every line" in page.locator("#message").inner_text()
    page.keyboard.type("777")
    assert page.evaluate("scrollY") > 0
    page.get_by_role("button", name="Next").tap()
    assert page.locator("#place").inner_text().startswith("Question 2 ")
    assert page.evaluate("[scrollY, document.documentElement.scrollWidth]") == [0, 390]
    assert page.locator("output").all_inner_texts() == ["not set"] * 4
