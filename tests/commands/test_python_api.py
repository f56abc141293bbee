import inspect
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from typer.main import get_command

from storyctl import api
from storyctl.commands.main import make_app
from support.toys import SENTENCES, write_workspace

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture
def elsewhere(tmp_path, toy_plugins, monkeypatch):
    """A workspace with features, while the current folder is an empty one."""
    write_workspace(tmp_path / "work")
    (tmp_path / "here").mkdir()
    monkeypatch.chdir(tmp_path / "here")
    assert api.extract(workspace="../work").store.is_dir()
    yield tmp_path / "work"
    assert Path.cwd() == tmp_path / "here" and not any(Path.cwd().iterdir())


@pytest.mark.parametrize("name", ["extract", "train", "sample"])
def test_the_keywords_are_the_flags(name):
    flags = {
        p.opts[0].lstrip("-").replace("-", "_")
        for p in get_command(make_app()).commands[name].params
    }
    keywords = {key.rstrip("_") for key in inspect.signature(getattr(api, name)).parameters}
    assert keywords == flags - {"json"} | {"workspace"}


def test_the_whole_job_runs_in_a_workspace_and_gives_typed_results(elsewhere):
    training = api.train(run="runs/first", steps=100, workspace=elsewhere)
    assert isinstance(training, api.Training) and training.run == elsewhere / "runs" / "first"
    assert api.train(run="runs/first", steps=100, workspace=elsewhere).was_finished
    predictions = api.sample(split="test", output="test.json", beam=2, workspace=elsewhere)
    assert isinstance(predictions, api.Predictions) and predictions.source["search"]["beam"] == 2
    result = api.score("test.json", metrics=["bleu-4"], workspace=elsewhere)
    assert isinstance(result, api.ScoreResult) and result.scores["bleu-4"] == pytest.approx(100)
    table = api.compare(
        ["test.json"], metrics=["bleu-4"], controls=["shuffled"], workspace=elsewhere
    )
    assert isinstance(table, api.Comparison)

    model = api.load("first", workspace=elsewhere)
    for colours in (["red", "blue"], ["white", "green", "red"]):
        story = model.generate([f"data/{colour}.png" for colour in colours], beam=2)
        assert story.sentences == tuple(SENTENCES[colour] for colour in colours)
    with pytest.raises(api.StoryctlError, match=r"no setting search\.width"):
        model.generate("data/red.png", width=2)
    with pytest.raises(api.StoryctlError, match="is not a run"):
        api.load("runs/second", workspace=elsewhere)


def test_precisions_may_alternate_in_one_process(elsewhere):
    def weights(name, precision):
        run = api.train(
            run=name, steps=2, set={"train.precision": precision}, workspace=elsewhere
        ).run
        return (run / "checkpoints" / "mle-best.safetensors").read_bytes()

    assert weights("a", "fp32") != weights("b", "bf16")
    assert weights("c", "fp32") == weights("a", "fp32")


def test_threads_keep_to_their_own_workspaces(elsewhere, tmp_path):
    folders = [elsewhere, shutil.copytree(elsewhere, tmp_path / "other")]
    with ThreadPoolExecutor(2) as pool:
        runs = pool.map(lambda folder: api.train(steps=1, workspace=folder).run, folders)
        assert [[run] for run in runs] == [list(folder.glob("runs/*")) for folder in folders]


def test_a_setting_at_its_default_finds_the_same_run(elsewhere):
    def run_of(**settings):
        given = {f"search.{key}": value for key, value in settings.items()}
        return api.train(steps=1, set=given | {"mle.select": "bleu-1"}, workspace=elsewhere).run

    plain, changed = run_of(), run_of(frequency_penalty=1)
    assert run_of(frequency_penalty=0) == plain != changed
    for run, penalty in ((plain, 1), (changed, 0)):
        settings = ["mle.select=bleu-1", f"search.frequency_penalty={penalty}"]
        with pytest.raises(api.StoryctlError, match=r"other settings: search\.frequency_penalty"):
            api.train(run=run, steps=1, set=settings, workspace=elsewhere)


def test_the_example_script_runs(tmp_path, hub_model):
    hub_model("timm/resnet18.a1_in1k")
    made = shutil.ignore_patterns("features", "runs", "preds.json")
    workspace = shutil.copytree(EXAMPLES / "workspace", tmp_path / "workspace", ignore=made)
    command = [sys.executable, EXAMPLES / "whole_job.py", workspace]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0 and "CIDEr: " in done.stdout, done.stderr
