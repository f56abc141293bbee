import json
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path
from statistics import fmean

import pytest

from storyctl.commands.experiment.recipe import read_recipe
from storyctl.training.loop import OptimizerStep
from support.toys import log_events

SHARED = """
[search]
max_length = 8
beam = 1
[mle]
steps = 15
[[tables]]
protocol = "per-photo"
metrics = ["rouge-l", "bleu-1"]
"""
GRID = """
[sweep]
mle.rate = [1e-4, 0.02]
"decoder.hidden" = [8, 16]
train.seed = [0, 1]
"""


def curve(run, tag):
    reader = pytest.importorskip("tensorboard.backend.event_processing.event_accumulator")
    found = reader.EventAccumulator(str(Path(run, "tensorboard"))).Reload().Scalars(tag)
    return [(point.step, pytest.approx(point.value)) for point in found]


def logged(run, kind, stage="mle"):
    return [(e["step"], e["loss"]) for e in log_events(run, kind) if e["stage"] == stage]


@pytest.mark.slow
def test_a_killed_sweep_resumes_to_one_table_ranked_on_validation(workspace, storyctl):
    pytest.importorskip("tensorboard")
    Path("grid.toml").write_text(SHARED + GRID)
    command = ["experiment", "grid.toml", "--track", "tensorboard"]
    log = Path("runs/grid-model-hidden16-rate0.0001/log.jsonl")
    with subprocess.Popen([sys.executable, "-m", "storyctl", *command]) as process:
        while process.poll() is None and not (log.exists() and '"step": 5' in log.read_text()):
            time.sleep(0.005)
        process.kill()
    assert process.returncode == -signal.SIGKILL

    outcome = storyctl(*command, "--json")
    [table] = outcome.json["tables"]
    assert "Resuming from step" in outcome.stderr and not list(Path("runs").glob("*/preds-test*"))
    ranked = table["ranking"]["systems"]
    assert [row["name"] for row in ranked] == [row["name"] for row in table["systems"]]
    assert [row["settings"]["mle.rate"] for row in ranked] == [0.02, 0.02, 1e-4, 1e-4]
    assert [row["seeds"] for row in table["systems"]] == [2] * 4
    flags = ["--protocol", "per-photo", "--metric", "rouge-l", "--json"]
    by_seed = [
        storyctl("score", run, *flags).json["scores"]["rouge-l"] for run in ranked[0]["runs"]
    ]
    assert ranked[0]["value"] == pytest.approx(fmean(by_seed))
    for run in Path("runs").iterdir():
        assert curve(run, "mle/validation/loss") == logged(run, "validation")
    assert "Ranked on validation by rouge-l" in storyctl(*command[:2]).stdout

    [table] = storyctl(*command[:2], "--split", "test", "--json").json["tables"]
    assert [row["name"] for row in table["systems"]] == [ranked[0]["name"]]
    tested = {str(file.parent) for file in Path("runs").glob("*/preds-test.json")}
    assert tested == set(ranked[0]["runs"])


def test_settings_that_diverge_are_left_out(workspace, storyctl, monkeypatch):
    step = OptimizerStep.step

    def diverging(self, parts, rate):
        if rate == 9:
            raise FloatingPointError
        return step(self, parts, rate)

    monkeypatch.setattr(OptimizerStep, "step", diverging)
    Path("r.toml").write_text(SHARED + "[sweep]\nmle.rate = [9, 0.01]")
    [table] = storyctl("experiment", "r.toml", "--steps", 1, "--json").json["tables"]
    assert table["ranking"]["diverged"] == ["model (mle.rate=9)"]
    assert [row["name"] for row in table["systems"]] == ["model (mle.rate=0.01)", "fixed story"]


def test_a_search_setting_is_swept_without_training_again(workspace, storyctl):
    def search_of(*path):
        return json.loads(Path(*path).read_text())["source"]["search"]

    sweep = '[sweep]\nmle.rate = [0.01, 0.02]\nsearch.min_length = [1, 7]\nrank_by = "cider"'
    Path("r.toml").write_text(SHARED + sweep)
    command = ["experiment", "r.toml", "--steps", 2, "--json"]
    outcome = storyctl(*command)
    [table] = outcome.json["tables"]
    assert {run.name for run in Path("runs").iterdir()} == {"r-model-rate0.01", "r-model-rate0.02"}
    assert outcome.stderr.count("Stage mle: ") == 2 and len(table["systems"]) == 4
    assert "cider" in table["systems"][0]["scores"]
    for least in (1, 7):
        found = search_of(f"runs/r-model-rate0.01/preds-val-min_length{least}.json")
        assert found["min_length"] == least

    best = storyctl(*command, "--split", "test").json["tables"][0]["ranking"]["systems"][0]
    tested = search_of(best["runs"][0], "preds-test.json")
    assert tested["min_length"] == best["settings"]["search.min_length"]


def test_a_run_that_was_trained_for_one_search_of_a_sweep_is_still_used(workspace, storyctl):
    Path("r.toml").write_text('[sweep]\nsearch.beam = [1, 2]\n[[tables]]\nmetrics = ["cider"]')
    for beam in (1, 2):
        storyctl(*f"train --run runs/r-model-beam{beam} --steps 1 --set search.beam={beam}".split())
    outcome = storyctl("experiment", "r.toml", "--steps", 1)
    assert outcome.status == 0 and "Stage mle" not in outcome.stderr


def test_a_system_starts_from_each_of_its_parents_settings(tmp_path):
    (path := tmp_path / "r.toml").write_text(
        '[sweep]\ndecoder.model = ["a/b", "a_b", "A_b"]\n'
        "[systems.mle]\n"
        '[systems.fixed]\ndecoder.model = "c"\n'
        '[systems.rl]\nfrom = "mle"\nsweep.rl.rewards = [["cider"], ["cider", "bleu"]]\n'
    )
    recipe = read_recipe(path)
    assert len({name.lower() for name in recipe.systems}) == 3 + 1 + 6
    assert not any("/" in name for name in recipe.systems)
    for name in recipe.members(["rl"]):
        system = recipe.systems[name]
        assert system.settings["decoder"] == recipe.systems[system.parent].settings["decoder"]
    assert len(recipe.with_parents(["rl"])) == 9


@pytest.mark.parametrize(
    ("sweep", "flags", "message"),
    [
        ("mle.rate = 0.1", [], "mle.rate is not a setting with a list"),
        ("rate = [0.1]", [], "rate is not a setting with a list"),
        ("mle.rat = [0.1]", [], "Did you mean mle.rate"),
        ("mle.rate = [0.1, -1]", [], "mle.rate cannot be -1"),
        ("mle.rate = [0.1, 0.10]", [], "twice"),
        ('mle.rate = [0.1]\nrank_by = "taste"', [], "no metric named taste"),
        ('mle.rate = [0.1]\nrank_by = "length"', [], "cannot be ranked by length"),
        ("mle.rate = [0.1, 0.2]", ["--set", "mle.rate=1"], "sweeps mle.rate"),
        ("".join(f"mle.k{n} = [1, 2, 3]\n" for n in range(30)), [], "over 1,000 systems"),
    ],
    ids=range(9),
)
def test_a_faulty_sweep_is_refused_before_any_training(workspace, storyctl, sweep, flags, message):
    Path("r.toml").write_text(f"[sweep]\n{sweep}")
    outcome = storyctl("experiment", "r.toml", *flags)
    assert outcome.status == 1 and message in outcome.stderr and not Path("runs").exists()


TRAIN = [
    "train",
    "--reward",
    "cider",
    "--set",
    "search.max_length=8",
    "--set",
    "rl.max_length=8",
    "--json",
]


def test_tensorboard_has_each_point_once_and_changes_no_run(workspace, storyctl):
    command = [*TRAIN, "--set", "mle.steps=7", "--set"]
    run = storyctl(*command, "rl.steps=1").json["run"]
    pytest.importorskip("tensorboard")
    late = storyctl(*command, "rl.steps=1", "--track", "tensorboard").json
    assert late["was_finished"] and curve(run, "mle/training/loss") == logged(run, "training")
    assert storyctl(*command, "rl.steps=2", "--track", "tensorboard").json["run"] == run
    assert curve(run, "rl/validation/loss") == logged(run, "validation", "rl")


@pytest.mark.slow
def test_wandb_gets_one_run_across_a_resume(workspace, storyctl, monkeypatch, tmp_path):
    wandb = pytest.importorskip("wandb")
    monkeypatch.setenv("WANDB_MODE", "offline")
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
    for folder in ("CACHE", "CONFIG", "DATA"):
        monkeypatch.setenv(f"WANDB_{folder}_DIR", str(tmp_path / "wandb-home"))
    command = [*TRAIN, "--track", "wandb", "--run", "run", "--set", "mle.steps=2", "--set"]
    try:
        for steps in (1, 2):
            shutil.rmtree("run/wandb", ignore_errors=True)
            assert storyctl(*command, f"rl.steps={steps}").status == 0
            if steps == 1:
                first = json.loads(Path("run/run.json").read_text())["wandb_id"]
    finally:
        wandb.teardown()
    stored = next(Path("run/wandb").glob(f"offline-*/run-{first}.wandb")).read_bytes()
    last = log_events("run", "validation")[-1]
    assert b"mle/validation/loss" in stored and str(last["reward"]).encode() in stored


def test_a_missing_tracker_is_named_with_its_install_command(storyctl, monkeypatch):
    monkeypatch.setitem(sys.modules, "wandb", None)
    outcome = storyctl("train", "--track", "wandb")
    assert outcome.status == 1 and "pip install wandb" in outcome.stderr
