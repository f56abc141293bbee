import json
from pathlib import Path

import numpy as np
import pytest
from scipy.stats import spearmanr, zscore


@pytest.fixture
def rated(storyctl):
    """Made-up ratings that grow with a story's length."""
    random, records = np.random.default_rng(0), []
    for system in range(4):
        for item in range(15):
            length = int(random.integers(3, 9)) + system
            ratings = [
                {"good": length + int(random.integers(4)), "odd": int(random.integers(9))}
                for _ in "ab"
            ]
            story = " ".join(random.choice(list("abcdefg"), length))
            records.append({"system": f"s{system}", "id": item, "story": story, "ratings": ratings})
    Path("ratings.jsonl").write_text("".join(json.dumps(record) + "\n" for record in records))
    return records


def agreement(storyctl, file, *flags):
    found = storyctl("study", "agreement", file, "--resamples", 200, "--json", *flags).json
    return {row["metric"]: row for row in found["correlations"]}


def test_correlations_are_scipys_by_story_and_by_system(storyctl, rated):
    found = agreement(storyctl, "ratings.jsonl", "--metric", "length", "--aspect", "good")["length"]
    lengths = np.array([len(record["story"].split()) for record in rated])
    people = np.array(
        [np.mean([rating["good"] for rating in record["ratings"]]) for record in rated]
    )
    assert found["by_story"] == pytest.approx(spearmanr(lengths, people).statistic)
    means = (side.reshape(4, 15).mean(axis=1) for side in (lengths, people))
    assert found["by_system"] == pytest.approx(spearmanr(*means).statistic)
    low, high = found["by_story_interval"]
    assert 0 < low < found["by_story"] < high < 1


def test_a_mix_sums_standard_scores(storyctl, rated):
    from storyctl.api import score

    flags = ["--metric", "length", "--mix", "length,rovist-nr=-0.5", "--without", "s0"]
    found = agreement(storyctl, "ratings.jsonl", *flags)["mix of length,rovist-nr=-0.5"]
    texts = {str(n): record["story"] for n, record in enumerate(rated[15:])}
    scores = score(texts, metrics=["length", "rovist-nr"]).per_item
    mixed = zscore([list(scores[name].values()) for name in texts]) @ [1, -0.5]
    people = [
        np.mean([list(rating.values()) for rating in record["ratings"]]) for record in rated[15:]
    ]
    assert (found["stories"], found["by_story"]) == (
        45,
        pytest.approx(spearmanr(mixed, people).statistic),
    )


def test_a_table_with_a_row_a_rater_gives_the_same(storyctl, rated):
    rows = (
        f"{record['system']};{record['id']};{record['story']};r{n};{rating['good']},0;"
        f"{rating['odd']:.6E};fine"
        for record in rated
        for n, rating in enumerate(record["ratings"])
    )
    Path("ratings.csv").write_text(
        "\r\n".join(["System;Story ID;Story;Rater;Good;Odd;Remarks", *rows]), "utf-16"
    )
    flags = ["--metric", "length"]
    assert agreement(storyctl, "ratings.csv", *flags) == agreement(
        storyctl, "ratings.jsonl", *flags
    )


@pytest.mark.parametrize(
    ("change", "flags", "message"),
    [
        ({"ratings": ["high"]}, [], 'line 61: "rating" is "high"'),
        ({"story": "another text"}, [], "line 61: s0 has another text"),
        ({"system": None}, [], 'line 61: "system" is missing'),
        ({}, ["--aspect", "wit"], "no aspect wit"),
        ({}, ["--metric", "cider"], "--references"),
    ],
)
def test_faults_in_a_ratings_file_are_named(storyctl, rated, change, flags, message):
    with Path("ratings.jsonl").open("a") as file:
        print(json.dumps(rated[0] | change), file=file)
    outcome = storyctl("study", "agreement", "ratings.jsonl", "--metric", "length", *flags)
    assert outcome.status == 1 and message in outcome.stderr
