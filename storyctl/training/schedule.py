"""What validations decide: the learning rate, and when to stop."""

from pydantic import BaseModel


class Schedule(BaseModel):
    """Merits are validation values, signed so that higher is better."""

    rate: float
    previous_merit: float | None = None
    best_merit: float | None = None
    misses: int = 0

    def observe(self, merit: float, decay: float) -> None:
        """Decay the rate unless the last validation is beaten, and count those since the best."""
        if self.previous_merit is not None and merit <= self.previous_merit:
            self.rate *= decay
        self.previous_merit = merit
        if self.best_merit is None or merit > self.best_merit:
            self.best_merit, self.misses = merit, 0
        else:
            self.misses += 1
