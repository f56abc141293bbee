"""A run is found by its settings, and no setting is taken and then ignored."""

import json
import shutil
from pathlib import Path
from types import SimpleNamespace

import pytest

from storyctl import registry
from storyctl.config import Config
from storyctl.storage.runs import Run, RunManifest, upgraded
from storyctl.training.method import choose_method, default_settings, fitted_to
from storyctl_plugins.decoders.hierarchical import Hierarchical

SHORT = ["--set", "search.max_length=6", "--steps", 1, "--json"]
RL = ["--reward", "bleu", "--set", "rl.max_length=6"]
FROZEN = Path(__file__).parents[1] / "frozen" / "v1" / "runs"


def system_of(run):
    return Run.open(Path(run)).manifest.system


def edit(run, change):
    stored = json.loads((file := Path(run, "run.json")).read_text())
    change(stored)
    file.write_text(json.dumps(stored))


def test_a_run_is_found_whatever_hash_named_it_and_a_new_seed_joins_its_system(workspace, storyctl):
    run = Path(storyctl("train", *SHORT).json["run"]).rename("runs/manager-worker-0123abcd")
    edit(run, lambda stored: stored.update(system="manager-worker-old"))
    again = storyctl("train", *SHORT).json
    assert (again["run"], again["was_finished"]) == (str(run), True)
    other = storyctl("train", *SHORT, "--seed", 1).json["run"]
    assert other != str(run) and system_of(other) == system_of(run) == "manager-worker-old"
    assert system_of(storyctl("train", *SHORT, "--set", "mle.clip=1").json["run"]) != system_of(run)

    children = [storyctl("train", *SHORT, "--from", run).json["run"]]
    edit(children[0], lambda stored: stored.update(system="warm-old"))
    children.append(storyctl("train", *SHORT, "--from", other, "--seed", 1).json["run"])
    assert list(map(system_of, children)) == ["warm-old"] * 2


def test_an_option_that_was_added_since_had_its_default(workspace, storyctl, monkeypatch):
    run = storyctl("train", *SHORT).json["run"]
    decoder = registry.load("decoder", "manager-worker")

    class Later(decoder.Options):
        depth: int = 1

    monkeypatch.setattr(decoder, "Options", Later)
    for flags in ([], ["--set", "decoder.depth=1"]):
        again = storyctl("train", *SHORT, *flags).json
        assert (again["run"], again["was_finished"]) == (run, True)
    deeper = ["train", *SHORT, "--set", "decoder.depth=2"]
    assert storyctl(*deeper).json["run"] != run
    assert "decoder.depth (unset, now 2)" in storyctl(*deeper, "--run", run).stderr


def test_a_run_under_the_users_name_is_trained_further_only_by_that_name(workspace, storyctl):
    storyctl("train", *SHORT, "--run", "runs/kept")
    assert storyctl("train", *SHORT).json["run"] == "runs/kept"
    assert storyctl("train", *SHORT, "--steps", 2).json["run"] != "runs/kept"
    assert Run.open(Path("kept")).manifest.stages[0].steps == 1


def test_notes_and_tones_are_part_of_the_data(workspace, storyctl):
    path = Path("data/stories.jsonl")
    first, *rest = path.read_text().splitlines()
    runs = []
    for extra in ({}, {"about": "Ana's day"}, {"about": "Rex's day"}, {"tone": "Rex's day"}):
        path.write_text("\n".join([json.dumps(json.loads(first) | extra), *rest]))
        runs.append(storyctl("train", *SHORT).json["run"])
    assert len(set(runs)) == len(set(map(system_of, runs))) == 4
    assert "notes or tones" in storyctl("train", *SHORT, "--run", runs[0]).stderr

    edit(runs[0], lambda stored: stored["inputs"].pop("notes"))
    unrecorded = storyctl("train", *SHORT, "--run", runs[0])
    assert unrecorded.json["was_finished"] and "did not record" in unrecorded.stderr


def test_the_upgrade_drops_only_the_options_that_had_no_effect(tmp_path):
    for name, keeps in (("arel", False), ("hierarchical", True)):
        old = json.loads((FROZEN / name / "run.json").read_text())
        old["invocation"] = {"settings": {"rl.kl_weight": 0.5, "rl.rate": 0.1}}
        new = upgraded(old, tmp_path)
        lost = old["settings"]["rl"].keys() - new["settings"]["rl"].keys()
        assert lost == (set() if keeps else {"passes", "ratio_clip", "kl_weight"})
        assert list(new["invocation"]["settings"]) == ["rl.kl_weight", "rl.rate"][not keeps :]
        assert (new["version"], new["system"]) == (RunManifest.VERSION, old["system"])
        assert upgraded(new, tmp_path) == new


@pytest.mark.parametrize("key", ["settings", "data", "version"])
def test_an_old_manifest_that_lacks_a_part_is_named_as_damaged(storyctl, key):
    shutil.copytree(FROZEN / "hsrl", "runs/old")
    edit("runs/old", lambda stored: stored.pop(key))
    outcome = storyctl("runs", "show", "old")
    assert outcome.status == 1 and key in outcome.stderr


@pytest.mark.parametrize("setting", ["kl_weight=0.1", "passes=3", "ratio_clip=0.1"])
def test_reinforce_refuses_grpos_options_by_name(workspace, storyctl, setting):
    outcome = storyctl("train", *SHORT, *RL, "--set", f"rl.{setting}")
    assert outcome.status == 1 and not Path("runs").exists()
    assert f"rl.{setting.partition('=')[0]}, which is grpo's" in outcome.stderr


def test_a_files_grpo_options_do_not_stop_a_run_without_rl(workspace, storyctl):
    Path("more.toml").write_text("[rl]\nkl_weight = 0.1")
    assert storyctl("train", *SHORT, "--config", "more.toml").status == 0
    assert storyctl("train", *SHORT, "--config", "more.toml", *RL).status == 1


def test_settings_that_have_no_effect_are_refused(workspace, storyctl):
    settings = ["rl.turn=3", "rl.block_ngrams=2", "reward.cider.end=false", "search.samples=3"]
    settings += ["metric.meteor.hter=false", "train.hold_out=0.3", "describer.prompt=x"]
    for setting in settings:
        outcome = storyctl("train", *SHORT, *RL, f"--set={setting}")
        assert f"Error: Nothing uses {setting.partition('=')[0]}, since " in outcome.stderr
    assert not Path("runs").exists()


def test_the_papers_defaults_are_one_setting_away(storyctl):
    def chosen(defaults):
        method = choose_method(Config({"train": {"defaults": defaults}}))
        return method.decoder.options.hidden, method.search.block_ngrams, method.standardises

    assert (chosen("tuned"), chosen("paper")) == ((256, 2, True), (512, 0, False))


def test_recos_tuned_defaults_are_for_its_own_method_alone(storyctl):
    def chosen(rl, **sections):
        method = choose_method(Config().overlaid({"rl": rl, **sections}))
        options, weights = method.stages["rl"].options, [r.weight for r in method.rewards]
        return weights, options.temperature, options.epochs

    reco, plain = {"rewards": "reco"}, ([1, 1, 1], 1, 100)
    assert chosen(reco) == ([10, 1, 20], 0.6, 1)
    assert chosen(reco, reward={"relevance": {"weight": 2}})[0] == [2, 1, 20]
    assert chosen(reco | {"steps": 9})[2] == chosen(reco, train={"steps": 9})[2] == 100
    assert chosen(reco, train={"defaults": "paper"}) == plain
    assert chosen(reco, train={"objective": "grpo"}) == plain
    assert chosen(reco, decoder={"name": "hierarchical"}) == plain
    assert chosen({"rewards": "relevance,coherence,expressiveness"}) == plain


def test_a_warm_start_takes_no_tuned_layers_that_its_run_lacks():
    manifest = SimpleNamespace(decoder="hierarchical", decoder_options={}, fusion={}, search={})
    earlier = SimpleNamespace(manifest=manifest, path=Path("runs/earlier"))
    new, warm = (default_settings(Config(), Hierarchical, run) for run in (None, earlier))
    assert new.section("decoder")["batch_norm"] and "batch_norm" not in warm.section("decoder")


def test_each_layer_of_defaults_beats_those_below_it(storyctl):
    def options(stage, stories=10, **sections):
        config = Config().overlaid(sections)
        return fitted_to(choose_method(config), config, stories).stages[stage].options

    paper = {"defaults": "paper"}
    assert options("mle", stories=5000, train=paper).rate == 2e-4
    assert options("mle", stories=5000).rate == options("mle", train=paper).rate == 2e-3
    assert options("mle", decoder={"name": "hierarchical"}).rate == 1e-3
    assert options("mle", decoder={"name": "hierarchical"}, mle={"rate": 0.5}).rate == 0.5
    learned = {"rewards": ["arel"], "select": "loss"}
    assert options("rl", rl=learned).baseline == "critic"
    assert options("rl", rl=learned, decoder={"name": "hsrl"}).baseline == "greedy"
    assert options("rl", rl=learned | {"objective": "grpo"}).baseline == "mean"
    assert [options("rl", rl=learned | more).epochs for more in ({}, {"steps": 9})] == [1, 100]
    assert options("rl", rl=learned, train=paper).epochs == 3
