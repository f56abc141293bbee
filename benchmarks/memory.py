"""Peak memory of `extract` and `train`, at some photos and at ten times as many.

    python benchmarks/memory.py [--photos N] [--backbone NAME]

The photos are links to the example's. Each training takes one epoch. Needs Linux or macOS.
"""

import argparse
from contextlib import chdir
from pathlib import Path
from tempfile import TemporaryDirectory

from generated_data import write_linked_photos
from process_cost import run_python

FACTOR = 10


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--photos", type=int, default=500)
    parser.add_argument("--backbone", default="resnet18")
    given = parser.parse_args()
    commands = {
        "extract": ["extract", "--backbone", given.backbone],
        "train": [
            "train",
            "--set=train.defaults=paper",
            "--set=mle.epochs=1",
            "--set=mle.batch_size=32",
            "--set=search.max_length=20",
        ],
    }
    peaks: dict[str, list[float]] = {name: [] for name in commands}
    for count in (given.photos, FACTOR * given.photos):
        with TemporaryDirectory() as folder, chdir(folder):
            write_linked_photos(Path("data"), count)
            for name, arguments in commands.items():
                peaks[name].append(run_python(["-m", "storyctl", *arguments])[0].megabytes)
    print(f"Peak MB, {given.backbone}, at {given.photos:,} and {FACTOR * given.photos:,} photos")
    for name, (few, many) in peaks.items():
        print(f"  {name:8}{few:7.0f}{many:7.0f}  {many / few:.2f}x")


if __name__ == "__main__":
    main()
