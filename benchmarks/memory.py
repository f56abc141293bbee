"""Peak memory of `extract` and `train`, at some photos and at ten times as many.

    python benchmarks/memory.py [--photos N] [--backbone NAME]

The photos are links to the example's. Each training takes one epoch. Needs Linux or macOS.
"""

import argparse
import json
from contextlib import chdir
from pathlib import Path
from tempfile import TemporaryDirectory

from process_cost import run_python

EXAMPLE = Path(__file__).resolve().parents[1] / "examples" / "workspace" / "data"
FACTOR, MOST_GROWTH, PHOTOS_A_STORY = 10, 1.3, 5


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--photos", type=int, default=500)
    parser.add_argument("--backbone", default="resnet18")
    given = parser.parse_args()
    commands = {
        "extract": ["extract", "--backbone", given.backbone],
        "train": [
            "train",
            "--set=mle.epochs=1",
            "--set=mle.batch_size=32",
            "--set=search.max_length=20",
        ],
    }
    peaks: dict[str, list[float]] = {name: [] for name in commands}
    for count in (given.photos, FACTOR * given.photos):
        with TemporaryDirectory() as folder, chdir(folder):
            _write_dataset(Path("data"), count)
            for name, arguments in commands.items():
                peaks[name].append(run_python(["-m", "storyctl", *arguments])[0].megabytes)
    print(f"Peak MB, {given.backbone}, at {given.photos:,} and {FACTOR * given.photos:,} photos")
    for name, (few, many) in peaks.items():
        print(f"  {name:8}{few:7.0f}{many:7.0f}  {many / few:.2f}x (target: under {MOST_GROWTH})")


def _write_dataset(folder: Path, count: int) -> None:
    photos = sorted((EXAMPLE / "photos").iterdir())
    lines = (EXAMPLE / "stories.jsonl").read_text("utf-8").splitlines()
    sentences = [sentence for line in lines for sentence in json.loads(line)["sentences"]]
    folder.mkdir()
    with (folder / "stories.jsonl").open("w", encoding="utf-8") as file:
        for story in range(count // PHOTOS_A_STORY):
            numbers = range(story * PHOTOS_A_STORY, (story + 1) * PHOTOS_A_STORY)
            for number in numbers:
                (folder / f"{number}.jpg").symlink_to(photos[number % len(photos)])
            record = {
                "id": story,
                "split": "train" if story % 10 else "val",
                "photos": [f"{number}.jpg" for number in numbers],
                "sentences": [sentences[number % len(sentences)] for number in numbers],
            }
            print(json.dumps(record), file=file)


if __name__ == "__main__":
    main()
