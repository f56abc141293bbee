"""Two `train` commands that start together, and one alone, under three settings of threads.

    python benchmarks/threads.py [--steps N] [--repeats N]

Each trains the manager-worker at a small size on generated data. "Spinning" is OpenMP's own
default, under which idle threads hold on to their cores. Run it on a quiet machine.
"""

import argparse
import os
import subprocess
import sys
import time
from collections.abc import Mapping
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory, mkdtemp

from generated_data import write_vist

_SETTINGS = {
    "no settings": {},
    "one thread": {"OMP_NUM_THREADS": "1"},
    "spinning": {"GOMP_SPINCOUNT": "300000"},
}
_SIZES = "--set decoder.hidden=128 --set mle.batch_size=16 --set search.max_length=8"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=200)
    parser.add_argument("--repeats", type=int, default=3)
    given = parser.parse_args()
    times: dict[tuple[int, str], list[float]] = {(n, s): [] for n in (2, 1) for s in _SETTINGS}
    with TemporaryDirectory() as folder:
        write_vist(Path(folder), photos=1050, stories=500)
        for _ in range(given.repeats):
            for (jobs, name), found in times.items():
                found.append(_seconds(Path(folder), jobs, given.steps, _SETTINGS[name]))
    for (jobs, name), found in times.items():
        ratio = median(found) / median(times[jobs, "one thread"])
        print(f"{jobs} at once, {name}: {median(found):.1f} s, {ratio:.2f}× one thread")


def _seconds(workspace: Path, jobs: int, steps: int, settings: Mapping[str, str]) -> float:
    plain = {key: value for key, value in os.environ.items() if "OMP_" not in key}
    command = [sys.executable, "-m", "storyctl", "train", f"--steps={steps}", *_SIZES.split()]
    started = time.perf_counter()
    running = [
        subprocess.Popen(
            [*command, "--run", Path(mkdtemp(dir=workspace), "run")],
            cwd=workspace,
            env={**plain, **settings},
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
        )
        for _ in range(jobs)
    ]
    statuses = [job.wait() for job in running]
    if any(statuses):
        sys.exit(f"This failed: {' '.join(command)}")
    return time.perf_counter() - started


if __name__ == "__main__":
    main()
