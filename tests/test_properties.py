"""What must hold for any input. `conftest.py` seeds the examples."""

import csv
import io
import json
from collections import Counter
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest
import torch
from hypothesis import given, settings, strategies as st

from storyctl.api import StoryctlError, score
from storyctl.data.dataset import open_dataset
from storyctl.scoring.inputs import open_predictions
from storyctl.search.beam import generate
from storyctl.search.settings import SearchOptions
from storyctl.study.ratings import read_ratings
from storyctl.text.preparation import TOKENISATIONS, tidy
from support.toys import random_batch, random_manager_worker

WORDS = [".", *"abcdefg"]
KEYS = (
    *("id", "split", "album", "photos", "sentences", "annotations", "images", "image_id", "text"),
    *("caption", "paragraph", "story_id", "album_id", "photo_flickr_id", "file_name", "system"),
    *("worker_arranged_photo_order", "ratings", "story", "format", "output_stories"),
)

prose = st.text(st.characters(exclude_categories=["Cs"]), max_size=40)
sentences = st.lists(st.sampled_from(["we", "a", "dog", "dogs", "ran", "home", "."]), max_size=9)
texts = sentences.map(" ".join)
corpora = st.lists(
    st.tuples(texts, st.lists(texts.filter(bool), min_size=1, max_size=3)), min_size=2, max_size=5
)
documents = st.recursive(
    st.none()
    | st.booleans()
    | st.integers(-1, 3)
    | st.floats()
    | st.sampled_from(["", "a b.", "1"]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(KEYS), inner),
    max_leaves=12,
)


@st.composite
def savings(draw):
    """How an editor might turn text into bytes."""
    ending = draw(st.sampled_from(["\n", "\r\n", "\n\n"]))
    encoding = draw(st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "utf-32"]))
    return lambda text: text.replace("\n", ending).encode(encoding)


def read_file(name, content, reader):
    with TemporaryDirectory() as folder:
        (path := Path(folder, name)).write_bytes(content)
        return reader(path)


@given(st.lists(st.lists(prose, min_size=1, max_size=3), min_size=1, max_size=4), savings())
def test_a_dataset_comes_back_as_it_was_written(stories, save):
    lines = (
        json.dumps({"id": number, "sentences": story}, ensure_ascii=False)
        for number, story in enumerate(stories)
    )
    dataset = read_file("set.jsonl", save("\n".join(lines)), open_dataset)
    assert [list(story.sentences) for story in dataset.stories] == stories


@given(
    st.lists(st.text("ab ,;\t\"'é=", max_size=12).map("x{}x".format), min_size=1, max_size=4),
    st.sampled_from(",;\t"),
    savings(),
)
def test_a_spreadsheets_cells_come_back_as_they_were_written(cells, delimiter, save):
    writer = csv.writer(table := io.StringIO(), delimiter=delimiter, lineterminator="\n")
    writer.writerows([("ID", "Story"), *enumerate(cells)])
    found = read_file("stories.csv", save(table.getvalue()), open_predictions)
    assert [tidy(story.text) for story in found.stories] == list(map(tidy, cells))


@pytest.mark.parametrize(
    ("name", "reader"),
    [
        ("set.jsonl", open_dataset),
        ("train.story-in-sequence.json", open_dataset),
        ("paragraphs_v1.json", open_dataset),
        ("captions_val.json", open_dataset),
        ("predictions.json", open_predictions),
        ("ratings.json", read_ratings),
    ],
)
@given(content=documents.map(lambda value: json.dumps(value).encode()) | st.binary(max_size=60))
def test_any_file_is_read_or_refused_by_name(name, reader, content):
    try:
        assert read_file(name, content, reader)
    except StoryctlError as error:
        assert name in error.message and error.hint


@pytest.mark.parametrize("name", ["vist", "vist-ascii", "paragraph", "ptb"])
@given(text=prose, gap=st.sampled_from(["\n", "\t", "\u2028", "  ", "\r\n"]))
def test_tokens_do_not_depend_on_the_kind_of_space(name, text, gap):
    tokens = TOKENISATIONS[name](text)
    assert tokens == " ".join(tokens.split()) == TOKENISATIONS[name](text.replace(" ", gap) + gap)


def scored(corpus, order):
    predictions = {str(n): corpus[n][0] for n in order}
    references = {str(n): corpus[n][1] for n in order}
    metrics = ["bleu", "rouge-l", "cider", "meteor"]
    return score(predictions, references=references, protocol="vist-album", metrics=metrics)


@given(corpora, st.randoms(use_true_random=False))
def test_scores_are_bounded_and_ignore_the_order_of_items(corpus, random):
    order = list(range(len(corpus)))
    scores = scored(corpus, order).scores
    for name, value in scores.items():
        # CIDEr is undefined where all items have the same references.
        assert 0 <= (value or 0) <= 1000.001 if name == "cider" else 0 <= value <= 100.001
    assert scored(corpus, random.sample(order, len(order))).scores == scores


@given(corpora)
def test_no_prediction_beats_a_reference_itself(corpus):
    order = range(len(corpus))
    copies = scored([(references[0], references) for _, references in corpus], order).scores
    assert [copies[name] for name in ("bleu-1", "rouge-l", "meteor")] == pytest.approx([100] * 3)


@settings(max_examples=40)
@given(
    method=st.sampled_from(["greedy", "beam", "sample"]),
    counts=st.lists(st.integers(1, 3), min_size=1, max_size=3),
    lengths=st.lists(st.integers(1, 5), min_size=2, max_size=2).map(sorted),
    order=st.sampled_from([0, 3, 4]),
    seed=st.integers(0, 99),
)
def test_search_keeps_every_rule_at_once(method, counts, lengths, order, seed):
    decoder, (least, most) = random_manager_worker(WORDS, seed=seed), lengths
    options = SearchOptions(
        method=method, min_length=least, max_length=most, block_ngrams=order, seed=seed
    )
    with torch.no_grad():
        found = generate(decoder, random_batch(counts), options)
    assert [len(story.sentences) for story in found] == counts
    for story in found:
        tokens = [token for sentence in story.sentences for token in sentence]
        assert all(least <= len(sentence) <= most for sentence in story.sentences)
        assert not {*decoder.tokenizer.banned, decoder.tokenizer.end} & set(tokens)
        ngrams = Counter(zip(*(tokens[start:] for start in range(order)), strict=False))
        assert max(ngrams.values(), default=1) == 1
