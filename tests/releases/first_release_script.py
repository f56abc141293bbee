"""A user's script for the first release. It runs in a toy workspace, and prints its results."""

import io
import json
import sys
from contextlib import redirect_stdout
from pathlib import Path

from storyctl.api import compare, score
from storyctl.commands.main import run

PLUGIN = """
from storyctl.api import PluginSpec, hookimpl

@hookimpl
def storyctl_encoders():
    return [PluginSpec("colour", "The mean colour", "support.toys:ColourEncoder")]
"""
SHORT = "--set search.max_length=8 --set rl.max_length=8"
TRAININGS = [
    "--steps 12 --run runs/warm",
    "--steps 3",
    "--steps 2 --reward cider --reward bleu=0.5 --set rl.baseline=greedy",
    "--steps 2 --from runs/warm --objective grpo --reward expressiveness --set rl.kl_weight=0.1",
    "--steps 2 --decoder arel --set reward.arel.filters=2 --set rl.turn=1",
    "--steps 2 --decoder hsrl --set decoder.topics=2 --set decoder.factors=4",
    "--steps 2 --decoder hierarchical --fusion max --seed 3",
]
SAMPLINGS = ["--beam 3 --block-ngrams 2", "--top-k 3 --samples 2", "--rerank expressiveness"]
RESUMED = f"train --run runs/resumed --reward cider --set mle.steps=4 {SHORT} --set rl.steps="


def storyctl(line):
    with redirect_stdout(printed := io.StringIO()):
        assert run(["--plugin", "colour.py", *line.split(), "--json"]) == 0, line
    return json.loads(printed.getvalue())


def main(vlm):
    Path("colour.py").write_text(PLUGIN)
    results = {"extract": storyctl("extract")}
    for flags in TRAININGS:
        trained = storyctl(f"train {flags} {SHORT}")
        manifest = json.loads(Path(trained["run"], "run.json").read_text())
        stories = json.loads(Path(trained["predictions"]).read_text())["stories"]
        results[flags] = [trained, manifest["system"], manifest["settings"], stories]
    for number, flags in enumerate(SAMPLINGS):
        results[flags] = storyctl(f"sample --run warm --output {number}.json {flags}")["stories"]
    pretrained = f"sample data/red.png data/blue.png --model {vlm} --tone sad --max-length 9"
    results["pretrained"] = [storyctl(pretrained)[key] for key in ("stories", "source")]
    results["score"] = vars(score("0.json", metrics=["bleu", "cider", "rouge-l"]))
    rows = compare(["0.json", "2.json"], metrics=["cider"], controls=["shuffled"]).systems
    results["compare"] = [[row.scores, row.intervals, row.p_values] for row in rows]
    results["resumed"] = storyctl(f"{RESUMED}4")
    storyctl(f"{RESUMED.replace('resumed', 'unfinished')}2")
    print(json.dumps(results))


if __name__ == "__main__":
    main(sys.argv[1])
