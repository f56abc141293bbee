import json
from math import exp
from pathlib import Path

import pytest

pytestmark = pytest.mark.usefixtures("own_cache")

REFERENCES = {
    "1": ["the dog swam in the lake . it was very cold there ."],
    "2": ["we ate the cake at the party . everyone got a gift ."],
}
PREDICTIONS = {
    "1": "The dog swam in the lake. The dog swam in the lake.",
    "2": "We ate the cake at the party. Everyone got a gift.",
}


@pytest.fixture
def scored(storyctl):
    def score(*arguments, predictions=PREDICTIONS):
        Path("references.json").write_text(json.dumps(REFERENCES))
        Path("preds.json").write_text(json.dumps(predictions))
        files = ["preds.json", "--references", "references.json", "--protocol", "vist-album"]
        return storyctl("score", *files, *arguments, "--json")

    return score


def test_reco_prints_the_papers_three_measures_and_signs_its_choices(scored, tiny_berts):
    result = scored("--metric", "reco", "--set", f"metric.coherence.model={tiny_berts}/headed").json
    scores = result["scores"]
    # The last sentence shares only its full stop with the longer one before it.
    last = 1 - exp(1 - 8 / 5) * (1 / (2 * 4) * 1 / (4 * 3) * 1 / (8 * 2)) ** (1 / 3)
    expected = (100, 100 * (1 + 0 + 1 + last) / 4)
    assert (scores["relevance"], scores["expressiveness"]) == pytest.approx(expected)
    assert scores["reco"] == pytest.approx(sum(expected) + scores["coherence"])
    assert all(part in result["signature"] for part in ("textblob-", "headed@", "references"))


def test_a_reward_whose_name_a_metric_has_takes_a_prefix(scored):
    scores = scored(
        "--metric", "cider", "--metric", "reward:cider", "--set", "metric.reward:cider.end=false"
    ).json["scores"]
    assert scores["reward:cider"] == pytest.approx(scores["cider"])


def test_an_empty_prediction_scores_zero_and_stays_in_the_count(scored):
    result = scored("--metric", "expressiveness", "--per-item", predictions=PREDICTIONS | {"2": ""})
    assert result.json["per_item"]["2"] == {"expressiveness": 0}
    assert result.json["scores"]["expressiveness"] == pytest.approx(25)


def test_a_learned_reward_cannot_score_a_file(scored):
    outcome = scored("--metric", "arel")
    assert outcome.status == 1 and "cannot score a file" in outcome.stderr
