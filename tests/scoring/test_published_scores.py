"""Real systems' files against the scores that their authors published."""

import json

import pytest

NAMES = {
    **{f"Bleu_{order}": f"bleu-{order}" for order in range(1, 5)},
    "METEOR": "meteor",
    "ROUGE_L": "rouge-l",
    "CIDEr": "cider",
}


def published(path):
    scores = json.loads(path.with_suffix(".published-scores.json").read_text())
    return {NAMES[name]: 100 * value for name, value in scores.items()}


@pytest.fixture
def vist(storyctl, real_data):
    folder = real_data / "vist-text"

    def run(name, *flags, references="test_reference.json"):
        path = folder / "predictions" / name
        return storyctl("score", path, "--references", folder / references, "--json", *flags)

    return run


@pytest.mark.parametrize("name", ["arel.json", "arel-xe.json"])
def test_verbatim_gives_arels_seven_scores(vist, real_data, name):
    result = vist(name, "--verbatim").json
    assert (result["protocol"], result["items"]) == ("vist-album", 1010)
    expected = published(real_data / "vist-text/predictions" / name)
    assert result["scores"] == pytest.approx(expected, abs=1e-6)


def test_arels_tsv_gives_them_from_each_albums_first_story(vist, real_data):
    outcome = vist("arel.tsv", "--verbatim")
    expected = published(real_data / "vist-text/predictions/arel.json")
    assert outcome.json["scores"] == pytest.approx(expected, abs=1e-6)
    assert "first story in the file, and passed over" in outcome.stderr


def test_arels_leading_spaces_cost_half_a_point_of_rouge_only_when_verbatim(vist, real_data):
    expected = published(real_data / "vist-text/predictions/arel.json")
    scores = vist("arel.json").json["scores"]
    assert scores.pop("rouge-l") - expected.pop("rouge-l") == pytest.approx(0.5, abs=0.05)
    assert scores == pytest.approx(expected, abs=0.01)


def test_coco_gives_the_stanford_systems_scores(storyctl, real_data):
    path, references = real_data / "stanford/predictions.json", "stanford/para_captions_test.json"
    result = storyctl("score", path, "--references", real_data / references, "--json").json
    assert result["protocol"] == "coco"
    assert result["scores"] == pytest.approx(published(path), abs=0.01)


@pytest.mark.parametrize(
    ("name", "protocol", "unknown"),
    [("arel.challenge.json", "vist-challenge", 18), ("llava.by-story-id.json", "vist-album", 50)],
)
def test_real_files_with_unknown_ids_need_subset(vist, refusal, name, protocol, unknown):
    arguments, official = (name, "--metric", "length"), "test.story-in-sequence.json"
    assert f"{unknown} unknown ids" in refusal(vist(*arguments, references=official))
    result = vist(*arguments, "--subset", references=official).json
    assert result["protocol"] == protocol
    assert "|subset:" in result["signature"]


def test_a_fixed_story_beats_reco_rls_published_bleu(storyctl, real_data):
    folder = real_data / "vist-text"
    result = storyctl(
        *("compare", folder / "predictions/arel.json", "--control", "all", "--metric", "bleu-4"),
        *("--references", folder / "test_reference.json", "--resamples", 200, "--json"),
    ).json
    bleu = {system["control"]: system["scores"]["bleu-4"] for system in result["systems"]}
    assert bleu[None] > bleu["fixed"] > 12.4 > bleu["shuffled"]


def test_arel_reuses_most_of_its_sentences(vist):
    scores = vist("arel.json", "--metric", "stock-sentences").json["scores"]
    assert round(scores["stock-sentences"]) == 60
