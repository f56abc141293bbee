"""What earlier releases stored must open, whole."""

import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from safetensors import safe_open

from storyctl.api import Journal, Photo, PhotoCache, Story, score
from support.toys import log_events

SPY = """
import numpy as np
from storyctl.api import PluginSpec, hookimpl
from storyctl_plugins.decoders.hierarchical import Hierarchical

class Spy(Hierarchical):
    def fit_features(self, batches):
        batch = next(iter(batches))
        stream, ids = batch.streams["visual"], [photo.id for photo in batch.photos]
        np.savez("seen.npz", ids=ids, values=stream.values, mask=stream.mask)

@hookimpl
def storyctl_decoders():
    return [PluginSpec("spy", "Saves what it is shown", "spy:Spy")]
"""
FROZEN = Path(__file__).parents[1] / "frozen"


@pytest.fixture(autouse=True)
def workspace(tmp_path, own_cache, storyctl):
    shutil.copytree(FROZEN / "v1", tmp_path, dirs_exist_ok=True)
    for name in ("v1", "v1-descriptions"):
        shutil.copytree(FROZEN / name / "cache", own_cache, dirs_exist_ok=True)


def test_every_format_in_the_source_has_a_sample():
    root = Path(__file__).parents[2]
    source = (
        f.read_text("utf-8") for p in ("storyctl", "plugins") for f in (root / p).rglob("*.py")
    )
    pattern = r'(?:FORMAT\b.* = |"format": )"(storyctl-[\w-]+)"'
    formats = {name for text in source for name in re.findall(pattern, text)}
    stored = b"".join(file.read_bytes() for file in FROZEN.rglob("*") if file.is_file())
    assert len(formats) > 10 and [name for name in formats if name.encode() not in stored] == []


def test_features_keep_their_values_and_masks(storyctl):
    Path("spy.py").write_text(SPY)
    [store] = Path("features").glob("bottom-up-*")
    flags = f"--decoder spy --features {store} --steps 0 --set decoder.hidden=4"
    flags += " --set train.standardise=false"
    assert storyctl("--plugin", "spy.py", "train", *flags.split()).status == 0
    seen = np.load("seen.npz")
    rows = [seen["ids"].tolist().index(name) for name in ("red.png", "blue.png")]
    assert seen["mask"][rows].tolist() == [[True, False, False], [True, True, True]]
    assert np.array_equal(seen["values"][rows, 0], [[3, 0, 0, 0], [0, 0, 3, 0]])


@pytest.mark.parametrize("run", ["manager-worker", "arel", "hsrl", "hierarchical"])
def test_a_run_writes_the_stories_that_it_wrote(storyctl, run):
    assert_writes_its_stories(storyctl, run)


def test_a_run_on_a_hub_model_writes_the_stories_that_it_wrote(storyctl, hub_model):
    hub_model("distilbert/distilgpt2")
    assert_writes_its_stories(storyctl, "prefix-lm")


def assert_writes_its_stories(storyctl, run):
    stored = json.loads(Path("runs", run, "preds.json").read_text())
    written = storyctl("sample", "--run", run, "--split", "val", "--json").json
    assert (written["stories"], written["references"]) == (stored["stories"], stored["references"])


def test_a_run_resumes_with_its_optimiser_and_log(storyctl):
    before = log_events("runs/manager-worker")
    sizes = "--set decoder.hidden=8 --set decoder.embedding=4 --set mle.steps=60 --set rl.steps=3"
    outcome = storyctl("train", "--run", "runs/manager-worker", "--reward", "cider", *sizes.split())
    assert outcome.status == 0 and "Resuming from step 2" in outcome.stderr
    after = log_events("runs/manager-worker")
    assert after[: len(before) - 1] == before[:-1] and after[-1]["step"] == 3
    with safe_open("runs/manager-worker/checkpoints/rl-last.safetensors", "np") as file:
        assert file.get_tensor("optimizer.0.step") == 3


def test_predictions_and_a_fitted_model_give_the_same_scores(storyctl):
    flags = "--metric coherence,cider --protocol vist-sequence --json "
    flags += "--set metric.coherence.model=rewards/coherence"
    scores = storyctl("score", "runs/arel/preds.json", *flags.split()).json["scores"]
    assert scores == pytest.approx({"coherence": 38.5714, "cider": 799.3034}, abs=1e-3)


def test_a_studys_key_answers_and_ratings_are_read(storyctl):
    results = storyctl("study", "report", "answers", "--json").json["results"]
    assert [(row["judgements"], row["scores"]["loss"]) for row in results] == [(4, 100)] * 3
    flags = "--references data/stories.jsonl --protocol vist-sequence --metric bleu-1 --json"
    agreement = storyctl("study", "agreement", "ratings.jsonl", *flags.split()).json
    assert (agreement["stories"], agreement["systems"]) == (4, ["arel", "human"])
    assert agreement["aspects"] == ["relevance", "coherence", "expressiveness"]
    assert agreement["correlations"][0]["by_story"] == pytest.approx(0.7071, abs=1e-4)


def test_cached_tensors_and_nouns_are_still_used(monkeypatch):
    photo = Photo("red", Path("data/red.png"))
    assert PhotoCache({"model": "frozen"}).get(photo).tolist() == [0, 1, 2]

    # With its tagger broken, relevance can only come from the cache.
    monkeypatch.setattr("textblob.en.parser.find_tags", None)
    monkeypatch.setattr("storyctl_plugins.rewards.taggers.version", lambda _: "0.20.1")
    sentences = ("a red rose grew here .", "the grass was long .", "we swam in the sea .")
    stories, options = [Story(id="1", sentences=sentences)], {"relevance": {"tagger": "textblob"}}
    result = score(stories, references=stories, metrics=["relevance"], set={"metric": options})
    assert result.scores["relevance"] == pytest.approx(100)


def test_an_unfinished_sample_and_a_file_of_pairs_are_still_read(storyctl, tmp_path):
    shutil.copytree(FROZEN / "v1-journal", tmp_path, dirs_exist_ok=True)
    assert Journal(Path("story.json.partial")).get(["a", "key"]) == [["We set off."], False]
    flags = "--from runs/manager-worker --objective dpo --pairs pairs.jsonl --steps 1"
    outcome = storyctl("train", *flags.split())
    assert outcome.status == 0 and "Pairs: 1 to train on and 1 held out" in outcome.stderr


def test_stored_descriptions_are_still_used(storyctl, tmp_path):
    shutil.copytree(FROZEN / "v1-descriptions", tmp_path, dirs_exist_ok=True)
    flags = "--plugin frozen.py sample data/red.png data/blue.png --generator echo --json "
    flags += "--set describer.generator=mute"
    [story] = storyctl(*flags.split()).json["stories"]
    assert story["sentences"] == ["A red square.", "A blue square."]
    [story] = storyctl(*flags.split(), "--descriptions", "story.json").json["stories"]
    assert story["descriptions"] == ["A red square.", "The sea."]
