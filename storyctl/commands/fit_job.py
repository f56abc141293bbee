"""`fit`: fit a reward's model by itself, on stories that need no photos."""

from pathlib import Path

from storyctl.config import Config
from storyctl.data.dataset import DataOptions, open_dataset
from storyctl.data.fields import canonical_split
from storyctl.errors import StoryctlError
from storyctl.files.outputs import check_outputs
from storyctl.processes import current_group
from storyctl.records import Story
from storyctl.rewards.mix import choose_rewards
from storyctl.rewards.reward import RewardContext
from storyctl.training.loop import make_accelerator
from storyctl.training.settings import TrainOptions


def fit(config: Config, name: str, *, validation: Path | None, output: Path) -> dict[str, object]:
    """Leave the model in `output`, and return the reward's signature."""
    check_outputs(inputs=(), folders=[output])
    data, options = config.options("data", DataOptions), config.options("train", TrainOptions)
    terms = choose_rewards([name], config.section("reward"))
    if len(terms) != 1:
        raise StoryctlError(
            f"{name} is not a single reward.", hint="Name one, as in `storyctl fit coherence`."
        )
    dataset = open_dataset(data.path or Path("data"), reader_name=data.reader, columns=data.columns)
    split = canonical_split(options.validation_split)
    held_out: list[Story] = dataset.split(split) if split in dataset.splits else []
    if validation:
        other = open_dataset(validation, reader_name=data.reader, columns=data.columns)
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
            f"The reward {name} had nothing to fit.",
            hint="Of the built-in rewards only coherence has a model, and it needs --steps over 0.",
        )
    return dict(term.reward.signature())
