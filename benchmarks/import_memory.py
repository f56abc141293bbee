"""Peak memory of importing region features and training on them, at ten times the photos.

    python benchmarks/import_memory.py [--photos N]

The files are generated at the real widths. Each training takes one epoch. Needs Linux or macOS.
"""

import argparse
import json
from base64 import b64encode
from contextlib import chdir
from pathlib import Path
from tempfile import TemporaryDirectory

import h5py
import numpy as np
from process_cost import run_python

FACTOR, REGIONS = 10, 50
_COMMANDS = {
    "bottom-up TSV": "extract --encoder bottom-up --set encoder.path=regions.tsv",
    "DenseCap HDF5": "extract --encoder densecap --set encoder.path=regions.h5 "
    "--set encoder.results=phrases.json",
    "train": "train --decoder hierarchical --set mle.epochs=1 --set search.max_length=8",
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--photos", type=int, default=200)
    few = parser.parse_args().photos
    peaks: dict[str, list[float]] = {name: [] for name in _COMMANDS}
    for count in (few, FACTOR * few):
        with TemporaryDirectory() as folder, chdir(folder):
            _write_files(count)
            size = sum(file.stat().st_size for file in Path().glob("regions.*"))
            print(f"{count:,} photos: {size / 1e9:.1f} GB of features")
            for name, command in _COMMANDS.items():
                peaks[name].append(run_python(["-m", "storyctl", *command.split()])[0].megabytes)
    for name, (low, high) in peaks.items():
        print(f"  {name:14}{low:7.0f}{high:7.0f} MB  {high / low:.2f}x")


def _write_files(count: int) -> None:
    random = np.random.default_rng(0)
    shapes = {"images": (REGIONS, 4096), "phrases": (REGIONS, 15, 512), "boxes": (REGIONS, 4)}
    row = {name: random.random(shape, np.float32) for name, shape in shapes.items()}
    with h5py.File("regions.h5", "w") as file:
        file["image_ids"] = [f"{number}.jpg" for number in range(count)]
        for name, values in row.items():
            table = file.create_dataset(name, (count, *values.shape), np.float32)
            for number in range(count):
                table[number] = values
    boxes, features = (
        b64encode(v.tobytes()).decode() for v in (row["boxes"], row["images"][:, :2048])
    )
    Path("data").mkdir()
    with Path("regions.tsv").open("w") as table, Path("data/texts.jsonl").open("w") as texts:
        for number in range(count):
            print(number, 640, 480, REGIONS, boxes, features, sep="\t", file=table)
            record = {
                "id": number,
                "split": "train" if number % 10 else "val",
                "photos": [f"{number}.jpg"],
                "sentences": [f"there are {number % 7} dogs .", "they run on the grass ."],
            }
            print(json.dumps(record), file=texts)
    phrases = {number: ["a dog on the grass"] * REGIONS for number in range(count)}
    Path("phrases.json").write_text(json.dumps(phrases))


if __name__ == "__main__":
    main()
