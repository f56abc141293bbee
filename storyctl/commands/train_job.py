"""`train`, as the command line and Python call it."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from storyctl.config import Assignments, settings_from
from storyctl.training.settings import tracker_list
from storyctl.workspace import PathLike, in_workspace

if TYPE_CHECKING:
    from storyctl.training.train import Training


def train(
    *,
    data: PathLike | None = None,
    decoder: str | None = None,
    fusion: str | None = None,
    reward: str | Sequence[str] | None = None,
    objective: str | None = None,
    pairs: PathLike | None = None,
    model: str | None = None,
    trust_remote_code: bool = False,
    features: PathLike | None = None,
    run: PathLike | None = None,
    from_: PathLike | None = None,
    steps: int | None = None,
    seed: int | None = None,
    track: str | Sequence[str] | None = None,
    config: PathLike | None = None,
    set: Assignments | None = None,
    workspace: PathLike | None = None,
) -> "Training":
    """Train as `storyctl train` does; the keywords are its flags. Calling it again resumes."""
    flags = {
        "data.path": data,
        "decoder.name": decoder,
        "decoder.model": model,
        "decoder.trust_remote_code": trust_remote_code or None,
        "fusion.name": fusion,
        "rl.rewards": reward or None,
        "rl.pairs": pairs,
        "train.objective": objective,
        "train.features": features,
        "train.run": run,
        "train.warm_start": from_,
        "train.steps": steps,
        "train.seed": seed,
        "train.track": tracker_list(track),
    }
    with in_workspace(workspace) as root:
        settings = settings_from(config, set, flags)
        # A slip in the settings is reported before torch takes its seconds to load.
        from storyctl.training.train import run_training

        result = run_training(settings)
    return replace(result, run=root / result.run, predictions_file=root / result.predictions_file)
