"""How often `compare`'s tests find a difference between two outputs of one system.

python benchmarks/scoring_false_alarms.py FILE FILE... --references FILE

The simulated system answers for each album with the story of a file drawn at random.
"""

import argparse
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from storyctl.comparison.significance import TESTS, Plan, estimate
from storyctl.scoring.inputs import Source, open_predictions
from storyctl.scoring.measurement import Measurement, MetricChoice
from storyctl.scoring.pairing import pair
from storyctl.scoring.scorer import Scorer

LEVEL = 0.05


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("files", nargs="+")
    parser.add_argument("--references", required=True)
    parser.add_argument("--pairs", type=int, default=2000)
    parser.add_argument("--resamples", type=int, default=1000)
    given = parser.parse_args()
    print(f"Share of {given.pairs:,} pairs with p < {LEVEL}")
    for test in TESTS:
        rates = false_alarm_rates(
            given.files, given.references, test=test, pairs=given.pairs, resamples=given.resamples
        )
        print(f"  {test:15}", "  ".join(f"{name} {rate:.1%}" for name, rate in rates.items()))


def false_alarm_rates(
    outputs: Sequence[Source], references: Source, *, test: str, pairs: int, resamples: int
) -> dict[str, float]:
    measured = _measured(outputs, references)
    metrics: Mapping[str, Measurement] = measured[0]
    rows = {name: np.array([each[name].rows for each in measured]) for name in metrics}
    items = np.arange(len(next(iter(metrics.values())).ids))
    rng = np.random.default_rng(0)

    # An item's statistics do not depend on the other predictions, so nothing is scored again.
    def drawn() -> list[dict[str, Measurement]]:
        files = rng.integers(len(outputs), size=len(items))
        return [{n: replace(found, rows=rows[n][files, items]) for n, found in metrics.items()}]

    alarms: Counter[str] = Counter()
    for seed in range(1, pairs + 1):
        _, second = estimate([drawn(), drawn()], Plan(test, resamples, 1 - LEVEL, "none", seed))
        alarms.update({name: int(p < LEVEL) for name, p in second.p_values.items()})
    return {name: count / pairs for name, count in alarms.items()}


def _measured(outputs: Sequence[Source], references: Source) -> list[dict[str, Any]]:
    pairing = pair(list(map(open_predictions, outputs)), references=references)
    scorer = Scorer(pairing, MetricChoice(None, None))
    return [scorer.run(stories).measurements for stories in pairing.systems]


if __name__ == "__main__":
    main()
