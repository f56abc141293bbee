"""Letting a step finish before Ctrl-C or a scheduler's SIGTERM takes effect."""

import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

# A scheduler signals both a process and its launcher, which at once passes the signal on.
_ECHO_SECONDS = 1


@contextmanager
def deferring_interrupts() -> Iterator[threading.Event]:
    """Yield an event that the first signal sets. A second signal interrupts at once."""
    asked = threading.Event()
    times: list[float] = []

    def handle(*_: object) -> None:
        times.append(time.monotonic())
        if times[-1] - times[0] > _ECHO_SECONDS:
            raise KeyboardInterrupt
        asked.set()

    # Only the main thread may set handlers, and a signal that is ignored stays so.
    is_main = threading.current_thread() is threading.main_thread()
    numbers = (signal.SIGINT, signal.SIGTERM) if is_main else ()
    heeded = [number for number in numbers if signal.getsignal(number) != signal.SIG_IGN]
    previous = {number: signal.signal(number, handle) for number in heeded}
    try:
        yield asked
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
