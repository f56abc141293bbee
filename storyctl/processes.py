"""The processes that share one command. Unless a launcher started several, a group is one process.

Every process makes the same calls here in the same order. The main process alone prints and writes.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from functools import cache, wraps
from typing import Any, ParamSpec, TypeVar

from storyctl.errors import StoryctlError
from storyctl.reporting import holding

Value = TypeVar("Value")
Arguments = ParamSpec("Arguments")


class ProcessGroup:
    """The processes that run one command together. This base class is a group of one."""

    rank, size = 0, 1

    @property
    def is_main(self) -> bool:
        return self.rank == 0

    def gather(self, value: Value) -> list[Value]:
        """Every process's value, by rank."""
        return [value]

    def all_reduce_gradients(self, parameters: Sequence[Any]) -> None:
        """Give each parameter the sum of every process's gradient."""

    def broadcast_tensors(self, tensors: Iterable[Any]) -> None:
        """Overwrite these tensors with the main process's."""

    def wait(self) -> None:
        self.gather(None)

    def broadcast(self, value: Value) -> Value:
        return self.gather(value)[0]

    def share(self, items: Sequence[Value]) -> Sequence[Value]:
        return items[self.rank :: self.size]

    def share_batches(self, items: Sequence[Value], size: int) -> list[Sequence[Value]]:
        """This process's share of the batches of `size` items.

        Whole batches are dealt out, so each has the mates that it would have in one process.
        """
        return [items[start : start + size] for start in self.share(range(0, len(items), size))]

    def require_same(self, value: object, what: str) -> None:
        values = self.gather(value)
        if others := [rank for rank, other in enumerate(values) if other != values[0]]:
            raise StoryctlError(
                f"Processes 0 and {others[0]} disagree about {what}.",
                hint="Give every machine the same workspace, cache, packages and command.",
            )

    @contextmanager
    def main_first(self) -> Iterator[None]:
        """Run the block in the main process first, and in the others once it has left its files.

        Each process runs the block by itself, as a group of one.
        """
        if not self.is_main:
            self.wait()
        with working_in(_ALONE):
            yield
        if self.is_main:
            self.wait()


_ALONE = ProcessGroup()
_current: ContextVar[ProcessGroup] = ContextVar("group", default=_ALONE)


def current_group() -> ProcessGroup:
    return _current.get()


def working_in(group: ProcessGroup) -> AbstractContextManager[None]:
    return holding(_current, group)


def main_only(action: Callable[Arguments, None]) -> Callable[Arguments, None]:
    @wraps(action)
    def act(*arguments: Arguments.args, **keywords: Arguments.kwargs) -> None:
        if current_group().is_main:
            action(*arguments, **keywords)

    return act


@cache
def usable_cores() -> int:
    """The machine's cores, within this process's affinity and its cgroup's quota."""
    import joblib

    return int(joblib.cpu_count())
