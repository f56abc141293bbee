"""Each value here is worked out from the reward's formula, or by an independent scorer."""

from math import exp, sqrt

import pytest
from pycocoevalcap.cider.cider import Cider as ReferenceCider

from storyctl import registry
from storyctl.api import StoryctlError, score
from storyctl.rewards import Examples, choose_rewards
from storyctl.testing import check_reward
from support.judging import judge, prepared, story

LAKE = [story("a", "we rowed across the lake")]
DOGS = [
    story("a", "the dogs swam in the lake", photos=["p"]),
    story("b", "a dog is very wet", photos=["p"]),
]
ALBUMS = [
    story("a", "a man rides a bike .", "he wears a red helmet .", album="1"),
    story("b", "the man is on a bike .", "his helmet is red .", album="1"),
    story("c", "a dog runs on the sand .", "it has a red ball .", album="2"),
    story("d", "two girls eat a cake .", "the cake is big .", album="3"),
]


@pytest.mark.parametrize("name", ["relevance", "expressiveness", "bleu", "cider", "meteor"])
def test_rewards_keep_the_contract(name):
    assert check_reward(registry.load("reward", name)) is None


@pytest.mark.parametrize(
    ("sentence", "expected"),
    [
        ("We rowed across the lake", 1),
        ("we rowed across the sea", (4 / 5 * 3 / 4 * 2 / 3 * 1 / 2) ** 0.25),
        ("we rowed over the lake", (4 / 5 * 2 / 4 * 1 / (2 * 3) * 1 / (4 * 2)) ** 0.25),
        ("the the", exp(1 - 5 / 2) * (1 / 2 * 1 / 2 * 1 / 4 * 1 / 8) ** 0.25),
        ("nothing alike", 0),
        ("", 0),
    ],
)
def test_sentence_bleu_halves_each_further_order_without_a_match(sentence, expected):
    assert judge("bleu", LAKE, sentence) == pytest.approx([expected])


def test_bleu_takes_only_the_storys_own_sentence():
    assert judge("bleu", DOGS, "a dog is very wet") == [0]


def test_relevance_weighs_ngrams_by_their_entities():
    # The nouns are dog, lake, dog: "dog" adds 5 * 2/3 to an n-gram's weight, and "lake" 5/3.
    dog, lake = 10 / 3, 5 / 3
    words = (4 + dog + lake + 1) / (5 + dog + lake + 1)
    pairs = (2 + dog + lake + 1) / (4 + 2 * dog + lake + 1)
    found = judge("relevance", DOGS, "the dogs drank the lake", tagger="textblob")
    assert found == pytest.approx([sqrt(words * pairs)])


@pytest.mark.parametrize(
    ("sentence", "options", "expected"),
    [
        ("dog", {}, exp(1 - 5) * sqrt(1 / 2)),
        ("cats purr", {}, 0),
        ("", {}, 0),
        ("the dogs drank the lake", {"beta": 0}, sqrt(5 / 6 * 3 / 5)),
        ("the dogs drank the lake", {"beta": 0, "smoothing": 0}, sqrt(4 / 5 * 2 / 4)),
        ("a dog is very wet", {}, 1),
        ("is very wet", {"references": "own"}, 0),
        ("dogs", {"references": "own", "lemmatise_references": False}, 0),
    ],
)
def test_relevance_at_its_edges_and_with_the_other_variants(sentence, options, expected):
    found = judge("relevance", DOGS, sentence, tagger="textblob", **options)
    assert found == pytest.approx([expected])


def test_relevance_raises_the_reference_length_to_five():
    humans = [story("a", "big dog")]
    assert judge("relevance", humans, "big dog") == pytest.approx([exp(1 - 5 / 2)])
    assert judge("relevance", humans, "big dog", least_length=0) == pytest.approx([1])


def test_expressiveness_is_one_minus_bleu_against_the_earlier_sentences():
    first = "we rowed across the lake"
    sentences = (first, first, "we rowed over the lake", "nothing alike", "")
    humans = [story("a", *sentences)]
    third = 1 - (2 / 4 * 1 / (2 * 3) * 1 / (4 * 2)) ** (1 / 3)
    assert judge("expressiveness", humans, *sentences) == pytest.approx([1, 0, third, 1, 0])
    released = judge("expressiveness", humans, *sentences, lowest_order=1, empty=1)
    third = 1 - (4 / 5 * 2 / 4 * 1 / (2 * 3) * 1 / (4 * 2)) ** (1 / 4)
    assert released == pytest.approx([1, 0, third, 1, 1])


def test_cider_equals_pycocoevalcaps_and_gives_each_sentence_the_storys_score():
    written = ("a man is on a red bike .", "he has a helmet .")
    references = {}
    for human in ALBUMS:
        references.setdefault(human.album, []).append(human.text)
    texts = {album: [" ".join(written)] for album in references}
    expected = ReferenceCider().compute_score(references, texts)[1][0]
    assert expected > 0
    assert judge("cider", ALBUMS, *written, end=False) == pytest.approx([expected] * 2)


def test_ciders_frequencies_come_from_the_training_data_and_not_the_batch():
    cider, examples = prepared("cider", ALBUMS), list(map(Examples(ALBUMS).of, ALBUMS))
    written = [("a man rides .", "it is red .")] * 4
    assert cider.values(examples[:1], written[:1])[0] == cider.values(examples, written)[0] > 0


def test_counting_the_end_makes_a_dangling_sentence_cost_more():
    def share(**options):
        cut, whole = (
            judge("cider", ALBUMS, first, "", level="sentence", **options)[0]
            for first in ("a man rides a", "a man rides a bike .")
        )
        return cut / whole

    assert share(end=True) < share(end=False) < 1


def test_the_meteor_reward_equals_the_metric():
    sentence = "a wet dog swims in a lake"
    references = {"1": [human.text for human in DOGS]}
    scored = score(
        {"1": sentence}, references=references, protocol="vist-album", metrics=["meteor"]
    )
    assert judge("meteor", DOGS, sentence) == pytest.approx([scored.scores["meteor"] / 100])


def test_weights_multiply_through_a_combined_reward_and_add_up():
    terms = choose_rewards(["reco=2", "bleu=0.5,relevance"], {"coherence": {"weight": 0.25}})
    assert {term.name: term.weight for term in terms} == {
        "relevance": 3,
        "coherence": 0.5,
        "expressiveness": 2,
        "bleu": 0.5,
    }


@pytest.mark.parametrize("typed", ["bleu=much", "bleu=nan", "blue"])
def test_a_mistyped_reward_is_named(typed):
    with pytest.raises(StoryctlError, match=typed):
        choose_rewards([typed], {})
