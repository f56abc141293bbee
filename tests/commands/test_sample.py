import json
import shutil
from pathlib import Path

import pytest
from PIL import Image

from support.toys import SENTENCES, ColourEncoder


def told(story):
    colours = {sentence: colour for colour, sentence in SENTENCES.items()}
    return [colours.get(sentence) for sentence in story["sentences"]]


def test_a_split_gets_one_story_a_sequence_and_keeps_its_references(trained, storyctl):
    printed = storyctl("sample", "--output", "out/test.json", "--json").json
    assert printed == json.loads(Path("out/test.json").read_text())
    assert printed["source"]["split"] == "test"
    sequences = [tuple(story["photos"]) for story in printed["stories"]]
    assert sorted(sequences) == sorted({tuple(story["photos"]) for story in printed["references"]})
    assert all(told(s) == [Path(photo).stem for photo in s["photos"]] for s in printed["stories"])


def test_a_bare_folder_is_told_in_natural_order_beside_its_file_names(trained, storyctl):
    Path("trip").mkdir()
    for name, colour in {"10.JPG": "blue", "2.jpg": "green", "1.jpg": "red"}.items():
        Image.new("RGB", (30, 20), colour).save(f"trip/{name}")
    for side_file in (".DS_Store", "._1.jpg", "Thumbs.db"):
        Path("trip", side_file).write_bytes(b"junk")
    lines = [line.split(None, 1) for line in storyctl("sample", "trip").stdout.splitlines()[1:]]
    assert [(name, text.strip()) for name, text in lines] == [
        ("1.jpg", SENTENCES["red"]),
        ("2.jpg", SENTENCES["green"]),
        ("10.JPG", SENTENCES["blue"]),
    ]


def test_loose_photos_keep_the_order_given_and_their_names_stay_text(trained, storyctl):
    shutil.copy("data/red.png", "[bold]x.png")
    arguments = ["sample", "data/white.png", "[bold]x.png", "data/blue.png"]
    [story] = storyctl(*arguments, "--json").json["stories"]
    assert told(story) == ["white", "red", "blue"]
    assert "[bold]x.png" in storyctl(*arguments).stdout


def test_one_photo_gets_as_many_sentences_as_asked(trained, storyctl):
    for settings, count in (([], 1), (["--set", "search.sentences=3"], 3)):
        [story] = storyctl("sample", "data/red.png", *settings, "--json").json["stories"]
        assert len(story["sentences"]) == count


def test_a_moved_run_works_without_its_workspace(trained, storyctl, tmp_path_factory, monkeypatch):
    expected = storyctl("sample", "--json").json["stories"]
    away = tmp_path_factory.mktemp("away")
    shutil.move(trained, away / "moved")
    shutil.move("data", away / "data")
    shutil.rmtree("features")
    monkeypatch.chdir(away)
    assert storyctl("sample", "--run", "moved", "--json").json["stories"] == expected


def test_stored_and_freshly_encoded_photos_mix_in_one_story(trained, storyctl):
    Image.new("RGB", (9, 9), "yellow").save("data/new.png")
    record = {"id": 1, "photos": ["red.png", "new.png", "blue.png"], "sentences": ["a", "b", "c"]}
    Path("data/other.jsonl").write_text(json.dumps(record))
    outcome = storyctl("sample", "--data", "data/other.jsonl", "--json")
    assert "Encoding 1 photo" in outcome.stderr
    assert told(outcome.json["stories"][0]) == ["red", "yellow", "blue"]


def test_a_bad_photo_never_shrinks_a_split(trained, storyctl):
    records = [
        {"id": "some", "photos": ["red.png", "gone.png", "blue.png"], "sentences": ["a", "b", "c"]},
        {"id": "all", "photos": ["gone.png", "lost.png"], "sentences": ["a", "b"]},
    ]
    Path("data/other.jsonl").write_text("\n".join(map(json.dumps, records)))
    flags = ["sample", "--data", "data/other.jsonl", "--json", "--output=out.json"]
    refused = storyctl(*flags)
    assert refused.status == 1 and "no good photo for 1 story: all." in refused.stderr
    assert not refused.stdout and not Path("out.json").exists()
    outcome = storyctl(*flags, "--set=data.bad_photos=empty")
    stories = {story["id"]: story for story in outcome.json["stories"]}
    assert stories["all"]["sentences"] == ["", ""] and told(stories["some"])[::2] == ["red", "blue"]
    assert outcome.json["source"]["stand_ins"] == {
        "some": {"gone.png": "red.png"},
        "all": {"gone.png": None, "lost.png": None},
    }
    assert "gone.png" in outcome.stderr and "Left empty" in outcome.stderr


def test_features_of_the_same_width_from_another_recipe_are_refused(trained, storyctl, monkeypatch):
    other = storyctl("extract", "--set", "encoder.scale=5", "--json").json["store"]
    for command in (["sample"], ["train", "--from", trained]):
        outcome = storyctl(*command, "--features", other)
        assert outcome.status == 1 and "fingerprint" in outcome.stderr
    assert other not in storyctl("sample").stderr
    monkeypatch.setattr(ColourEncoder, "recipe", lambda _: {"scale": "changed"})
    assert "now has the fingerprint" in storyctl("sample", "data").stderr


def test_a_sentence_that_reaches_the_limit_is_reported(trained, storyctl):
    outcome = storyctl("sample", "data", "--max-length", 3, "--json")
    assert "limit of 3 tokens" in outcome.stderr and outcome.json["source"]["cut_short"] == ["data"]


def test_flags_reach_the_search_and_are_recorded(trained, storyctl):
    flags = ["--temperature", 9, "--top-k", 20, "--top-p", 0.99, "--block-ngrams", 2, "--json"]
    first, other = (storyctl("sample", *flags, "--seed", seed).json for seed in (1, 2))
    assert first["stories"] != other["stories"]
    assert first["source"]["search"].items() >= {"method": "sample", "top_k": 20}.items()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["missing.jpg"], "no photo or folder at missing.jpg"),
        (["storyctl.toml"], "storyctl.toml (it is not in a photo format"),
        (["runs"], "no photos directly in runs"),
        (["data", "--split", "val"], "cannot be named together"),
        (["--split", "extra"], "no extra split"),
        (["--run", "data"], "data is not a run"),
        (["--greedy", "--top-k", "3"], "top_k has no effect"),
        (["--beam", "0"], "search.beam cannot be 0"),
        (["--output", "data"], "Cannot write data"),
    ],
)
def test_bad_requests_get_a_short_message(trained, storyctl, arguments, message):
    outcome = storyctl("sample", *arguments)
    assert outcome.status == 1 and message in outcome.stderr and not outcome.stdout


def test_a_damaged_or_newer_run_is_refused_by_name(trained, storyctl):
    best = trained / "checkpoints" / "mle-best.safetensors"
    best.write_bytes(best.read_bytes()[:100])
    assert "Cannot read the checkpoint runs/toy/checkpoints" in storyctl("sample").stderr
    manifest = trained / "run.json"
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"version": 99}))
    assert "storyctl-run version 99" in storyctl("sample").stderr
