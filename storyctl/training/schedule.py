"""The learning rate, and when to stop."""

from pydantic import BaseModel, Field

from storyctl.training.settings import StageOptions


class Schedule(BaseModel):
    """The learning rate and the counts that validations have led to.

    Merits are validation values, signed so that higher is better. `first_values` are those of
    step 0, and `collapses` counts collapsed validations in a row.
    """

    rate: float
    previous_merit: float | None = None
    best_merit: float | None = None
    misses: int = 0
    first_values: dict[str, float] = Field(default_factory=dict)
    collapses: int = 0

    def observe(self, merit: float, options: StageOptions, *, is_sound: bool = True) -> bool:
        """Take in a validation, and return whether to go back to the best weights."""
        is_worse = self.previous_merit is not None and merit <= self.previous_merit
        self.previous_merit = merit
        self.collapses = 0 if is_sound else self.collapses + 1
        if self.best_merit is None or (is_sound and merit > self.best_merit):
            self.best_merit, self.misses = merit, 0
        else:
            self.misses += 1
        if options.decay_after:
            is_worse = self.misses > 0 and self.misses % options.decay_after == 0
        if is_worse:
            self.rate *= options.decay
        return is_worse and bool(options.decay_after)

    def rate_at(self, step: int, limit: int, options: StageOptions) -> float:
        warm = round(options.warm_up * limit)
        if step < warm:
            return self.rate * (step + 1) / warm
        return self.rate * (limit - step) / max(1, limit - warm) if options.anneal else self.rate
