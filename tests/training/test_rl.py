import json
from pathlib import Path

import pytest
import torch
from PIL import Image
from safetensors.torch import load_file

from storyctl.training.validation import signs_of_collapse, text_stats
from storyctl_plugins.decoders.manager_worker import ManagerWorker
from support.toys import log_events

pytestmark = pytest.mark.usefixtures("own_cache")

SHORT = ["--set", "search.max_length=10"]


def same_weights(first, second, name="rl-last"):
    one, other = (load_file(f"{run}/checkpoints/{name}.safetensors") for run in (first, second))
    return one.keys() == other.keys() and all(torch.equal(one[key], other[key]) for key in one)


@pytest.fixture
def started(toy_workspace):
    """A run that has begun to learn, so that a reward has room to rise."""
    toy_workspace(f"train --run start --steps 12 {' '.join(SHORT)}")
    return "start"


def test_a_reward_adds_rl_after_mle_and_leaves_its_log_and_curves(workspace, storyctl, real_curves):
    rewards = ["--reward", "relevance", "--reward", "expressiveness=0.5"]
    outcome = storyctl("train", "--run", "run", *rewards, "--steps", 5, *SHORT, "--json")
    assert [stage["name"] for stage in outcome.json["stages"]] == ["mle", "rl"]
    step, validation = (log_events("run", kind)[-1] for kind in ("training", "validation"))
    for event in (step, validation):
        assert {"length", "entropy", "repeats", "bad-endings"} <= event.keys()
        parts = event["reward:relevance"] + 0.5 * event["reward:expressiveness"]
        assert event["reward"] == pytest.approx(parts)
    assert len(validation["stories"]) == 3 and Image.open("run/curves.png").width > 500
    recorded = json.loads(Path("run/run.json").read_text())["rewards"]
    assert recorded["relevance"]["tagger"].startswith("textblob-")
    assert storyctl("score", "preds.json", "--metric", "bleu-1").status == 0


@pytest.mark.parametrize("baseline", ["mean", "greedy", "critic"])
def test_the_reward_alone_teaches_the_decoder(started, storyctl, baseline):
    settings = [
        f"rl.baseline={baseline}",
        "rl.mle_weight=0",
        "rl.rate=0.005",
        "rl.samples=5",
        "rl.batch_size=12",
    ]
    flags = [f"--set={setting}" for setting in settings]
    storyctl(
        "train",
        "--from",
        started,
        "--run",
        "run",
        "--reward",
        "bleu",
        "--steps",
        60,
        *flags,
        *SHORT,
        "--set",
        "rl.validate_every=60",
    )
    rewards = [event["reward"] for event in log_events("run", "training")]
    assert rewards[-1] > 1.15 * rewards[0]


@pytest.mark.parametrize(
    "method",
    [
        ["--reward", "cider", "--set", "rl.baseline=greedy"],
        [
            "--decoder",
            "arel",
            "--set",
            "rl.turn=2",
            "--set",
            "reward.arel.filters=8",
            "--set",
            "mle.select=loss",
            "--set",
            "rl.select=bleu-1",
        ],
        ["--decoder", "hsrl", "--set", "decoder.factors=8", "--set", "decoder.topics=4"],
    ],
    ids=["scst", "arel", "hsrl"],
)
def test_rl_resumes_to_the_weights_of_an_unbroken_run(workspace, storyctl, method):
    train = ["train", *method, *SHORT, "--set", "mle.steps=8", "--run"]
    assert storyctl(*train, "whole", "--set", "rl.steps=7").status == 0
    storyctl(*train, "parts", "--set", "rl.steps=3")
    assert not same_weights("whole", "parts")
    resumed = storyctl(*train, "parts", "--set", "rl.steps=7")
    assert "Stage mle is over" in resumed.stderr and "Resuming from step 3" in resumed.stderr
    assert same_weights("whole", "parts")


def test_arels_reward_and_its_policy_take_turns(started, storyctl):
    settings = [
        "rl.turn=20",
        "rl.rate=0.003",
        "rl.select=bleu-1",
        "rl.validate_every=20",
        "reward.arel.filters=16",
    ]
    train = ["train", "--from", started, "--reward", "arel", "--run", "run", *SHORT]
    states = []
    for steps in (0, 20, 40):
        assert storyctl(*train, *(f"--set={s}" for s in settings), "--steps", steps).status == 0
        states.append(
            {k: v.clone() for k, v in load_file("run/checkpoints/rl-last.safetensors").items()}
        )

    def changed(name):
        return [not torch.equal(states[n][name], states[n + 1][name]) for n in (0, 1)]

    assert changed("weights.learned_rewards.0.convolutions.0.weight") == [True, False]
    assert changed("weights.decoder.worker.weight") == [False, True]
    assert changed("weights.learned_rewards.0.vectors") == [False, False]
    assert log_events("run", "validation")[1]["arel-prefers-human"] > 0.8


def test_far_too_high_a_rate_is_called_out_and_step_zero_is_kept(trained, storyctl):
    settings = [
        "--reward",
        "expressiveness",
        "--set",
        "rl.rate=20",
        "--set",
        "rl.epochs=20",
        *SHORT,
    ]
    outcome = storyctl("train", "--from", trained, "--run", "wild", *settings, "--json")
    [stage] = outcome.json["stages"]
    assert (stage["ending"], stage["best_step"]) == ("collapse", 0)
    assert "Collapse: " in outcome.stderr and "lower rl.rate" in outcome.stderr
    before, after = (json.loads(Path(run, "preds.json").read_text()) for run in (trained, "wild"))
    assert before["stories"] == after["stories"]


def test_a_collapse_that_the_search_hides_is_seen_in_the_samples(trained, storyctl, monkeypatch):
    step = ManagerWorker.step

    def never_ending_once_trained(self, state, tokens):
        logits, state = step(self, state, tokens)
        # The log begins with the validation of step 0.
        logits[:, self.tokenizer.end] -= 100 * Path("run/log.jsonl").exists()
        return logits, state

    monkeypatch.setattr(ManagerWorker, "step", never_ending_once_trained)
    settings = ["search.max_length=8", "search.block_ngrams=2", "rl.max_length=8", "rl.keep=last"]
    flags = ["--reward", "bleu", "--steps", 1, *(f"--set={setting}" for setting in settings)]
    outcome = storyctl("train", "--from", trained, "--run", "run", *flags, "--json")
    signs = [sign.split()[0] for sign in log_events("run", "validation")[-1]["collapse"]]
    assert "sampled-length" in signs and "length" not in signs
    assert outcome.json["stages"][0]["best_step"] == 0


def test_the_health_of_a_text_is_counted():
    stats = text_stats([["a bike with a .", "a bike with bells", ""]])
    assert stats == {"length": (9, 3), "repeats": (1, 5), "bad-endings": (2, 3)}
    sound = {"length": 10, "entropy": 2, "repeats": 0.1, "bad-endings": 0, "loss": 3}

    def signs(learns_likelihood=True, **now):
        found = signs_of_collapse(
            sound, sound | now, human_length=11, learns_likelihood=learns_likelihood
        )
        return [sign.split()[0] for sign in found]

    assert signs(length=13, loss=3.5) == signs(loss=6, learns_likelihood=False) == []
    assert signs(length=2, entropy=0.1, loss=6) == ["length", "entropy", "loss"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--reward", "taste"], "no reward named taste"),
        (["--reward", "bleu", "--set", "rl.samples=1"], "One sample is its own mean"),
        (["--reward", "bleu", "--set", "reward.beta=2"], "not a reward's option"),
        (["--reward", "coherence", "--set", "reward.coherence.model=./absent"], "not a model's"),
        (["--reward", "relevance", "--set", "reward.relevance.tagger=stanza"], "stanza.download"),
        (["--reward", "arel", "--set", "reward.arel.vectors=absent.txt"], "absent.txt"),
        (["--reward", "arel", "--set", "rl.select=reward"], "cannot select the weights"),
        (["--set", "train.stages=rl"], "has no reward"),
    ],
)
def test_what_rl_will_need_fails_before_the_first_step(workspace, storyctl, arguments, message):
    outcome = storyctl("train", "--run", "run", *arguments)
    assert outcome.status == 1 and message in outcome.stderr
    assert not Path("run/checkpoints").exists()
