"""What a validation measures, and the signs that RL is earning its reward with bad text."""

from collections.abc import Callable, Mapping, Sequence
from itertools import chain

from storyctl.errors import StoryctlError
from storyctl.generation.writing import WrittenStories
from storyctl.models.learned_reward import LearnedReward
from storyctl.processes import current_group
from storyctl.records import Story
from storyctl.reporting import quietly
from storyctl.rewards import Examples
from storyctl.training.loop import Validate, Validation, Values
from storyctl.training.objective import Means, MeanStat, Objective
from storyctl.training.plan import TrainPlan
from storyctl.training.rollouts import weighted_sum

_STORIES_TO_LOG = 3
_DANGLING = frozenset({"a", "an", "and", "at", "his", "my", "of", "our", "the", "their", "with"})
_STOPS = frozenset(".!?,;")
_RISE_IN_SHARE = 0.25


def validator(
    plan: TrainPlan, objective: Objective, write: Callable[[], WrittenStories]
) -> Validate:
    """The function that completes each validation of a stage. `write` gives its stories.

    MLE writes them only if a metric selects the weights. RL also rewards them, and watches for
    collapse.
    """
    options = objective.options

    def validate_mle(losses: Values, first: Values) -> Validation:
        if options.select == "loss":
            return Validation(losses)
        return Validation({**losses, options.select: _score(plan, options.select, write().stories)})

    if objective.stage == "mle":
        return validate_mle
    humans = Examples(plan.validation)
    length = text_stats([story.sentences for story in plan.validation_with_photos])["length"]

    def validate_rl(losses: Values, first: Values) -> Validation:
        written = write().stories
        values = {**losses, **_rewards_and_text_stats(plan, written, humans)}
        if options.select not in ("loss", "reward"):
            values[options.select] = _score(plan, options.select, written)
        stories = [story.text for story in written[:_STORIES_TO_LOG]]
        if not options.guard:
            return Validation(values, stories)
        signs = signs_of_collapse(
            first or values,
            values,
            human_length=length.total / length.size,
            learns_likelihood=objective.learns_likelihood,
        )
        return Validation(values, stories, signs)

    return validate_rl


def text_stats(stories: Sequence[Sequence[str]]) -> dict[str, MeanStat]:
    """Tokens a sentence, trigrams that repeat in their story, and empty or dangling sentences."""
    tokens = sentences = trigrams = repeats = bad_endings = 0
    for story in stories:
        split = [sentence.split() for sentence in story]
        found = list(chain.from_iterable(zip(s, s[1:], s[2:], strict=False) for s in split))
        tokens += sum(map(len, split))
        sentences += len(split)
        trigrams += len(found)
        repeats += len(found) - len(set(found))
        bad_endings += sum(map(_ends_badly, split))
    return {
        "length": MeanStat(tokens, sentences),
        "repeats": MeanStat(repeats, trigrams),
        "bad-endings": MeanStat(bad_endings, sentences),
    }


def signs_of_collapse(
    first: Mapping[str, float],
    now: Mapping[str, float],
    *,
    human_length: float,
    learns_likelihood: bool,
) -> list[str]:
    """How the validation values `now` have gone wrong since those of step 0."""
    shortest, longest = sorted([first["length"], human_length])
    is_wrong = {
        "length": not shortest / 2 <= now["length"] <= longest * 2,
        # Not every objective measures the entropy.
        "entropy": "entropy" in now
        and not first["entropy"] / 10 <= now["entropy"] <= first["entropy"] * 2 + 1,
        "repeats": now["repeats"] > first["repeats"] + _RISE_IN_SHARE,
        "bad-endings": now["bad-endings"] > first["bad-endings"] + _RISE_IN_SHARE,
        # A reward alone may move far from the human sentences and still write well.
        "loss": learns_likelihood and now["loss"] > first["loss"] * 1.5 + 0.5,
    }
    return [
        f"{name} went from {first[name]:.2f} to {now[name]:.2f}"
        for name, wrong in is_wrong.items()
        if wrong
    ]


def _rewards_and_text_stats(
    plan: TrainPlan, written: list[Story], humans: Examples
) -> dict[str, float]:
    own, means = current_group().share(written), Means()
    texts, examples = [story.sentences for story in own], list(map(humans.for_photos, own))
    fixed = [reward for reward in plan.rewards if not isinstance(reward.reward, LearnedReward)]
    if fixed and own:
        means.add(weighted_sum(fixed, {r.name: r.values(examples, texts) for r in fixed})[1])
    means.add(text_stats(texts))
    return means.pooled().values()


def _score(plan: TrainPlan, metric: str, written: list[Story]) -> float:
    from storyctl.scoring.scorer import score

    with quietly():
        scores = score(
            written,
            references=plan.validation,
            protocol=plan.dataset.protocol,
            metrics=[metric],
            options=plan.metric_options,
        ).scores
    value = scores.get(metric, next(iter(scores.values())) if len(scores) == 1 else None)
    if value is None:
        raise StoryctlError(
            f"{metric} is not one number on the validation stories.",
            hint="Select by one score, such as bleu-4, or validate on more stories.",
        )
    return value


def _ends_badly(tokens: list[str]) -> bool:
    last = next((token for token in reversed(tokens) if token not in _STOPS), None)
    return last is None or last.rstrip(".!?").lower() in _DANGLING
