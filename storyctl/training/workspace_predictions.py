"""The workspace's `preds.json`: a copy of the latest run's, unless it is the user's own file."""

import filecmp
from pathlib import Path

from storyctl.errors import StoryctlError
from storyctl.files.atomic import write_text
from storyctl.reporting import warn
from storyctl.storage.predictions import Predictions
from storyctl.storage.runs import PREDICTIONS_FILE, RUNS_FOLDER, Run

_COPY = Path(PREDICTIONS_FILE)


def publish_predictions(run: Run, text: str) -> Path:
    """Write the run's predictions, and return the shortest path to them."""
    may_copy = _is_replaceable(run, text)
    # The copy goes first: after a crash it would otherwise match no run, and be kept for ever.
    if may_copy:
        write_text(_COPY, text)
    else:
        warn(f"./{_COPY} is not a copy of any run's predictions, so it is left as it is.")
    write_text(run.predictions_file, text)
    return _COPY if may_copy else run.predictions_file


def _is_replaceable(run: Run, text: str) -> bool:
    if _COPY.is_symlink() or not _COPY.is_file():
        return not (_COPY.is_symlink() or _COPY.exists())
    encoded = text.encode(errors="backslashreplace")
    if _COPY.stat().st_size == len(encoded) and _COPY.read_bytes() == encoded:
        return True
    originals = (folder / PREDICTIONS_FILE for folder in _possible_sources(run))
    return any(file.is_file() and filecmp.cmp(file, _COPY, shallow=False) for file in originals)


def _possible_sources(run: Run) -> list[Path]:
    folders = [run.path, *Run.paths_in(RUNS_FOLDER)]
    try:
        named = Path(str(Predictions.read(_COPY).source.get("run")))
    except StoryctlError:
        return []
    return [*folders, named] if Run.exists(named) else folders
