"""The cache folder, which holds derived data that is safe to delete."""

import os
from pathlib import Path


def cache_folder() -> Path:
    """The cache's path: `STORYCTL_CACHE`, or else `storyctl` in the user's cache folder."""
    if chosen := os.environ.get("STORYCTL_CACHE"):
        return Path(chosen)
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "storyctl"
