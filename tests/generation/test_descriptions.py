import json
import shutil
from pathlib import Path

import pytest
from PIL import Image

from storyctl.generation.describer import _as_caption
from storyctl.generation.generator import Generation
from support.described import change_lines
from support.toys import SENTENCES

ECHO = ["--generator", "echo", "--set", "describer.generator=pixel", "--json"]
PHOTOS = ["data/red.png", "data/blue.png"]
RED, BLUE = "The colour 255-0.", "The colour 255-2."


def described_so_far():
    return len(Path("described.log").read_text()) if Path("described.log").exists() else 0


def test_descriptions_are_written_once_saved_and_shown(storyctl):
    predictions = storyctl("sample", *PHOTOS, *ECHO).json
    assert predictions["stories"][0]["descriptions"] == [RED, BLUE]
    assert predictions["source"]["describer"]["generator"] == "pixel"
    assert f"Described as: {BLUE}" in storyctl("sample", *PHOTOS, *ECHO[:-1]).stdout
    shutil.copy("data/red.png", "renamed.png")
    assert storyctl("sample", "renamed.png", PHOTOS[1], *ECHO).status == 0
    assert described_so_far() == 2
    Image.new("RGB", (16, 16), "lime").save("renamed.png")
    [story] = storyctl("sample", "renamed.png", PHOTOS[1], *ECHO).json["stories"]
    assert story["descriptions"][0] == "The colour 255-1." and described_so_far() == 3


def test_a_damaged_cache_entry_is_written_again(storyctl, own_cache):
    storyctl("sample", *PHOTOS, *ECHO)
    next(own_cache.glob("descriptions/*/*/*.json")).write_text("{")
    assert storyctl("sample", *PHOTOS, *ECHO).json["stories"][0]["descriptions"] == [RED, BLUE]


@pytest.mark.parametrize("name", ["blue.png", "data/blue.png", "BLUE.PNG"])
def test_a_correction_is_told_and_stays_text(storyctl, name):
    flags = ["--describe", f"{name}=A <b>sea</b> = calm.", "--html", "page.html"]
    [story] = storyctl("sample", *PHOTOS, *ECHO, *flags).json["stories"]
    assert story["sentences"] == [RED, "A <b>sea</b> = calm."] and described_so_far() == 1
    assert "<b>" not in Path("page.html").read_text()


def test_edited_predictions_are_told_again(storyctl):
    storyctl("sample", *PHOTOS, *ECHO, "--output", "story.json")
    saved = json.loads(Path("story.json").read_text())
    saved["stories"][0]["descriptions"] = ["", "The sea."]
    Path("story.json").write_text(json.dumps(saved), encoding="utf-16")
    [story] = storyctl("sample", *PHOTOS, *ECHO, "--descriptions", "story.json").json["stories"]
    assert story["sentences"] == [RED, "The sea."]
    other = storyctl("sample", "data/white.png", *ECHO, "--descriptions", "story.json")
    assert other.status == 1 and "describes none of these photos" in other.stderr


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--describe", "green.png=Grass."], "Use one of: red.png, blue.png"),
        (["--describe", "red.png"], "Write PHOTO=TEXT"),
        (["--generator", "pixel"], "this model reads no descriptions"),
        (["--set", "describer.generator=echo"], "so it cannot write them"),
        (["--set", "describer.size=1"], "no setting describer.size"),
    ],
)
def test_a_slip_is_named_before_any_photo_is_described(storyctl, flags, message):
    outcome = storyctl("sample", *PHOTOS, *ECHO, *flags)
    assert outcome.status == 1 and message in outcome.stderr and described_so_far() == 0


def test_a_correction_is_refused_for_a_model_that_reads_no_descriptions(storyctl):
    outcome = storyctl("sample", *PHOTOS, "--describe", "red.png=A rose.", "--generator", "pixel")
    assert outcome.status == 1 and "does not read descriptions" in outcome.stderr


def test_a_dataset_needs_no_photos_nor_sentences_and_blanks_are_filled(storyctl):
    lines = [
        {"id": "a", "photos": ["gone.png", PHOTOS[0]], "Descriptions": ["A cat.", " "]},
        {"id": "b", "photos": ["gone.png", "lost.png"], "descriptions": ["A dog.", None]},
    ]
    Path("own.jsonl").write_text("\n".join(map(json.dumps, lines)))
    outcome = storyctl("sample", "--data", "own.jsonl", *ECHO)
    assert [s["sentences"] for s in outcome.json["stories"]] == [["A cat.", RED], ["A dog."] * 2]
    assert outcome.json["source"]["stand_ins"] == {"b": {"lost.png": "gone.png"}}
    assert "it has no description, and" in outcome.stderr and outcome.json["references"] == []


@pytest.mark.parametrize("given", [["Only one."], [1, 2], "One text."])
def test_descriptions_that_do_not_match_the_photos_name_their_line(storyctl, workspace, given):
    change_lines(workspace, lambda r: r | {"descriptions": given} if r["id"] == 2 else r)
    outcome = storyctl("sample", *ECHO)
    assert outcome.status == 1 and 'line 3: "descriptions"' in outcome.stderr


@pytest.fixture
def colour_bert(tmp_path):
    from support.tiny_models import save_tiny_berts

    return (
        f"encoder.text_encoder={save_tiny_berts(tmp_path / 'berts', ' '.join(SENTENCES)) / 'bare'}"
    )


def test_an_lstm_learns_from_descriptions_alone_and_then_reads_new_photos(
    storyctl, workspace, colour_bert
):
    shutil.copy("data/red.png", "new.png")
    for photo in Path("data").glob("*.png"):
        photo.unlink()
    extract = ["extract", "--encoder", "descriptions", "--set", colour_bert, "--json"]
    assert storyctl(*extract).json["encoded"] == 5
    flags = "--steps 250 --set mle.decay=1 --set decoder.dropout=0 --set decoder.hidden=32 "
    flags += "--set decoder.embedding=16 --set mle.rate=0.02 --set mle.patience=10 "
    flags += "--set mle.batch_size=8 --set describer.generator=pixel --set search.block_ngrams=0"
    assert "stand in for visual ones" in storyctl("train", *flags.split()).stderr
    stories = storyctl("sample", "--json").json["stories"]
    assert [s["sentences"] for s in stories] == [
        [SENTENCES[p[:-4]] for p in s["photos"]] for s in stories
    ]
    [story] = storyctl("sample", "new.png", "--json").json["stories"]
    assert story["descriptions"] == [RED]
    [story] = storyctl("sample", "new.png", "--describe", "new.png=It is blue.", "--json").json[
        "stories"
    ]
    assert story["sentences"] == [SENTENCES["blue"]]

    change_lines(
        workspace,
        lambda r: r | {"descriptions": ["Red.", *r["descriptions"][1:]]} if r["id"] == 0 else r,
    )
    assert "changed since" in storyctl("train", *flags.split()).stderr
    assert storyctl(*extract).json["encoded"] == 1


@pytest.mark.parametrize("decoder", ["arel", "hsrl", "hierarchical"])
def test_every_lstm_trains_on_descriptions_that_a_describer_wrote(
    storyctl, workspace, colour_bert, decoder
):
    change_lines(workspace, lambda record: record | {"descriptions": None})
    Path("storyctl.toml").write_text(
        '[describer]\ngenerator = "pixel"\n[reward.arel]\nfilters = 2\n'
        '[rl]\nmax_length = 7\nselect = "loss"\n'
    )
    assert storyctl("extract", "--encoder", "descriptions", "--set", colour_bert).status == 0
    flags = "--steps 1 --set decoder.hidden=8 --set search.max_length=6 --set mle.select=loss"
    outcome = storyctl("train", "--decoder", decoder, *flags.split())
    assert outcome.status == 0 and described_so_far() == 5, outcome.stderr


def test_the_doctor_does_not_miss_the_file_of_a_described_photo(storyctl):
    Path("data/red.png").unlink()
    assert "4 photos decoded, and 1 known only by" in storyctl("doctor", "--data", "data").stdout


def test_a_description_is_one_sentence():
    answer = Generation(("In this photo, a St. Bernard sits. It is snowing. A hut is behind.",))
    assert _as_caption(answer).sentences == ("A St. Bernard sits.",)
