from pathlib import Path

import pytest

from storyctl.commands.experiment.recipe import read_recipe
from storyctl.commands.extract import RECIPE_PARTS
from storyctl.config import Config, Source, read_toml
from storyctl.training.method import choose_method

EXAMPLES = sorted((Path(__file__).parents[2] / "examples" / "recipes").glob("*.toml"))
# The others are plain settings, for --config.
RECIPES = [path for path in EXAMPLES if read_toml(path).keys() & RECIPE_PARTS]
RECIPE = """
[search]
max_length = 10
[systems.mle]
mle.steps = 30
[systems.bleu-rl]
from = "mle"
rl = { rewards = ["bleu"], steps = 2 }
[systems.unused]
mle.steps = 1
[[tables]]
title = "Overlap"
protocol = "per-photo"
metrics = ["bleu-1", "expressiveness"]
"""


def test_one_command_trains_the_systems_and_compares_them(workspace, storyctl):
    Path("toy.toml").write_text(RECIPE)
    command = ["experiment", "toy.toml", "--system", "bleu-rl", "--seed", 0, "--seed", 1]
    first = storyctl(*command, "--json")
    [table] = first.json["tables"]
    assert [system["name"] for system in table["systems"]] == ["mle", "bleu-rl"]
    assert table["systems"][1]["p_values"].keys() == {"bleu-1", "expressiveness"}
    runs = {path.parent.name for path in Path("runs").glob("*/preds-test.json")}
    assert runs == {"toy-mle", "toy-bleu-rl", "toy-mle-seed1", "toy-bleu-rl-seed1"}
    again = storyctl(*command, "--json")
    assert again.json == first.json and "Stage" not in again.stderr
    assert "Overlap" in storyctl(*command).stdout


def test_seeds_share_a_system_that_names_its_own(workspace, storyctl):
    Path("toy.toml").write_text(RECIPE.replace("mle.steps = 30", "mle.steps = 1\ntrain.seed = 7"))
    command = ["experiment", "toy.toml", "--system", "bleu-rl", "--seed", 0, "--seed", 1, "--json"]
    assert [system["seeds"] for system in storyctl(*command).json["tables"][0]["systems"]] == [1, 2]
    runs = {path.name for path in Path("runs").iterdir()}
    assert runs == {"toy-mle-seed7", "toy-bleu-rl", "toy-bleu-rl-seed1"}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[mle]\nrate = 1", "names no systems"),
        ('[systems.a]\nfrom = "b"', "no system named b comes before it"),
        ('[systems."../a"]', "this is not a system"),
        ("[systems.a]\nrate = 1", "systems.a: rate is not a section"),
        ('[systems.a]\n[[tables]]\nsystems = ["b"]', "has no system b"),
        ('[systems.a]\n[systems.b]\nrl.rewards = ["taste"]', "no reward named taste"),
        ('[systems.a]\n[[tables]]\nmetrics = ["taste"]', "no metric named taste"),
        ('[systems.a]\n[[tables]]\nprotocol = "mine"', "mine"),
        ('[systems.a]\n[[tables]]\ncontrols = ["mine"]', "mine"),
    ],
)
def test_a_faulty_recipe_is_refused_before_any_training(workspace, storyctl, text, message):
    Path("bad.toml").write_text(text)
    outcome = storyctl("experiment", "bad.toml", "--steps", 1)
    assert outcome.status == 1 and message in outcome.stderr and not Path("runs").exists()


@pytest.mark.parametrize("path", RECIPES, ids=lambda path: path.stem)
def test_every_system_of_an_example_recipe_decodes_alike(path):
    recipe, searches = read_recipe(path), set()
    for system in recipe.systems.values():
        config = Config(recipe.shared).overlaid(system.settings, Source.FILE)
        searches.add(choose_method(config).search)
    assert len(searches) == 1
