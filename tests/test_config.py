from pathlib import Path

import pytest

from storyctl.api import StoryctlError
from storyctl.config import (
    Source,
    as_typed,
    load_config,
)
from storyctl.data.dataset import DataOptions

SETTINGS = '[data]\npath = "café"\nbad_photos = "stop"\n'


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_each_layer_beats_those_below_and_keeps_their_other_keys():
    Path("storyctl.toml").write_text("[encoder]\na = 1\nb = 1\nc = 1\nd = 1\n")
    Path("recipe.toml").write_text("[encoder]\nb = 2\nc = 2\nd = 2\n")
    config = load_config(Path("recipe.toml"), ["encoder.c=0", "encoder.c=3", "encoder.d=3"])
    flagged = config.with_flags({"encoder.d": 4, "encoder.a": None})
    assert flagged.section("encoder") == {"a": 1, "b": 2, "c": 3, "d": 4}
    assert config.section("encoder")["d"] == 3


def test_without_settings_the_defaults_hold():
    assert load_config().options("data", DataOptions) == DataOptions()


def test_the_command_line_applies_the_layers_in_order(storyctl):
    Path("storyctl.toml").write_text('[data]\npath = "from-workspace"\n')
    Path("recipe.toml").write_text('[data]\npath = "from-config"\n')
    arguments = ["--config", "recipe.toml", "--set", "data.path=from-set", "--data", "from-flag"]
    for layer, winner in enumerate(("workspace", "config", "set", "flag")):
        stderr = storyctl("extract", *arguments[: 2 * layer]).stderr
        assert f"no dataset at from-{winner}." in stderr and "Settings: storyctl.toml" in stderr


def test_nested_tables_merge():
    Path("storyctl.toml").write_text("[metric.my-metric]\na = 1\n")
    config = load_config(None, ["metric.my-metric.b=2"])
    assert config.section("metric") == {"my-metric": {"a": 1, "b": 2}}


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("512", 512),
        ("5e-4", 0.0005),
        ("true", True),
        ("[1, 2]", [1, 2]),
        ('"512"', "512"),
        ("timm/resnet50.a1_in1k", "timm/resnet50.a1_in1k"),
        ("a=b", "a=b"),
        ("2024-05-01", "2024-05-01"),
        ("12 #3", "12 #3"),
    ],
)
def test_an_assignment_is_a_toml_value_or_else_text(text, value):
    assert load_config(None, [f"encoder.key={text}"]).section("encoder") == {"key": value}


@pytest.mark.parametrize(
    "content",
    [
        SETTINGS.encode("utf-8-sig"),
        SETTINGS.encode("utf-16"),
        SETTINGS.replace("\n", "\r\n\r\n").encode(),
        SETTINGS.replace("\n", "\r").encode(),
        SETTINGS.replace("bad_photos", "bad-photos").encode(),
    ],
    ids=["bom", "utf16", "crlf", "cr", "hyphens"],
)
def test_a_file_reads_the_same_however_it_was_saved(content):
    Path("storyctl.toml").write_bytes(content)
    expected = DataOptions(path=Path("café"), bad_photos="stop")
    assert load_config().options("data", DataOptions) == expected


@pytest.mark.parametrize(
    ("content", "assignments", "message"),
    [
        ("[data]\npath = photos", [], r"storyctl.toml is not valid TOML.*line 2"),
        ('path = "photos"', [], "storyctl.toml: path is not a section"),
        ("[dataa]", [], "storyctl.toml: dataa is not a section"),
        ('[data]\npth = "x"', [], r"no setting data.pth\. Did you mean data.path"),
        ("", ["data.bad_photos=maybe"], "data.bad_photos cannot be 'maybe'"),
        ("", ["hidden=512"], "Write SECTION.KEY=VALUE"),
        ("", ["data.path"], "Write SECTION.KEY=VALUE"),
        ("", ["dta.path=x"], "--set dta.path=x: dta is not a section"),
    ],
)
def test_a_bad_setting_is_named(content, assignments, message):
    Path("storyctl.toml").write_text(content)
    with pytest.raises(StoryctlError, match=message):
        load_config(None, assignments).options("data", DataOptions)


def test_a_named_file_must_exist():
    with pytest.raises(StoryctlError, match=r"Cannot read absent\.toml"):
        load_config(Path("absent.toml"))


def test_each_value_remembers_where_it_came_from():
    Path("storyctl.toml").write_text("[search]\nbeam = 2\nseed = 1\ntop-k = 3\ntop_p = 0.5")
    Path("more.toml").write_text("[search]\nseed = 1")
    config = load_config("more.toml", ["search.top_p=0.5"]).with_flags({"search.temperature": 2})
    config = config.over({"search": {"min_length": 1, "beam": 9}})
    keys = ("beam", "top_k", "seed", "top_p", "temperature", "min_length")
    assert [config.source_of(f"search.{key}") for key in keys] == [
        *[Source.WORKSPACE] * 2,
        Source.FILE,
        *[Source.COMMAND_LINE] * 2,
        None,
    ]


@pytest.mark.parametrize(
    "value", ["a b", "512", "true", " a", "a\nb", "", "[x]", '"', [1, "a"], 1e-5]
)
def test_a_value_is_printed_as_set_reads_it(value):
    config = load_config(None, [f"encoder.size={as_typed(value)}"])
    assert config.section("encoder") == {"size": value}


@pytest.mark.parametrize(
    ("line", "key"),
    [
        ("extract", "mle.rate"),
        ("extract", "describer.model"),
        ("train", "generator.mode"),
        ("train", "train.hold_out"),
        ("train", "reward.bleu.order"),
        ("sample", "mle.rate"),
        ("sample", "describer.model"),
        ("sample", "reward.bleu.order"),
        ("fit coherence", "train.seed"),
        ("score preds.json", "search.beam"),
        ("score preds.json --metric bleu", "metric.cider.frequencies"),
        ("compare preds.json --control shuffled", "decoder.hidden"),
    ],
)
def test_a_setting_that_a_command_would_ignore_is_refused(trained, storyctl, line, key):
    outcome = storyctl(*line.split(), "--set", f"{key}=0.5")
    assert outcome.status == 1 and f"Error: Nothing uses {key}, since" in outcome.stderr
