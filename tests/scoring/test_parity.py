"""Each item's score against pycocoevalcap's. METEOR has further parity tests of its own.

pycocoevalcap is slow, so real files give a sample unless STORYCTL_FULL_PARITY=1.
"""

import json
import os
import random
from itertools import islice

import pytest
from pycocoevalcap.bleu.bleu import Bleu
from pycocoevalcap.cider.cider import Cider
from pycocoevalcap.rouge.rouge import Rouge

from storyctl.api import score
from storyctl.text.preparation import TOKENISATIONS

ITEMS = None if os.environ.get("STORYCTL_FULL_PARITY") else 120


def assert_agrees(predictions, references):
    metrics = ["bleu", "rouge-l", "cider"]
    ours = score(
        predictions, references=references, protocol="coco", verbatim=True, metrics=metrics
    )
    sides = {i: references[i] for i in predictions}, {i: [t] for i, t in predictions.items()}
    bleu = zip(*Bleu(4).compute_score(*sides, verbose=0), strict=True)
    theirs = {f"bleu-{order}": scores for order, scores in enumerate(bleu, start=1)}
    theirs |= {"rouge-l": Rouge().compute_score(*sides), "cider": Cider().compute_score(*sides)}
    for name, (corpus, per_item) in theirs.items():
        assert ours.scores[name] == pytest.approx(100 * corpus, abs=1e-6), name
        found = [ours.per_item[item][name] for item in predictions]
        assert found == pytest.approx([100 * value for value in per_item], abs=1e-6), name


def read(path):
    return json.loads(path.read_text(encoding="utf-8"))


def tokenised(tokenisation, predictions, references):
    prepare = TOKENISATIONS[tokenisation]
    predictions = dict(islice(predictions.items(), ITEMS))
    return (
        {item: prepare(text) for item, text in predictions.items()},
        {item: list(map(prepare, references[item])) for item in predictions},
    )


def arel(folder, name):
    predictions = read(folder / "vist-text/predictions" / name)
    references = read(folder / "vist-text/test_reference.json")
    return tokenised("verbatim", {album: t[0] for album, t in predictions.items()}, references)


def stanford(folder):
    references = {}
    for record in read(folder / "stanford/para_captions_test.json")["annotations"]:
        references.setdefault(str(record["image_id"]), []).append(record["caption"])
    results = read(folder / "stanford/predictions.json")
    return tokenised("ptb", {str(r["image_id"]): r["caption"] for r in results}, references)


def llava(folder):
    prose = read(folder / "vist-text/predictions/llava.by-story-id.json")
    annotations = read(folder / "vist-text/test.story-in-sequence.json")["annotations"]
    predictions = {record["album_id"]: prose[record["story_id"]] for (record,) in annotations}
    return tokenised("vist", predictions, read(folder / "vist-text/test_reference.json"))


REAL = {
    "arel": lambda folder: arel(folder, "arel.json"),
    "arel-xe": lambda folder: arel(folder, "arel-xe.json"),
    "stanford": stanford,
    "llava": llava,
}


@pytest.mark.parametrize("name", REAL)
def test_real_files_agree_item_by_item(real_data, name):
    assert_agrees(*REAL[name](real_data))


@pytest.mark.parametrize("seed", range(8))
def test_generated_texts_agree_item_by_item(seed):
    rng = random.Random(seed)
    # Few words make repeats and ties common. The empty word makes a stray space.
    words = [*"abcdéfgh中."[: rng.randint(2, 10)], "", "[male]"]

    def text(shortest):
        return " ".join(rng.choices(words, k=rng.choice([shortest, 1, 2, 3, 4, 9, 30, 150])))

    references = {
        str(item): [f"{text(1)} a" for _ in range(rng.randint(1, 6))] for item in range(60)
    }
    predictions = {item: text(0) for item in references}
    # pycocoevalcap gives ROUGE-L to a blank text for matching a reference's stray spaces.
    assert_agrees({i: t if t.strip() else "a" for i, t in predictions.items()}, references)


@pytest.mark.parametrize("protocol", ["vist-challenge", "per-photo"])
def test_the_reference_engine_agrees_with_ours(real_java, albums, protocol):
    stories = albums.humans[::3]
    rng = random.Random(0)
    predictions = {
        story.id: [text.replace(" .", ", didn't we?").title() for text in other.sentences]
        for story, other in zip(stories, rng.sample(albums.humans, len(stories)), strict=True)
    }
    settings = {"references": albums.humans, "protocol": protocol, "subset": True}
    ours, theirs = (score(predictions, engine=e, **settings) for e in ("native", "reference"))
    assert theirs.signature == ours.signature.replace("|storyctl", "|engine:reference|storyctl")
    assert ours.scores == pytest.approx(theirs.scores, abs=1e-6)
    assert ours.scores["meteor"] > 0
    for item, scores in theirs.per_item.items():
        assert ours.per_item[item] == pytest.approx(scores, abs=1e-6)
