import json
from pathlib import Path

import pytest

from study.conftest import sound_answer, write_answers


def saved_pairs(storyctl):
    outcome = storyctl("study", "report", "answers", "--pairs", "pairs.jsonl")
    assert outcome.status == 0, outcome.stderr
    return list(map(json.loads, Path("pairs.jsonl").read_text().splitlines())), outcome.stderr


@pytest.mark.parametrize("design", ["pairwise", "sliders"])
def test_pairs_hold_the_winners_own_sentences_and_no_ties(export, storyctl, design):
    key = export("--design", design, "--human", "--even-text", "--per-page", 50)
    for rater in key.raters:
        write_answers(key, rater)
    pairs, notes = saved_pairs(storyctl)
    assert "24 pairs. Left out 12 ties." in notes
    lines = map(json.loads, Path("data/stories.jsonl").read_text().splitlines())
    photos = {str(line["id"]): line["photos"] for line in lines}
    name = pairs[0]["id"]
    assert pairs[0] == {
        "format": "storyctl-pairs",
        "version": 1,
        "id": name,
        "photos": photos[name],
        "chosen": [f"this is a fine tale about the photos of item {name} ."],
        "rejected": [f"this is a dull tale about the photos of item {name} ."],
    }


@pytest.mark.parametrize(("sound", "count"), [(2, 12), (1, 0)])
def test_a_winner_needs_more_than_half_of_the_votes(export, storyctl, sound, count):
    key = export()
    for number, rater in enumerate(key.raters):
        write_answers(key, rater, answer=sound_answer if number < sound else lambda *_: "tie")
    assert len(saved_pairs(storyctl)[0]) == count


def test_a_key_without_sentences_gives_a_report_and_no_pairs(export, storyctl):
    key = export()
    write_answers(key, "rater-01")
    for item in (document := key.document())["items"].values():
        del item["sentences"]
    Path("study-key.json").write_text(json.dumps(document))
    assert storyctl("study", "report", "answers").status == 0
    outcome = storyctl("study", "report", "answers", "--pairs", "pairs.jsonl")
    assert outcome.status == 1 and "from an earlier storyctl" in outcome.stderr


@pytest.mark.parametrize("flag", ["--pairs", "--ratings"])
@pytest.mark.parametrize("file", ["study-key.json", "answers/rater-01.csv"])
def test_a_report_replaces_neither_the_key_nor_answers(export, storyctl, flag, file):
    write_answers(export(), "rater-01")
    before = Path(file).read_bytes()
    outcome = storyctl("study", "report", "answers", flag, file)
    assert "would replace the input" in outcome.stderr and Path(file).read_bytes() == before
