import json
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
import torch
from accelerate import Accelerator
from safetensors.torch import load_file

from storyctl.files.atomic import lock_folder
from storyctl.models.checkpoints import read_checkpoint
from storyctl.training.loop import DataOrder, OptimizerStep, Schedule, StageLoop
from storyctl.training.settings import StageOptions
from support.toys import SENTENCES, log_events, write_workspace

COMMAND = [sys.executable, "-m", "storyctl"]


def checkpoint(run, which):
    return Path(run) / "checkpoints" / f"mle-{which}.safetensors"


def same_tensors(first, second, which="last"):
    one, other = (load_file(checkpoint(run, which)) for run in (first, second))
    return one.keys() == other.keys() and all(torch.equal(one[key], other[key]) for key in one)


def test_the_model_learns_to_look_at_the_photos(trained, storyctl):
    predictions = json.loads(Path("preds.json").read_text())
    assert Path("preds.json").read_bytes() == (trained / "preds.json").read_bytes()
    assert len(predictions["references"]) == 12
    for story in predictions["stories"]:
        assert story["sentences"] == [SENTENCES[Path(photo).stem] for photo in story["photos"]]
    scores = storyctl(
        "score", "preds.json", "--protocol", "per-photo", "--metric", "bleu-4", "--json"
    )
    assert scores.json["scores"]["bleu-4"] == pytest.approx(100)


def test_a_transformer_plugin_trains_and_samples_on_the_same_loop(workspace, storyctl):
    (workspace / "storyctl.toml").write_text("[mle]\nrate = 0.01\n[search]\nmax_length = 8")
    stage = storyctl("train", "--decoder", "tiny-transformer", "--steps", 18, "--json").json
    losses = [event["loss"] for event in log_events(stage["run"], "validation")]
    assert losses[-1] < 0.8 * losses[0]
    assert len(storyctl("sample", "data", "--json").json["stories"][0]["sentences"]) == 5


def test_a_finished_command_says_so_and_changes_nothing(workspace, storyctl):
    run = storyctl("train", "--steps", 6, "--json").json["run"]
    written = checkpoint(run, "last").stat().st_mtime_ns
    Path("preds.json").unlink()
    again = storyctl("train", "--steps", 6)
    assert again.status == 0 and "already finished" in again.stdout
    assert checkpoint(run, "last").stat().st_mtime_ns == written and Path("preds.json").exists()
    assert storyctl("train", "--steps", 6, "--seed", 1, "--json").json["run"] != run


def test_a_higher_limit_continues_to_the_weights_of_an_unbroken_run(workspace, storyctl):
    storyctl("train", "--run", "whole", "--steps", 23)
    storyctl("train", "--run", "parts", "--steps", 7)
    assert not same_tensors("whole", "parts")
    assert "Resuming from step 7" in storyctl("train", "--run", "parts", "--steps", 23).stderr
    assert same_tensors("whole", "parts") and same_tensors("whole", "parts", "best")


def test_the_checkpoint_is_saved_before_a_validation_that_crashes(workspace, storyctl, monkeypatch):
    storyctl("train", "--run", "whole", "--steps", 20)
    validate = StageLoop._validation_values

    def crash_at_ten(loop):
        return validate(loop) if loop._step != 10 else 1 / 0

    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(StageLoop, "_validation_values", crash_at_ten)
        storyctl("train", "--run", "broken", "--steps", 20)
    assert "Resuming from step 10" in storyctl("train", "--run", "broken", "--steps", 20).stderr
    assert same_tensors("whole", "broken")
    whole, broken = ([e | {"time": 0} for e in log_events(run)] for run in ("whole", "broken"))
    assert whole == broken


@pytest.fixture
def heeding_ctrl_c():
    """A shell's background jobs start with it ignored."""
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, previous)


def test_ctrl_c_finishes_the_step_and_saves_it(workspace, storyctl, monkeypatch, heeding_ctrl_c):
    storyctl("train", "--run", "whole", "--steps", 9)
    step, calls = OptimizerStep.step, []

    def interrupted_third(*arguments):
        calls.append(None)
        if len(calls) == 3:
            os.kill(os.getpid(), signal.SIGINT)
        return step(*arguments)

    monkeypatch.setattr(OptimizerStep, "step", interrupted_third)
    stopped = storyctl("train", "--run", "stopped", "--steps", 9)
    assert stopped.status != 0 and "saved at step 3" in stopped.stderr
    assert "not finished" in storyctl("sample", "--run", "stopped").stderr
    assert "Resuming from step 3" in storyctl("train", "--run", "stopped", "--steps", 9).stderr
    assert same_tensors("whole", "stopped")


@pytest.mark.slow
def test_a_killed_process_resumes_to_the_same_weights(workspace, storyctl):
    arguments = ["train", "--steps", "150", "--set", "mle.patience=99", "--run"]
    process = subprocess.Popen([*COMMAND, *arguments, "killed"], stderr=subprocess.DEVNULL)
    last = checkpoint("killed", "last")
    while process.poll() is None and not (last.exists() and read_checkpoint(last).step):
        time.sleep(0.01)
    process.kill()
    assert process.wait() == -signal.SIGKILL
    assert "Resuming from step" in storyctl(*arguments, "killed").stderr
    storyctl(*arguments, "whole")
    assert same_tensors("whole", "killed")


def test_bf16_trains_through_accelerate(workspace, storyctl):
    done = storyctl("train", "--steps", 10, "--run", "run", "--set", "train.precision=bf16")
    assert done.status == 0, done.stderr
    losses = [event["loss"] for event in log_events("run", "validation")]
    assert "in bf16" in done.stderr and losses[-1] < losses[0]


def test_checkpoints_follow_the_clock_between_validations(workspace, storyctl, monkeypatch):
    step, saved = OptimizerStep.step, []

    def watched(*arguments):
        saved.append(read_checkpoint(checkpoint("run", "last")).step)
        return step(*arguments)

    monkeypatch.setattr(OptimizerStep, "step", watched)
    storyctl("train", "--run", "run", "--steps", 4, "--set", "train.checkpoint_seconds=0")
    assert saved == [0, 1, 2, 3]


def test_a_warm_start_keeps_the_weights_and_uses_the_new_rate(trained, storyctl):
    storyctl("train", "--from", trained, "--run", "next", "--steps", 5, "--set", "mle.rate=1e-5")
    assert {event["rate"] for event in log_events("next", "training")} == {1e-5}
    start = read_checkpoint(checkpoint(trained, "best")).value
    assert log_events("next", "validation")[0]["loss"] == pytest.approx(start)
    before, after = (
        load_file(checkpoint(run, which))[f"weights.{name}worker.weight"]
        for run, which, name in ((trained, "best", ""), ("next", "last", "decoder."))
    )
    assert 0 < (after - before).abs().max() < 1e-4
    resized = storyctl("train", "--from", trained, "--set", "decoder.hidden=8")
    assert resized.status == 1 and "do not fit" in resized.stderr


def test_few_stories_raise_the_default_rate_of_a_new_run_only(workspace, storyctl):
    (workspace / "storyctl.toml").write_text("[decoder]\nhidden = 8\n[search]\nmax_length = 6")
    assert "few stories" in storyctl("train", "--run", "new", "--steps", 1).stderr
    storyctl("train", "--run", "warm", "--from", "new", "--steps", 1)
    assert [log_events(run)[0]["rate"] for run in ("new", "warm")] == [2e-3, 2e-4]


def test_step_zero_stays_the_best_until_it_is_beaten(trained, storyctl):
    settings = ["--set", "mle.rate=50", "--set", "mle.patience=2"]
    outcome = storyctl("train", "--from", trained, "--run", "wild", *settings, "--json")
    [stage] = outcome.json["stages"]
    assert (stage["ending"], stage["steps"], stage["best_step"]) == ("patience", 10, 0)
    assert "No validation beat step 0" in outcome.stderr and same_tensors(trained, "wild", "best")


def test_the_last_weights_can_be_kept_though_they_are_worse(trained, storyctl):
    settings = ["--set", "mle.rate=5", "--set", "mle.keep=last", "--steps", 3]
    [stage] = storyctl("train", "--from", trained, "--run", "run", *settings, "--json").json[
        "stages"
    ]
    assert stage["best_step"] == 3
    assert stage["best_value"] > log_events("run", "validation")[0]["loss"]


def test_divergence_is_a_short_error_that_keeps_the_best_weights(workspace, storyctl, monkeypatch):
    monkeypatch.setattr(Accelerator, "clip_grad_norm_", lambda *_: torch.tensor(torch.nan))
    outcome = storyctl("train", "--run", "run")
    assert outcome.status == 1 and "diverged at step 0" in outcome.stderr
    assert read_checkpoint(checkpoint("run", "best")).step == 0


def test_a_metric_can_select_the_weights(workspace, storyctl):
    settings = ["--steps", 30, "--set", "mle.select=bleu-1", "--set", "search.max_length=9"]
    [stage] = storyctl("train", "--run", "run", *settings, "--json").json["stages"]
    assert stage["best_value"] == max(event["bleu-1"] for event in log_events("run", "validation"))
    scored = storyctl("score", "preds.json", "--metric", "bleu-1", "--json").json
    assert scored["scores"]["bleu-1"] == pytest.approx(stage["best_value"])


def test_the_rate_decays_whenever_a_validation_fails_to_beat_the_last():
    schedule, seen = Schedule(rate=8), []
    for score in (1, 3, 2, 2.5, 2.5, 4):
        schedule.observe(score, StageOptions(decay=0.5))
        seen.append((schedule.rate, schedule.bad_validations))
    assert seen == [(8, 0), (8, 0), (4, 1), (4, 2), (2, 3), (2, 0)]


def test_each_epoch_sees_every_story_once_in_a_new_order():
    order = DataOrder(range(10), StageOptions(batch_size=4), seed=0)
    first, second = (
        [s for n in steps for s in order.items_at(n)] for steps in ((0, 1, 2), (3, 4, 5))
    )
    assert first != second and sorted(first) == sorted(second) == list(range(10))
    assert [DataOrder(range(n), StageOptions(), 0).batch_size for n in (10, 160, 40_000)] == [
        4,
        10,
        32,
    ]


def test_whole_albums_are_held_out_where_there_is_no_validation_split(
    tmp_path, toy_plugins, storyctl
):
    write_workspace(tmp_path, splits=("train",))
    storyctl("extract")
    assert "holding out 3 of 30 whole albums" in storyctl("train", "--steps", 1).stderr
    held, kept = (
        {
            story["album"]
            for story in storyctl("sample", "--split", split, "--json").json["references"]
        }
        for split in ("val", "train")
    )
    assert (len(held), len(kept)) == (3, 27) and not held & kept


def test_a_users_own_preds_file_is_never_overwritten(workspace, storyctl):
    storyctl("train", "--run", "elsewhere/first", "--steps", 1)
    storyctl("train", "--run", "runs/second", "--steps", 2)
    assert Path("preds.json").read_bytes() == Path("runs/second/preds.json").read_bytes()
    edited = Path("preds.json").read_text() + " "
    Path("preds.json").write_text(edited)
    outcome = storyctl("train", "--run", "runs/third", "--steps", 1)
    assert Path("preds.json").read_text() == edited
    assert "left as it is" in outcome.stderr and "runs/third/preds.json" in outcome.stdout


def test_stories_with_a_bad_photo_are_left_out_of_the_loss_but_not_the_predictions(
    workspace, storyctl
):
    shutil.rmtree("features")
    Path("data/white.png").write_bytes(b"")
    storyctl("extract")
    outcome = storyctl("train", "--steps", 1)
    assert outcome.status == 0 and "of 36 training stories, for a bad photo" in outcome.stderr
    assert len(json.loads(Path("preds.json").read_text())["references"]) == 12


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--run", "runs/old", "--set", "mle.rate=0.5"], "mle.rate (0.02, now 0.5)"),
        (["--run", "runs/old", "--seed", "4"], "train.seed (0, now 4)"),
        (["--run", "data"], "it is not a run"),
        (["--from", "nowhere"], "nowhere is not a run"),
        (["--decoder", "gru"], "no decoder named gru"),
        (["--set", "decoder.hiden=3"], "Did you mean decoder.hidden"),
        (["--set", "mle.select=taste"], "no metric named taste"),
        (["--set", "train.split=extra"], "no extra split"),
        (["--steps", "-1"], "train.steps cannot be -1"),
        (["--features", "data"], "not a feature store"),
    ],
)
def test_bad_requests_are_refused_before_anything_is_written(
    toy_workspace, storyctl, arguments, message
):
    workspace = toy_workspace("train --run runs/old --steps 0")
    before = {file: file.read_bytes() for file in workspace.rglob("[!.]*") if file.is_file()}
    outcome = storyctl("train", *arguments)
    assert outcome.status == 1 and message in outcome.stderr
    assert {f: f.read_bytes() for f in workspace.rglob("[!.]*") if f.is_file()} == before


def test_training_needs_features_of_these_very_photos(workspace, storyctl):
    shutil.copy("data/blue.png", "data/red.png")
    assert "lacks 1 photo of data, or they have changed since: red.png" in storyctl("train").stderr
    shutil.rmtree("features")
    assert "storyctl extract" in storyctl("train").stderr


@pytest.mark.slow
def test_a_second_writer_is_refused(workspace):
    with lock_folder(Path("run")):
        second = subprocess.run([*COMMAND, "train", "--run", "run"], capture_output=True, text=True)
    assert second.returncode == 1 and "Another storyctl process" in second.stderr


def test_the_schedule_keeps_the_keys_that_checkpoints_have():
    stored = {"rate": 1, "previous_merit": 2, "best_merit": 3, "misses": 4}
    schedule = Schedule.model_validate(stored)
    assert (schedule.previous_score, schedule.best_score, schedule.bad_validations) == (2, 3, 4)
    assert schedule.model_dump().items() >= stored.items()
