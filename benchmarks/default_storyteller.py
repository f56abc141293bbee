"""The default storyteller on photos that it has not seen, beside a plain transformers script.

    python benchmarks/default_storyteller.py DATASET [--split val] [--albums 3]

Each side writes each story in a process of its own, and storyctl also writes the page and starts
from an empty cache. The models must be downloaded already. Run it on a quiet machine.
"""

import argparse
import json
import os
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

from process_cost import Cost, run_python

import storyctl
from storyctl.data.dataset import open_dataset
from storyctl_plugins.generators.storyteller import RUN

_PLAIN = Path(__file__).with_name("plain_storyteller.py")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--split", default="val")
    parser.add_argument("--albums", type=int, default=3)
    given = parser.parse_args()
    dataset = open_dataset(given.data)
    dataset.photos()
    stories = list({story.album: story for story in dataset.split(given.split)}.values())
    costs: dict[str, list[Cost]] = {"storyctl": [], "plain": []}
    with TemporaryDirectory() as name:
        folder = Path(name)
        storyctl.export(RUN, output=folder / "adapter")
        for number, story in enumerate(stories[: given.albums]):
            photos = [str(photo.path) for photo in story.photos]
            os.environ["STORYCTL_CACHE"] = str(folder / f"cache-{number}")
            page = ["--html", folder / "story.html"]
            command = ["-m", "storyctl", "sample", "--model", "default", *photos, *page]
            costs["storyctl"].append(run_python(command)[0])
            (folder / "album.json").write_text(json.dumps({story.id: photos}))
            costs["plain"].append(
                run_python([_PLAIN, folder / "adapter", folder / "album.json"])[0]
            )
    ours, plain = (Cost(*map(median, zip(*each, strict=True))) for each in costs.values())
    for side, cost in zip(costs, (ours, plain), strict=True):
        print(f"{side}: {cost.seconds:.1f} s, {cost.cpu:.1f} s of CPU, {cost.megabytes:,.0f} MB")
    print(f"storyctl is {plain.seconds / ours.seconds:.2f}× as fast.")


if __name__ == "__main__":
    main()
