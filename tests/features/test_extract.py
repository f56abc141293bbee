"""The command and its store, with an encoder whose features can be read by eye."""

import json
import os
import shutil
import signal
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from storyctl.api import Features, StreamShape
from storyctl.features import encoding

pytestmark = pytest.mark.usefixtures("swatch")

REDS = [0, 10, 20, 30, 40, 50, 60]
KILLED_WRITER = """
import sys
from pathlib import Path
from storyctl.files.atomic import atomic_path, lock_folder

store = Path(sys.argv[1])
with lock_folder(store), atomic_path(store / "shards" / "000009") as shard:
    shard.mkdir()
    print("writing", flush=True)
    sys.stdin.read()
"""


@pytest.fixture
def store(album, storyctl):
    return Path(storyctl("extract", "--json").json["store"])


def counts(outcome):
    return outcome.json["encoded"], outcome.json["reused"], len(outcome.json["bad_photos"])


def test_each_photo_is_stored_once_in_the_documented_format(album, store):
    manifest = json.loads((store / "manifest.json").read_text())
    assert (manifest["format"], manifest["version"]) == ("storyctl-features", 1)
    assert store == Path("features", f"swatch-{manifest['encoder']['fingerprint']}")
    shard = store / "shards" / "000001"
    assert json.loads((shard / "photos.json").read_text())["ids"] == album
    values = np.load(shard / "visual.npy", mmap_mode="r")
    assert (values.dtype, values.shape) == (np.float16, (7, 1, 3))
    assert values[:, 0, 0].tolist() == REDS


def test_a_finished_extraction_encodes_nothing_more(store, storyctl):
    outcome = storyctl("extract")
    assert outcome.stdout == f"7 photos in {store}: 0 encoded now, 7 already there, 0 bad.\n"
    assert "read as jsonl" in outcome.stderr


def test_photos_load_in_parallel_and_keep_their_order(album, swatch, storyctl, stored, monkeypatch):
    load, second_is_loaded = swatch.load, threading.Event()

    def first_waits_for_second(self, photo):
        assert photo.id != "0.png" or second_is_loaded.wait(30)
        if photo.id == "1.png":
            second_is_loaded.set()
        return load(self, photo)

    monkeypatch.setattr(encoding, "usable_cores", lambda: 2)
    monkeypatch.setattr(swatch, "load", first_waits_for_second)
    store = storyctl("extract", "--json").json["store"]
    assert stored(store, album).values[:, 0, 0].tolist() == REDS


def test_a_terminal_shows_a_progress_bar_on_stderr(album, storyctl, monkeypatch):
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("TERM", "xterm")
    outcome = storyctl("extract", "--json")
    assert "Encoding photos" in outcome.stderr and "━" in outcome.stderr
    assert counts(outcome) == (7, 0, 0)


def test_an_interrupted_extraction_resumes(album, swatch, storyctl, stored, monkeypatch):
    encode = swatch.encode

    def interrupt_third_batch(self, loaded):
        if loaded[0][0] == REDS[4]:
            raise KeyboardInterrupt
        return encode(self, loaded)

    with monkeypatch.context() as patch:
        patch.setattr(swatch, "encode", interrupt_third_batch)
        assert storyctl("extract").status != 0
    outcome = storyctl("extract", "--json")
    assert counts(outcome) == (3, 4, 0) and "Resuming: 4 of 7 photos" in outcome.stderr
    assert stored(outcome.json["store"], album[::-1]).values[:, 0, 0].tolist() == REDS[::-1]


def test_a_second_writer_is_refused_and_a_killed_one_leaves_nothing_behind(store, storyctl):
    command = [sys.executable, "-c", KILLED_WRITER, store]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as writer:
        assert writer.stdout.readline().strip() == b"writing"
        refused = storyctl("extract")
        assert len(list((store / "shards").iterdir())) == 2
        writer.send_signal(signal.SIGKILL)
    assert refused.status == 1
    assert f"Another storyctl process is writing to {store}" in refused.stderr
    assert counts(storyctl("extract", "--json")) == (0, 7, 0)
    assert [shard.name for shard in (store / "shards").iterdir()] == ["000001"]


def test_a_changed_photo_is_encoded_again_and_a_copied_one_is_not(store, storyctl, stored):
    Image.new("RGB", (40, 30), (99, 0, 0)).save("data/1.png")
    os.utime("data/2.png", (0, 0))
    assert counts(storyctl("extract", "--json")) == (1, 6, 0)
    assert stored(store, ["1.png", "2.png"]).values[:, 0, 0].tolist() == [99, 20]


def test_features_outlive_their_photos_with_a_warning(store, storyctl):
    Path("data/3.png").unlink()
    outcome = storyctl("extract", "--json")
    assert counts(outcome) == (0, 7, 0) and "no file for 1 photo (3.png)" in outcome.stderr


def test_each_bad_photo_is_listed_with_its_stories_and_is_not_stored(album, storyctl, photos):
    Path("data/0.png").write_bytes(b"")
    Path("data/2.png").write_bytes(photos[0].path.read_bytes()[:3000])
    Path("data/3.png").write_text("<!DOCTYPE html><title>Gone</title>")
    Path("data/6.png").unlink()
    outcome = storyctl("extract", "--json")
    listed = [
        (b["id"], b["reason"].split(" (")[0], b["stories"]) for b in outcome.json["bad_photos"]
    ]
    assert listed == [
        ("0.png", "the file is empty", ["first"]),
        ("2.png", "it is damaged", ["first", "second"]),
        ("3.png", "it is a web page, not a photo", ["first", "second"]),
        ("6.png", "there is no such file", ["second"]),
    ]
    assert "data/3.png: it is a web page, not a photo. Stories: first, second." in outcome.stderr
    assert "Policy:" in outcome.stderr
    index = Path(outcome.json["store"], "shards", "000001", "photos.json")
    assert json.loads(index.read_text())["ids"] == ["1.png", "4.png", "5.png"]


def test_the_stop_policy_fails_until_the_photo_is_replaced(album, storyctl):
    shutil.move("data/5.png", "aside.png")
    arguments = ["extract", "--set", "data.bad_photos=stop", "--json"]
    outcome = storyctl(*arguments)
    assert outcome.status == 1 and "1 photo cannot be used: data/5.png" in outcome.stderr
    [manifest] = Path("features").glob("*/manifest.json")
    assert list(json.loads(manifest.read_text())["bad_photos"]) == ["5.png"]
    Image.open("aside.png").save("data/5.GIF")
    assert counts(storyctl(*arguments)) == (1, 6, 0)
    assert json.loads(manifest.read_text())["bad_photos"] == {}


def test_a_dataset_without_a_usable_photo_fails_and_leaves_no_store(generate, storyctl):
    generate({"lost": ["a.jpg", "b.jpg"]})
    outcome = storyctl("extract")
    assert outcome.status == 1 and "relative to the file" in outcome.stderr
    assert not list(Path("features").iterdir())


def test_regions_keep_their_mask_and_padding_is_zero(album, swatch, storyctl, stored, monkeypatch):
    def encode(self, loaded):
        real = np.array([{0: 50, 10: 7}.get(int(colour[0]), 0) for colour in loaded])
        mask = np.arange(50) < real[:, None]
        return {"visual": Features(np.where(mask, 1.0, np.nan)[..., None], mask)}

    monkeypatch.setattr(swatch, "streams", {"visual": StreamShape(regions=50, width=1)})
    monkeypatch.setattr(swatch, "encode", encode)
    features = stored(storyctl("extract", "--json").json["store"], album[:3])
    assert features.mask.sum(axis=1).tolist() == [50, 7, 0]
    assert np.array_equal(features.values[..., 0], features.mask)


@pytest.mark.parametrize(
    ("encode", "message"),
    [
        (lambda *_: {"visual": Features(np.ones((2, 3)))}, "it had promised (2, 1, 3)"),
        (lambda *_: {"visual": Features(np.full((2, 1, 3), 1e6))}, "not finite in float16"),
        (lambda *_: 1 / 0, "swatch from swatches failed: ZeroDivisionError"),
    ],
)
def test_a_faulty_encoder_stores_nothing(album, swatch, storyctl, monkeypatch, encode, message):
    monkeypatch.setattr(swatch, "encode", encode)
    outcome = storyctl("extract")
    assert outcome.status == 1 and message in outcome.stderr
    assert not list(Path("features").iterdir())


@pytest.mark.parametrize("name", ["visual.npy", "photos.json"])
def test_a_damaged_shard_is_named_and_only_it_is_redone(album, storyctl, monkeypatch, name):
    monkeypatch.setattr(encoding, "_SHARD_BYTES", 1)
    shard = Path(storyctl("extract", "--json").json["store"], "shards", "000002")
    (shard / name).write_bytes((shard / name).read_bytes()[:-4])
    outcome = storyctl("extract")
    assert outcome.status == 1 and f"The shard {shard} is damaged" in outcome.stderr
    shutil.rmtree(shard)
    assert counts(storyctl("extract", "--json")) == (2, 5, 0)


@pytest.mark.parametrize("name", ["manifest.json", "shards/000001/photos.json"])
def test_a_newer_format_is_refused_by_name(store, storyctl, name):
    document = json.loads((store / name).read_text())
    (store / name).write_text(json.dumps(document | {"version": 99}))
    outcome = storyctl("extract")
    assert outcome.status == 1 and f"{document['format']} version 99" in outcome.stderr


def test_every_photo_of_the_real_vist_sample_decodes(real_data, storyctl):
    assert counts(storyctl("extract", "--data", real_data / "vist-sample", "--json")) == (263, 0, 0)
