import gzip
from math import exp, log, sqrt

import numpy as np
import pytest
from pycocoevalcap.bleu.bleu import Bleu

from storyctl.api import NgramTable, StoryctlError, compare, score
from storyctl_plugins.rewards.word_vectors import find_word_vectors

VECTORS = {"dog": [0, 0], "cat": [3, 4], "grass": [0, 1], "the": [50, 50]}
OTHERS = {"b": "snow falls on hills.", "c": "we ate lunch early."}


def per_item(metric, text, reference="nothing like it.", **options):
    found = score(
        {"a": text, "b": "one two. three four.", "c": "one."},
        references={"a": reference, **OTHERS},
        protocol="paragraph",
        metrics=[metric],
        set={"metric": {metric: options}},
    )
    return {name: scores[metric] for name, scores in found.per_item.items()}


def word2vec(vectors):
    rows = (
        word.encode() + b" " + np.float32(row).tobytes() + b"\n" for word, row in vectors.items()
    )
    return b"%d 2\n" % len(vectors) + b"".join(rows)


def test_mbleu_is_pycocoevalcaps_bleu_of_each_sentence_against_the_rest():
    sentences = ["a dog runs on the grass.", "a dog runs on a beach.", "the grass is green."]
    sentences += sentences[:1] * 2
    each = [
        Bleu().compute_score({0: sentences[:n] + sentences[n + 1 :]}, {0: [s]}, verbose=0)[0]
        for n, s in enumerate(sentences)
    ]
    found = per_item("mbleu", " ".join(sentences))
    assert found["a"] == pytest.approx(100 * np.mean(each)) and found["c"] is None


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("a dog runs home. a dog runs home.", 0),
        ("a dog runs home. two cats sleep here.", 1),
        ("a dog runs home. a dog runs home. two cats sleep here.", log(1 + 1 / sqrt(2)) / log(3)),
    ],
)
def test_self_cider_counts_the_different_things_said(text, expected):
    assert per_item("self-cider", text)["a"] == pytest.approx(100 * expected, abs=1e-4)


def test_a_looping_text_is_scored_from_one_pair_of_sentences(monkeypatch):
    sizes = []
    monkeypatch.setattr(
        "storyctl_plugins.metrics.diversity.NgramTable",
        lambda *texts: sizes.append(len(texts[0])) or NgramTable(*texts),
    )
    text = "We had great fun. " * 1000
    assert per_item("self-cider", text)["a"] == pytest.approx(0, abs=0.01)
    assert per_item("mbleu", text)["a"] == pytest.approx(100) and max(sizes) < 10


@pytest.mark.parametrize("metric", ["mbleu", "self-cider"])
def test_diversity_is_the_same_in_batches_of_any_size(metric, monkeypatch):
    text = "a dog runs on snow. a dog runs home. we ate."
    whole = per_item(metric, text)
    monkeypatch.setattr("storyctl_plugins.metrics.diversity._TOKENS_AT_ONCE", 1)
    assert per_item(metric, text) == whole and whole["a"] != whole["b"]


def test_wmd_refuses_a_text_of_too_many_different_words():
    with pytest.raises(StoryctlError, match=r"at most 2,500 different words.*: a\."):
        per_item("wmd", " ".join(f"w{number}" for number in range(2501)))


def test_running_out_of_memory_is_not_blamed_on_the_metric(monkeypatch):
    monkeypatch.setattr("storyctl_plugins.metrics.diversity.NgramTable", lambda *_: np.ones(2**58))
    with pytest.raises(StoryctlError, match="too little memory to score mbleu on 3 items"):
        per_item("mbleu", "we met. we left.")


def test_single_sentences_have_no_diversity():
    result = score(OTHERS, references=OTHERS, protocol="paragraph", metrics=["mbleu"])
    assert result.scores == {"mbleu": None} and "no text here has two" in result.undefined["mbleu"]


def test_the_human_paragraphs_are_as_diverse_as_the_paper_says(real_data):
    folder = real_data / "stanford"
    humans = compare(
        [folder / "predictions.json"],
        references=folder / "para_captions_test.json",
        protocol="paragraph",
        metrics=["mbleu", "self-cider"],
        controls=["references"],
        resamples=100,
    ).systems[1]
    assert humans.scores == pytest.approx({"mbleu": 18.84, "self-cider": 96.51}, abs=0.1)


@pytest.mark.parametrize("name", ["vectors.txt", "vectors.bin", "vectors.bin.gz", "vectors"])
def test_wmd_moves_words_at_the_least_cost(tmp_path, name):
    text = "".join(f"{word} {x} {y}\n" for word, (x, y) in VECTORS.items()).encode()
    content = text if name.endswith("txt") else word2vec(VECTORS)
    (path := tmp_path / name).write_bytes(gzip.compress(content) if "gz" in name else content)
    found = per_item("wmd", "The dog, the grass, a zebra.", "A cat on grass.", vectors=path)
    # Half of the mass goes from dog to grass, and half from grass to cat; or 5 and 0.
    assert found["a"] == pytest.approx(100 * exp(-min(1 + sqrt(18), 5) / 2)) and found["b"] == 0


def test_a_cut_word2vec_file_is_named(tmp_path):
    (path := tmp_path / "vectors.bin").write_bytes(word2vec(VECTORS)[:-5])
    with pytest.raises(StoryctlError, match=r"vectors\.bin ends at word 4 of 4"):
        find_word_vectors(path, ["dog"])


def test_without_a_file_wmd_names_the_embedding_that_stands_in(hub_model):
    hub_model("sentence-transformers/all-MiniLM-L6-v2")
    texts = {"same": "a dog runs", "near": "a puppy running", "far": "the parliament voted"}
    references = dict.fromkeys(texts, "the dog runs")
    result = score(texts, references=references, protocol="paragraph", metrics=["wmd"])
    same, near, far = (result.per_item[name]["wmd"] for name in texts)
    assert same == pytest.approx(100) and same > near > far
    assert "wmd.vectors:sentence-transformers/all-MiniLM-L6-v2@" in result.signature
