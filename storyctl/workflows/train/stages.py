"""Turning a plan into the stages that the loop runs."""

from collections.abc import Sequence
from functools import partial
from math import ceil
from typing import cast

import torch
from accelerate.utils import set_seed

from storyctl.contracts.reward import RewardContext
from storyctl.errors import StoryctlError
from storyctl.generation.story_generator import Narrator
from storyctl.nn.batch import Batch
from storyctl.nn.learned_reward import LearnedReward
from storyctl.processes import current_group
from storyctl.records import Story
from storyctl.reporting import note, quietly
from storyctl.rewards.examples import Examples
from storyctl.storage.runs import Run
from storyctl.training.collapse import signs_of_collapse, text_stats
from storyctl.training.grpo import Grpo
from storyctl.training.likelihood import MaximumLikelihood
from storyctl.training.loss import Means
from storyctl.training.policy_gradient import PolicyGradient, require_states, weighted_sum
from storyctl.training.settings import MleOptions, RlOptions
from storyctl.training.stage import Assessment, Stage
from storyctl.workflows.score import score
from storyctl.workflows.train.plan import TrainPlan

_STORIES_FOR_ENTROPY = 128
_STORIES_FOR_RANDOM_WEIGHTS = 128
_STORIES_TO_LOG = 3


class StageMaker:
    def __init__(self, plan: TrainPlan, run: Run, narrator: Narrator, device: torch.device) -> None:
        self._plan, self._run, self._narrator, self._device = plan, run, narrator, device
        self._terms, self._decoder = plan.setup.terms, narrator.decoder

    def check(self) -> None:
        """Fail now on what would otherwise fail after hours of maximum likelihood."""
        rl = self._plan.setup.stages.get("rl")
        if isinstance(rl, RlOptions) and rl.baseline == "critic":
            require_states(self._decoder)
        for term in self._terms:
            if isinstance(term.reward, LearnedReward) and self._plan.store is None:
                raise StoryctlError(
                    f"The reward {term.name} reads stored features, and this decoder has none.",
                    hint="Choose another reward.",
                )
            term.check(self._context(term.name))

    def make(self, name: str) -> Stage:
        return self._rl() if name == "rl" else self._mle()

    def _mle(self) -> Stage:
        plan, options = self._plan, cast(MleOptions, self._plan.setup.stages["mle"])

        def assess() -> Assessment:
            written = self._narrator.write(plan.validation).stories
            return Assessment(self._metric(options.select, written))

        is_random = not plan.parent and all(w.requires_grad for w in self._decoder.parameters())
        return Stage(
            name="mle",
            objective=MaximumLikelihood(self._decoder, by_token=options.normalise == "tokens"),
            options=options,
            training=plan.training,
            validation=plan.measurable,
            first_validation=_at_most(plan.measurable, _STORIES_FOR_RANDOM_WEIGHTS)
            if is_random
            else None,
            load=self._load,
            assess=None if options.select == "loss" else assess,
        )

    def _rl(self) -> Stage:
        plan, options = self._plan, cast(RlOptions, self._plan.setup.stages["rl"])
        self._prepare_rewards()
        human = text_stats([story.sentences for story in plan.measurable])["length"]
        # The loss and the entropy are only watched here, and some stories are enough for that.
        most = len(plan.measurable) if options.select == "loss" else _STORIES_FOR_ENTROPY
        guard = partial(
            signs_of_collapse,
            human_length=human.total / human.size,
            learns_likelihood=options.mle_weight > 0,
        )
        kind = Grpo if options.objective == "grpo" else PolicyGradient
        return Stage(
            name="rl",
            objective=kind(self._decoder, self._terms, Examples(plan.training), options),
            options=options,
            training=plan.training,
            validation=_at_most(plan.measurable, most),
            load=self._load,
            assess=partial(self._assess_rewards, Examples(plan.validation), options.select),
            guard=guard if options.guard else None,
        )

    def _context(self, reward: str) -> RewardContext:
        return RewardContext(
            stories=self._plan.training,
            validation=self._plan.validation,
            folder=self._run.rewards_folder / reward,
            steps=self._plan.options.steps,
        )

    def _prepare_rewards(self) -> None:
        run, group = self._run, current_group()
        with group.main_first():
            for term in self._terms:
                term.prepare(self._context(term.name))
        set_seed(self._plan.options.seed % 2**32)
        for term in self._terms:
            if isinstance(term.reward, LearnedReward):
                term.reward.build(self._decoder, self._plan.manifest.encoder.offered)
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

    def _assess_rewards(self, humans: Examples, select: str) -> Assessment:
        written = self._narrator.write(self._plan.validation).stories
        own = current_group().share(written)
        texts, examples = [s.sentences for s in own], list(map(humans.for_photos, own))
        means = Means()
        fixed = [term for term in self._terms if not isinstance(term.reward, LearnedReward)]
        if fixed and own:
            means.add(weighted_sum(fixed, {t.name: t.values(examples, texts) for t in fixed})[1])
        means.add(text_stats(texts))
        values = means.pooled().values()
        if select not in ("loss", "reward"):
            values |= self._metric(select, written)
        return Assessment(values, [story.text for story in written[:_STORIES_TO_LOG]])

    def _metric(self, name: str, written: list[Story]) -> dict[str, float]:
        plan = self._plan
        with quietly():
            scores = score(
                written,
                references=plan.validation,
                protocol=plan.protocol,
                metrics=[name],
                options=plan.setup.metric_options,
            ).scores
        value = scores.get(name, next(iter(scores.values())) if len(scores) == 1 else None)
        if value is None:
            raise StoryctlError(
                f"{name} is not one number on the validation stories.",
                hint="Select by one score, such as bleu-4, or validate on more stories.",
            )
        return {name: value}

    def _load(self, stories: Sequence[Story]) -> Batch:
        return self._plan.loader.batch(stories, self._decoder.streams, self._device)


def _at_most(stories: list[Story], most: int) -> list[Story]:
    return stories[:: ceil(len(stories) / most)]


def _listed(choices: dict[str, str]) -> str:
    return ", ".join(f"{key} {value}" for key, value in choices.items()) or "its defaults"
