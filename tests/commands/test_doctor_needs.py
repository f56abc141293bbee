"""`doctor` on recipes and on datasets."""

import json
import re
import shutil
from pathlib import Path

import pytest
from PIL import Image

from storyctl.commands.doctor import installation as doctor
from storyctl.commands.doctor.settings import check_settings
from storyctl.config import SECTIONS, Config, read_toml

RECIPES = sorted((Path(__file__).parents[2] / "examples" / "recipes").glob("*.toml"))
RECIPE = """
[encoder]
backbone = "resnet18"
[systems.plain]
[systems.rl]
from = "plain"
rl.rewards = ["coherence"]
reward.coherence.model = "sentence-transformers/all-MiniLM-L6-v2"
[[tables]]
metrics = ["cider", "wmd"]
"""


@pytest.fixture
def diagnose(storyctl, monkeypatch):
    monkeypatch.setattr(doctor, "installation_checks", lambda corenlp: [])

    def run(*arguments):
        outcome = storyctl("doctor", *arguments, "--json")
        checks = json.loads(outcome.stdout)["checks"]
        return outcome.status, {check["name"]: check for check in checks}

    return run


@pytest.fixture
def empty_cache(tmp_path, monkeypatch):
    from huggingface_hub import constants

    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setenv("TORCH_HOME", str(tmp_path / "torch"))
    return tmp_path / "hub"


def test_a_recipes_models_are_listed_then_downloaded_then_found_offline(
    diagnose, hub_model, request, monkeypatch
):
    hub_model("timm/resnet18.a1_in1k")
    cache = request.getfixturevalue("empty_cache")
    Path("recipe.toml").write_text(RECIPE)
    status, checks = diagnose("--recipe", "recipe.toml")
    faults = {name: check for name, check in checks.items() if not check["ok"]}
    assert (status, set(faults)) == (1, {"encoder backbone", "system rl", "metric wmd"})
    assert "lacks timm/resnet18.a1_in1k" in faults["encoder backbone"]["detail"]
    assert all("--download" in fault["fix"] for fault in faults.values()) and not cache.exists()

    assert diagnose("--recipe", "recipe.toml", "--download")[0] == 0
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    status, checks = diagnose("--recipe", "recipe.toml")
    assert status == 0 and "resnet18" in checks["encoder backbone"]["detail"]


def test_the_default_backbone_and_stanza_are_not_fetched_unasked(diagnose, empty_cache):
    settings = ("--set", "rl.rewards=relevance", "--set", "reward.relevance.tagger=stanza")
    status, checks = diagnose(*settings)
    assert status == 1 and "lacks torchvision's ResNet152" in checks["encoder backbone"]["detail"]
    assert "lacks stanza's English models" in checks["system as set"]["detail"]


def test_a_decoder_that_reads_photos_needs_no_encoder(diagnose, tiny_vlm):
    status, checks = diagnose("--set", "decoder.name=vlm", "--set", f"decoder.model={tiny_vlm}")
    assert (status, list(checks)) == (0, ["system as set", "settings"])
    assert str(tiny_vlm) in checks["system as set"]["detail"]


def test_a_missing_tagger_is_a_warning_that_names_its_stand_in(storyctl):
    checks = {c["name"]: c for c in json.loads(storyctl("doctor", "--json").stdout)["checks"]}
    assert not checks["tagger"]["required"] and "TextBlob" in checks["tagger"]["detail"]
    assert checks["models"]["ok"]


def write_dataset(*records):
    for colour in ("red", "green", "blue"):
        Image.new("RGB", (8, 8), colour).save(f"{colour}.png")
    keys = ("split", "album", "photos", "sentences")
    lines = (
        json.dumps({"id": n, **dict(zip(keys, r, strict=True))}) for n, r in enumerate(records)
    )
    Path("set.jsonl").write_text("\n".join(lines))


def test_a_sound_dataset_is_counted(diagnose):
    write_dataset(
        ("train", "a", ["red.png", "green.png"], ["one .", "two ."]),
        ("train", "a", ["green.png", "red.png"], ["one .", "two ."]),
        ("test", "b", ["blue.png"], ["one .", "two .", "three ."]),
    )
    status, checks = diagnose("--data", "set.jsonl")
    assert status == 0 and all(check["ok"] for check in checks.values())
    assert checks["data"]["detail"].splitlines() == [
        "train: 2 stories, 4 sentences, 1 album, 2 photos",
        "test: 1 story, 3 sentences, 1 album, 1 photo",
    ]


def test_bad_photos_and_leaks_between_splits_are_named(diagnose):
    text = ["we went to the lake and swam there all day long until the sun went down ."]
    write_dataset(
        ("train", "a", ["red.png"], text),
        ("val", "a", ["absent.png"], ["one ."]),
        ("test", "b", ["copy.png"], [text[0].upper()]),
    )
    shutil.copy("red.png", "copy.png")
    _, checks = diagnose("--data", "set.jsonl")
    assert "absent.png: there is no such file (stories 1)" in checks["photos"]["detail"]
    assert checks["overlap"]["detail"].splitlines() == [
        "train and val share 1 album: a",
        "train and test share 1 photo: red.png = copy.png",
        "train and test share 1 text: story 0 = story 2",
    ]


def test_a_slip_in_any_section_is_named(diagnose):
    Path("storyctl.toml").write_text(
        "[decoder]\nhiden = 8\ntopics = 2\n[mle]\nrate = 1\nrat = 1\n[train]\nsed = 1\n"
        "[reward]\ncidr.level = 'story'\ncider.levl = 'story'\ncider.weight = 2\n"
        "[encoder]\nname = 'in-a-file'\nanything = 1"
    )
    status, checks = diagnose()
    said = checks["settings"]["detail"]
    assert dict(re.findall(r"the setting (\S+)\. Did you mean (\S+)\?", said)) == {
        "decoder.hiden": "decoder.hidden",
        "mle.rat": "mle.rate",
        "train.sed": "train.seed",
        "reward.cidr.level": "reward.cider.level",
        "reward.cider.levl": "reward.cider.level",
    }
    assert status == 1 and said.count("has the setting") == 5


@pytest.mark.parametrize("path", RECIPES, ids=lambda path: path.stem)
def test_no_setting_of_an_example_recipe_is_taken_for_a_slip(path):
    document = read_toml(path)
    parts = (document, *document.get("systems", {}).values())
    configs = [Config({name: part[name] for name in SECTIONS if name in part}) for part in parts]
    count = len({key for config in configs for key in config.dotted()})
    assert check_settings(configs).startswith(str(count) if count else "none")
