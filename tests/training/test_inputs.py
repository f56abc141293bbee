"""What a run reads: standardised features, a trial's albums, and photos that make a difference."""

import json
from pathlib import Path

import pytest
import torch

from storyctl.api import Batch, Features, Photo, Story
from storyctl.features.standardiser import Standardiser
from support.toys import SENTENCES, random_batch, write_workspace


def tells_each_colour(predictions):
    return all(
        story["sentences"] == [SENTENCES[Path(photo).stem] for photo in story["photos"]]
        for story in predictions["stories"]
    )


def albums(predictions):
    return sorted({story["album"] for story in predictions["references"]})


def test_statistics_are_of_real_regions_and_spare_padding_and_boxes():
    values = torch.tensor([[[1.0, 5], [3, 5]], [[8, 5], [0, 0]]]).numpy()
    stream = Features(values, torch.tensor([[True, True], [True, False]]).numpy())
    story = Story(id="", photos=(Photo("a"), Photo("b")), sentences=("", ""))
    batch = Batch.of([story], {"visual": stream, "boxes": stream}, torch.device("cpu"))
    streams = Standardiser.fit([batch, batch])(batch).streams
    varied, constant = streams["visual"].values[streams["visual"].mask].T
    assert (varied.mean(), varied.std(correction=0)) == pytest.approx((0, 1), abs=1e-6)
    assert not constant.any() and not streams["visual"].values[1, 1].any()
    assert streams["boxes"].values.tolist() == values.tolist()


@pytest.mark.parametrize("width", [384, 2048])
def test_wide_features_come_out_no_longer_than_narrow_ones(width):
    batch = random_batch([5] * 4, width)
    values = Standardiser.fit([batch])(batch).streams["visual"].values
    assert float(values.square().sum(dim=2).mean()) == pytest.approx(384, rel=1e-3)


def test_faint_features_are_used_wherever_the_run_goes(workspace, storyctl):
    storyctl("extract", "--set", "encoder.scale=0.001")
    train = ["train", "--set", "encoder.scale=0.001", "--steps", 100, "--json", "--run"]
    raw = storyctl(*train, "raw", "--set", "train.standardise=false")
    assert "does no worse on shuffled photos" in raw.stderr
    assert abs(raw.json["stages"][0]["shuffled_gap"]) < 0.02

    outcome = storyctl(*train, "run")
    assert outcome.json["stages"][0]["shuffled_gap"] > 0.3 and "no worse" not in outcome.stderr
    storyctl("train", "--from", "run", "--run", "child", "--steps", 0)
    storyctl("export", "child", "--output", "export")
    for run in ("run", "child", "export"):
        assert tells_each_colour(storyctl("sample", "data", "--run", run, "--json").json)
    assert tells_each_colour(storyctl("sample", "--run", "run", "--json").json)

    Path("run/statistics.safetensors").unlink()
    lost = storyctl("sample", "--run", "run")
    assert lost.status == 1 and "statistics.safetensors" in lost.stderr


def test_a_warm_start_reads_features_as_its_parent_did(workspace, storyctl):
    storyctl("train", "--run", "raw", "--steps", 1, "--set", "train.defaults=paper")
    storyctl("train", "--run", "child", "--steps", 1, "--from", "raw")
    assert not storyctl("runs", "show", "child", "--json").json["settings"].get("train.standardise")
    assert Path("child/run.json").exists() and not list(Path().glob("*/statistics.safetensors"))


def test_a_trial_reads_the_first_albums_of_each_split(tmp_path, toy_plugins, storyctl):
    write_workspace(tmp_path)
    assert storyctl("extract", "--limit", 1, "--json").json["encoded"] == 5
    trial = storyctl("train", "--limit", 2, "--steps", 1, "--json")
    assert "A trial, with a limit of 2 albums: 12 stories" in trial.stderr
    written = json.loads(Path("preds.json").read_text())
    assert (albums(written), written["source"]["limit"]) == (["album-3", "album-8"], 2)
    sampled = storyctl("sample", "--limit", 1, "--json").json
    assert (albums(sampled), sampled["source"]["limit"]) == (["album-4"], 1)
    assert storyctl("train", "--steps", 1, "--json").json["run"] != trial.json["run"]
    assert "cannot be 0" in storyctl("train", "--limit", 0).stderr
    assert "--limit" in storyctl("sample", "data", "--limit", 1).stderr


def test_a_trial_holds_out_albums_that_its_extraction_has(tmp_path, toy_plugins, storyctl):
    write_workspace(tmp_path, splits=("train",))
    assert storyctl("extract", "--limit", 1, "--json").json["encoded"] == 3
    storyctl("extract", "--limit", 4)
    assert "holding out 2 of 4" in storyctl("train", "--limit", 4, "--steps", 1).stderr
    held_out = albums(json.loads(Path("preds.json").read_text()))
    assert albums(storyctl("sample", "--split", "val", "--json").json) == held_out
