"""The contract check of metrics."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from storyctl.options import parse_options
from storyctl.records import Floats
from storyctl.scoring.metric import Metric
from storyctl.scoring.protocols import PROTOCOLS
from storyctl.scoring.reference_set import ReferenceSet
from storyctl.testing.toys import toy_stories


def check_metric(kind: type[Metric], **options: Any) -> None:
    """Build `kind` with `options`, and test it on a few stories, of which one is empty."""
    metric, stories = kind(parse_options(kind.Options, options, section="metric")), toy_stories()
    references = ReferenceSet(stories, PROTOCOLS["vist-sequence"], verbatim=False)
    written = {story.id: replace(story, sentences=story.sentences[::-1]) for story in stories}
    written[stories[0].id] = replace(stories[0], sentences=("",))
    corpus = references.corpus(written, whole=True)[0]
    rows = np.asarray(metric.statistics(corpus), dtype=float)
    if rows.shape[:1] != (len(stories),) or rows.ndim > 2 or not np.isfinite(rows).all():
        raise AssertionError("statistics must give one row of finite numbers for each item")

    def scores(totals: Floats, count: Any) -> Floats:
        found = metric.aggregate(totals, np.asarray(count, dtype=float))
        return np.stack(list(found.values()) if isinstance(found, Mapping) else [found], axis=-1)

    totals = rows.reshape(len(stories), -1).sum(axis=0)
    once, twice = scores(totals, len(stories)), scores(np.stack([totals] * 2), [len(stories)] * 2)
    if twice.shape != (2, len(once)) or not np.allclose(twice, once, equal_nan=True):
        raise AssertionError("aggregate must keep the leading axes: index with totals[..., k]")
