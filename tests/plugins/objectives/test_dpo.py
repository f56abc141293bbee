import json
import math
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

from storyctl.api import Photo, Story
from storyctl.config import Config
from storyctl.data.choices import reading_tables_by
from storyctl.testing import check_objective
from storyctl_plugins.objectives.dpo import Dpo
from storyctl_plugins.objectives.pairs import split_pairs
from support.toys import log_events

FLAGS = "--from warm --objective dpo --set rl.rate=0.003 --set rl.validate_every=10"
BLUE = """
from storyctl.api import PluginSpec, Reward, hookimpl

@hookimpl
def storyctl_rewards():
    return [PluginSpec("blue", "", "blue:Blue")]

class Blue(Reward):
    def values(self, examples, stories):
        return [sentence.split().count("blue") for story in stories for sentence in story]
"""


@pytest.fixture
def warm(toy_workspace):
    workspace = toy_workspace("train --run warm --steps 15")
    lines = (workspace / "data" / "stories.jsonl").read_text().splitlines()
    return list(map(json.loads, lines))


def write_pairs(stories, name="pairs.jsonl", change=lambda pair: pair):
    """The true text is preferred to the same sentences under the wrong photos."""
    pairs = [
        {
            "id": s["id"],
            "chosen": s["sentences"],
            "rejected": [*s["sentences"][1:], s["sentences"][0]],
        }
        for s in stories
    ]
    Path(name).write_text("".join(json.dumps(change(pair)) + "\n" for pair in pairs))


def test_it_keeps_the_contract():
    assert check_objective(Dpo, max_length=5, min_length=1) is None


def test_reward_ranked_pairs_teach_and_resume_exactly(warm, storyctl):
    Path("blue.py").write_text(BLUE)
    command = ["--plugin=blue.py", "train", *FLAGS.split(), "--reward=blue"]
    for run, steps in (("whole", 20), ("halves", 10), ("halves", 20)):
        outcome = storyctl(*command, "--run", run, "--steps", steps)
        assert outcome.status == 0, outcome.stderr
    first, *_, last = log_events("whole", "validation")
    assert first["loss"] == pytest.approx(math.log(2)) and first["accuracy"] == 0.5
    assert last["reward"] > 3 * first["reward"] and last["pairs"] == first["pairs"] > 5
    whole, halves = (load_file(f"{r}/checkpoints/rl-last.safetensors") for r in ("whole", "halves"))
    assert all(torch.equal(whole[name], halves[name]) for name in whole)


def test_a_file_of_pairs_needs_no_reward_and_leaves_test_stories_out(warm, storyctl):
    write_pairs(warm)
    outcome = storyctl("train", *FLAGS.split(), "--pairs=pairs.jsonl", "--run=a", "--steps=10")
    assert "Pairs: 34 to train on and 14 held out" in outcome.stderr
    assert "12 pairs in pairs.jsonl name no photo sequence" in outcome.stderr
    assert log_events("a", "validation")[-1]["accuracy"] > 0.8

    write_pairs(warm, change=lambda pair: pair | {"rejected": pair["chosen"][::-1]})
    edited = storyctl("train", *FLAGS.split(), "--pairs=pairs.jsonl", "--run=a", "--steps=10")
    assert edited.status == 1 and "pairs" in edited.stderr


def test_pairs_of_one_split_have_albums_held_out(warm, storyctl):
    def typed(pair):
        return {
            "ID": pair["id"],
            "Chosen": " ".join(pair["chosen"]),
            "Rejected": pair["rejected"],
        }

    write_pairs([s for s in warm if s["split"] == "train" and len(s["photos"]) == 3], change=typed)
    outcome = storyctl("train", *FLAGS.split(), "--pairs=pairs.jsonl", "--steps=1")
    assert outcome.status == 0 and "16 to train on and 2 held out" in outcome.stderr


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "holds no pairs"),
        ('{"id": 0, "chosen": "a ."}', 'line 1, "rejected": there is no text'),
        ('{"id": 0, "chosen": "a .", "rejected": "b ."}', "one sentence for each photo (lines 1)"),
        ('{"version": 2, "id": 0, "chosen": "a .", "rejected": "b ."}', '"version"'),
    ],
)
def test_a_bad_file_of_pairs_is_named(workspace, storyctl, text, message):
    (workspace / "pairs.jsonl").write_text(text)
    outcome = storyctl("train", "--objective=dpo", "--pairs=pairs.jsonl", "--steps=1")
    assert outcome.status == 1 and "pairs.jsonl" in outcome.stderr and message in outcome.stderr


@pytest.mark.parametrize("name", ["pairs.jsonl", "pairs.json"])
def test_pairs_may_be_chat_turns_under_chosen_names(tmp_path, name):
    def turns(text):
        return [{"role": "user", "content": "Tell it."}, {"role": "assistant", "content": text}]

    stories = [
        Story(id=n, sentences=("x",), photos=(Photo(f"img/{n}.jpg"),)) for n in ("a", "b", "c")
    ]
    records = [
        {"images": [f"{n}.jpg"], "won": turns(f"We saw {n}."), "rejected": turns("No.")[1]}
        for n in "abc"
    ]
    text = json.dumps(records) if name == "pairs.json" else "\n".join(map(json.dumps, records))
    (path := tmp_path / name).write_text(text)
    with reading_tables_by(Config({"data": {"columns": {"chosen": "won"}}})):
        kept, held_out = split_pairs(path, stories[:2], stories[2:])
    found = [(pair.story.photo_ids, pair.chosen, pair.rejected) for pair in kept + held_out]
    assert found == [((f"img/{n}.jpg",), (f"We saw {n}.",), ("No.",)) for n in "abc"]
