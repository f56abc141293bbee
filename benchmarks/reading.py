"""The CPU time and peak memory of reading one file, as a dataset or as predictions.

Run it once for each file, since a process has only one peak.
"""

import argparse
import resource
import time
from pathlib import Path

from storyctl.data.dataset import open_dataset
from storyctl.reporting import quietly
from storyctl.scoring.inputs import open_predictions


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("path", type=Path)
    parser.add_argument("--predictions", action="store_true")
    given = parser.parse_args()
    start = time.process_time()
    with quietly():
        stories = (open_predictions if given.predictions else open_dataset)(given.path).stories
    seconds, peak = time.process_time() - start, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    print(f"{given.path.name}: {len(stories):,} stories in {seconds:.2f} s, {peak // 1024} MiB")


if __name__ == "__main__":
    main()
