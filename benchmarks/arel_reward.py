"""An AREL run's learned reward, as it stood at the end, on saved predictions and on human stories.

Run it in the run's workspace. The first file is the baseline of a paired t-test over sequences.
"""

import argparse
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import load_file
from scipy.stats import ttest_rel

from storyctl.api import Predictions, Request, RunGenerator
from storyctl.data.dataset import open_dataset
from storyctl_plugins.rewards.arel import Arel, ArelOptions

PREFIX = "weights.learned_rewards.0."


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path)
    parser.add_argument("predictions", type=Path, nargs="+")
    arguments = parser.parse_args()
    generator = RunGenerator(arguments.run, stores=True)
    generator.load()
    run = generator.run
    reward = Arel(ArelOptions(**run.manifest.settings["reward"]["arel"]))
    reward.build(generator.decoder, run.manifest.encoder.offered)
    stored = load_file(run.checkpoint("rl", "last")).items()
    reward.load_state_dict({k.removeprefix(PREFIX): v for k, v in stored if k.startswith(PREFIX)})

    humans = {story.id: story for story in open_dataset(Path(run.manifest.data.path)).stories}
    systems = {
        str(path): {story.id: story.sentences for story in Predictions.read(path).stories}
        for path in arguments.predictions
    }
    told = [humans[name] for name in next(iter(systems.values()))]
    systems["human"] = {story.id: list(story.sentences) for story in told}
    with generator.reading([photo for story in told for photo in story.photos]):
        requests = [Request(id=s.id, photos=s.photos, sentences=len(s.photos)) for s in told]
        batch = generator.batch(requests)
    baseline = None
    for name, texts in systems.items():
        values = reward.eval()(batch, [texts[story.id] for story in told]).cpu()
        means = np.array(
            [float(part.mean()) for part in values.split([len(s.photos) for s in told])]
        )
        test = "" if baseline is None else f" (p = {ttest_rel(means, baseline).pvalue:.2g})"
        print(f"{name}: {100 * means.mean():.2f}{test}")
        baseline = means if baseline is None else baseline


if __name__ == "__main__":
    main()
