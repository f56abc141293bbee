"""All that the loop is told about one stage of training."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from storyctl.training.loss import Loss
from storyctl.training.settings import StageOptions

Values = Mapping[str, float]


class Assessment(NamedTuple):
    """Measures of what the decoder writes as it stands, and a few of those stories."""

    values: Values
    stories: Sequence[str] = ()


@dataclass(frozen=True, kw_only=True)
class Stage:
    """`load` turns some of the items in `training` or `validation` into the objective's batch.

    `assess` adds to a validation's values. `guard` compares step 0's values with later ones, and
    names the signs of collapse. `section` is where users find `options`, if not under `name`.
    `first_validation` stands in at step 0, where random weights do not deserve the whole split.
    """

    name: str
    objective: Loss
    options: StageOptions
    training: Sequence[Any]
    validation: Sequence[Any]
    load: Callable[[Sequence[Any]], Any] = list
    first_validation: Sequence[Any] | None = None
    assess: Callable[[], Assessment] | None = None
    guard: Callable[[Values, Values], list[str]] | None = None
    section: str | None = None

    @property
    def rate_setting(self) -> str:
        return f"{self.section or self.name}.rate"
