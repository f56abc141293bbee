import json
from pathlib import Path

import pytest
from PIL import Image
from safetensors.torch import load_file

from fixtures.paragraphs import ANIMALS
from support.toys import log_events

SMALL = ["--set", "fusion.width=8"]
RECIPES = Path(__file__).parents[2] / "examples" / "recipes"


@pytest.fixture
def run(imported, storyctl):
    outcome = storyctl("train", "--decoder", "hierarchical", *SMALL, "--steps", 120, "--run", "run")
    assert outcome.status == 0, outcome.stderr
    return "run"


def test_the_count_comes_from_the_stop_head_the_user_or_the_reference(run, storyctl):
    def written(*flags):
        found = storyctl("sample", "--run", run, "--json", *flags).json
        return [story["sentences"] for story in found["stories"]], found["source"]["sentence_count"]

    human = [[*ANIMALS.values()][number % 3] for number in range(25, 31)]
    assert written() == (human, "stop-head")
    assert written("--sentences", "reference") == (human, "reference")
    paragraphs, source = written("--sentences", 4)
    assert ({len(paragraph) for paragraph in paragraphs}, source) == ({4}, "user")
    capped, _ = written("--set", "search.max_sentences=2")
    assert capped == [paragraph[:2] for paragraph in human]
    assert (
        "stop, reference, or a number" in storyctl("sample", "--run", run, "--sentences", 0).stderr
    )
    assert storyctl("score", "preds.json", "--json").json["protocol"] == "paragraph"


def test_a_part_that_all_photos_share_does_not_reach_the_discourse_lstm(imported, storyctl):
    flags = ["--fusion", "max", "--set", "mle.batch_size=18", "--steps", 60, "--run", "run"]
    assert storyctl("train", "--decoder", "hierarchical", *SMALL, *flags).status == 0
    weights = load_file("run/checkpoints/mle-best.safetensors")
    [means] = (values for name, values in weights.items() if name.endswith("norm.running_mean"))
    # A maximum over regions lies above their mean.
    assert means.mean() > 0.2
    written = storyctl("sample", "--run", "run", "--json").json["stories"]
    assert [story["sentences"] for story in written[:3]] == [
        ANIMALS[k] for k in ("cat", "cow", "dog")
    ]


def test_attended_regions_are_drawn_on_the_photo(run, storyctl):
    assert storyctl("sample", "--run", run, "--attention", "pictures").status == 0
    assert sorted(file.name for file in Path("pictures").iterdir()) == [
        f"{number}.png" for number in range(25, 31)
    ]
    colours = {
        colour for _, colour in Image.open("pictures/25.png").convert("RGB").getcolors(10**6)
    }
    assert (255, 255, 0) in colours


def test_rl_works_on_whole_paragraphs(imported, storyctl):
    flags = "--reward cider --reward expressiveness --set reward.expressiveness.level=story "
    flags += "--set rl.baseline=greedy --set rl.block_ngrams=3 --set search.block_ngrams=3"
    outcome = storyctl(
        "train", "--decoder", "hierarchical", *SMALL, *flags.split(), "--steps", 20, "--run", "run"
    )
    assert outcome.status == 0, outcome.stderr
    last = log_events("run", "validation")[-1]
    assert last["stage"] == "rl" and last["reward:cider"] > 0 and last["repeats"] == 0


def test_the_manager_worker_takes_a_fusion_and_keeps_it_on_a_warm_start(imported, storyctl):
    first = storyctl("train", "--fusion", "early-attention", *SMALL, "--steps", 2, "--run", "one")
    assert "Fusion: early-attention over visual" in first.stderr and first.status == 0
    assert storyctl("train", "--from", "one", "--steps", 1, "--run", "two").status == 0
    assert json.loads(Path("two/run.json").read_text())["fusion"]["name"] == "early-attention"
    assert "not max" in storyctl("train", "--from", "one", "--fusion", "max").stderr
    assert "no stop head" in storyctl("sample", "--run", "one", "--sentences", "stop").stderr


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--decoder hierarchical --set fusion.streams=language", "needs language features, and {}"),
        ("--decoder hsrl --fusion max", "does not take regions"),
        ("--set fusion.width=8", "no fusion is chosen"),
        ("--fusion mean", "There is no fusion named mean"),
    ],
)
def test_a_fusion_that_cannot_work_is_refused_and_the_store_is_whole(
    imported, farm, storyctl, flags, message
):
    before = {file: file.read_bytes() for file in imported.rglob("*.*") if file.is_file()}
    outcome = storyctl("train", *flags.split())
    assert outcome.status == 1 and message.format(imported.relative_to(farm)) in outcome.stderr
    assert before == {file: file.read_bytes() for file in before}
    assert not Path("runs").exists()


def test_long_paragraphs_are_cut_for_training(imported, storyctl):
    flags = ["--set", "train.max_sentences=2", "--steps", 0]
    assert "first 2 sentences of 6 longer" in storyctl("train", *flags).stderr


def test_the_recipe_prints_both_of_the_papers_tables(imported, storyctl):
    Path("words.txt").write_text("dog 1 0\ncat 0 1\ncow 1 1\n")
    flags = "--system IMG+MAX --system IMG+ATT --steps 10 --set metric.wmd.vectors=words.txt --json"
    flags += " --set encoder.name=bottom-up"
    tables = storyctl("experiment", RECIPES / "paragraphs.toml", *SMALL, *flags.split()).json
    accuracy, diversity = ({row["name"]: row for row in t["systems"]} for t in tables["tables"])
    assert list(accuracy) == ["IMG+MAX", "IMG+ATT", "shuffled stories"]
    assert {"wmd", "cider", "meteor", "bleu-4"} <= accuracy["IMG+ATT"]["intervals"].keys()
    assert list(diversity["references"]["scores"]) == ["mbleu", "self-cider"]
