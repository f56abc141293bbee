import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from storyctl.errors import StoryctlError
from storyctl.scoring.meteor import DEFAULT, HTER, Meteor, aligner, native
from storyctl.scoring.meteor.layout import COUNTS, EXACT, MAX_WORDS, PARAPHRASE, STEM, SYNONYM

TEXTS = ["the kids had a great time", "", "dogs ran to a car", "we walked home", "x y"]
REFERENCES = [
    ["the children had lots of fun", "it rained"],
    ["some words"],
    ["nothing alike", "a dog runs to the automobile"],
    ["we walked home"],
    [""],
]

both_settings = pytest.mark.parametrize("settings", [DEFAULT, HTER], ids=lambda s: s.name)


def score(text, reference, settings=DEFAULT):
    meteor = Meteor(settings)
    return meteor.score(meteor.statistics([text], [[reference]]))[0]


@both_settings
@pytest.mark.parametrize(
    ("kind", "word", "other"),
    [
        (EXACT, "dog", "dog"),
        (STEM, "blorfing", "blorfs"),
        (SYNONYM, "sofa", "lounge"),
        (PARAPHRASE, "beautiful", "lovely"),
    ],
)
def test_each_kind_of_match_earns_its_weight(settings, kind, word, other):
    text, reference = f"zyx {word} qqq", f"zyx {other} www"
    counts = Meteor(settings).statistics([text], [[reference]]).view(COUNTS)[0, 0]
    assert counts["matched"][..., kind].sum() == (4 if kind == EXACT else 2)
    # Precision and recall are equal, and two words are matched in one chunk.
    share = (1 + settings.match_weights[kind]) / 3
    penalty = settings.gamma * 0.5**settings.beta
    assert score(text, reference, settings) == pytest.approx(share * (1 - penalty))


@both_settings
def test_a_copy_scores_one_and_an_empty_text_zero(settings):
    assert score("we went home", "we went home", settings) == pytest.approx(1)
    assert score("", "we went home", settings) == score("we", "", settings) == 0


@both_settings
@pytest.mark.parametrize("separator", ["\n", "\r\n", "\t", "\u2028", "|||", "   "])
def test_separators_score_as_spaces(settings, separator):
    text, reference = TEXTS[0], REFERENCES[0][0]
    odd = text.replace(" ", separator), reference.replace(" ", separator)
    assert score(*odd, settings) == score(text, reference, settings) > 0


@both_settings
def test_any_character_can_be_scored(settings):
    text = "a \x00 \ud800 😀 \U0010ffff İ b"
    assert score(text, text, settings) == pytest.approx(1)


def test_batch_mates_threads_and_pickling_change_nothing():
    expected = Meteor().statistics(TEXTS * 30, REFERENCES * 30)
    meteor = pickle.loads(pickle.dumps(Meteor()))
    with ThreadPoolExecutor(4) as pool:
        rows = pool.map(lambda t, r: meteor.statistics([t], [r]), TEXTS * 30, REFERENCES * 30)
    assert np.array_equal(np.concatenate([*rows]), expected)


def test_a_repeated_call_loads_and_stems_nothing(monkeypatch):
    meteor = Meteor()
    expected = meteor.statistics(TEXTS, REFERENCES)
    monkeypatch.delattr(aligner, "load_tables")
    monkeypatch.delattr(native, "read_cached")
    monkeypatch.delattr(aligner, "stem")
    assert np.array_equal(meteor.statistics(TEXTS, REFERENCES), expected)


def test_forgetting_the_vocabulary_changes_nothing(monkeypatch):
    expected = Meteor().statistics(TEXTS, REFERENCES)
    monkeypatch.setattr(aligner, "_MOST_REMEMBERED", 3)
    rows = [Meteor().statistics([t], [r]) for t, r in zip(TEXTS, REFERENCES, strict=True)]
    assert np.array_equal(np.concatenate(rows), expected)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a " * (MAX_WORDS + 1), "5,001 words, over METEOR's limit of 5,000"),
        ("!" * (MAX_WORDS + 1), "5,001 words, over METEOR's limit of 5,000"),
        ("a" * 10**7, "10,000,000 characters, over METEOR's limit of 100,000"),
    ],
    ids=["words", "punctuation", "characters"],
)
def test_an_overlong_text_is_refused_before_any_alignment(text, message, monkeypatch):
    monkeypatch.delattr(native, "call")
    for pair in [(text, "a"), ("a", text)]:
        with pytest.raises(StoryctlError, match=message):
            score(*pair)


def test_endless_repetition_is_refused_and_does_no_harm():
    before = score(TEXTS[0], REFERENCES[0][0])
    with pytest.raises(StoryctlError, match="limit of 5,000,000 ways"):
        score("the " * MAX_WORDS, "the " * 1001)
    assert score(TEXTS[0], REFERENCES[0][0]) == before


@pytest.mark.parametrize(
    ("references", "message"),
    [([["a"]], "2 texts to score and 1 list"), ([["a"], []], "Item 2"), (["a", ["b"]], "Item 1")],
)
def test_mismatched_input_is_refused(references, message):
    with pytest.raises(StoryctlError, match=message):
        Meteor().statistics(["a", "b"], references)


def test_a_run_needs_neither_numba_torch_nor_java():
    expected = score("a dog", "a cat")
    script = (
        "import sys; from storyctl.scoring.meteor import Meteor; meteor = Meteor();"
        "print(meteor.score(meteor.statistics(['a dog'], [['a cat']]))[0], *sys.modules)"
    )
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PATH", "")
        result, *modules = subprocess.check_output([sys.executable, "-c", script]).split()
    assert float(result) == expected
    assert not {b"numba", b"torch"} & set(modules)
