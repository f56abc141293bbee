"""`score` gives each score's interval, and says when there are too few albums."""

import csv
import io
import re

import numpy as np
import pytest
from scipy.stats import bootstrap

from storyctl.api import compare, score

METRICS = ["bleu", "rouge-l", "cider"]


def test_an_interval_is_the_one_that_compare_gives_and_scipy_agrees(make_albums):
    albums = make_albums(60)
    given = {"references": albums.humans, "metrics": METRICS}
    result = score(albums.predictions, **given)
    [compared, _] = compare([albums.predictions, albums.system(1)], **given).systems
    assert result.albums == 60 and result.intervals.keys() == result.scores.keys()
    for name, (low, high) in result.intervals.items():
        assert low < result.scores[name] < high
        assert (low, high) == pytest.approx(compared.intervals[name])
    values = [scores["cider"] for scores in result.per_item.values()]
    judge = bootstrap([values], np.mean, method="percentile", rng=np.random.default_rng(1))
    assert result.intervals["cider"] == pytest.approx(judge.confidence_interval, rel=0.01)


def test_an_albums_sequences_are_resampled_together(albums):
    told = [story for story in albums.humans if not story.id.endswith("2")]
    result = score(told, references=albums.humans, protocol="vist-sequence", metrics="cider")
    assert (result.items, result.albums) == (12, 6)


@pytest.mark.parametrize(("count", "is_few"), [(1, True), (2, True), (29, True), (30, False)])
def test_too_few_albums_are_named_beside_the_scores(storyctl, scored, make_albums, count, is_few):
    albums, flags = make_albums(count), ("--metric", "rouge-l")
    outcome = scored(albums.predictions, *flags, references=albums.references)
    assert ("Too few albums" in outcome.stderr) == is_few
    assert (outcome.json["intervals"]["rouge-l"] is None) == (count == 1)
    printed = storyctl("score", "preds.json", "--references", "refs.json", *flags).stdout
    assert ("too few albums" in printed) == is_few


def test_every_format_has_the_bounds_but_for_a_score_that_has_none(storyctl, scored, albums):
    flags = "--metric", "cider,distinct-stories"
    intervals = scored(albums.predictions, *flags).json["intervals"]
    (low, high), command = intervals["cider"], ("score", "preds.json", "--references", "refs.json")
    assert intervals["distinct-stories"] is None
    for form in ("rich", "markdown", "latex"):
        text = storyctl(*command, *flags, "--format", form).stdout
        assert re.search(rf"CIDEr.* {low:.2f} to {high:.2f}", text)
    rows = csv.DictReader(io.StringIO(storyctl(*command, *flags, "--format", "csv").stdout))
    assert [(row["low"], row["high"]) for row in rows] == [(str(low), str(high)), ("", "")]
