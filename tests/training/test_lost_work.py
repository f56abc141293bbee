"""A run is never overwritten, mistaken for another, or lost to a damaged file."""

import json
import shutil
from pathlib import Path

import pytest
import torch

from storyctl import registry
from storyctl.commands.main import out_of_memory
from storyctl.storage.runs import Run, dataset_behind
from storyctl.training.loop import OptimizerStep
from support.toys import log_events

SHORT = ["--set", "search.max_length=8"]
TRAIN = ["train", "--run", "runs/a", *SHORT]
PLUGIN = """
from storyctl.api import PluginSpec, hookimpl
from storyctl_plugins.decoders.manager_worker import ManagerWorker
from support.toys import ColourEncoder

class Mine(ManagerWorker): ...
class Tint(ColourEncoder): ...

@hookimpl
def storyctl_decoders():
    return [PluginSpec("mine", "A decoder", "mine:Mine")]

@hookimpl
def storyctl_encoders():
    return [PluginSpec("tint", "An encoder", "mine:Tint")]
"""


def contents(folder):
    return {file: file.read_bytes() for file in Path(folder).rglob("[!.]*") if file.is_file()}


def manifest(run):
    return Run.open(Path(run)).manifest


def write_plugin(addition=""):
    Path("mine.py").write_text(PLUGIN + addition)
    registry.discover.cache_clear()


@pytest.fixture
def failing(monkeypatch):
    """Make the steps of one stage raise an error, until the returned function is called."""
    step = OptimizerStep.step

    def fail(stage, error):
        def failing_step(self, *arguments):
            if self._objective.stage == stage:
                raise error
            return step(self, *arguments)

        monkeypatch.setattr(OptimizerStep, "step", failing_step)
        return lambda: monkeypatch.setattr(OptimizerStep, "step", step)

    return fail


@pytest.mark.parametrize(
    ("deleted", "message"), [("mle-last*", "cannot go on without"), ("*", "lost the checkpoints")]
)
def test_a_run_without_its_last_checkpoint_is_not_trained_over(
    workspace, storyctl, deleted, message
):
    storyctl(*TRAIN, "--steps", 5)
    for file in Path("runs/a/checkpoints").glob(deleted):
        file.unlink()
    before = contents("runs")
    outcome = storyctl(*TRAIN, "--steps", 9)
    assert outcome.status == 1 and message in outcome.stderr and contents("runs") == before


@pytest.mark.parametrize("flags", [[], ["--reward", "cider"]])
def test_a_run_that_is_over_needs_no_last_checkpoint(workspace, storyctl, flags):
    first = storyctl(*TRAIN, *flags, "--steps", 2, "--json").json
    for file in [*Path("runs/a").glob("checkpoints/*-last*"), Path("runs/a/preds.json")]:
        file.unlink()
    before = contents("runs/a/checkpoints")
    assert storyctl(*TRAIN, *flags, "--steps", 2, "--json").json == first
    assert contents("runs/a/checkpoints") == before and Path("runs/a/preds.json").exists()


def test_lost_best_weights_are_told_of(workspace, storyctl):
    storyctl(*TRAIN, "--steps", 2)
    Path("runs/a/checkpoints/mle-best.safetensors").unlink()
    outcome = storyctl(*TRAIN, "--steps", 3)
    assert outcome.status == 0 and "mle-best.safetensors is gone" in outcome.stderr


@pytest.mark.parametrize(
    "damage",
    [
        lambda log: log[:-300],
        lambda log: log + b'{"eve',
        lambda log: b"",
        lambda log: log[:60] + b"\0\xff" + log[62:],
    ],
    ids=["cut", "torn", "empty", "overwritten"],
)
def test_a_damaged_log_does_not_stop_a_resume(toy_workspace, storyctl, damage):
    toy_workspace(f"{' '.join(TRAIN)} --steps 5")
    log = Path("runs/a/log.jsonl")
    log.write_bytes(damage(log.read_bytes()))
    outcome = storyctl(*TRAIN, "--steps", 6)
    assert outcome.status == 0 and json.loads(log.read_bytes().splitlines()[-1])["step"] == 6
    assert ("1 damaged line" in outcome.stderr) == (b"\0" in log.read_bytes())


def test_training_takes_the_features_that_the_settings_name(workspace, storyctl):
    usual = next(Path("features").iterdir())
    Path("r.toml").write_text("[encoder]\nscale = 3\n[systems.a]\n[systems.b]")
    for command in (["train", "--set", "encoder.scale=3"], ["experiment", "r.toml"]):
        outcome = storyctl(*command, "--steps", 0)
        assert outcome.status == 1 and not Path("runs").exists()
        assert "extract --set encoder.name=colour --set encoder.scale=3" in outcome.stderr
    named = storyctl("train", "--set", "encoder.scale=3", "--features", usual, "--steps", 0, *SHORT)
    assert named.status == 0 and "were made otherwise" in named.stderr

    storyctl("extract", "--config", "r.toml")
    storyctl("extract", "--set", "encoder.scale=5")
    # The second is another spelling of the same features.
    for scale in ("3", '"3.0"'):
        run = storyctl("train", "--set", f"encoder.scale={scale}", "--steps", 0, *SHORT, "--json")
        assert manifest(run.json["run"]).encoder.options == {"scale": 3}


def test_the_workspaces_encoder_gives_way_only_where_it_made_no_store(workspace, storyctl):
    Path("storyctl.toml").write_text('[encoder]\nname = "colour"\nscale = 3\n[decoder]\nhidden = 8')
    assert "were made otherwise" in storyctl(*TRAIN, "--steps", 0).stderr
    storyctl("extract")
    storyctl("extract", "--set", "encoder.scale=5")
    storyctl("train", "--run", "b", "--steps", 0, *SHORT)
    assert [manifest(run).encoder.options["scale"] for run in ("a", "b")] == [2, 3]


@pytest.mark.parametrize("is_early_release", [False, True])
def test_a_copied_workspace_uses_its_own_data(
    workspace, storyctl, tmp_path_factory, monkeypatch, is_early_release
):
    Path("data").rename("albums")
    storyctl(*TRAIN, "--data", "albums/stories.jsonl", "--steps", 0)
    if is_early_release:
        stored = json.loads(Path("runs/a/run.json").read_text())
        del stored["data"]["from_run"]
        Path("runs/a/run.json").write_text(json.dumps(stored | {"version": 1}))
    copy = shutil.copytree(workspace, tmp_path_factory.mktemp("copy"), dirs_exist_ok=True)
    monkeypatch.chdir(copy)
    assert Run.open(workspace / "runs/a").dataset_path() == workspace / "albums/stories.jsonl"
    source = json.loads(Path("preds.json").read_text())["source"]
    assert dataset_behind(source) == copy / "albums/stories.jsonl"
    assert storyctl("sample", "--json").json["source"]["data"] == str(copy / "albums/stories.jsonl")


def test_a_replaced_photo_makes_another_run(workspace, storyctl):
    command = ["train", "--steps", 1, *SHORT, "--json"]
    first, red = storyctl(*command).json["run"], Path("data/red.png").read_bytes()
    shutil.copy("data/blue.png", "data/red.png")
    storyctl("extract")
    outcome = storyctl(*command)
    second = outcome.json["run"]
    assert "a change in the photos" in outcome.stderr and not outcome.json["was_finished"]
    assert second != first and manifest(second).system != manifest(first).system
    assert storyctl(*command).json == outcome.json | {"was_finished": True}
    assert manifest(storyctl(*command, "--seed", 1).json["run"]).system == manifest(second).system
    named = storyctl(*command, "--run", first)
    assert named.status == 1 and "a change in the photos" in named.stderr
    Path("data/red.png").write_bytes(red)
    assert storyctl(*command).json["run"] == first


def test_an_early_releases_run_warns_that_it_cannot_tell_which_photo_it_had(workspace, storyctl):
    storyctl(*TRAIN, "--steps", 0, "--set", "train.defaults=paper")
    stored = json.loads(Path("runs/a/run.json").read_text())
    Path("runs/a/run.json").write_text(json.dumps(stored | {"version": 1, "inputs": None}))
    assert "Several files" not in storyctl(*TRAIN, "--steps", 0).stderr
    shutil.copy("data/blue.png", "data/red.png")
    storyctl("extract")
    assert "Several files were extracted as red" in storyctl(*TRAIN, "--steps", 0).stderr


def test_an_edited_plugin_makes_another_run_unless_it_mends_a_crash(workspace, storyctl, failing):
    command = ["--plugin", "mine.py", "train", "--decoder", "mine", "--steps", 1, *SHORT, "--json"]
    write_plugin()
    mend = failing("mle", KeyboardInterrupt())
    assert storyctl(*command).status != 0
    mend()
    write_plugin("MENDED = True")
    resumed = storyctl(*command)
    assert "goes on after a change in the file of the decoder mine" in resumed.stderr
    assert storyctl(*command).json["was_finished"]
    write_plugin("IMPROVED = True")
    first, second = resumed.json["run"], storyctl(*command).json["run"]
    assert second != first and manifest(second).system != manifest(first).system


def test_an_edited_encoder_gets_a_store_of_its_own(workspace, storyctl):
    extract = ["--plugin", "mine.py", "extract", "--encoder", "tint", "--json"]
    write_plugin()
    first = storyctl(*extract).json["store"]
    write_plugin("SHARPER = True")
    stale = storyctl("--plugin", "mine.py", *TRAIN, "--steps", 0, "--features", first)
    assert "encoder tint was edited" in stale.stderr
    second = storyctl(*extract).json
    assert second["store"] != first and second["encoded"] == 5
    assert storyctl(*extract).json["reused"] == 5
    storyctl("--plugin", "mine.py", "train", "--steps", 0, *SHORT, "--features", second["store"])
    assert storyctl("--plugin", "mine.py", "sample", "data/red.png").status == 0


def test_an_edited_metric_changes_the_signature(storyctl):
    Path("told.json").write_text('{"1": "a red rose", "2": "the sea"}')
    source = (
        "from storyctl.api import PluginSpec, hookimpl\n"
        "from storyctl_plugins.metrics.cider import Cider\n"
        "class Mine(Cider): ...\n"
        "@hookimpl\n"
        "def storyctl_metrics(): return [PluginSpec('mine', 'A metric', 'mine:Mine')]\n"
    )
    flags = "--plugin mine.py score told.json --references told.json --metric mine --json"
    flags += " --protocol coco"
    signatures = []
    for text in (source, source.replace("\n", "\r\n"), source + "EDITED = True"):
        Path("mine.py").write_bytes(text.encode())
        signatures.append(storyctl(*flags.split()).json["signature"])
    assert signatures[0] == signatures[1] != signatures[2]


def test_a_run_stopped_in_rl_is_scored_as_its_mle_stage_left_it(workspace, storyctl, failing):
    storyctl("train", "--run", "runs/mle", "--steps", 10, *SHORT)
    failing("rl", KeyboardInterrupt())
    assert storyctl(*TRAIN, "--steps", 10, "--reward", "cider").status != 0
    stopped, whole = (
        storyctl("score", r, "--metric", "bleu", "--json") for r in ("runs/a", "runs/mle")
    )
    assert stopped.json["scores"] == whole.json["scores"]
    assert "stories of its mle stage" in stopped.stderr
    assert "10 mle + 0 rl" in storyctl("runs", "list").stdout.splitlines()[1]


def test_a_damaged_manifest_does_not_keep_a_run_from_being_scored(workspace, storyctl):
    storyctl(*TRAIN, "--steps", 0)
    Path("runs/a/run.json").write_text("{")
    assert "bleu-1" in storyctl("score", "runs/a", "--metric", "bleu", "--json").json["scores"]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--objective", "grpo"], "Nothing uses rl.objective"),
        (["--set", "rl.objective=grpo"], "Nothing uses rl.objective"),
        (["--set", "rl.rate=0.1"], "Nothing uses rl.rate, since no rl stage runs"),
    ],
)
def test_rl_settings_without_a_reward_are_refused(workspace, storyctl, flags, message):
    outcome = storyctl(*TRAIN, "--steps", 0, *flags)
    assert outcome.status == 1 and message in outcome.stderr and "--reward NAME" in outcome.stderr
    assert not Path("runs/a").exists()


def test_a_file_may_hold_settings_that_a_run_does_not_use(workspace, storyctl):
    Path("more.toml").write_text('[rl]\nrate = 0.1\nobjective = "grpo"\n')
    outcome = storyctl(*TRAIN, "--steps", 0, "--config", "more.toml")
    assert outcome.status == 0 and "Warning: The objective grpo is unused" in outcome.stderr


@pytest.mark.parametrize(
    ("error", "message"),
    [
        (RuntimeError("CUDA error: CUBLAS_STATUS_ALLOC_FAILED"), "The GPU ran out"),
        (RuntimeError("MPS backend out of memory (MPS allocated: 9 GB)"), "The GPU ran out"),
        (MemoryError(), "This machine ran out"),
    ],
)
def test_a_lack_of_memory_is_known_behind_another_error(error, message):
    wrapper = ValueError("The decoder failed.")
    assert out_of_memory(wrapper, ["sample"]) is None
    wrapper.__cause__ = error
    assert message in out_of_memory(wrapper, ["sample"]).message


def test_the_cpu_allocators_own_failure_is_known():
    with pytest.raises(RuntimeError) as failure:
        torch.empty(2**60, dtype=torch.uint8)
    assert "This machine ran out" in out_of_memory(failure.value, ["train"]).message


def test_running_out_of_memory_gets_advice_that_resumes_the_run(workspace, storyctl, failing):
    error, message = torch.OutOfMemoryError("CUDA out of memory."), "The GPU ran out"
    command, mend = [*TRAIN, "--steps", 2, "--reward", "cider"], failing("rl", error)
    outcome = storyctl(*command)
    assert outcome.status == 1 and message in outcome.stderr and "rl.accumulate=4" in outcome.stderr
    mend()
    again = storyctl(*command, "--set", "rl.accumulate=4", "--set", "search.batch_size=8")
    assert again.status == 0 and "Stage mle is over" in again.stderr
    assert log_events("runs/a")[-1]["step"] == 2


def test_cut_sentences_and_words_that_a_warm_start_does_not_know_are_counted(workspace, storyctl):
    path = Path("data/stories.jsonl")
    stories = [json.loads(line) for line in path.read_text().splitlines()]
    texts = [text for story in stories if story["split"] == "train" for text in story["sentences"]]
    outcome = storyctl(*TRAIN, "--steps", 0, "--set", "decoder.max_words=7")
    assert f"Cut {sum('rose' in text for text in texts)} of {len(texts)} training" in outcome.stderr

    told = (s | {"sentences": ["the purple sky ."] * len(s["photos"])} for s in stories)
    path.write_text("\n".join(map(json.dumps, told)))
    outcome = storyctl("train", "--from", "a", "--steps", 0)
    assert "Warning: 25.0% of the training text is unknown" in outcome.stderr


@pytest.mark.parametrize("command", ["train --run", "fit coherence --output"])
def test_a_folder_that_cannot_be_written_is_refused_before_the_data_is_read(storyctl, command):
    Path("file").touch()
    outcome = storyctl(*command.split(), "file/inner")
    assert outcome.status == 1 and "Cannot write file/inner" in outcome.stderr
