import json
import shutil

import pytest
from huggingface_hub import ModelCard

from support.toys import write_workspace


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


def files_naming(folder, text):
    files = (file for file in folder.rglob("*") if file.is_file())
    return [file.name for file in files if str(text).encode() in file.read_bytes()]


def test_an_export_takes_its_encoders_local_weights_along(storyctl, tmp_path, tiny_clip, own_cache):
    write_workspace(tmp_path)
    (tmp_path / "storyctl.toml").unlink()
    weights = shutil.copytree(tiny_clip, tmp_path / "mine" / "clip")
    assert storyctl("extract", "--backbone", weights).status == 0
    small = "--steps 1 --set decoder.hidden=8 --set search.max_length=6 --set mle.select=loss"
    assert storyctl("train", "--run", "runs/a", *small.split()).status == 0
    photos = ["data/red.png", "data/blue.png", "--json"]
    expected = storyctl("sample", *photos).json["stories"]
    assert storyctl("export", "a", "--output", "out").status == 0
    for folder in ("mine", "runs", "features"):
        shutil.rmtree(tmp_path / folder)
    (tmp_path / "out").rename(moved := tmp_path / "elsewhere")
    assert storyctl("sample", *photos, "--run", moved).json["stories"] == expected
    assert not files_naming(moved, tmp_path)


@pytest.mark.parametrize("merge", [[], ["--merge"]])
def test_a_fine_tuned_local_model_works_elsewhere_untiled_and_readable(
    storyctl, tmp_path, tiny_vlm, own_cache, merge
):
    import transformers

    write_workspace(tmp_path)
    (tmp_path / "storyctl.toml").unlink()
    base = shutil.copytree(tiny_vlm, tmp_path / "mine" / "base")
    small = "--steps 1 --set search.max_length=2 --set search.min_length=1"
    outcome = storyctl("train", "--decoder=vlm", "--model", base, "--run=runs/a", *small.split())
    assert outcome.status == 0, outcome.stderr
    photos = ["data/red.png", "data/blue.png", "--json"]
    expected = storyctl("sample", *photos).json["stories"]
    assert storyctl("export", "a", "--output", "out", *merge).status == 0
    for folder in ("mine", "runs"):
        shutil.rmtree(tmp_path / folder)
    (tmp_path / "out").rename(moved := tmp_path / "elsewhere")
    assert storyctl("sample", *photos, "--run", moved).json["stories"] == expected
    assert not files_naming(moved, tmp_path)
    assert len({file.stat().st_mode for file in moved.rglob("*") if file.is_file()}) == 1
    pixels = transformers.AutoProcessor.from_pretrained(moved).image_processor
    assert pixels.do_image_splitting is False and pixels.size["longest_edge"] == 32
    loaded = transformers.AutoModelForImageTextToText.from_pretrained(moved)
    assert any("lora_" in name for name in loaded.state_dict()) == (not merge)
    assert len(list(moved.rglob("model*.safetensors"))) == 1
    more = storyctl("train", "--from", moved, *small.split())
    assert more.status == 0, more.stderr


def test_a_merged_run_applies_its_adapter_once(storyctl, tmp_path, tiny_vlm, own_cache):
    import torch

    from storyctl.models.loading import choice_of_run, load_decoder
    from storyctl.storage.runs import Run

    write_workspace(tmp_path)
    (tmp_path / "storyctl.toml").unlink()
    small = "--steps 2 --set mle.rate=0.1 --set search.max_length=2 --set search.min_length=1"
    storyctl("train", "--decoder=vlm", "--model", tiny_vlm, "--run=runs/a", *small.split())
    assert storyctl("export", "a", "--output", "out", "--merge").status == 0
    runs = [Run.open(tmp_path / name) for name in ("runs/a", "out")]
    models = [load_decoder(run, choice_of_run(run, {})).model for run in runs]
    trained, merged = (model(model.embed([[5, 6, 7]])) for model in models)
    torch.testing.assert_close(merged, trained, atol=1e-4, rtol=1e-4)


def test_a_repeat_removes_what_a_killed_export_left(trained, storyctl, workspace):
    for name in (".out.0a1b2c3d.tmp", ".other.0a1b2c3d.tmp"):
        (workspace / name / "checkpoints").mkdir(parents=True)
    assert storyctl("export", trained, "--output", "out").status == 0
    assert [path.name for path in workspace.glob(".*.tmp")] == [".other.0a1b2c3d.tmp"]
