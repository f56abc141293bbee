"""Single stories in a comparison: their scores, and those on which two systems differ most."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from storyctl.comparison.results import ByScore, Difference, mean
from storyctl.comparison.rows import Entry
from storyctl.records import Story
from storyctl.reporting import warn
from storyctl.scoring.pairing import Pairing
from storyctl.scoring.scorer import Scored

_USUAL_SCORE = "meteor"


class Output(NamedTuple):
    """One system's stories and their scores, both by target. Of several seeds, it is the first."""

    name: str
    stories: Mapping[str, Story]
    scores: Mapping[str, ByScore]


def output_of(entry: Entry, seeds: Sequence[Scored], names: Sequence[str]) -> Output:
    """Under `per-photo`, a story's score is the mean of its sentences'."""
    stories = entry.seeds[0]
    parts: dict[str, list[ByScore]] = {target: [] for target in stories}
    for item, scores in seeds[0].per_item().items():
        parts[item if item in parts else item.rpartition("/")[0]].append(scores)
    by_target = {
        target: {name: mean([scores.get(name) for scores in items]) for name in names}
        for target, items in parts.items()
    }
    return Output(entry.name, stories, by_target)


def ranking_score(output: Output, metrics: Sequence[str] | str | None) -> str | None:
    """The score that stories are ranked by: the first one asked for, or else METEOR.

    BLEU comes first among the default metrics, and says little about a single story.
    """
    by_story = list(output.scores.values())
    names = [name for name in by_story[0] if any(s[name] is not None for s in by_story)]
    first = metrics if isinstance(metrics, str) else next(iter(metrics or ()), "default")
    is_usual = first.startswith("default") and _USUAL_SCORE in names
    return _USUAL_SCORE if is_usual else next(iter(names), None)


def largest_differences(
    first: Output, second: Output, pairing: Pairing, by: str | None, count: int
) -> list[Difference]:
    """The `count` targets with the widest gaps, in either direction."""
    if by is None:
        warn("--differences needs a metric that scores single stories, such as meteor.")
        return []
    found = []
    for target, story in second.stories.items():
        one, other = first.scores[target][by], second.scores[target].get(by)
        if one is None or other is None:
            continue
        references = pairing.references.targets[target].references * pairing.has_references
        found.append(
            Difference(
                id=target,
                metric=by,
                gap=other - one,
                scores={first.name: one, second.name: other},
                stories={first.name: first.stories[target].text, second.name: story.text},
                references=[passage.story.text for passage in references],
            )
        )
    # Among equal gaps, other words are more of a difference than the same ones.
    found.sort(key=lambda item: (-abs(item["gap"]), -len(set(item["stories"].values()))))
    return found[:count]
