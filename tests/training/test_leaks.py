"""Through the commands: a run keeps clear of what it has seen, and its stories are known as its."""

import json
import shutil
from pathlib import Path

import pytest
from PIL import Image

from support.toys import SETTINGS

SHORT = ["--steps", 1, "--set", "search.max_length=4"]


def write_table(numbers, *, albums=True, folder=""):
    rows = ["album,photo,caption" if albums else "photo,caption"]
    for n in numbers:
        (file := Path("data", folder, f"p{n}.png")).parent.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (4, 4), (n, 255 - n, 9)).save(file)
        rows.append((f"hike {n}," if albums else "") + f"{folder}p{n}.png,We saw a hill that day.")
    Path("data/table.csv").write_text("\n".join(rows))


@pytest.fixture
def told(storyctl, toy_plugins):
    """The file names of the photos that a run writes about in a split."""
    Path("storyctl.toml").write_text(SETTINGS)

    def photos(run, split):
        stories = storyctl("sample", "--run", run, "--split", split, "--json").json["stories"]
        return {Path(story["photos"][0]).name for story in stories}

    return photos


@pytest.mark.parametrize("albums", [True, False])
def test_adding_and_moving_photos_changes_no_others_split(storyctl, told, albums):
    write_table(range(30), albums=albums)
    storyctl("extract")
    storyctl("train", "--run", "runs/a", *SHORT)
    before = {split: told("a", split) for split in ("train", "val", "test")}
    for file in Path("data").glob("*.png"):
        file.unlink()
    write_table(range(40), albums=albums, folder="2025/")
    storyctl("extract")
    old = set().union(*before.values())
    assert len(old) == 30 and {split: told("a", split) & old for split in before} == before
    assert storyctl("train", "--run", "runs/b", "--from", "a", *SHORT).status == 0
    assert not told("b", "val") & before["train"]


def test_albums_that_are_moved_to_another_split_are_left_out(trained, storyctl):
    path = Path("data/stories.jsonl")
    moves = {"album-0": "test", "album-3": "test", "album-1": "val"}
    stories = map(json.loads, path.read_text().splitlines())
    path.write_text(
        "\n".join(json.dumps(s | {"split": moves.get(s["album"], s["split"])}) for s in stories)
    )
    storyctl("export", trained, "--output", "sent")
    for run in (trained, "sent"):
        outcome = storyctl("sample", "--run", run, "--split", "test", "--json")
        assert "Left out 4 of 16 test stories" in outcome.stderr
        assert outcome.json["source"]["left_out_as_seen"] == 4
        assert not {story["album"] for story in outcome.json["references"]} & moves.keys()
    child = storyctl("train", "--from", trained, "--run", "runs/child", *SHORT)
    assert "Left out 2 of 12 val stories" in child.stderr
    assert 'album-1"' not in Path("runs/child/preds.json").read_text()
    # The child never had album-0, and its parent did.
    assert "Left out 4 of 16" in storyctl("sample", "--run", "child", "--split", "test").stderr


def test_a_warm_start_is_not_validated_on_the_split_that_its_parent_learnt(trained, storyctl):
    flags = ["--set", "train.split=val", "--set", "train.validation_split=train"]
    outcome = storyctl("train", "--from", trained, *flags, *SHORT)
    assert outcome.status == 1 and "The train split has only albums" in outcome.stderr


def test_validation_albums_that_dpo_learns_from_are_no_longer_validated_on(trained, storyctl):
    stories = map(json.loads, Path("data/stories.jsonl").read_text().splitlines())
    pairs = [
        {"id": s["id"], "chosen": s["sentences"], "rejected": s["sentences"][::-1]}
        for s in stories
        if s["split"] == "val" and len(s["photos"]) == 3
    ]
    Path("pairs.jsonl").write_text("\n".join(map(json.dumps, pairs)))
    flags = ["--from", trained, "--objective", "dpo", "--pairs", "pairs.jsonl", "--run", "runs/d"]
    assert "5 to train on and 1 held out" in storyctl("train", *flags, *SHORT).stderr
    sampled = storyctl("sample", "--run", "d", "--split", "val", "--json").json
    for predictions in (sampled, json.loads(Path("runs/d/preds.json").read_text())):
        assert len({story["album"] for story in predictions["references"]}) == 1


def test_a_removed_runs_stories_give_way_to_the_next_runs(workspace, storyctl):
    score = ["score", "preds.json", "--metric", "bleu-1"]
    storyctl("train", "--run", "runs/try", *SHORT)
    assert "val split by runs/try." in storyctl(*score).stderr
    first = Path("preds.json").read_text()
    shutil.rmtree("runs/try")
    assert "by runs/try, which has since been removed" in storyctl(*score).stderr
    storyctl("train", "--run", "runs/real", *SHORT, "--seed", 1)
    assert Path("preds.json").read_text() == Path("runs/real/preds.json").read_text()
    assert Path("preds-of-try.json").read_text() == first

    storyctl("sample", "--split", "test", "--output", "preds.json")
    storyctl("train", "--run", "runs/next", *SHORT, "--seed", 2)
    assert "test split by runs/real. The latest run is runs/next" in storyctl(*score).stderr


def test_compare_finds_each_runs_stories_about_a_split(workspace, storyctl):
    compare = ["compare", "runs/a", "runs/b", "--split", "Test", "--metric", "bleu-1", "--json"]
    for run, rate in (("runs/a", 0.1), ("runs/b", 0.2)):
        storyctl("train", "--run", run, *SHORT, "--set", f"mle.rate={rate}")
    for _ in range(2):
        refused = storyctl(*compare)
        assert refused.status == 1 and "no stories about the test split" in refused.stderr
        assert storyctl(*refused.stderr.partition("with: storyctl")[2].split()).status == 0
    found = storyctl(*compare).json
    files = ["runs/a/preds-test.json", "runs/b/preds-test.json"]
    by_file = storyctl(compare[0], *files, *compare[3:]).json
    assert [s["scores"] for s in found["systems"]] == [s["scores"] for s in by_file["systems"]]
    storyctl("train", "--run", "runs/a", *SHORT, "--set", "mle.rate=0.1", "--steps", 2)
    assert "from before it was trained further" in storyctl(*compare).stderr


def test_an_earlier_releases_run_is_not_asked_about_the_table_that_it_read(storyctl, told):
    write_table(range(12))
    rows = [
        f"hike {n // 2},p{n}.png,We saw a hill.,{'val' if n > 7 else 'train'}" for n in range(12)
    ]
    Path("data/table.csv").write_text("\n".join(["album,photo,text,split", *rows]))
    apart = "--set", "data.columns.position=none"
    storyctl("extract", *apart)
    run = Path(storyctl("train", *apart, *SHORT, "--json").json["run"])
    assert "reading is meant" in storyctl("train", *SHORT).stderr
    # Such a release took each row for a caption unasked, and recorded no albums.
    manifest = json.loads((run / "run.json").read_text())
    manifest["data"] |= {"columns": {}, "has_ranked_splits": True}
    (run / "run.json").write_text(json.dumps(manifest))
    (run / "seen.json").unlink()
    assert told(run, "val") == {f"p{n}.png" for n in range(8, 12)}
    found = storyctl("train", *SHORT, "--json").json
    assert (found["run"], found["was_finished"]) == (str(run), True)
    assert "reading is meant" in storyctl("train", *SHORT, "--seed", 1).stderr
