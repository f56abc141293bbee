"""The time that `storyctl --help` takes, against the time of importing torch.

python benchmarks/startup.py
"""

import argparse
import shutil
import subprocess
import sys
import sysconfig
import time
from statistics import median


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--repeats", type=int, default=7)
    repeats = parser.parse_args().repeats
    storyctl = shutil.which("storyctl", path=sysconfig.get_path("scripts"))
    if storyctl is None:
        parser.error("storyctl is not installed for this Python")
    commands = {
        'python -c "import torch"': [sys.executable, "-c", "import torch"],
        "storyctl --help": [storyctl, "--help"],
        "storyctl plugins": [storyctl, "plugins"],
    }
    # The commands take turns. The first round only fills the file and bytecode caches.
    _, *rounds = ([_seconds(command) for command in commands.values()] for _ in range(repeats + 1))
    medians = [median(times) for times in zip(*rounds, strict=True)]
    print(f"Median of {repeats} runs")
    for name, seconds in zip(commands, medians, strict=True):
        print(f"  {name:26}{seconds:6.3f} s")
    print(f"  --help takes {medians[1] / medians[0]:.2f}x as long")


def _seconds(command: list[str]) -> float:
    started = time.perf_counter()
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - started


if __name__ == "__main__":
    main()
