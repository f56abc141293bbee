"""The `fit` command, which fits a reward's model by itself."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from storyctl.commands.flags import AsJson, Data, Steps, command
from storyctl.errors import StoryctlError
from storyctl.output.console import plain, show, show_json
from storyctl.processes import current_group
from storyctl.workspace import resolve

if TYPE_CHECKING:
    from storyctl.config import Config

_OF_TRAINING = [f"train.{key}" for key in ("split", "validation_split", "steps", "precision")]


def _show(done: dict[str, object], *, as_json: AsJson = False) -> None:
    if as_json:
        show_json(done)
        return
    reward, output = done["reward"], done["folder"]
    show(plain(f"The model is in {output}."))
    show(plain(f"Train with --set reward.{reward}.model={output}"))
    show(plain(f"Score with --metric {reward} --set metric.{reward}.model={output}"))


@command(_show, reads=("data", "reward", *_OF_TRAINING))
def fit(
    reward: Annotated[str, typer.Argument(metavar="REWARD", help="Such as coherence.")],
    *,
    data: Data = None,
    validation: Annotated[
        Path | None,
        typer.Option(metavar="PATH", help="Stories to choose on. Default: the data's val split"),
    ] = None,
    output: Annotated[
        Path | None, typer.Option(metavar="DIR", help="The model's folder. Default: rewards/REWARD")
    ] = None,
    steps: Steps = None,
    settings: "Config",
) -> dict[str, object]:
    """Fit a reward's model by itself. The stories need no photos."""
    from storyctl.data.dataset import DataOptions, open_dataset
    from storyctl.data.splits import canonical_split
    from storyctl.files.atomic import check_outputs
    from storyctl.rewards import RewardContext, choose_rewards
    from storyctl.training.loop import make_accelerator
    from storyctl.training.settings import TrainOptions

    output = output or resolve("rewards") / reward
    check_outputs(inputs=(), folders=[output])
    reading = settings.options("data", DataOptions)
    options = settings.options("train", TrainOptions)
    terms = choose_rewards([reward], settings.section("reward"))
    if len(terms) != 1:
        raise StoryctlError(
            f"{reward} is not a single reward.", hint="Name one, as in `storyctl fit coherence`."
        )
    dataset = open_dataset(
        reading.path or resolve("data"),
        reader_name=reading.reader,
        columns=reading.columns,
        shared_albums=reading.shared_albums,
    )
    split = canonical_split(options.validation_split)
    held_out = dataset.split(split) if split in dataset.splits else []
    if validation:
        other = open_dataset(validation, reader_name=reading.reader, columns=reading.columns)
        held_out = other.split(split) if len(other.splits) > 1 else other.stories
    context = RewardContext(
        stories=dataset.split(options.split),
        validation=held_out,
        folder=output,
        steps=options.steps,
        is_fit_command=True,
    )
    [term] = terms
    make_accelerator(options.precision)
    with current_group().main_first():
        term.check(context)
        term.prepare(context)
    if not output.exists():
        raise StoryctlError(
            f"The reward {reward} had nothing to fit.",
            hint="Of the built-in rewards only coherence has a model, and it needs --steps over 0.",
        )
    return {"reward": reward, "folder": output, "signature": dict(term.reward.signature())}
