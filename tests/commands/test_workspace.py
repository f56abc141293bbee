"""A call's `workspace` gives relative paths their meaning, and the process stays where it is."""

import json
import logging
import shutil
from pathlib import Path

import pytest

from storyctl import api
from storyctl.workspace import in_workspace, keep_spelling, resolve, unresolve

TEXTS = {"1": "we saw the lake .", "2": "the dog ran home ."}


@pytest.fixture
def work(tmp_path, monkeypatch):
    """A workspace, while the current folder is another."""
    (work := tmp_path / "work").mkdir()
    (work / "p.json").write_text(json.dumps(TEXTS))
    (work / "r.json").write_text(json.dumps({key: [text] for key, text in TEXTS.items()}))
    (tmp_path / "here").mkdir()
    monkeypatch.chdir(tmp_path / "here")
    return work


def test_a_write_during_a_call_stays_out_of_the_workspace(work, caplog, monkeypatch):
    (work / "storyctl.toml").write_text("[metric.cider]\nfrequencies = 'r.json'")
    (work / "status.txt").write_text("the workspace's own")
    caplog.set_level(logging.INFO)
    monkeypatch.setattr(caplog.handler, "emit", lambda _: Path("status.txt").write_text("ours"))
    result = api.score(
        "p.json", references="r.json", protocol="coco", metrics="cider", workspace=work
    )
    assert result.scores["cider"] > 0 and str(work) not in result.signature
    assert Path("status.txt").read_text() == "ours"
    assert (work / "status.txt").read_text() == "the workspace's own"


def test_messages_and_results_spell_paths_as_they_were_typed(work):
    for typed in ("absent.json", str(work / "absent.json")):
        with pytest.raises(api.StoryctlError) as raised:
            api.score(typed, workspace=work)
        assert f" {typed}" in raised.value.message
    (work / "q.json").write_text(json.dumps(TEXTS | {"2": ""}))
    table = api.compare(
        ["p.json", "new=q.json"],
        references="r.json",
        protocol="coco",
        metrics="bleu-1",
        html="page.html",
        workspace=work,
    )
    assert [system.name for system in table.systems] == ["p", "new"]
    assert {check["file"] for check in table.checks} == {"q.json"}
    assert (work / "page.html").is_file() and str(work) not in str(table)


def test_a_plugins_path_options_are_resolved_and_stored_as_typed(work):
    class Files(api.Options):
        usual: Path = Path("vectors.txt")
        more: tuple[Path, ...] = ()

    with in_workspace(work):
        keep_spelling([work / "b"])
        options = Files(more=["../a", work / "b"])
        assert (options.usual, *options.more) == (work / "vectors.txt", work / "../a", work / "b")
        assert options.model_dump(mode="json", exclude_defaults=True) == {
            "more": ["../a", str(work / "b")]
        }
        assert unresolve(resolve(".")) == "." and unresolve(f"{work}s/a") == f"{work}s/a"
    assert Files().usual == Path("vectors.txt")


def test_python_stores_what_the_command_line_stores(work, toy_plugins, storyctl, monkeypatch):
    from support.toys import write_workspace

    def stored():
        files = [*work.glob("features/*/manifest.json"), *work.glob("runs/*/*.json")]
        files += work.glob("*.json")
        return {file.relative_to(work): json.loads(file.read_text()) for file in files}

    write_workspace(work)
    (work / "data" / "again").mkdir()
    shutil.copy(work / "data" / "blue.png", work / "data" / "again" / "red.png")
    photos = ["data/red.png", "data/again/red.png"]
    fresh = shutil.copytree(work, work.with_name("fresh"))
    monkeypatch.chdir(work)
    store = Path(storyctl("extract", "--json").json["store"]).name
    for line in (
        f"train --steps 1 --run runs/a --features {store}",
        "train --steps 1 --from a",
        "sample --run a --greedy --output test.json",
        f"sample {' '.join(photos)} --run runs/a --greedy --output own.json",
    ):
        assert storyctl(*line.split()).status == 0
    expected = stored()

    monkeypatch.chdir(here := work.with_name("here"))
    shutil.rmtree(work)
    fresh.rename(work)
    api.extract(workspace=work)
    api.train(steps=1, run="runs/a", features=store, workspace=work)
    api.train(steps=1, from_="a", workspace=work)
    api.sample(run="a", greedy=True, output="test.json", workspace=work)
    api.sample(photos, run="runs/a", greedy=True, output="own.json", workspace=work)
    assert stored() == expected and len(expected) > 8
    assert api.export("a", output="sent", workspace=work).path == work / "sent"
    assert not any(here.iterdir())
