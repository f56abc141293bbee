import json
from pathlib import Path

import pytest
import torch
import transformers

from storyctl.api import RewardContext, Story, StoryctlError
from storyctl.rewards import Examples, choose_rewards
from storyctl.testing import check_reward
from storyctl_plugins.rewards import coherence
from storyctl_plugins.rewards.next_sentence import DOES_NOT, FOLLOWS, PairClassifier, balanced_pairs
from support.judging import judge, prepared, story

pytestmark = pytest.mark.usefixtures("own_cache")

WRITTEN = ("the lake .", "the boat fish swim .", "", "the cake .")
HUMANS = [story("a", *WRITTEN)]


def fitting(tiny_berts, stories, *more):
    settings = [f"model={tiny_berts / 'bare'}", "rate=0.003", "epochs=15"]
    return [
        "fit",
        "coherence",
        "--data",
        stories,
        *(f"--set=reward.coherence.{s}" for s in settings),
        *more,
    ]


def test_coherence_keeps_the_contract(tiny_berts):
    assert check_reward(coherence.Coherence, model=str(tiny_berts / "headed")) is None


@pytest.mark.parametrize("head", ["standard", "tanh"])
def test_coherence_is_the_heads_chance_of_class_zero(tiny_berts, head):
    folder = tiny_berts / "headed"
    model = transformers.BertForNextSentencePrediction.from_pretrained(folder).eval()
    tokenizer = transformers.BertTokenizer.from_pretrained(folder)
    expected = []
    for previous, current in zip(("", *WRITTEN), WRITTEN, strict=False):
        first, second = f"[CLS] {previous} [SEP]".split(), f"{current} [SEP]".split()
        ids = torch.tensor([tokenizer.convert_tokens_to_ids(first + second)])
        logits = model(
            ids, token_type_ids=torch.tensor([[0] * len(first) + [1] * len(second)])
        ).logits
        chance = (logits.tanh() if head == "tanh" else logits).softmax(dim=1)[0, 0].item()
        expected.append(chance if current else 0)
    found = judge("coherence", HUMANS, *WRITTEN, model=str(folder), head=head)
    assert found == pytest.approx(expected, abs=1e-4)


def test_each_distinct_pair_is_scored_once(tiny_berts, monkeypatch):
    forward, seen = PairClassifier.forward, []
    monkeypatch.setattr(PairClassifier, "forward", lambda s, p: seen.extend(p) or forward(s, p))
    term = prepared("coherence", HUMANS, model=str(tiny_berts / "headed"))
    for _ in range(2):
        term.values([Examples(HUMANS).of(HUMANS[0])] * 5, [WRITTEN] * 5)
    assert len(seen) == len(set(seen)) == 3


def test_negatives_come_from_other_albums_or_from_far_away():
    stories = [story(str(n), f"a{n}", f"b{n}", album=str(n // 3)) for n in range(300)]
    pairs = balanced_pairs(stories, ["album"])
    assert [pair.label for pair in pairs] == [FOLLOWS, DOES_NOT] * 300
    assert all(pair.first[1:] == pair.second[1:] for pair in pairs[::2])
    assert all(int(p.first[1:]) // 3 != int(p.second[1:]) // 3 for p in pairs[1::2])
    loose = balanced_pairs([Story(id=s.id, sentences=s.sentences) for s in stories], ["album"])
    assert min(abs(int(p.first[1:]) - int(p.second[1:])) for p in loose[1::2]) > 50


def test_the_other_negatives_spoil_the_order_or_the_sentence():
    first, second = "we set off early .", "one two three four five six ."
    swapped, scrambled, truncated = (
        balanced_pairs([story("a", first, second)], [kind])[-1]
        for kind in ("swapped", "scrambled", "truncated")
    )
    assert swapped == (second, first, DOES_NOT)
    assert scrambled.second != second and sorted(scrambled.second.split()) == sorted(second.split())
    assert truncated.second != second and second.startswith(truncated.second.removesuffix("."))


def test_fitting_on_text_alone_learns_and_is_cached(tiny_berts, topical_stories, storyctl):
    first = storyctl(*fitting(tiny_berts, topical_stories, "--json"))
    assert "+fitted@" in first.json["signature"]["model"]
    assert json.loads(Path("rewards/coherence/coherence.json").read_text())["accuracy"] > 0.9
    values = judge(
        "coherence", HUMANS, "the lake .", "the boat .", "the cake .", "", model="rewards/coherence"
    )
    assert values[1] > 0.5 > values[2]
    again = storyctl(*fitting(tiny_berts, topical_stories, "--output", "copy", "--json"))
    assert "fitted on these stories before" in again.stderr and "Step" not in again.stderr
    assert again.json["signature"] == first.json["signature"]


def test_fitting_never_overwrites_another_folder(tiny_berts, topical_stories, storyctl):
    Path("mine").mkdir()
    Path("mine/notes.txt").write_text("keep")
    outcome = storyctl(*fitting(tiny_berts, topical_stories, "--output", "mine"))
    assert outcome.status == 1 and "mine holds something other" in outcome.stderr
    assert [file.name for file in Path("mine").iterdir()] == ["notes.txt"]


def test_too_few_stories_mean_stock_bert_and_say_so(tiny_berts, tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(coherence, "BERT", str(tiny_berts / "headed"))
    [term] = choose_rewards(["coherence"], {})
    with caplog.at_level("INFO"):
        term.prepare(RewardContext(stories=HUMANS, folder=tmp_path / "rewards"))
    assert "stock" in caplog.text and "too few" in caplog.text
    assert "fitted" not in term.reward.signature()["model"]


def test_a_model_without_a_head_is_refused_unless_it_is_fitted(tiny_berts):
    with pytest.raises(StoryctlError, match="has no next-sentence head"):
        prepared("coherence", HUMANS, model=str(tiny_berts / "bare"))
    with pytest.raises(StoryctlError, match="not a model's folder"):
        prepared("coherence", HUMANS, model=str(tiny_berts))
