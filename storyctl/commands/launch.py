"""Letting the processes that a launcher started work on one command together."""

import os
from collections.abc import Callable
from functools import wraps
from typing import Any


def shared_by_processes(command: Callable[..., None]) -> Callable[..., None]:
    @wraps(command)
    def run(**arguments: Any) -> None:
        if os.environ.get("WORLD_SIZE", "") in ("", "1"):
            command(**arguments)
            return
        from storyctl.models.distributed import launched_group

        with launched_group():
            command(**arguments)

    return run
