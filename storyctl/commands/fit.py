"""The `storyctl fit` command."""

from pathlib import Path
from typing import Annotated

import typer

from storyctl.commands.flags import AsJson, Assignments, ConfigFile, Data, Steps
from storyctl.output.console import plain, show, show_json


def fit(
    reward: Annotated[str, typer.Argument(metavar="REWARD", help="Such as coherence.")],
    data: Data = None,
    validation: Annotated[
        Path | None,
        typer.Option(metavar="PATH", help="Stories to choose on. Default: the data's val split"),
    ] = None,
    output: Annotated[
        Path | None, typer.Option(metavar="DIR", help="The model's folder. Default: rewards/REWARD")
    ] = None,
    steps: Steps = None,
    config: ConfigFile = None,
    assignments: Assignments = None,
    as_json: AsJson = False,
) -> None:
    """Fit a reward's model by itself. The stories need no photos."""
    from storyctl.config import settings_from

    flags = {"data.path": data, "train.steps": steps}
    settings = settings_from(config, assignments, flags)

    from storyctl.commands.fit_job import fit as fit_reward

    output = output or Path("rewards") / reward
    signature = fit_reward(settings, reward, validation=validation, output=output)
    if as_json:
        show_json({"reward": reward, "folder": output, "signature": signature})
        return
    show(plain(f"The model is in {output}."))
    show(plain(f"Train with --set reward.{reward}.model={output}"))
    show(plain(f"Score with --metric {reward} --set metric.{reward}.model={output}"))
