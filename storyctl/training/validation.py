"""What a validation measures: the rewards, the use of the photos, and the signs of collapse."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from itertools import chain
from math import ceil
from random import Random

import torch

from storyctl.errors import StoryctlError
from storyctl.generation.writing import WrittenStories
from storyctl.models.batch import distinct_photos
from storyctl.models.learned_reward import LearnedReward
from storyctl.processes import current_group
from storyctl.records import Story
from storyctl.reporting import note, quietly, warn
from storyctl.rewards import Examples
from storyctl.search.settings import SearchOptions
from storyctl.training.loop import DataOrder, Stage, Validate, Validation, Values
from storyctl.training.objective import Means, MeanStat, Objective
from storyctl.training.plan import TrainPlan
from storyctl.training.rollouts import weighted_sum
from storyctl.training.settings import RlOptions

_STORIES_TO_LOG = 3
_DANGLING = frozenset({"a", "an", "and", "at", "his", "my", "of", "our", "the", "their", "with"})
_STOPS = frozenset(".!?,;")
_RISE_IN_SHARE = 0.25
_SAMPLED = "sampled-"
_STORIES_TO_SAMPLE = 32
_STORIES_TO_SHUFFLE = 256
_LEAST_SHUFFLED_GAP = 0.02

Write = Callable[[Sequence[Story], SearchOptions], WrittenStories]


def validator(plan: TrainPlan, objective: Objective, write: Write) -> Validate:
    """The function that completes each validation of a stage.

    MLE writes stories only if a metric selects the weights. RL also rewards them, and watches for
    collapse.
    """
    options = objective.options

    def searched() -> list[Story]:
        return write(plan.validation, plan.search).stories

    def validate_mle(losses: Values, first: Values) -> Validation:
        if options.select == "loss":
            return Validation(losses)
        return Validation({**losses, options.select: _score(plan, options.select, searched())})

    if objective.stage == "mle":
        return validate_mle
    humans = Examples(plan.validation)
    total, size = text_stats([story.sentences for story in plan.validation_with_photos])["length"]
    human_length = total / size

    def validate_rl(losses: Values, first: Values) -> Validation:
        written = searched()
        values = {**losses, **_rewards_and_text_stats(plan, written, humans)}
        if options.select not in ("loss", "reward"):
            values[options.select] = _score(plan, options.select, written)
        stories = [story.text for story in written[:_STORIES_TO_LOG]]
        if not options.guard:
            return Validation(values, stories)
        values |= _stats_of_samples(plan, options, write, human_length)
        signs = signs_of_collapse(
            first or values,
            values,
            human_length=human_length,
            learns_likelihood=objective.learns_likelihood,
        )
        return Validation(values, stories, signs)

    return validate_rl


def at_most(stories: Sequence[Story], most: int) -> Sequence[Story]:
    return stories[:: ceil(len(stories) / most)]


@torch.no_grad()
def shuffled_gap(plan: TrainPlan, stage: Stage, objective: Objective) -> float | None:
    """Report how much higher the loss of the human sentences is under the wrong photos.

    The loss itself does not show whether a model uses its input: most of it is the language's.
    """
    stories = at_most(plan.validation_with_photos, _STORIES_TO_SHUFFLE)
    photos = list(distinct_photos(stories))
    if len(photos) < 2:
        return None
    Random(0).shuffle(photos)
    other = dict(zip(photos, photos[1:] + photos[:1], strict=True))
    size = ceil(DataOrder(stage.training, stage.options, 0).batch_size / stage.options.accumulate)
    decoder, means = objective.decoder.eval(), Means()
    for own in current_group().share_batches(stories, size):
        sentences = objective.encode(own)
        swapped = [replace(s, photos=tuple(other[photo] for photo in s.photos)) for s in own]
        right, wrong = (decoder.log_probs(stage.load(part), sentences) for part in (own, swapped))
        means.add({"gap": MeanStat(float((right - wrong).sum()), len(right))})
    gap = means.pooled().values()["gap"]
    if gap >= _LEAST_SHUFFLED_GAP:
        note(f"On shuffled photos, the validation loss is {gap:.3f} higher.")
    else:
        warn(
            f"The model does no worse on shuffled photos (its validation loss changes by "
            f"{gap:+.3f}), so it hardly uses its input. Train for longer, or on more stories."
        )
    return gap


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
    is_wrong = {}
    # A run that an earlier release began has no samples at step 0.
    for kind in (kind for kind in ("", _SAMPLED) if f"{kind}length" in first):
        shortest, longest = sorted([first[f"{kind}length"], human_length])
        is_wrong[f"{kind}length"] = not shortest / 2 <= now[f"{kind}length"] <= longest * 2
        for share in (f"{kind}repeats", f"{kind}bad-endings"):
            is_wrong[share] = now[share] > first[share] + _RISE_IN_SHARE
    is_wrong |= {
        # Not every objective measures the entropy.
        "entropy": "entropy" in now
        and not first["entropy"] / 10 <= now["entropy"] <= first["entropy"] * 2 + 1,
        # A reward alone may move far from the human sentences and still write well.
        "loss": learns_likelihood and now["loss"] > first["loss"] * 1.5 + 0.5,
    }
    return [
        f"{name} went from {first[name]:.2f} to {now[name]:.2f}"
        for name, wrong in is_wrong.items()
        if wrong
    ]


def _stats_of_samples(
    plan: TrainPlan, options: RlOptions, write: Write, human_length: float
) -> dict[str, float]:
    """The text's stats without the search's rules, which hide repeats and endless sentences."""
    room = ceil(4 * human_length)
    search = SearchOptions(
        method="sample",
        temperature=options.temperature,
        min_length=0,
        soft_length=room,
        max_length=room,
        batch_size=plan.search.batch_size,
    )
    with quietly():
        sampled = write(at_most(plan.validation_with_photos, _STORIES_TO_SAMPLE), search).stories
    stats = text_stats([story.sentences for story in sampled])
    return {f"{_SAMPLED}{name}": total / max(size, 1) for name, (total, size) in stats.items()}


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
