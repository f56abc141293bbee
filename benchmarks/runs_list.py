"""The time of `storyctl runs list` on 200 runs, one of them damaged, against importing torch.

python benchmarks/runs_list.py
"""

import argparse
import json
import shutil
from contextlib import chdir
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

from process_cost import run_python

SAMPLE = Path(__file__).parents[1] / "tests/frozen/v1/runs/manager-worker/run.json"
RUNS = 200
LISTING = ["-m", "storyctl", "runs", "list"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--repeats", type=int, default=5)
    repeats = parser.parse_args().repeats
    commands = {'python -c "import torch"': ["-c", "import torch"], "storyctl runs list": LISTING}
    with TemporaryDirectory() as workspace, chdir(workspace):
        for number in range(RUNS):
            Path(f"runs/{number}").mkdir(parents=True)
            shutil.copy(SAMPLE, f"runs/{number}")
        Path("runs/7/run.json").write_bytes(SAMPLE.read_bytes()[:1000])
        listed = json.loads(run_python([*LISTING, "--json"])[1])
        # The commands take turns. The first round only fills the file and bytecode caches.
        _, *rounds = ([run_python(c)[0].cpu for c in commands.values()] for _ in range(repeats + 1))
    medians = [median(times) for times in zip(*rounds, strict=True)]
    damaged = ", ".join(fault["path"] for fault in listed["damaged"])
    print(f"{len(listed['runs'])} runs listed; damaged: {damaged}. Median CPU time of {repeats}:")
    for name, seconds in zip(commands, medians, strict=True):
        print(f"  {name:26}{seconds:6.3f} s")
    print(f"  runs list takes {medians[1] / medians[0]:.2f}x as long")


if __name__ == "__main__":
    main()
