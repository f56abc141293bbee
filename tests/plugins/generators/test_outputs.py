import os
import shutil

import pytest

from storyctl.api import Predictions


@pytest.mark.parametrize(
    ("flags", "kept"),
    [
        ("--html data/red.png data/blue.png", "data/red.png"),
        ("--output data/stories.jsonl", "data/stories.jsonl"),
        ("--output link.json", "data/stories.jsonl"),
        ("--output data/red.png/out.json", "data/red.png"),
    ],
)
def test_an_output_that_would_destroy_or_fail_is_refused_first(ask, server, workspace, flags, kept):
    (workspace / "link.json").symlink_to("data/stories.jsonl")
    before = (workspace / kept).read_bytes()
    assert ask(*flags.split()).status == 1
    assert (workspace / kept).read_bytes() == before and not server.bodies


def test_a_photo_whose_name_is_not_utf_8_is_saved(ask, storyctl, workspace):
    name = os.fsdecode(b"caf\xe9.png")
    try:
        shutil.copy(workspace / "data" / "red.png", workspace / name)
    except (OSError, UnicodeError):
        pytest.skip("this file system takes only UTF-8 names")
    outcome = ask(name, "data/blue.png", "--output=out.json", "--html=out.html")
    assert outcome.status == 0, outcome.stderr
    assert ask(name, "data/blue.png", "--mode=describe", "--output=out.json").status == 0
    assert ask(name, "data/blue.png", "--mode=describe", "--descriptions=out.json").status == 0


def test_settings_without_effect_are_named(ask, storyctl, tiny_vlm):
    photos = ["data/red.png", "data/blue.png"]
    assert "Error: Nothing uses search.sentences" in ask(*photos, "--sentences=7").stderr
    lengths = storyctl("sample", *photos, "--model", tiny_vlm, "--min-length=20", "--max-length=3")
    assert "is above search.max_length" in lengths.stderr


def test_predictions_hold_no_path_of_the_workspace_and_still_find_their_photos(
    ask, workspace, monkeypatch
):
    outcome = ask("data/red.png", "data/blue.png", "--output=out.json", "--json")
    assert str(workspace) not in outcome.stdout + (workspace / "out.json").read_text()
    monkeypatch.chdir(workspace / "data")
    found = Predictions.read(workspace / "out.json").own_files
    assert found["red.png"] == workspace / "data" / "red.png"
