"""The `vist` storyteller on photos that it has not seen, beside a plain transformers script.

    python benchmarks/default_storyteller.py DATASET [--albums 3] [--dtype auto] [--stories FILE]

Each side writes each story in a process of its own, and storyctl also writes the page and starts
from an empty cache. The models must be downloaded already. Run it on a quiet machine.
`--dtype` is the type of the script's weights, while storyctl chooses its own.
`--stories` times nothing, and saves the script's stories about every test album for `compare`.
"""

import argparse
import json
import os
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

from process_cost import Cost, run_python

from storyctl.api import export
from storyctl.data.dataset import open_dataset
from storyctl_plugins.generators.storyteller import VIST_RUN

Albums = dict[str, list[str]]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--albums", type=int, default=3)
    parser.add_argument("--dtype", default="auto")
    parser.add_argument("--stories", type=Path)
    given = parser.parse_args()
    dataset = open_dataset(given.data)
    dataset.photos()
    albums: Albums = {}
    for story in dataset.split("test"):
        albums.setdefault(story.album or story.id, [str(photo.path) for photo in story.photos])
    with TemporaryDirectory() as name:
        export(VIST_RUN, output=(folder := Path(name)) / "adapter")
        if given.stories:
            told = json.loads(_plain(folder, albums, given.dtype)[1])
            given.stories.write_text(json.dumps({a: [" ".join(s)] for a, s in told.items()}))
        else:
            _time(folder, dict([*albums.items()][: given.albums]), given.dtype)


def _plain(folder: Path, albums: Albums, dtype: str) -> tuple[Cost, bytes]:
    (folder / "albums.json").write_text(json.dumps(albums))
    script = Path(__file__).with_name("plain_storyteller.py")
    return run_python([script, folder / "adapter", folder / "albums.json", dtype])


def _time(folder: Path, albums: Albums, dtype: str) -> None:
    costs: dict[str, list[Cost]] = {"storyctl": [], "plain": []}
    command = ["-m", "storyctl", "sample", "--model", "vist", f"--html={folder}/story.html"]
    for number, (album, photos) in enumerate(albums.items()):
        os.environ["STORYCTL_CACHE"] = str(folder / f"cache-{number}")
        costs["storyctl"].append(run_python([*command, *photos])[0])
        costs["plain"].append(_plain(folder, {album: photos}, dtype)[0])
    ours, plain = (Cost(*map(median, zip(*each, strict=True))) for each in costs.values())
    for side, cost in zip(costs, (ours, plain), strict=True):
        print(f"{side}: {cost.seconds:.1f} s, {cost.cpu:.1f} s of CPU, {cost.megabytes:,.0f} MB")
    print(f"storyctl is {plain.seconds / ours.seconds:.2f}× as fast.")


if __name__ == "__main__":
    main()
