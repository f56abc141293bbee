import csv
from math import tanh
from pathlib import Path

import numpy as np
import pytest

from storyctl.api import Photo, Story, StoryctlError, score
from storyctl_plugins.metrics.phrases import noun_phrases
from storyctl_plugins.rewards.coherence import BERT, Coherence, CoherenceOptions
from storyctl_plugins.rewards.dual_encoder import DualEncoder
from storyctl_plugins.rewards.next_sentence import Pair

PHOTOS = Path(__file__).parents[3] / "examples" / "workspace" / "data" / "photos"
SHOWN = (Photo("cat.jpg", PHOTOS / "cat.jpg"), Photo("coffee.jpg", PHOTOS / "coffee.jpg"))


def scored(metric, *sentences, references=None, **options):
    story = Story(id="1", sentences=sentences, photos=SHOWN)
    return score(
        [story], references=references, metrics=[metric], set={"metric": {metric: options}}
    )


def scores(*given, **options):
    return {name: value / 100 for name, value in scored(*given, **options).scores.items()}


@pytest.mark.parametrize(
    ("sentences", "expected"),
    [
        (["we went out .", "it rained ."], 1),
        (["we went out .", "we went out ."], 1 - 1 / 2),
        (["a b .", "a c .", "d e ."], 1 - (1 / 3 + 0 + 0) / 3 / 2),
        # Four pairs of equal tokens in a union of one.
        (["no no .", "no no ."], 1 - 4 / 2),
        # Two chunks share two of six words. The last, short chunk shares one of four.
        (["a b c d a b e f e ."], 1 - (2 / 6 + 1 / 4) / 2 / 2),
        (["My dog barked. We fed my cat."], 1),
        (["I don't. We can't."], 1 - 1 / 5 / 2),
        (["Mr. Fox hid. Mr. Owl flew."], 1 - 1 / 5 / 2),
        # A listed sentence may hold two.
        (["a b . a c .", "d e ."], 1 - (1 / 3 + 0 + 0) / 3 / 2),
        # Of six pairs, the one without any word is left out.
        (["go on .", "go on .", "hi", "ho"], 1 - 1 / 5 / 2),
        (["It was fun. " * 1580], 1 - 1 / 2),
        # The last token goes, even if it is a word.
        (["we ran home", "they walked home"], 1),
        ([""], 0),
    ],
)
def test_non_redundancy_follows_its_formula(sentences, expected):
    assert scores("rovist-nr", *sentences)["rovist-nr"] == pytest.approx(expected)


def test_non_redundancy_equals_the_published_scores(real_data):
    folder = real_data / "vist-text" / "predictions"
    with (folder / "llava.rovist-nr.csv").open() as file:
        published = {row["story_id"]: float(row["R_score"]) for row in csv.DictReader(file)}
    result = score(folder / "llava.by-story-id.json", metrics=["rovist-nr"])
    gaps = [result.per_item[name]["rovist-nr"] / 100 - value for name, value in published.items()]
    assert len(gaps) > 5000 and np.mean(np.abs(gaps) < 1e-6) > 0.999
    assert "|rovist-nr.rule:2|" in result.signature


@pytest.mark.parametrize("metric", ["mbleu", "self-cider", "sentence-order"])
@pytest.mark.parametrize(
    "text", ["Go on. " * 2001, " ".join(f"Day {n}!" for n in range(201))], ids=["all", "different"]
)
def test_a_text_of_too_many_sentences_is_refused_by_name(metric, text):
    texts, references = {"short": "we met . we left .", "long": text}, {"short": "a", "long": "b"}
    options = {metric: {"context": "all"}} if metric == "sentence-order" else {}
    with pytest.raises(StoryctlError, match=r"at most 2,000 sentences a text, 200 .*: long\."):
        score(
            texts,
            references=references,
            protocol="vist-album",
            metrics=[metric],
            set={"metric": options},
        )


def test_sentence_order_counts_the_pairs_that_it_cuts(tiny_berts):
    sentences = ("lake boat", "fish " * 300, "cake party", "gift")
    [check] = scored("sentence-order", *sentences, model=str(tiny_berts / "headed")).checks
    assert (check["kind"], check["count"]) == ("cut", 2)


def test_sentence_order_is_the_mean_chance_and_a_repeat_scores_nothing(hub_model):
    from storyctl.api import RewardContext

    hub_model(BERT)
    (judge := Coherence(CoherenceOptions())).prepare(RewardContext(stories=()))
    first, second, third = "we drove to the lake .", "it was cold .", "prices rose in may ."
    chances = judge.probabilities([Pair(first, second), Pair(f"{first} {second} {second}", third)])
    found = scores("sentence-order", first, second, second, third, context="all")
    assert found["sentence-order"] == pytest.approx(sum(chances) / 3, abs=1e-4)


def test_noun_phrases_are_distinct_and_hold_no_pronouns():
    found = noun_phrases(
        ["We saw the big dog and [male] with his friends.", "Everyone fed the big dog."]
    )
    assert found == ["the big dog", "male", "his friends"]


def test_phrase_grounding_follows_its_formula(tiny_clip, own_cache, tmp_path):
    model = DualEncoder(str(tiny_clip))
    photos = np.stack(list(model.photos(SHOWN).values()))
    best = 2.5 * (model.texts(["the cat", "a red cup"]) @ photos.T).max(axis=1)
    threshold = float(best.mean())
    (table := tmp_path / "words.csv").write_text("Word;Bigram;Conc.M\ncat;0;5\nred;0;4,0\n")
    expected = tanh(np.mean(np.where(best < threshold, best - threshold, best) * [3, 2]))
    text = ("the cat slept .", "we had a red cup .")
    options = {"model": str(tiny_clip), "regions": 0, "concreteness": table}
    human = [Story(id="1", sentences=text, photos=SHOWN)]
    for given in ({"threshold": threshold}, {"threshold": "references", "references": human}):
        found = scores("phrase-grounding", *text, **options, **given)
        assert found["phrase-grounding"] == pytest.approx(expected, abs=1e-5)
    with pytest.raises(StoryctlError, match="knows no threshold"):
        scores("phrase-grounding", *text, **options)


def test_the_distance_from_human_stories_is_the_mean_of_three_gaps(tiny_clip, hub_model, own_cache):
    hub_model(BERT)
    hub_model("facebook/detr-resnet-50")
    grounding = {"model": str(tiny_clip), "regions": 2, "size": 64, "threshold": 0.1}
    ours, theirs = ("the cat slept .", "the cat slept ."), ("a cat woke up .", "we drank coffee .")
    human = [Story(id="1", sentences=theirs, photos=SHOWN)]
    result = scored("human-distance", *ours, references=human, grounding=grounding)
    found = {name: value / 100 for name, value in result.scores.items()}
    each = [
        scores("phrase-grounding", *text, **grounding)["phrase-grounding"]
        for text in (ours, theirs)
    ]
    assert found["human-distance-grounding"] == pytest.approx(abs(each[0] - each[1]), abs=1e-5)
    assert found["human-distance-redundancy"] == 0.5 and found["human-distance-order"] > 0.5
    assert "redundancy.rule:2" in result.signature
    assert found.pop("human-distance") == pytest.approx(np.mean(list(found.values())))
