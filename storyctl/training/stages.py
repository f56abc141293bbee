"""The two stages of a decoder's training: `mle` on human stories, and `rl` on rewards."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from math import ceil
from typing import Any

from storyctl import registry
from storyctl.errors import StoryctlError
from storyctl.generation.story_generator import StoryGenerator
from storyctl.models.batch import Batch
from storyctl.models.decoder import Decoder
from storyctl.models.learned_reward import LearnedReward
from storyctl.processes import current_group
from storyctl.records import Story
from storyctl.reporting import quietly
from storyctl.rewards.examples import Examples
from storyctl.scoring.score import score
from storyctl.training.collapse import signs_of_collapse, text_stats
from storyctl.training.loss import Means
from storyctl.training.objective import Objective, ObjectiveContext
from storyctl.training.plan import TrainPlan
from storyctl.training.rollouts import weighted_sum
from storyctl.training.settings import RlOptions
from storyctl.training.stage import Assessment, Stage, Values

_STORIES_FOR_ENTROPY = 128
_STORIES_FOR_RANDOM_WEIGHTS = 128
_STORIES_TO_LOG = 3


@dataclass(frozen=True, kw_only=True)
class DecoderStage(Stage):
    """A stage that trains a decoder, and writes the validation stories if a metric selects."""

    objective: Objective
    plan: TrainPlan
    writer: StoryGenerator

    def load(self, items: Sequence[Story]) -> Batch:
        decoder = self.objective.decoder
        return self.plan.loader.batch(items, decoder.streams, next(decoder.parameters()).device)

    def assess(self) -> Assessment:
        if self.options.select == "loss":
            return Assessment({})
        return Assessment(self._selecting_metric(self._validation_stories()))

    def _validation_stories(self) -> list[Story]:
        return self.writer.generate(self.plan.validation).stories

    def _selecting_metric(self, written: list[Story]) -> dict[str, float]:
        plan, name = self.plan, self.options.select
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


@dataclass(frozen=True, kw_only=True)
class RewardStage(DecoderStage):
    """The `rl` stage, which also rewards the validation stories and watches for collapse."""

    options: RlOptions

    def assess(self) -> Assessment:
        written = self._validation_stories()
        own = current_group().share(written)
        texts, examples = [s.sentences for s in own], list(map(self._humans.for_photos, own))
        means = Means()
        fixed = [t for t in self.plan.setup.terms if not isinstance(t.reward, LearnedReward)]
        if fixed and own:
            means.add(weighted_sum(fixed, {t.name: t.values(examples, texts) for t in fixed})[1])
        means.add(text_stats(texts))
        values = means.pooled().values()
        if self.options.select not in ("loss", "reward"):
            values |= self._selecting_metric(written)
        return Assessment(values, [story.text for story in written[:_STORIES_TO_LOG]])

    def signs_of_collapse(self, first: Values, now: Values) -> list[str]:
        if not self.options.guard:
            return []
        human = text_stats([story.sentences for story in self.plan.measurable])["length"]
        return signs_of_collapse(
            first,
            now,
            human_length=human.total / human.size,
            learns_likelihood=self.objective.learns_likelihood,
        )

    @cached_property
    def _humans(self) -> Examples:
        return Examples(self.plan.validation)


def build_stage(name: str, plan: TrainPlan, decoder: Decoder[Any], writer: StoryGenerator) -> Stage:
    """The stage `mle`, or `rl` once the rewards are prepared."""
    choice, first = plan.setup.stages[name], None
    rewards = plan.setup.terms if name == "rl" else ()
    context = ObjectiveContext(decoder=decoder, stories=plan.training, rewards=rewards)
    with registry.plugin_errors("objective", choice.name):
        objective = choice.kind(choice.options, context)
        training, validation = objective.split(plan.training, plan.measurable)
    if name == "rl" and choice.options.select != "loss":
        # The loss and the entropy are only watched here, and some stories are enough for that.
        validation = _at_most(validation, _STORIES_FOR_ENTROPY)
    if name == "mle" and not plan.parent and all(w.requires_grad for w in decoder.parameters()):
        first = _at_most(validation, _STORIES_FOR_RANDOM_WEIGHTS)
    kind: type[DecoderStage] = RewardStage if name == "rl" else DecoderStage
    return kind(
        name=name,
        objective=objective,
        options=choice.options,
        training=training,
        validation=validation,
        first_validation=first,
        plan=plan,
        writer=writer,
    )


def _at_most(stories: Sequence[Story], most: int) -> Sequence[Story]:
    return stories[:: ceil(len(stories) / most)]
