"""What a validation measures, and the signs that RL is earning its reward with bad text."""

from collections.abc import Mapping, Sequence
from itertools import chain

from storyctl.training.objective import MeanStat

_DANGLING = frozenset({"a", "an", "and", "at", "his", "my", "of", "our", "the", "their", "with"})
_STOPS = frozenset(".!?,;")
_RISE_IN_SHARE = 0.25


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


def _ends_badly(tokens: list[str]) -> bool:
    last = next((token for token in reversed(tokens) if token not in _STOPS), None)
    return last is None or last.rstrip(".!?").lower() in _DANGLING
