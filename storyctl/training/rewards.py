"""A run's rewards: checked before any training, and prepared before the `rl` stage."""

from typing import Any

from accelerate.utils import set_seed

from storyctl.errors import StoryctlError
from storyctl.models.decoder import Decoder
from storyctl.models.learned_reward import LearnedReward
from storyctl.processes import current_group
from storyctl.reporting import note
from storyctl.rewards.reward import RewardContext
from storyctl.storage.runs import Run
from storyctl.training.plan import TrainPlan


def check_rewards(plan: TrainPlan, run: Run) -> None:
    """Fail now on what would otherwise fail after hours of maximum likelihood."""
    for term in plan.setup.terms:
        if isinstance(term.reward, LearnedReward) and plan.store is None:
            raise StoryctlError(
                f"The reward {term.name} reads stored features, and this decoder has none.",
                hint="Choose another reward.",
            )
        term.check(_context(term.name, plan, run))


def prepare_rewards(plan: TrainPlan, run: Run, decoder: Decoder[Any]) -> None:
    """Load or fit each reward, and record in the run what it chose."""
    group = current_group()
    with group.main_first():
        for term in plan.setup.terms:
            term.prepare(_context(term.name, plan, run))
    set_seed(plan.options.seed % 2**32)
    for term in plan.setup.terms:
        if isinstance(term.reward, LearnedReward):
            term.reward.build(decoder, plan.manifest.encoder.offered)
        choices = {key: str(value) for key, value in term.reward.signature().items()}
        group.require_same(choices, f"the reward {term.name}")
        before = run.manifest.rewards.get(term.name, choices)
        if before != choices and run.checkpoint("rl", "last").exists():
            raise StoryctlError(
                f"{run.path} began RL with {term.name} as {_listed(before)}, "
                f"and here it is {_listed(choices)}.",
                hint=f"Install what it used, or name a new --run with --from {run.path}.",
            )
        run.manifest.rewards[term.name] = choices
        if choices:
            note(f"Reward {term.name}: {_listed(choices)}.")
    run.save_manifest()


def _context(reward: str, plan: TrainPlan, run: Run) -> RewardContext:
    return RewardContext(
        stories=plan.training,
        validation=plan.validation,
        folder=run.rewards_folder / reward,
        steps=plan.options.steps,
    )


def _listed(choices: dict[str, str]) -> str:
    return ", ".join(f"{key} {value}" for key, value in choices.items()) or "its defaults"
