"""The contract of a metric."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import ClassVar

from numpy.typing import ArrayLike

from storyctl.errors import StoryctlError, counted
from storyctl.options import Plugin
from storyctl.records import Floats
from storyctl.reporting import warn
from storyctl.scoped import holding
from storyctl.scoring.corpus import Corpus

_counts: ContextVar[Counter[tuple[str, str, str]] | None] = ContextVar("tallies", default=None)


class UndefinedScoreError(StoryctlError):
    """The error for a metric that has no value on these items.

    The score is reported as null, with the reason.
    """


class Metric(Plugin, ABC):
    """Scores predictions through statistics that add up, so that resampling needs no rescoring.

    Options come from `--set metric.NAME.KEY=VALUE`. A `StoryctlError` from `statistics` loses
    this metric alone: the others are still reported.
    """

    scale: ClassVar[float] = 100.0
    """Scores are multiplied by this for reporting."""

    higher_is_better: ClassVar[bool | Mapping[str, bool | None] | None] = None
    """Which way is better, for all its scores or for each by name.

    Tables then show an arrow and put the best value in bold. None, as for a length, shows neither.
    """

    whole_stories: ClassVar[bool] = False
    """True to be given whole stories even by `per-photo`, whose items are single sentences."""

    resamplable: ClassVar[bool] = True
    """False where a row depends on the other predictions, which rules out intervals and tests."""

    needs_references: bool = True
    """False if it reads no human text. Items then have one blank reference where there is none."""

    def check(self) -> None:
        """Fetch what `statistics` will need, or raise `StoryctlError`. `doctor` calls this."""

    @abstractmethod
    def statistics(self, corpus: Corpus) -> ArrayLike:
        """Return a row of K finite numbers for each item: [N, K], or [N] for one number."""

    def aggregate(self, totals: Floats, count: Floats) -> Floats | Mapping[str, Floats]:
        """Turn sums of rows [..., K] over `count` [...] items into scores [...].

        The leading axes hold items or resamples, so index with `totals[..., k]`. NaN stands for
        no score. A metric with several scores names them `NAME-PART`, as in `bleu-4`. The
        default is the mean of the first column.
        """
        return totals[..., 0] / count

    def signature(self, corpus: Corpus) -> Mapping[str, object]:
        """The choices that move the score. The default is every option that was changed."""
        return dict(self.options.model_dump(mode="json", exclude_defaults=True))


@dataclass(frozen=True)
class Tally:
    """A count of what a metric could not score in full, and the sentence that reports it."""

    kind: str
    count: int
    message: str


def tally(kind: str, count: int, noun: str, happened: str) -> None:
    """Count what a metric or reward could not score in full, such as texts that were `cut`.

    Scoring adds up a system's counts, and reports each beside its scores in a sentence of the
    total, the noun and what `happened`. Training and sampling warn once, of their totals.
    """
    if not count:
        return
    if (counts := _counts.get()) is None:
        warn(f"{counted(count, noun)} {happened}.")
    else:
        counts[kind, noun, happened] += count


@contextmanager
def collecting_tallies() -> Iterator[list[Tally]]:
    """Yield a list that holds the block's totals once it ends, and warn of each of them then."""
    counts: Counter[tuple[str, str, str]] = Counter()
    totals: list[Tally] = []
    with holding(_counts, counts):
        yield totals
    for (kind, noun, happened), count in counts.items():
        totals.append(Tally(kind, count, f"{counted(count, noun)} {happened}."))
        warn(totals[-1].message)
