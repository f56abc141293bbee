"""The walk-throughs run as written on the example workspace, and show what the page says."""

import shlex
import shutil
from pathlib import Path

import pytest

from manual.pages import PAGES, ROOT, code_blocks, commands

PAGE = ROOT / "docs" / "getting-started.md"
INSTALL, COPY, ENTER, *LATER = map(shlex.split, commands(PAGE))
TELL, SCORE, *TRAIN_AND_COMPARE = (words for words in LATER if words[0] != "pip")


@pytest.fixture
def follow(storyctl, tmp_path, monkeypatch):
    """Run one of the page's commands, in the copy of the workspace that the page makes."""
    assert INSTALL == ["pip", "install", "."] and ["cd", COPY[-1]] == ENTER
    made = shutil.ignore_patterns("features", "runs", "preds.json")
    shutil.copytree(ROOT / COPY[-2], tmp_path / "copy", ignore=made)
    monkeypatch.chdir(tmp_path / "copy")

    def printed(words):
        outcome = storyctl(*words[1:])
        assert words[0] == "storyctl" and outcome.status == 0, outcome.stderr
        return outcome.stdout

    return printed


def test_a_story_is_printed_beside_its_photos(follow, tiny_storyteller, tiny_vlm, own_cache):
    with Path("storyctl.toml").open("a") as settings:
        settings.write(f'\n[describer]\nmodel = "{tiny_vlm}"\n')
    story = follow(TELL)
    assert all(name in story for name in ("coffee.jpg", "rocket.jpg", "cat.jpg"))
    assert Path("story.html").exists()


def test_the_scores_are_those_on_the_page(follow):
    [predictions], [shown] = code_blocks(PAGE, "csv"), code_blocks(PAGE, "text")
    Path("mine.csv").write_text(predictions)
    printed, shown = (text.partition("|storyctl:")[0].split() for text in (follow(SCORE), shown))
    assert printed == shown


def test_two_runs_are_trained_and_compared(follow, hub_model, real_curves):
    hub_model("timm/resnet18.a1_in1k")
    *_, table = map(follow, TRAIN_AND_COMPARE)
    assert all(word in table for word in ("mle", "rl", "shuffled", "±"))
    assert Path("runs/rl/curves.png").exists() and Path("systems.html").exists()


def test_the_readme_lists_every_page():
    manual = (ROOT / "README.md").read_text("utf-8").partition("## Manual")[2]
    names = (page.name for page in PAGES if page.parent.name == "docs")
    assert [name for name in names if f"(docs/{name})" not in manual] == []
