"""A user can copy a built-in to a file of their own, and a new plugin is one file."""

import ast
from pathlib import Path

import pytest

from storyctl import registry, testing
from storyctl.api import LossOutput
from storyctl_plugins.objectives.grpo import Grpo
from storyctl_plugins.objectives.mle import MaximumLikelihood
from storyctl_plugins.objectives.reinforce import Reinforce
from support.described import write_described
from support.toys import log_events

ROOT = Path(__file__).parents[2]
HOOK = """
from storyctl.api import PluginSpec, hookimpl

@hookimpl
def storyctl_{kind}s():
    return [PluginSpec("mine", "A copy", "mine_{kind}:{name}")]
"""
COPIED = {
    "reader": ("readers/jsonl.py", "JsonLinesReader"),
    "encoder": ("encoders/arel.py", "ArelImporter"),
    "fusion": ("fusions/maximum.py", "Maximum"),
    "decoder": ("decoders/manager_worker.py", "ManagerWorker"),
    "generator": ("generators/storyteller.py", "DefaultStoryteller"),
    "objective": ("objectives/mle.py", "MaximumLikelihood"),
    "reward": ("rewards/meteor.py", "Meteor"),
    "metric": ("metrics/cider.py", "Cider"),
}


@pytest.fixture(autouse=True)
def workspace(tmp_path, storyctl):
    write_described(tmp_path, photos=True)


def copy_with_hook(source, kind, name):
    (file := Path(f"mine_{kind}.py")).write_text(
        source.read_text("utf-8") + HOOK.format(kind=kind, name=name), "utf-8"
    )
    return file


@pytest.mark.parametrize("kind", registry.KINDS)
def test_a_copied_built_in_imports_only_the_api_and_keeps_its_contract(kind, request, monkeypatch):
    source, name = COPIED[kind]
    file = copy_with_hook(ROOT / "plugins" / source, kind, name)
    imports = (
        n for n in ast.walk(ast.parse(file.read_text("utf-8"))) if isinstance(n, ast.ImportFrom)
    )
    assert {n.module for n in imports if n.level or "storyctl" in n.module} == {"storyctl.api"}
    registry.use_files([file.absolute()])
    copied, arguments, options = registry.load(kind, "mine"), [], {}
    if kind == "reader":
        arguments = [Path("data")]
    elif kind == "encoder":
        import numpy as np

        for number, photo in enumerate(photos := sorted(Path("data").glob("*.png"))):
            np.save(f"data/{photo.stem}.npy", np.full(4, number + 1, np.float32))
        arguments, options = [photos], {"path": "data"}
    elif kind == "generator":
        monkeypatch.setattr(
            f"{copied.__module__}.RUN", request.getfixturevalue("tiny_narrator_run")
        )
        options = {"dtype": "fp32"}
    elif kind == "decoder":
        options = {"hidden": 8}
    assert getattr(testing, f"check_{kind}")(copied, *arguments, **options) is None


@pytest.mark.parametrize("kind", [Reinforce, Grpo])
def test_the_rl_objectives_keep_the_contract(kind):
    assert testing.check_objective(kind, max_length=5) is None


def test_an_objective_that_divides_by_its_own_part_breaks_the_contract():
    class ByPart(MaximumLikelihood):
        def loss(self, batch, stories, prepared):
            return LossOutput(-self.decoder.log_probs(batch, prepared.material).mean(), {})

    with pytest.raises(AssertionError, match="in parts"):
        testing.check_objective(ByPart)


def test_a_new_objective_trains_through_the_command_line(storyctl, tiny_lm):
    file = copy_with_hook(ROOT / "examples/plugin/storyctl_example/focal.py", "objective", "Focal")
    flags = (
        f"--plugin {file} train --objective mine --decoder narrator --model {tiny_lm} --steps 8 "
    )
    flags += "--set mle.rate=0.01 --set search.max_length=4 --json --set mle.gamma="
    run = storyctl(*f"{flags}2".split()).json["run"]
    losses = [event["loss"] for event in log_events(run, "validation")]
    assert "narrator-mine-" in run and losses[-1] < losses[0]
    assert "mle.gamma cannot be -1" in storyctl(*f"{flags}-1".split()).stderr


def test_a_new_generator_writes_and_is_reranked_through_the_command_line(storyctl):
    file = copy_with_hook(
        ROOT / "examples/plugin/storyctl_example/template.py", "generator", "Template"
    )
    flags = (
        f"--plugin {file} sample --generator mine --rerank expressiveness --output p.json --json"
    )
    predictions = storyctl(*flags.split()).json
    first = predictions["stories"][0]
    assert first["sentences"][0] == f"First, it is {first['photos'][0][:-4]}."
    assert predictions["source"]["search"]["rerank_by"] == "story"
    assert "beam" not in predictions["source"]["search"]
    assert storyctl("score", "p.json", "--metric", "bleu-1", "--json").json["scores"]["bleu-1"] > 0
