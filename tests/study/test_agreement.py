import json
from pathlib import Path

import numpy as np
import pytest
from scipy.stats import rankdata, spearmanr, zscore

from storyctl.study.correlation import Panel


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


def test_agreement_within_a_system_and_with_length_held(storyctl, rated):
    from storyctl.api import score

    found = agreement(storyctl, "ratings.jsonl", "--metric", "length,rovist-nr")
    texts = {str(n): record["story"] for n, record in enumerate(rated)}
    scores = score(texts, metrics=["rovist-nr", "length"]).per_item
    values, lengths = np.array([[scores[n]["rovist-nr"], scores[n]["length"]] for n in texts]).T
    people = np.array([np.mean([[*r.values()] for r in record["ratings"]]) for record in rated])
    own = map(spearmanr, values.reshape(4, 15), people.reshape(4, 15))
    assert found["rovist-nr"]["within_system"] == pytest.approx(np.mean([r.statistic for r in own]))
    held = rankdata(lengths)
    left = [r - np.polyval(np.polyfit(held, r, 1), held) for r in map(rankdata, (values, people))]
    assert found["rovist-nr"]["length_held"] == pytest.approx(np.corrcoef(left)[0, 1])
    assert found["length"]["length_held"] is None


def simulated(count, resamples):
    """Stories of known merit, and a panel of one to four noisy raters for each."""
    random = np.random.default_rng(0)
    systems, lengths = np.arange(count) % 3, random.normal(size=count)
    merit = random.normal(size=count) + systems + lengths
    raters = [(each + random.normal(0, 2, random.integers(1, 5))).tolist() for each in merit]
    return merit, Panel(
        people=np.array(list(map(np.mean, raters))),
        raters=raters,
        systems=systems,
        albums=np.arange(count) // 4,
        lengths=lengths,
        resamples=resamples,
        seed=0,
    )


def test_the_ceiling_is_what_a_perfect_metric_reaches():
    merit, panel = simulated(6000, resamples=5)
    perfect, ceiling = panel.correlate("merit", merit), panel.ceiling()
    for kind in ("by_story", "within_system", "length_held"):
        assert getattr(ceiling, kind) == pytest.approx(getattr(perfect, kind), abs=0.03)
    held_out = [
        (r[n], np.mean(np.delete(r, n))) for r in panel.raters if r[1:] for n in range(len(r))
    ]
    assert panel.one_rater().by_story == pytest.approx(spearmanr(held_out).statistic)


def test_intervals_are_those_of_stories_drawn_by_album():
    merit, panel = simulated(40, resamples=50)
    values, albums = merit.round(), np.arange(40).reshape(10, 4)
    draws = (albums[row].ravel() for row in np.random.default_rng(0).integers(10, size=(50, 10)))
    samples = [spearmanr(values[rows], panel.people[rows]).statistic for rows in draws]
    bounds = panel.correlate("merit", values).by_story_interval
    assert bounds == pytest.approx(np.percentile(samples, [2.5, 97.5]))


def test_clean_and_the_check_reach_every_systems_stories(storyctl, rated):
    plain = agreement(storyctl, "ratings.jsonl", "--metric", "length")
    for record in rated[:15]:
        record["story"] = f"<think>Let me see.</think> {record['story']}"
    Path("marked.json").write_text(json.dumps(rated))
    flags = "marked.json", "--metric", "length"
    found = storyctl("study", "agreement", *flags, "--no-clean", "--json").json
    assert [(check["kind"], check["count"]) for check in found["checks"]] == [("markup", 15)]
    assert agreement(storyctl, *flags) == agreement(storyctl, *flags, "--clean") == plain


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
