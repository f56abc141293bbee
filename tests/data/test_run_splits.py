"""Whatever becomes of a dataset, no run is validated or tested on what it learnt from."""

import json
import shutil
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from random import Random

import pytest

from storyctl.api import Photo, Story, StoryctlError
from storyctl.data.dataset import DataOptions, Dataset, open_dataset
from storyctl.data.run_splits import SplitChoice, as_split_for, plan_splits, seen_by, stories_for
from storyctl.data.splits import with_made_splits
from storyctl.storage.runs import Run

FROZEN = Path(__file__).parents[1] / "frozen"
CHOICE = SplitChoice("train", "val", is_named=False, hold_out=0.1, max_sentences=6)


class World:
    """Albums of photos on disk, which a user keeps changing. A photo's bytes name its album."""

    def __init__(self, seed):
        self.random, self.count, self.albums = Random(seed), 0, {}
        self.names_albums, self.names_splits, self.reuses_names = (seed >> n & 1 for n in range(3))
        for _ in range(self.random.randrange(6, 30)):
            self.add()

    def add(self):
        self.count += 1
        number, split = self.count, self.random.choice(["train", "train", "train", "val", "test"])
        stem = "" if self.reuses_names else f"{number}-"
        photos = [Path("data", f"trip{number}", f"{stem}{n}.jpg") for n in range(2)]
        photos[0].parent.mkdir(parents=True)
        for photo in photos:
            photo.write_text(f"{number} {photo}")
        self.albums[number] = {"name": f"trip{number}", "split": split, "photos": photos}

    def change(self):
        number = self.random.choice(list(self.albums))
        album, mark = self.albums[number], f"{self.random.random():.6f}"
        match self.random.choice(["add", "remove", "move", "rename", "rename photos", "resplit"]):
            case "add":
                self.add()
            case "remove" if len(self.albums) > 4:
                del self.albums[number]
            case "move":
                Path("data", mark).mkdir()
                album["photos"] = [p.rename(Path("data", mark, p.name)) for p in album["photos"]]
            case "rename":
                album["name"] = mark
            case "rename photos":
                album["photos"] = [p.rename(p.with_stem(p.stem + mark)) for p in album["photos"]]
            case "resplit":
                album["split"] = self.random.choice(["train", "val", "test"])

    def dataset(self):
        stories = [
            Story(
                id=str(number),
                album=album["name"] if self.names_albums else None,
                split=album["split"] if self.names_splits else None,
                photos=tuple(Photo(p.relative_to("data").as_posix(), p) for p in album["photos"]),
                sentences=("We left.", "We came back."),
            )
            for number, album in self.albums.items()
        ]
        self.random.shuffle(stories)
        made = not self.names_splits
        stories = with_made_splits(stories) if made else stories
        return Dataset(path=Path("data"), protocol=None, stories=stories, has_made_splits=made)


def ids(stories):
    return {story.id for story in stories}


def begin_run(name, dataset, parent=None):
    """Plan and record a run as `train` does, without a model."""
    splits = plan_splits(dataset, DataOptions(), CHOICE, parent)
    manifest = Run.open(FROZEN / "v1/runs/arel").manifest.model_copy(update={"data": splits.record})
    (run := Run(Path(name), manifest)).path.mkdir()
    splits.seen.after(splits.dataset, splits.training, splits.validation).save(run)
    return run, ids(splits.training), ids(splits.validation)


def judged_on(run, dataset, split):
    try:
        return ids(stories_for(run, as_split_for(run, dataset), split))
    except StoryctlError:
        return set()


@pytest.mark.parametrize("seeds", [range(start, 64, 8) for start in range(8)])
def test_no_run_is_judged_on_its_training_data_however_the_albums_change(
    seeds, tmp_path, monkeypatch
):
    judged = 0
    for seed in seeds:
        (tmp_path / str(seed)).mkdir()
        monkeypatch.chdir(tmp_path / str(seed))
        world, run, trained, validated = World(seed), None, set(), set()
        for generation in range(3):
            with suppress(StoryctlError):
                run, training, validation = begin_run(f"run{generation}", world.dataset(), run)
                trained, validated = trained | training, validated | validation
                assert validation and not validation & trained, seed
            for _ in range(6 if run else 0):
                world.change()
                dataset = world.dataset()
                val = judged_on(run, dataset, run.manifest.data.validation_split)
                test = judged_on(run, dataset, "test")
                assert not val & trained and not test & (trained | validated), seed
                # Nor is anything else left out.
                listed = ids(story for story in dataset.stories if story.split == "test")
                assert world.reuses_names or test == listed - trained - validated, seed
                judged += len(val) + len(test)
    assert judged > 50


@pytest.mark.parametrize("has_albums", [True, False])
def test_a_made_split_depends_on_its_own_group_alone(has_albums):
    def splits(numbers, folder=""):
        stories = [
            Story(
                id=str(n),
                album=f"walk {n}" if has_albums else None,
                photos=(Photo(f"{folder}{n}b.jpg"), Photo(f"{folder}{n}a.jpg")),
                sentences=(),
            )
            for n in numbers
        ]
        return {story.id: story.split for story in with_made_splits(stories)}

    every, random = splits(range(2000)), Random(0)
    shares = [list(every.values()).count(split) / 2000 for split in ("train", "val", "test")]
    assert shares == pytest.approx([0.8, 0.1, 0.1], abs=0.025)
    for size, folder in ((1, ""), (7, "img/"), (300, "a\\b\\")):
        assert splits(random.sample(range(2000), size), folder).items() <= every.items()


def test_another_datasets_photos_are_told_from_a_runs_own_by_their_content(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def dataset(folder, split):
        Path(folder).mkdir()
        stories = []
        for n in range(6):
            (file := Path(folder, f"{n}.jpg")).write_text(f"{folder} {n}")
            photos = (Photo(file.name, file),)
            stories.append(Story(id=str(n), split=split, photos=photos, sentences=("A dog.",)))
        return Dataset(path=Path(folder), protocol=None, stories=stories)

    run, trained, _ = begin_run("run", dataset("ours", "train"))
    theirs = dataset("theirs", "test")
    shutil.copy(f"ours/{min(trained)}.jpg", "theirs/5.jpg")
    assert judged_on(run, theirs, "test") == {"0", "1", "2", "3", "4"}


def test_stories_that_share_a_photo_and_name_no_album_are_never_on_both_sides(tmp_path):
    def story(name, split, *photos):
        return Story(id=name, split=split, photos=tuple(map(Photo, photos)), sentences=("a", "b"))

    pairs = [story(f"{n}{m}", "train", f"{n}", f"{n}{m}") for n in range(8) for m in "ab"]
    dataset = Dataset(path=tmp_path, protocol=None, stories=pairs)
    held_out = ids(plan_splits(dataset, DataOptions(), CHOICE, None).validation)
    assert len(held_out) == 4 and len({name[0] for name in held_out}) == 2
    listed = [story("near", "val", "3", "new"), story("far", "val", "x", "y")]
    splits = plan_splits(replace(dataset, stories=pairs + listed), DataOptions(), CHOICE, None)
    assert ids(splits.validation) == {"far"}


def test_folders_whose_photos_have_the_same_names_are_split_by_content(tmp_path):
    def splits(numbers, folder):
        stories = []
        for n in numbers:
            (file := tmp_path / f"{n}.jpg").write_text(str(n))
            photos = (Photo(f"{folder}/{n}/1.jpg", file),)
            stories.append(Story(id=str(n), photos=photos, sentences=()))
        return {story.id: story.split for story in with_made_splits(stories)}

    every = splits(range(60), "here")
    assert set(every.values()) == {"train", "val", "test"}
    assert splits(range(20, 40), "moved").items() <= every.items()
    assert all(splits([n], "alone").items() <= every.items() for n in range(60))


def test_made_splits_without_training_data_say_so(tmp_path):
    stories = with_made_splits([Story(id="1", photos=(Photo("1.jpg"),), sentences=("a",))])
    dataset = Dataset(path=tmp_path, protocol=None, stories=stories, has_made_splits=True)
    with pytest.raises(StoryctlError, match="was drawn for training"):
        plan_splits(dataset, DataOptions(), CHOICE, None)


def test_a_stored_record_is_still_read(tmp_path):
    run = Run.open(shutil.copytree(FROZEN / "v1/runs/arel", tmp_path / "run"))
    shutil.copy(FROZEN / "v1-seen/seen.json", run.seen_file)
    stories = [Story(id=name, album=name, sentences=()) for name in ("lake", "zoo", "fair")]
    seen = seen_by(run, Dataset(path=tmp_path, protocol=None, stories=stories))
    assert ids(seen.not_trained_on(stories)) == {"zoo", "fair"}
    assert ids(seen.never_used(stories)) == {"fair"}


@pytest.fixture
def leaky(tmp_path, storyctl):
    Path("data").mkdir()
    for split, albums in (("train", "ab"), ("val", "cd"), ("test", "bde")):
        rows = [f"{album},{n},{album}{n}.jpg,We saw it {n}." for album in albums for n in (1, 2)]
        Path("data", f"{split}.csv").write_text("\n".join(["album,order,photo,sentence", *rows]))


@pytest.mark.parametrize("command", ["extract", "doctor --data data"])
def test_a_dataset_whose_splits_share_an_album_stops_and_says_how_to_go_on(
    leaky, storyctl, command
):
    outcome = storyctl(*command.split())
    said = " ".join((outcome.stdout + outcome.stderr).split())
    assert outcome.status == 1 and "2 albums in more than one" in said
    assert command != "extract" or ("b, d" in said and "data.shared_albums=first" in said)


def test_a_shared_album_can_stay_in_its_first_split(leaky):
    stories = open_dataset(Path("data"), shared_albums="first").stories
    found = sorted((story.album, story.split) for story in stories)
    assert found == [("a", "train"), ("b", "train"), ("c", "val"), ("d", "val"), ("e", "test")]


@pytest.mark.parametrize("name", ["vist-sample", "stanford-sample", "flickr8k/stories.jsonl"])
def test_official_splits_open_as_they_are(real_data, name):
    checked, plain = (
        open_dataset(real_data / name, shared_albums=how) for how in ("first", "keep")
    )
    assert checked.stories == plain.stories and len(plain.splits) > 1


def test_vists_splits_are_not_refused_for_an_album_in_two(tmp_path):
    for number, split in enumerate(("train", "test")):
        line = {"story_id": number, "album_id": "7", "photo_flickr_id": "9", "text": "we left ."}
        document = {"annotations": [[line | {"worker_arranged_photo_order": 0}]]}
        (tmp_path / f"{split}.story-in-sequence.json").write_text(json.dumps(document))
    assert open_dataset(tmp_path, shared_albums="stop").splits == {"train": 1, "test": 1}
