"""Ranking a sweep's systems by one score on their validation stories."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import Any

from storyctl.commands.experiment.recipe import Recipe
from storyctl.errors import StoryctlError, name_some
from storyctl.reporting import progress, quietly
from storyctl.scoring.measurement import choose_metrics
from storyctl.scoring.score import score

_USUAL_SCORE = "meteor"


@dataclass(frozen=True, kw_only=True)
class Ranked:
    """One system of a sweep, with its validation score averaged over its runs."""

    name: str
    system: str
    settings: dict[str, Any]
    value: float
    runs: list[Path]


@dataclass(frozen=True, kw_only=True)
class Ranking:
    """A sweep's systems, best first, and those that diverged. `notes` go under its table."""

    by: str
    systems: list[Ranked]
    diverged: list[str]
    notes: list[str]


class Ranker:
    """Ranks on `sweep.rank_by`, or else on the first table's first metric, or else on METEOR."""

    def __init__(self, recipe: Recipe) -> None:
        self._recipe, table = recipe, recipe.tables[0]
        listed = [name for name in table.metrics if name not in ("default", "diagnostics")]
        self._metric = recipe.rank_by or next(iter(listed), _USUAL_SCORE)
        with quietly():
            chosen, *others = choose_metrics([self._metric], {}, defaults=(_USUAL_SCORE,))
        self._direction = chosen.plugin[0] == "reward" or chosen.metric.higher_is_better
        if others or self._direction is None:
            raise self._unfit()

    def rank(
        self,
        files: Mapping[str, Sequence[Path]],
        diverged: Sequence[str],
        options: Mapping[str, Any],
        *,
        split: str | None,
    ) -> Ranking:
        """`files` has each system's validation stories. `split` is another that the tables use."""
        ranked, by = [], self._metric
        with progress("Ranking", len(files)) as task, quietly():
            for name, paths in files.items():
                system, scores = (
                    self._recipe.systems[name],
                    [self._score(p, options) for p in paths],
                )
                by, value = scores[0][0], fmean(value for _, value in scores)
                runs = [path.parent for path in paths]
                ranked.append(
                    Ranked(
                        name=system.label,
                        system=name,
                        settings=system.swept,
                        value=value,
                        runs=runs,
                    )
                )
                task.advance()
        is_higher = (
            self._direction.get(by) if isinstance(self._direction, Mapping) else self._direction
        )
        if is_higher is None:
            raise self._unfit()
        ranked.sort(key=lambda row: row.value, reverse=is_higher)
        notes = [
            f"Each system has the settings that did best on validation, by {by}."
            if split
            else f"Ranked on validation by {by}. The best row was chosen on these very stories, "
            "which flatters it: report --split test."
        ]
        left_out = [self._recipe.systems[name].label for name in diverged]
        notes += [f"Left out, as training diverged: {name_some(left_out)}."] * bool(left_out)
        return Ranking(by=by, systems=ranked, diverged=left_out, notes=notes)

    def _score(self, path: Path, options: Mapping[str, Any]) -> tuple[str, float]:
        protocol = self._recipe.tables[0].protocol
        result = score(path, protocol=protocol, metrics=[self._metric], options=options)
        # Of a metric's several scores, the last is the one that papers report, as BLEU-4 is.
        name = self._metric if self._metric in result.scores else list(result.scores or [""])[-1]
        if (value := result.scores.get(name)) is None:
            reasons = [*result.failures.values(), *result.undefined.values()]
            raise StoryctlError(
                " ".join([f"{path} has no score for {self._metric}.", *reasons]),
                hint="Set another rank_by under [sweep], and repeat the command.",
            )
        return name, value

    def _unfit(self) -> StoryctlError:
        return StoryctlError(
            f"A sweep cannot be ranked by {self._metric}: it is not one score with a better end.",
            hint='Write, for example, rank_by = "cider" under [sweep].',
        )
