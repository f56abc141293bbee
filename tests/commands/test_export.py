import json
import shutil

from huggingface_hub import ModelCard


def test_an_lstm_run_loses_its_training_state_and_writes_the_same(trained, storyctl, workspace):
    photos = ["data/red.png", "data/blue.png"]
    expected = storyctl("sample", *photos, "--run", trained, "--json").json["stories"]
    done = storyctl("export", "toy", "--output", "out", "--json").json
    weights = sum(file.stat().st_size for file in (trained / "checkpoints").iterdir())
    assert done["size"] < weights / 2
    shutil.rmtree(trained)
    assert storyctl("sample", *photos, "--run", "out", "--json").json["stories"] == expected
    assert storyctl("train", "--from", "out", "--steps", 1).status == 0
    card = ModelCard.load(workspace / "out" / "README.md")
    assert "storyctl" in card.data.tags and "| mle | " in card.text
    assert str(workspace) not in json.dumps(
        [card.content, (workspace / "out/run.json").read_text()]
    )


def test_nothing_is_replaced_and_nothing_half_made_is_left(trained, storyctl, workspace):
    assert "data already exists" in storyctl("export", trained, "--output", "data").stderr
    merged = storyctl("export", trained, "--output", "out", "--merge")
    assert merged.status == 1 and "nothing to merge" in merged.stderr
    assert "is not a run" in storyctl("export", "absent", "--output", "out").stderr
    assert not list(workspace.glob("*out*"))
