"""How many cores this process may use."""

from functools import cache


@cache
def usable_cores() -> int:
    """The machine's cores, within this process's affinity and its cgroup's quota."""
    import joblib

    return int(joblib.cpu_count())
