"""A stage of training, as the loop sees it."""

from collections.abc import Mapping, Sequence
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
    """An objective with its settings and its items. Subclasses load batches and judge the model.

    `section` is where users find `options`, if not under `name`. `first_validation` stands in for
    `validation` at step 0, where random weights do not deserve the whole split.
    """

    name: str
    objective: Loss
    options: StageOptions
    training: Sequence[Any]
    validation: Sequence[Any]
    first_validation: Sequence[Any] | None = None
    section: str | None = None

    @property
    def rate_setting(self) -> str:
        return f"{self.section or self.name}.rate"

    def load(self, items: Sequence[Any]) -> Any:
        """The objective's batch for some of the items."""
        return items

    def assess(self) -> Assessment:
        """What a validation measures beyond the objective's own stats."""
        return Assessment({})

    def signs_of_collapse(self, first: Values, now: Values) -> list[str]:
        """How a validation's values have gone wrong since those of step 0."""
        return []
