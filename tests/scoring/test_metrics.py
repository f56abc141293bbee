"""Choosing metrics, the diagnostics, and what the commands load."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from storyctl.api import Story, StoryctlError, score


def test_diagnostics_follow_their_definitions():
    texts = {1: "We ran. We ran. We sat.", 2: "we ran . we ran . we sat .", 3: "Go!"}
    result = score(texts, references=texts, protocol="vist-album", metrics=["diagnostics"])
    assert result.scores == pytest.approx(
        {
            "length": 20 / 3,
            "distinct-1": 100 * 6 / 20,
            "distinct-2": 100 * 6 / 17,
            "distinct-3": 100 * 5 / 14,
            "distinct-4": 100 * 5 / 12,
            "repeated-sentences": 100 * 2 / 7,
            "stock-sentences": 100 * 6 / 7,
            "distinct-stories": 100 * 2 / 3,
        }
    )


def test_a_sentence_is_stock_only_if_another_album_has_it():
    told = {
        "1": ("x", "We ran.", "We sat."),
        "2": ("x", "We ran.", "Go!"),
        "3": ("y", "Go!", "Hi."),
    }
    stories = [Story(id=n, album=album, sentences=tuple(s)) for n, (album, *s) in told.items()]
    result = score(
        stories, references=stories, protocol="vist-sequence", metrics=["stock-sentences"]
    )
    assert result.scores == pytest.approx({"stock-sentences": 100 * 2 / 6})


def test_metrics_are_chosen_by_the_names_that_papers_use(scored, albums, refusal):
    every = scored(albums.predictions).json["scores"]
    assert list(every) == ["bleu-1", "bleu-2", "bleu-3", "bleu-4", "meteor", "rouge-l", "cider"]
    chosen = scored(albums.predictions, "--metric", "CIDEr-D", "--metric", "Bleu_4").json["scores"]
    assert chosen == {"cider": every["cider"], "bleu-4": every["bleu-4"]}
    assert "Installed: bleu" in refusal(scored(albums.predictions, "--metric", "blue"))
    assert "It has: bleu-1" in refusal(scored(albums.predictions, "--metric", "bleu-5"))


@pytest.mark.parametrize(
    ("statistics", "problem"),
    [
        (lambda *_: 1 / 0, "ZeroDivisionError"),
        (lambda *_: Path("absent.txt").read_text(), "FileNotFoundError"),
        (lambda *_: [1.0], "ValueError: it gave rows of shape (1,) for 6 items"),
    ],
)
def test_a_crashing_metric_is_named_with_its_package(
    scored, albums, monkeypatch, statistics, problem
):
    monkeypatch.setattr("storyctl_plugins.metrics.standard.RougeL.statistics", statistics)
    outcome = scored(albums.predictions, "--metric", "bleu-4,rouge-l")
    assert outcome.status == 1 and list(json.loads(outcome.stdout)["scores"]) == ["bleu-4"]
    assert f"The metric rouge-l from storyctl failed: {problem}" in outcome.stderr


def test_a_crashing_reward_metric_is_blamed_on_its_reward(scored, albums, monkeypatch, refusal):
    monkeypatch.setattr("storyctl_plugins.rewards.bleu.Bleu.signature", lambda _: 1 / 0)
    message = refusal(scored(albums.predictions, "--metric", "reward:bleu"))
    assert "The reward bleu from storyctl failed: ZeroDivisionError" in message


def test_a_failed_metric_loses_no_other_score(scored, albums, tmp_path):
    outcome = scored(albums.predictions, "--metric", "bleu,spice", "--corenlp", tmp_path)
    result = json.loads(outcome.stdout)
    assert outcome.status == 1
    assert result["scores"] == scored(albums.predictions, "--metric", "bleu").json["scores"]
    assert list(result["failures"]) == ["spice"]
    assert "No score for spice" in outcome.stderr


def test_python_takes_paths_dictionaries_and_records_alike(scored, write, albums, capsys):
    expected = scored(albums.predictions).json
    path = write("p.json", albums.predictions)
    records = [Story(id=name, sentences=(text,)) for name, text in albums.predictions.items()]
    numbered = {int(name): text for name, text in albums.predictions.items()}
    for predictions in (path, str(path), records, numbered):
        assert vars(score(predictions, references=albums.references)) == expected
    assert capsys.readouterr().out == ""


def test_python_raises_one_kind_of_error(albums):
    with pytest.raises(StoryctlError, match="without ids"):
        score(["a story"], references=albums.references)
    with pytest.raises(StoryctlError, match="no engine named java"):
        score(albums.predictions, references=albums.references, engine="java")


@pytest.mark.parametrize("command", [["score"], ["compare", "--control", "all"]])
def test_text_metrics_need_neither_torch_nor_java(write, albums, tmp_path, command):
    program = (
        "import sys; from storyctl.commands.main import run; status = run(sys.argv[1:]); "
        "sys.exit(status or sorted({'torch', 'transformers'} & set(sys.modules)) or 0)"
    )
    files = write("p.json", albums.predictions), "--references", write("r.json", albums.references)
    done = subprocess.run(
        [sys.executable, "-c", program, *command, *files, "--metric", "default,diagnostics"],
        env=os.environ | {"PATH": "", "JAVA_HOME": ""},
        cwd=tmp_path,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    assert "METEOR" in done.stdout
