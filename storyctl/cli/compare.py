"""The `storyctl compare` command."""

from typing import Annotated

import typer

from storyctl.cli import scoring
from storyctl.cli.comparison_tables import comparison_table, items_table
from storyctl.cli.console import show_json
from storyctl.cli.flags import AsJson, Assignments, ConfigFile, Html, HtmlStories, Photos
from storyctl.cli.tables import Format, show_tables
from storyctl.scoring import defaults

Files = Annotated[
    list[str],
    typer.Argument(
        metavar="FILE...",
        help="Predictions or runs, baseline first. NAME=FILE names a system; "
        "files under one name, and runs that differ only in seed, are averaged.",
    ),
]
Controls = Annotated[
    list[str] | None,
    typer.Option(
        "--control", metavar="NAME", help="Add a row: fixed, shuffled, human, all, or references."
    ),
]
FixedStory = Annotated[
    str | None,
    typer.Option(metavar="TEXT", help="The fixed control's story. Default: the baseline's best"),
]
Test = Annotated[str, typer.Option(metavar="NAME", help="randomisation or bootstrap, both paired.")]
Resamples = Annotated[int, typer.Option(metavar="N", help="For the intervals and for the test.")]
Confidence = Annotated[float, typer.Option(metavar="LEVEL", help="The level of the intervals.")]
Correction = Annotated[
    str, typer.Option(metavar="NAME", help="holm (within a metric), holm-all or none.")
]
Seed = Annotated[int, typer.Option(metavar="N", help="For the resampling and the controls.")]


def compare(
    files: Files,
    references: scoring.References = None,
    protocol: scoring.Protocol = None,
    metrics: scoring.Metrics = None,
    verbatim: scoring.Verbatim = False,
    subset: scoring.Subset = False,
    per_item: scoring.PerItem = False,
    controls: Controls = None,
    fixed_story: FixedStory = None,
    test: Test = defaults.TEST,
    resamples: Resamples = defaults.RESAMPLES,
    confidence: Confidence = defaults.CONFIDENCE,
    correction: Correction = defaults.CORRECTION,
    seed: Seed = defaults.SEED,
    split: scoring.Split = None,
    template: scoring.Template = None,
    data: Photos = None,
    html: Html = None,
    html_stories: HtmlStories = defaults.HTML_STORIES,
    engine: scoring.Engine = defaults.ENGINE,
    timeout: scoring.Timeout = defaults.TIMEOUT,
    corenlp: scoring.CoreNlp = None,
    config: ConfigFile = None,
    assignments: Assignments = None,
    output_format: scoring.OutputFormat = Format.RICH,
    as_json: AsJson = False,
) -> None:
    """Compare systems in one table, with confidence intervals and significance tests."""
    from storyctl.workflows.compare import compare as compare_systems

    result = compare_systems(
        files,
        controls=controls or (),
        fixed_story=fixed_story,
        test=test,
        resamples=resamples,
        confidence=confidence,
        correction=correction,
        seed=seed,
        references=references,
        protocol=protocol,
        metrics=metrics,
        options=scoring.metric_options(config, assignments, corenlp),
        verbatim=verbatim,
        subset=subset,
        split=split,
        template=template,
        data=data,
        html=html,
        html_stories=html_stories,
        engine=engine,
        timeout=timeout,
    )
    if as_json or output_format is Format.JSON:
        systems = [scoring.as_document(system, per_item=per_item) for system in result.systems]
        show_json(vars(result) | {"systems": systems})
    else:
        items = items_table(result, output_format) if per_item else None
        show_tables(comparison_table(result, output_format), items, output_format)
    scoring.raise_failures(result.failures)
