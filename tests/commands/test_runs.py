import json
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from storyctl.output.plots import curves

FROZEN = Path(__file__).parents[1] / "frozen" / "v1"
SHORT = ["--set", "search.max_length=8", "--steps", 1]


@pytest.fixture
def frozen(tmp_path, storyctl):
    shutil.copytree(FROZEN, tmp_path, dirs_exist_ok=True)


def run_shown_command(storyctl, run):
    command = storyctl("runs", "show", run, "--json").json["command"]
    assert command in storyctl("runs", "show", run).stdout.splitlines()
    return storyctl(*shlex.split(command)[1:], "--json").json


@pytest.mark.parametrize(
    "damage", ["", "[]", '{"format": "storyctl-run", "version": 1}', "\0\0", None]
)
def test_the_list_names_a_damaged_run_and_shows_the_others(frozen, storyctl, damage):
    manifest = Path("runs/hsrl/run.json")
    manifest.unlink() if damage is None else manifest.write_text(damage)
    listed = storyctl("runs", "list", "--json").json
    assert [fault["path"] for fault in listed["damaged"]] == ["runs/hsrl"]
    runs = {run["path"]: run for run in listed["runs"]}
    assert len(runs) == 4 and runs["runs/manager-worker"]["rewards"] == ["cider"]
    outcome = storyctl("runs", "list")
    assert outcome.status == 0 and "runs/hsrl is damaged" in outcome.stderr
    [row] = [line for line in outcome.stdout.splitlines() if line.startswith("runs/manager-worker")]
    assert "60 mle + 2 rl" in row and "reward 8.258" in row


def test_an_empty_workspace_has_no_runs(storyctl):
    assert storyctl("runs", "list", "--json").json["runs"] == []
    assert "no runs" in storyctl("runs", "list").stderr
    assert storyctl("runs", "list", "absent").status == storyctl("runs", "show", "a").status == 1


def test_the_commands_do_not_import_torch(frozen):
    code = (
        "import sys; from storyctl.commands.main import run\n"
        "for line in ('list', 'show arel', 'diff arel hsrl', 'plot hsrl --output a.svg'):\n"
        "    assert not run(['runs', *line.split()])\n"
        "assert 'torch' not in sys.modules"
    )
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_a_plot_names_each_system_once_with_its_seeds(frozen, storyctl, real_curves):
    shutil.copytree("runs/hsrl", "runs/hsrl-seed1")
    assert storyctl("runs", "plot", "hsrl", "hsrl-seed1", "arel", "--output", "a.svg").status == 0
    drawn = Path("a.svg").read_text()
    assert all(text in drawn for text in ("runs/hsrl (2 seeds)", "runs/arel", "rl: loss"))
    assert "End it in" in storyctl("runs", "plot", "arel", "--output", "a.doc").stderr
    Path("runs/arel/log.jsonl").unlink()
    assert "logged nothing" in storyctl("runs", "plot", "arel", "--output", "b.png").stderr


def test_seeds_are_drawn_as_their_mean_within_their_range():
    def log(*losses):
        event = {"event": "validation", "stage": "mle"}
        return [event | {"step": step, "loss": loss} for step, loss in enumerate(losses)]

    [axes] = curves({"a": [log(4, 1), log(6, 2), log(8, 6)], "b": [log(3, 3)]}).axes
    assert [list(line.get_ydata()) for line in axes.lines] == [[6, 3], [3, 3]]
    band = axes.collections[0].get_paths()[0].vertices.tolist()
    assert set(map(tuple, band)) == {(0, 4), (0, 8), (1, 1), (1, 6)}


def test_a_diff_has_the_settings_that_differ_and_no_others(workspace, storyctl):
    storyctl("train", "--run", "runs/a", *SHORT)
    changes = ["--seed", 3, "--set", "decoder.hidden=8", "--set", "mle.epochs=2"]
    storyctl("train", "--run", "runs/b", *SHORT, *changes)
    assert storyctl("runs", "diff", "a", "runs/b", "--json").json["differences"] == {
        "decoder.hidden": [32, 8],
        "mle.epochs": [100, 2],
        "train.seed": [0, 3],
    }
    assert "decoder.hidden 32 8" in " ".join(storyctl("runs", "diff", "a", "b").stdout.split())
    assert "the same settings" in storyctl("runs", "diff", "a", "a").stdout


def test_the_shown_command_leaves_out_what_a_file_held_and_the_run_did_not_use(workspace, storyctl):
    Path("more.toml").write_text(
        "[reward.cider]\nend = false\n[train]\nhold_out = 0.2\n[metric.cider]\nfrequencies = 'a'\n"
        "[search]\nsamples = 2\n[decoder]\nname = 'hsrl'\ntopics = 2\n[mle]\nselect = 'loss'"
    )
    run = storyctl("train", "--config", "more.toml", "--reward", "none", *SHORT, "--json").json
    assert [stage["name"] for stage in run["stages"]] == ["mle"]
    assert run_shown_command(storyctl, run["run"]) == run | {"was_finished": True}


def test_the_shown_command_makes_the_same_run_without_any_settings_file(workspace, storyctl):
    Path("data").rename("my data's folder")
    Path("more.toml").write_text('[data]\npath = "my data\'s folder"\n[rl]\nbetas = [0.8, 0.9]')
    common = ["--config", "more.toml", *SHORT]
    storyctl("train", *common, "--run", "runs/2024")
    flags = ["--from", "2024", "--reward", "cider", "--reward", "bleu=0.5", "--seed", 4, "--json"]
    first = storyctl("train", *common, *flags).json
    weights = Path(first["run"], "checkpoints/rl-last.safetensors")
    storyctl("extract", *common[:2], "--set", "encoder.scale=5")
    for file in ("more.toml", "storyctl.toml"):
        Path(file).unlink()
    Path(first["run"]).rename("original")
    assert run_shown_command(storyctl, "original") == first
    assert storyctl("runs", "diff", "original", first["run"], "--json").json["differences"] == {}
    assert tensors(weights) == tensors("original/checkpoints/rl-last.safetensors")
    assert run_shown_command(storyctl, "2024")["was_finished"]

    Path("storyctl.toml").write_text("[decoder]\ndropout = 0.1")
    assert "has since set decoder.dropout" in storyctl("runs", "show", "2024").stderr


def tensors(path):
    from safetensors.numpy import load_file

    return {name: values.tolist() for name, values in load_file(path).items()}


@pytest.mark.parametrize("run", ["manager-worker", "arel", "hsrl", "hierarchical"])
def test_a_run_of_an_early_release_gets_a_command_too(frozen, storyctl, run):
    Path("storyctl.toml").unlink()
    stages = json.loads(Path("runs", run, "run.json").read_text())["stages"]
    again = run_shown_command(storyctl, run)
    assert again["run"] == f"runs/{run}"
    assert again["stages"] == [stage | {"shuffled_gap": None} for stage in stages]
