"""Whole-process `storyctl score` and `compare` on VIST's test albums, beside pycocoevalcap.

python benchmarks/scoring.py FIRST.json SECOND.json --references test_reference.json

The files are in AREL's JSON format. Needs Java, and Linux or macOS.
"""

import argparse
import json
import os
import tempfile
from pathlib import Path
from statistics import median

from process_cost import Cost, run_python

COPIES = 10
_BASELINE = Path(__file__).with_name("scoring_pycocoevalcap.py")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("files", nargs=2, type=Path)
    parser.add_argument("--references", required=True, type=Path)
    parser.add_argument("--repeats", type=int, default=3)
    given = parser.parse_args()
    first, references = given.files[0], given.references
    with tempfile.TemporaryDirectory() as folder:
        os.environ["STORYCTL_CACHE"] = folder
        # An installed package has its bytecode.
        os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
        copies = [_copied(path, Path(folder)) for path in (first, references)]
        commands = {
            "pycocoevalcap": [_BASELINE, first, references],
            "score": _storyctl("score", [first], references),
            "score, 10x the items": _storyctl("score", copies[:1], copies[1]),
            "compare": _storyctl("compare", given.files, references),
        }
        cold, ours = run_python(commands["score"])
        # The commands take turns, so that a busy moment slows them alike.
        rounds = [
            {name: run_python(c) for name, c in commands.items()} for _ in range(given.repeats)
        ]
    costs = {
        name: Cost(*map(median, zip(*(each[name][0] for each in rounds), strict=True)))
        for name in commands
    }
    print(f"{json.loads(ours)['items']:,} albums; medians of {given.repeats} runs, one cold run")
    _report(costs | {"score, cold": cold})
    theirs = json.loads(rounds[0]["pycocoevalcap"][1])["scores"]
    gap = max(abs(value - theirs[name]) for name, value in json.loads(ours)["scores"].items())
    print(f"The scores differ by at most {gap:.1e} points")


def _report(costs: dict[str, Cost]) -> None:
    print(f"{'':22}{'wall s':>8}{'CPU s':>8}{'peak MB':>9}")
    for name, cost in costs.items():
        print(f"{name:22}{cost.seconds:8.2f}{cost.cpu:8.2f}{cost.megabytes:9.0f}")
    pairs = [(name, "score") for name in ("pycocoevalcap", "score, 10x the items", "compare")]
    for name, other in [("pycocoevalcap", "score, cold"), *pairs]:
        wall, cpu, _ = (a / b for a, b in zip(costs[name], costs[other], strict=True))
        print(f"{name} takes {wall:.1f}x as long as {other}, {cpu:.1f}x in CPU")


def _storyctl(command: str, files: list[Path], references: Path) -> list[str | Path]:
    return ["-m", "storyctl", command, *files, "--references", references, "--json"]


def _copied(path: Path, folder: Path) -> Path:
    """The file with each album ten times over, under new ids."""
    texts = json.loads(path.read_bytes())
    copies = {f"{album}-{number}": texts[album] for number in range(COPIES) for album in texts}
    with tempfile.NamedTemporaryFile("w", dir=folder, suffix=".json", delete=False) as file:
        json.dump(copies, file)
    return Path(file.name)


if __name__ == "__main__":
    main()
