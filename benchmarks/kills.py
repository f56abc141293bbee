"""SIGKILL `extract`, MLE and RL at random moments, resume each, and compare with an unbroken run.

    python benchmarks/kills.py [--kills N] [--seed N]

One kill in four falls at any time after the process starts, and the rest within the phase's work.
"""

import argparse
import random
import subprocess
import sys
import time
from collections import Counter
from contextlib import chdir
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from generated_data import write_linked_photos
from safetensors.numpy import load_file

from storyctl.api import Photo
from storyctl.models.checkpoints import read_checkpoint
from storyctl.storage.features import FeatureStore
from storyctl.storage.predictions import Predictions

PHOTOS = 1000
_START_UP_SECONDS = 8
# Some of each phase must be left for the last kill.
_SHARE_OF_WORK = 0.8
_EXTRACT = "extract --encoder grid --backbone resnet50"
_TRAIN = (
    "train --run run --reward cider --reward expressiveness --set mle.steps=300 --set rl.steps=100 "
    "--set mle.patience=99 --set rl.patience=99 --set rl.guard=false --set decoder.hidden=128 "
    "--set search.max_length=20 --set train.checkpoint_seconds=0.3"
)
# Each phase's command, and the words with which it announces its work.
_PHASES = {
    "extract": (_EXTRACT, "Features:"),
    "mle": (_TRAIN, "Stage mle:"),
    "rl": (_TRAIN, "Stage rl:"),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--kills", type=int, default=20)
    parser.add_argument("--seed", type=int, default=0)
    given = parser.parse_args()
    plan = Counter(list(_PHASES)[number % len(_PHASES)] for number in range(given.kills))
    with TemporaryDirectory() as whole, chdir(whole):
        write_linked_photos(Path("data"), PHOTOS)
        seconds = _timed(_EXTRACT) | _timed(_TRAIN)
        expected = _results()
    with TemporaryDirectory() as broken, chdir(broken):
        write_linked_photos(Path("data"), PHOTOS)
        moments = random.Random(given.seed)
        for phase, count in plan.items():
            for number in range(count):
                _kill(phase, number, moments, seconds[phase] / count * _SHARE_OF_WORK)
            if phase != "mle":
                _timed(_PHASES[phase][0])
        found = _results()
    if unequal := [name for name in expected if not np.array_equal(expected[name], found[name])]:
        sys.exit(f"DIFFERENT: {', '.join(unequal)}")
    print(f"After {dict(plan)} kills, all {len(expected)} arrays are identical.")


def _start(command: str) -> "subprocess.Popen[str]":
    arguments = [sys.executable, "-m", "storyctl", *command.split()]
    return subprocess.Popen(arguments, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True)


def _timed(command: str) -> dict[str, float]:
    """Run it to its end, and return the seconds that each of its phases took."""
    starts, lines = {}, []
    with _start(command) as process:
        for line in process.stderr or ():
            lines.append(line)
            for phase, (own, words) in _PHASES.items():
                if own == command and line.startswith(words):
                    starts[phase] = time.monotonic()
    if process.returncode:
        sys.exit("".join(lines))
    ends = [*list(starts.values())[1:], time.monotonic()]
    return {phase: end - start for (phase, start), end in zip(starts.items(), ends, strict=True)}


def _kill(phase: str, number: int, moments: random.Random, span: float) -> None:
    command, words = _PHASES[phase]
    from_start, shards = number % 4 == 3, _shards()
    with _start(command) as process:
        if not from_start:
            next(line for line in process.stderr or () if line.startswith(words))
        # Otherwise every kill might come before the first shard, and none would test resuming.
        while phase == "extract" and number % 2 == 0 and _shards() == shards:
            time.sleep(0.01)
        time.sleep(delay := moments.uniform(0, _START_UP_SECONDS if from_start else span))
        if process.poll() is not None:
            sys.exit(f"{phase} ended before it could be killed, with status {process.returncode}.")
        process.kill()
    files = sorted(Path().glob("run/checkpoints/[!.]*-last.*"))
    saved = [f"{_shards()} shards", *(f"{f.stem} at step {read_checkpoint(f).step}" for f in files)]
    saved += ["a half-written file" for _ in Path().rglob(".*.tmp")]
    print(f"Killed {phase} after {delay:.1f} s, leaving {', '.join(saved)}.", flush=True)


def _shards() -> int:
    return len(list(Path().glob("features/*/shards/[!.]*")))


def _results() -> dict[str, np.ndarray]:
    [store] = map(FeatureStore, FeatureStore.paths_in(Path("features")))
    places = [place for n in range(PHOTOS) if (place := store.locate(Photo(f"{n}.jpg")))]
    arrays: dict[str, np.ndarray] = {"features": store.read(places, ["visual"])["visual"].values}
    for file in Path("run/checkpoints").glob("[!.]*"):
        arrays |= {f"{file.stem}/{name}": values for name, values in load_file(file).items()}
    return arrays | {"predictions": np.frombuffer(_stories().encode(), np.uint8)}


def _stories() -> str:
    return str(Predictions.read(Path("run/preds.json")).stories)


if __name__ == "__main__":
    main()
