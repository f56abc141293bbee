"""Raters' preferences between two stories about the same photos, as pairs to train on."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import combinations
from statistics import fmean
from typing import Any

from storyctl.study.analysis import judgements
from storyctl.study.answers import Answers
from storyctl.study.key import Key

FORMAT, VERSION = "storyctl-pairs", 1


def preferred_pairs(key: Key, answers: Answers) -> tuple[list[dict[str, Any]], int]:
    """A record for each compared pair of stories that has a winner, and the number of ties."""
    records, ties = [], 0
    for name, systems, lead in _leads(key, answers):
        item = key.items[name]
        chosen, rejected = (item.sentences[s] for s in (systems if lead > 0 else systems[::-1]))
        if not lead or chosen == rejected:
            ties += 1
            continue
        record = {"id": name, "photos": item.photos, "chosen": chosen, "rejected": rejected}
        records.append({"format": FORMAT, "version": VERSION, **record})
    return records, ties


def _leads(key: Key, answers: Answers) -> Iterator[tuple[str, tuple[str, ...], float]]:
    """Each item and pair of systems, with a number that is positive where the first one won.

    On all criteria together, a winner has more than half of the votes, or the higher mean rating.
    """
    given: dict[tuple[str, tuple[str, ...]], list[list[float]]] = defaultdict(list)
    for criterion in key.criteria:
        for judged, values in judgements(key, answers, criterion).items():
            given[judged].append(values)
    for item in key.items:
        for pair in combinations(key.systems, 2):
            if votes := [vote for values in given[item, pair] for vote in values]:
                wins, losses = (2 * votes.count(side) > len(votes) for side in (1, -1))
                yield item, pair, wins - losses
            elif all(rated := [given[item, (system,)] for system in pair]):
                ours, theirs = (fmean(map(fmean, by_criterion)) for by_criterion in rated)
                yield item, pair, round(ours - theirs, 9)
