"""The time and memory to the first training step, on generated data of VIST's size and a tenth.

    python benchmarks/scale.py [--folder DIR]

The data has the official layout: 210,000 photos with 2,048 features each, and 50,000 stories.
"""

import argparse
import subprocess
import sys
from contextlib import chdir
from pathlib import Path
from tempfile import TemporaryDirectory

from process_cost import Cost, run_python

PHOTOS, STORIES = 210_000, 50_000
# The usual command, which ends as its first update does.
_FIRST_STEP = """
import os
from storyctl.commands.main import main
from storyctl.training.loop import OptimizerStep
step = OptimizerStep.step
OptimizerStep.step = lambda *arguments: (step(*arguments), os._exit(0))
main()
"""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--folder", type=Path, help="Keep the data here, and use it again.")
    given = parser.parse_args()
    costs: list[Cost] = []
    with TemporaryDirectory() as scratch:
        for divisor in (10, 1):
            workspace = (given.folder or Path(scratch)) / f"one-in-{divisor}"
            if not workspace.exists():
                _generate(workspace, PHOTOS // divisor, STORIES // divisor)
            with chdir(workspace):
                run = ["--run", str(Path(scratch) / f"run-{divisor}"), "--set=train.defaults=paper"]
                costs.append(run_python(["-c", _FIRST_STEP, "train", *run])[0])
    torch = sorted(run_python(["-c", "import torch, os; os._exit(0)"])[0] for _ in range(3))[1]
    tenth, whole = costs
    print(f"import torch: {torch.seconds:.1f} s")
    for name, cost in (("a tenth", tenth), ("VIST's size", whole)):
        ratio = cost.seconds / torch.seconds
        print(f"{name}: {cost.seconds:.1f} s, {ratio:.1f}x the import, {cost.megabytes:,.0f} MB")
    print(
        f"Ten times the data: {whole.seconds / tenth.seconds:.1f}x the time, "
        f"{whole.megabytes / tenth.megabytes:.1f}x the memory"
    )


def _generate(workspace: Path, photos: int, stories: int) -> None:
    """In a child, since a process's peak memory starts from its parent's."""
    code = (
        f"import generated_data as g; g.write_vist(g.Path({str(workspace)!r}), {photos}, {stories})"
    )
    subprocess.run([sys.executable, "-c", code], cwd=Path(__file__).parent, check=True)


if __name__ == "__main__":
    main()
