"""The page of a comparison, as a user explores it in a real browser."""

import re
from dataclasses import replace
from pathlib import Path

import pytest
from PIL import Image

from storyctl.api import Photo, Story, compare
from storyctl.comparison.marks import Marker, entities_in
from storyctl.scoring import defaults

NASTY = "=1+1 </script><script>alert(1)</script> \\input{x} 50% " + "w" * 200
NAMES = ["base", "ours", "third", "<script>alert(2)</script>" + "n" * 60]
WORST = "777"


@pytest.fixture(scope="module")
def field(make_albums, tmp_path_factory):
    """1,010 albums and four systems. `ours` tells its worst story late in the list."""
    many = make_albums(1010)
    systems = {name: many.system(seed) for seed, name in enumerate(NAMES)}
    systems["ours"] |= {WORST: NASTY, "5": "we had cake . we had cake . we had cake ."}
    path = tmp_path_factory.mktemp("field") / "page.html"
    metrics = ["rouge-l", "bleu", "repeated-sentences", "length"]
    result = compare(
        systems, references=many.humans, metrics=metrics, resamples=100, html=path, clean=False
    )
    return path.as_uri(), {system.name: system.per_item for system in result.systems}


@pytest.fixture
def page(page):
    # A thousand albums take a second or two to open, and far longer on a busy machine.
    page.set_default_timeout(180_000)
    return page


def shown(page):
    return page.locator(".item:not([hidden]) h2 a").all_inner_texts()


def scrolls_sideways(page):
    wide = "nodes => nodes.some(node => node.scrollWidth > node.clientWidth + 1)"
    return page.locator("html, section:not([hidden])").evaluate_all(wide)


@pytest.mark.parametrize("width", [390, 1366])
def test_the_worst_story_is_one_click_away_and_nothing_scrolls_sideways(field, page, width):
    page.set_viewport_size({"width": width, "height": 700})
    page.goto(field[0])
    page.click("[data-order=worst]")
    worst = page.locator(".item").first
    assert shown(page)[0] == WORST and NASTY in worst.inner_text()
    assert worst.bounding_box()["y"] < 700
    page.check("#references")
    page.locator("#summary").evaluate("summary => summary.open = true")
    assert not scrolls_sideways(page)
    page.click(".summary [data-system='1'][data-score='5']")
    assert shown(page)[0] == "5" and "repeated-sentences of ours" in page.inner_text("#status")
    repeat, line = (
        page.locator(".item .repeat").first,
        "mark => getComputedStyle(mark).textDecoration",
    )
    assert "wavy" in repeat.evaluate(line)
    page.uncheck("#repeats")
    assert "wavy" not in repeat.evaluate(line)


def test_the_keyboard_sorts_searches_turns_pages_and_follows_links(field, page):
    address, scores = field

    def tab_to(selector):
        for _ in range(100):
            page.keyboard.press("Tab")
            if page.evaluate("selector => document.activeElement.matches(selector)", selector):
                return
        pytest.fail(f"Tab never reaches {selector}")

    def lead(name):
        return scores["third"][name]["rouge-l"] - scores["base"][name]["rouge-l"]

    page.goto(address)
    tab_to("#system")
    page.keyboard.press("ArrowDown")
    for order, key in [("gap", lambda name: -abs(lead(name))), ("loses", lead)]:
        tab_to(f"[data-order={order}]")
        page.keyboard.press("Enter")
        assert shown(page) == sorted(scores["base"], key=key)[:20]
    tab_to("#next")
    page.keyboard.press("Enter")
    assert shown(page) == sorted(scores["base"], key=lead)[20:40]
    tab_to("h2 a")
    page.keyboard.press("Enter")
    linked = shown(page)[0]
    assert f"#story-{linked}&" in page.url
    tab_to(".references summary")
    page.keyboard.press("Enter")
    assert page.locator(".references li:visible").count() == 3

    address_of_story = page.url
    page.select_option("#system", "ours")
    page.fill("#search", "\\INPUT{x}  50%")
    assert shown(page) == [WORST]
    page.fill("#search", "no such words")
    assert shown(page) == [] and "No story" in page.inner_text("#status")
    page.goto(address_of_story)
    page.reload()
    assert linked in shown(page) and 0 <= page.locator(f"#story-{linked}").bounding_box()["y"] < 50


def test_a_capped_page_has_its_opening_stories(make_albums, tmp_path):
    many = make_albums(200)
    settings = {"metrics": ["bleu"], "resamples": 100, "html_stories": 26}
    systems = [many.system(1), many.system(2)]
    compare(systems, references=many.humans, html=tmp_path / "p.html", **settings)
    kept = re.findall(r'id="story-(\d+)"', (tmp_path / "p.html").read_text())
    assert kept[:20] == list(many.references)[:20]


def test_a_capped_page_keeps_the_worst_the_best_and_the_widest_gap(make_albums, tmp_path):
    many = make_albums(60)
    first, second = many.system(1), many.system(2)
    second |= {"57": "nothing", "58": many.references["58"][0]}
    first["59"] = "nothing"
    settings = {"metrics": ["rouge-l"], "resamples": 100, "html_stories": 6}
    compare([first, second], references=many.humans, html=tmp_path / "p.html", **settings)
    text = (tmp_path / "p.html").read_text()
    kept = set(re.findall(r'id="story-(\d+)"', text))
    assert len(kept) == 6 and kept > {"57", "58", "59"} and "6 of the 60 stories" in text


@pytest.fixture
def illustrated(storyctl, write, albums):
    """Write the page of systems that each name their photos or only their albums."""
    Path("photos").mkdir()
    for number, name in enumerate({name for story in albums.humans for name in story.photo_ids}):
        Image.new("RGB", (8 + number, 8)).save(f"photos/{name}.png")

    def run(*flags, **systems):
        files = [write(f"{name}.json", stories) for name, stories in systems.items()]
        flags += "--references", write("r.jsonl", albums.lines), "--protocol", "vist-album"
        flags += "--metric", "rouge-l", "--data", "photos", "--html", "page.html"
        outcome = storyctl("compare", *files, *flags, "--resamples", 100)
        assert outcome.status == 0, outcome.stderr
        return outcome.stderr, Path("page.html").absolute()

    return run


def telling(stories):
    return [{"album": s.album, "photos": s.photo_ids, "sentences": s.sentences} for s in stories]


def test_each_story_stands_under_its_own_photos_or_none(illustrated, albums, page):
    firsts, thirds = albums.humans[::3], albums.humans[2::3]
    backwards = [replace(story, photos=story.photos[::-1]) for story in firsts]
    systems = {"a": firsts, "b": thirds, "c": firsts, "d": backwards}
    warnings, path = illustrated(
        **{n: telling(s) for n, s in systems.items()}, e=albums.predictions
    )
    page.goto(path.as_uri())
    scenes = [
        (
            tuple(table.locator("img").evaluate_all("all => all.map(photo => photo.alt)")),
            [name.split()[0] for name in table.locator("th").all_inner_texts()],
        )
        for table in page.locator("#story-1 table").all()
    ]
    assert scenes == [
        (firsts[0].photo_ids, ["a", "c", "human"]),
        (thirds[0].photo_ids, ["b", "human"]),
        (backwards[0].photo_ids, ["d"]),
        ((), ["e"]),
    ]
    assert "e.json" in warnings and "--photos-from" in warnings
    assert "of this story are not known" in page.inner_text("#story-1")
    assert "--photos-from" not in page.inner_text("main")
    # Each photo is stored once, and drawn wherever it is told.
    assert path.read_text().count("data:image/jpeg") == 36
    drawn = "all => Promise.all(all.map(photo => photo.decode())).then(done => done.length)"
    assert page.locator("img").evaluate_all(drawn) == 54


def test_photos_can_be_stated_for_a_file_of_albums(illustrated, albums, write):
    systems = {"a": albums.predictions, "b": albums.system(1)}
    assert "<img" not in illustrated(**systems)[1].read_text()
    stated = [{"album": story.album, "photos": story.photo_ids} for story in albums.humans[2::3]]
    warnings, path = illustrated("--photos-from", write("told.json", stated), **systems)
    drawn = re.findall(r'alt="(\d+)"', path.read_text())
    assert drawn == [name for record in stated for name in record["photos"]]
    assert "--photos-from" not in warnings


def test_past_the_limit_on_photos_the_text_stays(illustrated, albums, monkeypatch):
    monkeypatch.setattr(defaults, "HTML_COMPARED_PHOTOS", 7)
    systems = {"a": telling(albums.humans[::3]), "b": telling(albums.humans[1::3])}
    notes, path = illustrated(**systems)
    assert (path.read_text().count("<img"), path.read_text().count('class="item"')) == (6, 6)
    assert "the photos of 2" in notes and "--html-stories 6" in notes
    assert illustrated("--html-stories", 6, **systems)[1].read_text().count("<img") == 18


def test_entities_repeats_and_stock_sentences_are_marked():
    story = ["The dogs ran to a cake.", "It was fun.", "Then dogs ran to a lake!", "It was fun."]
    marker = Marker([("a", story), ("a", story[:1]), ("b", ["it was fun ."]), ("c", story[1:2])])
    marked = marker.marked(story, entities_in(["a dog ran by the lakes ."]))
    assert ["".join(text for text, _ in sentence.spans) for sentence in marked] == story
    assert [[span for span in sentence.spans if span[1]] for sentence in marked] == [
        [("dogs", "entity")],
        [],
        [("dogs", "entity repeat"), (" ran to a", "repeat"), ("lake", "entity")],
        [("It was fun", "repeat")],
    ]
    assert [sentence.elsewhere for sentence in marked] == [0, 2, 0, 2]


def test_the_page_counts_stock_sentences_as_the_metric_does(albums, tmp_path):
    stock = {name: f"it was fun . {text}" for name, text in albums.predictions.items()}
    settings = {"metrics": ["stock-sentences"], "html": tmp_path / "p.html", "resamples": 100}
    result = compare([stock, albums.system(1)], references=albums.humans, **settings)
    marked = settings["html"].read_text().count("Also written for 5 other albums")
    assert marked == 6 == pytest.approx(24 * result.systems[0].scores["stock-sentences"] / 100)


TOLD = {
    "base": ["a cat sat .", "the groom met the bride .", "we could n't stay .", "a catalogue ."],
    "ours": [
        "The bride's cat.",
        "We could stay.",
        "Her groom couldn’t see the bride.",
        "Vacation.",
    ],
    "third": ["a dog ."] * 4,
}


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    """Three systems tell 24 albums of seven photos. The first sentences of four are `TOLD`."""
    folder = tmp_path_factory.mktemp("small")
    photos = []
    for place in range(7):
        Image.new("RGB", (300, 200 + 30 * place), "teal").save(path := folder / f"{place}.png")
        photos.append(path)

    def stories(name, firsts):
        for album in range(24):
            texts = [f"{name} tells photo {place} ." for place in range(7)]
            texts[0] = firsts[album] if album < len(firsts) else texts[0]
            told = tuple(Photo(f"{album}-{path.stem}", path) for path in photos)
            yield Story(id=str(album), album=f"a{album}", photos=told, sentences=tuple(texts))

    systems = {name: list(stories(name, firsts)) for name, firsts in TOLD.items()}
    humans = list(stories("human", ["a zebra ."]))
    settings = {"metrics": ["rouge-l", "length"], "resamples": 100, "protocol": "vist-sequence"}
    compare(systems, references=humans, html=folder / "page.html", **settings)
    return (folder / "page.html").as_uri()


@pytest.mark.parametrize(
    ("width", "media"), [(390, "screen"), (880, "screen"), (1366, "screen"), (720, "print")]
)
def test_each_sentence_is_under_its_own_photo_at_any_width(small, page, width, media):
    page.set_viewport_size({"width": width, "height": 700})
    page.emulate_media(media=media)
    page.goto(small)
    boxes = "all => all.map(one => [one.alt ?? one.innerText, one.getBoundingClientRect()])"
    photos, sentences = (
        page.locator(f"#story-9 {s}").evaluate_all(boxes) for s in ("img", "td.text")
    )
    assert len(sentences) == 4 * len(photos) == 28
    for text, box in sentences:
        middle = box["x"] + box["width"] / 2
        above = [
            p for p in photos if p[1]["y"] < box["y"] and p[1]["left"] < middle < p[1]["right"]
        ]
        assert max(above, key=lambda photo: photo[1]["y"])[0] == f"9-{text.split()[3].rstrip('.')}"
    label = "cell => getComputedStyle(cell, '::before').content"
    is_stacked = media == "screen" and width < 900
    assert (page.locator("#story-9 td.text").first.evaluate(label) == '"base"') == is_stacked
    assert page.get_by_text("also written for another album").is_visible()
    assert not scrolls_sideways(page)


def test_the_search_takes_whole_words_in_any_order_in_the_chosen_system(small, page):
    page.goto(small)
    for system, words, expected in [
        ("ours", "cat", "0"),
        ("ours", "BRIDE,  groom", "2"),
        ("ours", '"the bride" see', "2"),
        ("ours", '"bride groom"', ""),
        ("ours", "could n't", "2"),
        ("ours", "could", "1"),
        ("ours", "zebra", ""),
        ("base", "bride groom", "1"),
        ("base", "couldn’t", "2"),
        ("base", "could", ""),
        ("base", "cat", "0"),
        ("third", "cat", ""),
        ("third", "(", ""),
    ]:
        page.select_option("#system", system)
        page.fill("#search", words)
        assert shown(page) == list(expected), (system, words)
    page.fill("#search", "zebra dog")
    page.check("#references")
    assert shown(page) == ["0"] and page.evaluate("CSS.highlights.get('found').size") == 3


@pytest.mark.parametrize("width", [390, 1366])
def test_a_link_a_reload_and_back_keep_the_view(small, browser, width):
    def view():
        controls = "all => all.map(one => one.type === 'checkbox' ? one.checked : one.value)"
        pressed = page.locator("[aria-pressed=true]").inner_text()
        return page.locator("input, select").evaluate_all(controls), pressed, shown(page)

    size = {"width": width, "height": 700}
    with browser.new_context(offline=True, viewport=size, has_touch=True) as context:
        page = context.new_page()
        page.goto(small)
        views = [view()]
        for step in [
            lambda: page.select_option("#score", "length"),
            lambda: page.select_option("#system", "base"),
            lambda: page.tap("[data-order=wins]"),
            lambda: page.locator("#search").press_sequentially("photo"),
            lambda: page.uncheck("#stock"),
            lambda: page.tap("#next"),
        ]:
            step()
            assert view() not in views
            views.append(view())
        page.reload()
        assert view() == views[-1]
        for earlier in reversed(views[:-1]):
            page.go_back()
            assert view() == earlier
        for later in views[1:]:
            page.go_forward()
            assert view() == later

        story = page.locator(".item:not([hidden])").nth(1)
        for _ in range(2):
            story.locator("h2 a").evaluate("link => { scrollTo(0, 0); link.click(); }")
            assert 0 <= story.bounding_box()["y"] < 50
        address, page = page.url, context.new_page()
        page.goto(address)
        assert view() == views[-1]
        page.goto(f"{small}#story-gone&order=constructor&system=gone&page=-3")
        assert view() == views[0]


def test_the_arrow_keys_take_against_past_the_chosen_system(small, page):
    page.goto(small)
    page.focus("#against")
    for key, expected in (("ArrowDown", "third"), ("ArrowUp", "base")):
        page.keyboard.press(key)
        assert page.inner_text("#status").endswith(f"of ours minus {expected}")


def test_printing_has_every_story_that_was_found(small, page):
    page.goto(small + "#search=photo")
    count = "window.printed = document.querySelectorAll('.item:not([hidden]) img[src]').length"
    page.evaluate(f"addEventListener('beforeprint', () => {{ {count} }})")
    page.pdf(page_ranges="1")
    assert page.evaluate("printed") == 24 * 7 and len(shown(page)) == 20


def test_the_page_has_a_title_and_none_of_its_authors_paths(storyctl, write, albums, tmp_path):
    files = []
    for seed, folder in enumerate(["private/first", "private/second"]):
        Path(folder).mkdir(parents=True)
        stories = albums.system(seed) | {"1": ""}
        files.append(tmp_path / write(f"{folder}/out.json", stories))
    flags = ["--references", tmp_path / write("r.jsonl", albums.lines), "--metric", "rouge-l"]
    outcome = storyctl("compare", *files, *flags, "--resamples", 100, "--html", "page.html")
    assert outcome.status == 0, outcome.stderr
    text = re.sub(r"(?s)<(style|script).*?</\1>", "", Path("page.html").read_text())
    assert "<title>Stories by out.json (first), out.json (second)</title>" in text
    assert "Texts in out.json (second): 1 empty" in text
    assert not re.search(rf"private|{tmp_path.name}|--[a-z]", text)
