"""Comparing systems: scores with intervals, paired tests against the first, and controls."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Unpack

from storyctl.comparison.controls import Entry, chosen_controls, control_entries
from storyctl.comparison.page import illustrate_comparison
from storyctl.comparison.plot import save_plot
from storyctl.comparison.quoted import named_apart, quoted_results, read_quoted
from storyctl.comparison.results import (
    Comparison,
    SystemResult,
    columns_of,
    directions,
    largest_differences,
    output_of,
    ranking_score,
    system_result,
)
from storyctl.comparison.significance import (
    Plan,
    check_range,
    corrected_p_values,
    estimates,
    mention_limits,
)
from storyctl.comparison.systems import Systems, open_systems
from storyctl.comparison.tables import Layout
from storyctl.errors import StoryctlError, name_some
from storyctl.files.atomic import check_outputs
from storyctl.output.plots import plot_format
from storyctl.output.tables import DECIMALS
from storyctl.reporting import progress
from storyctl.scoring import defaults
from storyctl.scoring.checks import Finding
from storyctl.scoring.measurement import MetricChoice, MetricOptions
from storyctl.scoring.pairing import PairingOptions, pair
from storyctl.scoring.scorer import Scored, Scorer
from storyctl.workspace import PathLike, as_paths

Groups = Sequence[str] | Mapping[str, Sequence[str]]
"""`HEADING=NAME,NAME` for each group, or a dictionary from each heading to its rows' names."""


def compare(
    systems: Systems,
    *,
    metrics: Sequence[str] | None = None,
    options: MetricOptions | None = None,
    quoted: PathLike | Sequence[PathLike] | None = None,
    differences: int | None = None,
    groups: Groups = (),
    decimals: int = DECIMALS,
    plot: PathLike | None = None,
    html: str | Path | None = None,
    html_stories: int | None = None,
    engine: str = defaults.ENGINE,
    timeout: float = defaults.TIMEOUT,
    controls: Sequence[str] = (),
    fixed_story: str | None = None,
    test: str = defaults.TEST,
    resamples: int = defaults.RESAMPLES,
    confidence: float = defaults.CONFIDENCE,
    correction: str = defaults.CORRECTION,
    seed: int = defaults.SEED,
    **sources: Unpack[PairingOptions],
) -> Comparison:
    """Compare systems as `storyctl compare` does; the keywords are its flags.

    `systems` is a list of what `score` takes, baseline first, or a dictionary from names to
    those. A list of them under one name holds that system's seeds.
    """
    plan = Plan.checked(test, resamples, confidence, correction, seed)
    _check_views(differences, decimals, plot, html, html_stories)
    controls = chosen_controls(controls, fixed_story)
    files = open_systems(systems, sources.get("split"))
    opened = [file for seeds in files.values() for file in seeds]
    read = [*(path for file in opened for path in file.files), *as_paths(quoted)]
    check_outputs(inputs=read, files=[plot], pages=[html])
    copied = [row for path in as_paths(quoted) for row in read_quoted(path)]
    _require_rivals(len(opened) + len(controls) + len(copied) if opened else 0)
    if differences or plot:
        _require_rivals(len(files) + len(controls), "--differences" if differences else "--plot")
    choice = MetricChoice(metrics, options)
    pairing = pair(
        opened,
        needs_references=choice.needs_references,
        **sources,
    )
    # Only pairing knows which files a folder of references stands for.
    check_outputs(inputs=pairing.files, files=[plot], pages=[html])
    stories = iter(pairing.systems)
    entries = [Entry(name, list(islice(stories, len(seeds)))) for name, seeds in files.items()]
    entries += control_entries(
        controls, entries, pairing.references, fixed_story=fixed_story, seed=seed
    )
    names = [entry.name for entry in entries]
    copied = named_apart(copied, names)
    headings = _group_of_each_row(groups, names + [row.name for row in copied])

    scorer = Scorer(pairing, choice, engine=engine, timeout=timeout)
    scored = _score_all(entries, scorer)
    columns = columns_of(scored)
    scores = list(columns.scores())
    rows = _measured_rows(entries, scored, scores, plan) + quoted_results(copied, columns)
    mention_limits(pairing.albums, plan, is_reference_engine=scorer.is_reference)
    comparison = Comparison(
        protocol=pairing.references.protocol.name,
        items=columns.items,
        albums=pairing.albums,
        signature=scorer.signature(columns),
        **plan._asdict(),
        systems=[replace(row, group=headings.get(row.name)) for row in rows],
        undefined=scorer.undefined,
        failures=scorer.failures,
        checks=pairing.checks + _metric_checks(entries, scored, pairing.names),
        higher_is_better=directions(columns),
    )

    layout = Layout(comparison, decimals)
    if plot:
        save_plot(Path(plot), layout)
    if not html and not differences:
        return comparison
    outputs = [output_of(*row, scores) for row in zip(entries, scored, strict=True)]
    ranking = ranking_score(outputs[0], metrics)
    if html:
        told = outputs[: len(files)]
        illustrate_comparison(Path(html), layout, told, pairing, ranking=ranking, most=html_stories)
    found = (
        largest_differences(outputs[0], outputs[1], pairing, ranking, differences)
        if differences
        else []
    )
    return replace(comparison, differences=found)


def _check_views(
    differences: int | None,
    decimals: int,
    plot: PathLike | None,
    html: PathLike | None,
    html_stories: int | None,
) -> None:
    check_range("decimals", decimals, 0 <= decimals <= 10, "0 to 10")
    for flag, count in (("differences", differences), ("html-stories", html_stories)):
        check_range(flag, count, count is None or count > 0, "1 up")
    if plot:
        plot_format(Path(plot))
    if html_stories and not html:
        raise StoryctlError("--html-stories has no effect without a page.", hint="Add --html FILE.")


def _require_rivals(rows: int, flag: str | None = None) -> None:
    if rows < 2:
        raise StoryctlError(
            f"{flag} needs two systems that are scored here."
            if flag
            else "There is nothing to compare with.",
            hint="Name a second file, add --control shuffled, or use `storyctl score`.",
        )


def _measured_rows(
    entries: list[Entry], scored: list[list[Scored]], names: list[str], plan: Plan
) -> list[SystemResult]:
    found = estimates(entries, scored, plan)
    corrected = corrected_p_values(entries, found, plan)
    first, *others = zip(entries, scored, found, corrected, strict=True)
    baseline = system_result(*first, names=names, baseline=None)
    return [baseline, *(system_result(*row, names=names, baseline=baseline) for row in others)]


def _metric_checks(
    entries: list[Entry], scored: list[list[Scored]], files: list[str]
) -> list[Finding]:
    """What the metrics cut or could not parse, under each seed's file or its control's name."""
    names = files + [entry.name for entry in entries if entry.control for _ in entry.seeds]
    results = (result for seeds in scored for result in seeds)
    return [f for name, result in zip(names, results, strict=True) for f in result.checks(name)]


def _score_all(entries: list[Entry], scorer: Scorer) -> list[list[Scored]]:
    scored: list[list[Scored]] = []
    with progress("Comparing", sum(len(entry.seeds) for entry in entries)) as task:
        for entry in entries:
            scored.append([])
            for stories in entry.seeds:
                scored[-1].append(scorer.run(stories, entry.references))
                task.advance()
    # A metric that failed on a later system leaves the table altogether.
    for result in (result for seeds in scored for result in seeds):
        for name in scorer.failures:
            result.measurements.pop(name, None)
    return scored


def _group_of_each_row(groups: Groups, names: Collection[str]) -> dict[str, str]:
    """The heading of each row that has one, checked against the rows' `names`."""
    if isinstance(groups, Mapping):
        specs = list(groups.items())
    else:
        specs = list(map(_parse_group, [groups] if isinstance(groups, str) else groups))
    headings: dict[str, str] = {}
    for heading, members in specs:
        if isinstance(members, str):
            members = [members] if members in names else list(map(str.strip, members.split(",")))
        for name in members:
            if name not in names:
                raise StoryctlError(
                    f"The group {heading} lists {name!r}, and no row has that name.",
                    hint=f"The rows are: {name_some(names, most=20)}.",
                )
            if headings.setdefault(name, heading) != heading:
                raise StoryctlError(
                    f"{name} is in both {headings[name]} and {heading}.", hint="Keep it in one."
                )
    return headings


def _parse_group(group: str) -> tuple[str, str]:
    heading, _, members = map(str.strip, group.partition("="))
    if not heading or not members:
        raise StoryctlError(f"Cannot read --group {group}.", hint="Write HEADING=NAME,NAME.")
    return heading, members
