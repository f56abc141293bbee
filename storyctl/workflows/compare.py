"""Comparing systems: scores with intervals, paired tests against the first, and controls."""

from collections.abc import Sequence
from itertools import islice
from pathlib import Path

from storyctl.errors import StoryctlError
from storyctl.evaluation.compare import uncertainty
from storyctl.evaluation.compare.results import Comparison, system_result
from storyctl.evaluation.compare.rows import Entry, chosen_controls, control_entry
from storyctl.evaluation.compare.systems import Systems, open_systems
from storyctl.evaluation.inputs import Source
from storyctl.evaluation.metric_selection import MetricChoice, MetricOptions
from storyctl.evaluation.pairing import pair
from storyctl.evaluation.scorer import Scored, Scorer
from storyctl.reporting import progress
from storyctl.scoring import defaults
from storyctl.scoring.significance import Plan
from storyctl.workflows.html_report import illustrate_comparison
from storyctl.workspace import PathLike, in_workspace


def compare(
    systems: Systems,
    *,
    references: Source | None = None,
    protocol: str | None = None,
    metrics: Sequence[str] | None = None,
    options: MetricOptions | None = None,
    verbatim: bool = False,
    subset: bool = False,
    split: str | None = None,
    template: str | Path | None = None,
    data: str | Path | None = None,
    html: str | Path | None = None,
    html_stories: int = defaults.HTML_STORIES,
    engine: str = defaults.ENGINE,
    timeout: float = defaults.TIMEOUT,
    controls: Sequence[str] = (),
    fixed_story: str | None = None,
    test: str = defaults.TEST,
    resamples: int = defaults.RESAMPLES,
    confidence: float = defaults.CONFIDENCE,
    correction: str = defaults.CORRECTION,
    seed: int = defaults.SEED,
    workspace: PathLike | None = None,
) -> Comparison:
    """Compare systems as `storyctl compare` does; the keywords are its flags.

    `systems` is a list of what `score` takes, baseline first, or a dictionary from names to
    those. A list of them under one name holds that system's seeds.
    """
    with in_workspace(workspace):
        plan = Plan.checked(test, resamples, confidence, correction, seed)
        controls = chosen_controls(controls, fixed_story)
        files = open_systems(systems)
        if not files or sum(map(len, files.values())) + len(controls) < 2:
            raise StoryctlError(
                "There is nothing to compare with.",
                hint="Name a second file, add --control shuffled, or use `storyctl score`.",
            )
        choice = MetricChoice(metrics, options)
        pairing = pair(
            [file for seeds in files.values() for file in seeds],
            references=references,
            protocol=protocol,
            verbatim=verbatim,
            subset=subset,
            split=split,
            template=template,
            data=data,
            needs_references=choice.needs_references,
        )
        scorer = Scorer(pairing, choice, engine=engine, timeout=timeout)
        stories = iter(pairing.systems)
        entries = [Entry(name, list(islice(stories, len(seeds)))) for name, seeds in files.items()]
        entries += [
            control_entry(kind, entries[0], pairing.references, fixed_story=fixed_story, seed=seed)
            for kind in controls
        ]
        scored = _score_all(entries, scorer)

        estimates = uncertainty.estimates(entries, scored, plan)
        corrected = uncertainty.corrected_p_values(entries, estimates, plan)
        albums = len({pairing.references.targets[name].album for name in pairing.systems[0]})
        uncertainty.mention_limits(albums, plan, is_reference_engine=scorer.is_reference)
        comparison = Comparison(
            protocol=pairing.references.protocol.name,
            items=scored[0][0].items,
            albums=albums,
            signature=scorer.signature(scored[0][0]),
            **plan._asdict(),
            systems=list(map(system_result, entries, scored, estimates, corrected)),
            undefined=scorer.undefined,
            failures=scorer.failures,
        )
        if html:
            illustrate_comparison(Path(html), comparison, entries, pairing, most=html_stories)
        return comparison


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
