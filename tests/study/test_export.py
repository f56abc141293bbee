import json
from collections import Counter
from pathlib import Path

import pytest

from study.conftest import SYSTEMS


def contents(folder):
    return {
        str(f.relative_to(folder)): f.read_bytes() for f in Path(folder).rglob("*") if f.is_file()
    }


def test_nothing_that_raters_get_names_a_system(export):
    key = export("--human")
    assert key.systems == [*SYSTEMS, "human"] and len(key.items) == 12
    for name, content in contents("study").items():
        assert not any(system in name or system.encode() in content for system in key.systems)


def test_sides_are_balanced_and_each_task_has_its_raters(export):
    key = export("--human", "--raters", 3, "--per-page", 13)
    asked = [q for q in key.questions.values() if not q.is_check and q.rater != "mturk"]
    assert set(Counter(tuple(q.systems) for q in asked).values()) == {18}
    raters = Counter((q.item, frozenset(q.systems)) for q in asked)
    assert set(raters.values()) == {3} and len(raters) == 36
    for rater in key.raters:
        own = [q for q in asked if q.rater == rater]
        sides = Counter(tuple(q.systems) for q in own)
        assert len({(q.item, frozenset(q.systems)) for q in own}) == len(own) <= 13
        assert all(abs(count - sides[pair[::-1]]) <= 1 for pair, count in sides.items())
        assert sum(q.is_check for q in key.questions_of(rater).values()) == 2


def test_the_seed_decides_the_study(export, storyctl, predictions):
    key, first = export(), contents("study")
    assert export() == key and contents("study") == first
    flags = ["--seed", 1, "--output", "other", "--key", "other.json"]
    assert storyctl("study", "export", *predictions, *flags).status == 0
    other = json.loads(Path("other.json").read_text())["questions"].values()
    assert [q["item"] for q in other] != [q.item for q in key.questions.values()]


def test_criteria_items_and_pairs_are_the_users(export):
    key = export(
        "--human", "--against-first", "--items", 4, "--criterion", "wit", "--criterion", "relevance"
    )
    assert list(key.criteria) == ["wit", "relevance"] and len(key.items) == 4
    assert all("zebra-system" in q.systems for q in key.questions.values() if not q.is_check)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--seed", 5], "the key of another study"),
        (["--seed", 5, "--key", "new.json"], "there already"),
        (["--key", "study/key.json"], "which raters get"),
        (["--output", "data"], "there already"),
        (["--key", "yak-system.json"], "would replace the input"),
        (["--key", "new.json", "--output", "yak-system.json/pages"], "Cannot write"),
        (["--criterion", "question"], "cannot name a criterion"),
        (["--criterion", "=cmd"], "cannot name a criterion"),
    ],
)
def test_an_export_replaces_nothing(export, storyctl, predictions, flags, message):
    export()
    before = contents(".")
    outcome = storyctl("study", "export", *predictions, *flags)
    assert outcome.status == 1 and message in outcome.stderr and contents(".") == before


def test_missing_photos_and_telling_styles_are_named(storyctl, predictions):
    Path("data/red.png").unlink()
    texts = json.loads(Path(predictions[0]).read_text())
    Path(predictions[0]).write_text(json.dumps(dict.fromkeys(texts, "We went out.")))
    warnings = storyctl("study", "export", *predictions).stderr
    assert "with a photo that is missing" in warnings and "in lower case" in warnings
    even = storyctl(
        "study", "export", *predictions, "--even-text", "--key", "k.json", "--output", "o"
    )
    assert "lower case" not in even.stderr and "we went out." in Path("o/rater-01.html").read_text()


def test_stories_in_any_script_make_the_same_study(export, storyctl, predictions):
    items = list(export().items)
    Path("ru.json").write_text(json.dumps(dict.fromkeys(items, "Мы пошли в лес.")))
    flags = ["--key", "ru-key.json", "--output", "ru", "--json"]
    outcome = storyctl("study", "export", "ru.json", predictions[0], *flags)
    assert outcome.json["items"] == len(items) and "tokeniser" not in outcome.stderr


def test_the_key_cannot_replace_named_predictions(storyctl, predictions):
    first, second = predictions
    outcome = storyctl("study", "export", f"mine={first}", second, "--key", first)
    assert outcome.status == 1 and f"would replace the input {first}" in outcome.stderr


def test_raters_see_the_story_without_its_markup(storyctl):
    stories = {str(n): f"We walked {n} dogs. Then we ate." for n in range(2, 6)}
    marked = {n: f"<think>Plan it.</think>\n## Walkies\n**{text}**" for n, text in stories.items()}
    Path("a.json").write_text(json.dumps(stories))
    Path("b.json").write_text(json.dumps(marked))

    def pages(name, *flags):
        outputs = "--output", name, "--key", f"{name}.json"
        assert storyctl("study", "export", "a.json", "b.json", *outputs, *flags).status == 0
        return b"".join(contents(name).values()).lower()

    cleaned = pages("cleaned")
    assert b"walked 3 dogs" in cleaned and b"plan it" not in cleaned and b"walkies" not in cleaned
    assert b"plan it" in pages("kept", "--no-clean")
